"""The arms of a factorial design."""

import inspect
import math
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import fields
from functools import partial
from itertools import product
from numbers import Integral, Real
from typing import Any

import cloudpickle
import numpy as np
from torch import nn

from groksweep.sweeps.design.forks import Fork
from groksweep.sweeps.design.study import Arm, fits_an_arm
from groksweep.trainables.config.names import name_of
from groksweep.trainables.credentials import hidden, note_secrets, revealed
from groksweep.trainables.errors import InputError
from groksweep.trainables.own_code.code_text import CodeText
from groksweep.trainables.own_loop.keywords import is_plain
from groksweep.trainables.parts.fields import unwrapped
from groksweep.trainables.parts.part import Part, snake_case
from groksweep.trainables.record.redaction import fingerprint
from groksweep.trainables.record.study import MAX_RUNS

_DIGITS = 12  # so that 0.1 + 0.2 is 0.3


def grid(**settings: Any) -> list[Arm]:
    """Make an arm of every combination: `grid(train_fraction=[0.3, 0.5], weight_decay=[0.1, 1])`.

    A list gives a factor's levels, of which repeats count once. Any other value is set in all arms.
    """
    fixed = {name: value for name, value in settings.items() if not _is_factor(name, value)}
    factors = {name: _levels(name, given) for name, given in settings.items() if name not in fixed}
    if not factors:
        raise InputError("grid needs a list of values, as in grid(weight_decay=[0.1, 1]).")
    if (cells := math.prod(map(len, factors.values()))) > MAX_RUNS:
        raise InputError(f"The grid has {cells:,} cells, and the limit is {MAX_RUNS:,} runs.")
    arms = []
    for cell in product(*(levels.items() for levels in factors.values())):
        labels = {name: label for name, (label, _) in zip(factors, cell, strict=True)}
        values = {name: value for name, (_, value) in zip(factors, cell, strict=True)}
        arm = Arm(_name(labels), **fixed, **values)
        object.__setattr__(arm, "factors", labels)
        arms.append(arm)
    return arms


def _is_factor(name: str, value: Any) -> bool:
    if name == "measures" and isinstance(value, list | tuple) and all(map(callable, value)):
        return False
    is_one_value = isinstance(value, str | bytes | Mapping | nn.Module)
    return isinstance(value, Iterable) and not is_one_value and getattr(value, "ndim", 1) > 0


def _name(labels: Mapping[str, str]) -> str:
    """Where the name is too long, digests stand for the longest labels."""
    labels = dict(labels)
    for longest in [*sorted(labels, key=lambda name: -len(revealed(labels[name]))), None]:
        name = " ".join(f"{factor}={label}" for factor, label in labels.items())
        if longest is None or fits_an_arm(revealed(name)):
            break
        labels[longest] = f"#{fingerprint(revealed(labels[longest]))[:8]}"
    return name


def _levels(name: str, values: Iterable[Any]) -> dict[str, Any]:
    """By label."""
    if isinstance(values, set | frozenset):
        values = sorted(values, key=lambda value: (not isinstance(value, Real), _sortable(value)))
    alike: dict[str, list[Any]] = {}
    for value in values:
        note_secrets(value, name)
        others = alike.setdefault(_printable(name, _label(_rounded(value))), [])
        place = next((at for at, one in enumerate(others) if _is_repeat(value, one)), len(others))
        others[place : place + 1] = [value]  # in place of its repeat, or else at the end
    if not alike:
        raise InputError(f"The grid has no value for {name}. List at least one.")
    levels: dict[str, Any] = {}
    for label, own in alike.items():
        levels |= _told_apart(name, label, own) if own[1:] else {label: _rounded(own[0])}
    return levels


def _told_apart(name: str, label: str, values: list[Any]) -> dict[str, Any]:
    """Label values that look alike by the first means that gives each a label of its own."""
    values = list(map(_exact, values))
    ways: list[Callable[[Any], str]] = [_full_label, lambda value: f"{label}#{_digest(value)}"]
    for way in ways:
        if len(levels := {_printable(name, way(value)): value for value in values}) == len(values):
            return levels
    return {f"{label}#{place}": value for place, value in enumerate(values, 1)}


def _is_repeat(value: Any, other: Any) -> bool:
    value, other = _exact(value), _exact(other)
    if isinstance(value, Real) and isinstance(other, Real):
        is_whole = isinstance(value, Integral) and isinstance(other, Integral)
        return value == other or (not is_whole and math.isclose(value, other, rel_tol=1e-14))
    if isinstance(value, list | tuple) and isinstance(other, list | tuple):
        return len(value) == len(other) and all(map(_is_repeat, value, other))
    with suppress(Exception):  # not everything can be compared, or pickled
        if value is other or (value == other) is True:
            return True
        return bool(cloudpickle.dumps(value) == cloudpickle.dumps(other))
    return False


def _sortable(value: Any) -> Any:
    return value if isinstance(value, Real) else (_label(value), _digest(value))


def _is_float32(value: Any) -> bool:
    return getattr(value, "ndim", None) == 0 and str(value.dtype).endswith("float32")


def _exact(value: Any) -> Any:
    """A float32 becomes the shortest decimal that stands for it."""
    return float(str(np.float32(value.item()))) if _is_float32(value) else unwrapped(value)


def _rounded(value: Any) -> Any:
    digits, value = 6 if _is_float32(value) else _DIGITS, unwrapped(value)
    return float(f"{value:.{digits}g}") if isinstance(value, float) else value


def _printable(name: str, label: str) -> str:
    """An arm's name has no credential, no comma and no line break."""
    label = re.sub(", ?", "+", hidden(label, name))
    return label if label.isprintable() and label == label.strip() else repr(label)


def _digest(value: Any) -> str:
    """Of what it computes, and so the same in every process."""
    is_part = isinstance(value, Part)
    code = CodeText(value if is_part else partial(dict, level=value))
    return fingerprint(repr([code.unmasked, code.details, is_part and vars(value)]))[:8]


def _full_label(value: Any) -> str:
    """A function is told from its like by the values that it was made with."""
    if is_plain(value):
        return repr(value)
    given: dict[Any, Any] = {}
    if isinstance(value, partial):
        given = dict(enumerate(value.args)) | value.keywords
    elif inspect.isfunction(value):
        given = (value.__kwdefaults__ or {}) | dict(inspect.getclosurevars(value).nonlocals)
    return ":".join([_label(value), *(f"{key}={_label(one)}" for key, one in given.items())])


def _label(value: Any) -> str:
    if isinstance(value, partial):
        return str(name_of(value))
    if isinstance(value, Fork):
        return f"{value.parent}@{value.epoch or value.step}"
    if isinstance(value, Part):
        changed = [f for f in fields(value) if getattr(value, f.name) != f.default]
        settings = (f"{f.name}={_label(getattr(value, f.name))}" for f in changed)
        return ":".join([snake_case(type(value)), *settings])
    if isinstance(value, set | frozenset):
        return "+".join(sorted(map(_label, value)))
    if isinstance(value, tuple | list | np.ndarray):
        return "+".join(map(_label, value.tolist() if hasattr(value, "tolist") else value))
    if isinstance(value, Real) and not isinstance(value, bool):
        return f"{float(value) + 0:.{_DIGITS}g}"
    text = str(getattr(value, "__name__", value))
    return text if isinstance(value, str) or " at 0x" not in text else type(value).__name__
