"""The arms of a factorial design."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import fields
from itertools import product
from numbers import Integral, Real
from typing import Any

from groksweep.cluster.storage.record import MAX_RUNS
from groksweep.sweeps.design.forks import Fork
from groksweep.sweeps.design.study import Arm
from groksweep.trainables.errors import InputError
from groksweep.trainables.parts.part import Part, snake_case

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
        arm = Arm(" ".join(f"{name}={label}" for name, label in labels.items()), **fixed, **values)
        object.__setattr__(arm, "factors", labels)
        arms.append(arm)
    return arms


def _is_factor(name: str, value: Any) -> bool:
    if name == "measures" and isinstance(value, list | tuple) and all(map(callable, value)):
        return False
    return isinstance(value, Iterable) and not isinstance(value, str)


def _levels(name: str, values: Iterable[Any]) -> dict[str, Any]:
    """By label."""
    if isinstance(values, set | frozenset):
        values = sorted(values, key=lambda value: (not isinstance(value, Real), _sortable(value)))
    levels = {_label(value): value for value in map(_plain, values)}
    if not levels:
        raise InputError(f"The grid has no value for {name}. List at least one.")
    return levels


def _sortable(value: Any) -> Any:
    return value if isinstance(value, Real) else _label(value)


def _plain(value: Any) -> Any:
    if hasattr(value, "item"):  # from NumPy or torch; a float32 has only seven digits to keep
        is_single = str(value.dtype).endswith("float32")
        value = float(f"{value.item():.6g}") if is_single else value.item()
    if isinstance(value, str):
        with suppress(ValueError):
            value = float(value)
    if isinstance(value, Real) and not isinstance(value, Integral):
        return float(f"{value:.{_DIGITS}g}")
    return value


def _label(value: Any) -> str:
    if isinstance(value, Fork):
        return f"{value.parent}@{value.epoch or value.step}"
    if isinstance(value, Part):
        changed = [f for f in fields(value) if getattr(value, f.name) != f.default]
        return ":".join(
            [
                snake_case(type(value)),
                *(f"{f.name}={_label(getattr(value, f.name))}" for f in changed),
            ]
        )
    if isinstance(value, tuple | list):
        return "+".join(map(_label, value))
    if isinstance(value, Real) and not isinstance(value, bool):
        return f"{value + 0:.{_DIGITS}g}"
    return str(getattr(value, "__name__", value))
