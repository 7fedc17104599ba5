"""Frozen dataclasses whose fields are checked, on construction, against their annotations."""

import ast
import math
import operator
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from groksweep.trainables.credentials import HoldsSettings, note_secrets
from groksweep.trainables.errors import InputError, unknown


@dataclass(frozen=True, kw_only=True)
class Bounds:
    """The values that a number may take; use it inside `Annotated`."""

    above: float | None = None
    at_least: float | None = None
    below: float | None = None
    at_most: float | None = None

    def check(self, name: str, value: float) -> None:
        for relation, holds, bound in (
            ("above", operator.gt, self.above),
            ("at least", operator.ge, self.at_least),
            ("below", operator.lt, self.below),
            ("at most", operator.le, self.at_most),
        ):
            if bound is not None and not holds(value, bound):
                raise InputError(f"{name} is {value}, but must be {relation} {bound:,}.")


Seed = Annotated[int, Bounds(at_least=0, below=2**53)]
Count = Annotated[int, Bounds(at_least=1)]
Positive = Annotated[float, Bounds(above=0)]
NonNegative = Annotated[float, Bounds(at_least=0)]
Fraction = Annotated[float, Bounds(at_least=0, below=1)]

_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_QUOTED = "'[^']*'" + '|"[^"]*"'


class Typed(str):
    """Text from the command line, which has no other way to give a number, None or a list."""


@dataclass(frozen=True)
class Checked(HoldsSettings):
    """Converts each field to its annotated type, so `1` and `1.0` mean the same run."""

    def __post_init__(self) -> None:
        note_secrets(vars(self))
        hints = get_type_hints(type(self), include_extras=True)
        for field in fields(self):
            value, hint = getattr(self, field.name), hints[field.name]
            if hint in (Any, object) and isinstance(field.default, str):
                value = str(value) if isinstance(value, Typed) else value
            object.__setattr__(self, field.name, convert(field.name, value, hint))


def unwrapped(value: Any) -> Any:
    """Return Python's own number or text for one of NumPy's or torch's, and else the value."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def convert(name: str, value: Any, hint: Any) -> Any:
    """Return `value` as the type `hint`. Text is parsed if it is `Typed`, or no value of `hint`."""
    value = unwrapped(value)
    if isinstance(value, str) and not isinstance(value, Typed):
        if _takes(hint, value):
            return value
        value = Typed(value)
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        value = convert(name, value, arguments[0])
        for bounds in arguments[1:]:
            if isinstance(bounds, Bounds):
                bounds.check(name, value)
        return value
    if origin in (Union, UnionType):
        return _one_of(name, value, arguments)
    if origin is Literal:
        for choice in arguments:
            if value == choice or value == str(choice):
                return choice
        raise unknown(name, value, arguments)
    if origin is tuple:
        return _tuple(name, value, arguments)
    if isinstance(value, str) and (hint in (tuple, list) or origin in (list, Sequence)):
        items = _tuple(name, value, (arguments[0] if arguments else Any, ...))
        return list(items) if list in (hint, origin) else items
    if hint in (Any, object):
        return _literal(value) if isinstance(value, str) else value
    if hint is str and isinstance(value, os.PathLike):
        return os.fspath(value)
    if hint is bool:
        if str(value).lower() not in _TRUTH:
            raise InputError(f"{name} is {value!r}, but must be true or false.")
        return _TRUTH[str(value).lower()]
    if hint in (int, float):
        return _number(name, value, hint)
    value = str(value) if isinstance(value, Typed) else value
    is_class = origin is None and isinstance(hint, type)
    if is_class and not isinstance(value, hint):
        raise InputError(f"{name} is {value!r}, but must be an instance of {hint.__name__}.")
    return value


def _takes(hint: Any, text: str) -> bool:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return _takes(arguments[0], text)
    if origin in (Union, UnionType):
        return any(_takes(one, text) for one in arguments)
    if origin is Literal:
        return text in arguments
    return hint is Any or (hint in type(text).__mro__)


def _one_of(name: str, value: Any, hints: tuple[Any, ...]) -> Any:
    """Text becomes the first of the types that it spells. Any other value keeps its type."""
    others = [hint for hint in hints if hint is not NoneType]
    is_none = value is None or (isinstance(value, str) and value.lower() == "none")
    if is_none and NoneType in hints:
        return None
    if len(others) == 1:
        return convert(name, value, others[0])
    if not isinstance(value, str):
        return value.tolist() if hasattr(value, "tolist") else value
    if type(literal := _literal(value)) in others:
        return literal
    for hint in sorted(others, key=lambda hint: (hint is str, hint is bool)):
        with suppress(InputError):
            return convert(name, value, hint)
    raise InputError(f"{name} is {value!r}, but must be {' or '.join(map(_in_words, others))}.")


def _in_words(hint: Any) -> str:
    if get_origin(hint) is Literal:
        return " or ".join(map(repr, get_args(hint)))
    return "true or false" if hint is bool else getattr(hint, "__name__", str(hint))


def _literal(text: str) -> Any:
    """Return the number, truth value, None, list or quoted text that it spells, or else itself."""
    with suppress(ValueError, SyntaxError):
        value = ast.literal_eval(text.capitalize() if text.isalpha() else text)
        if isinstance(value, int | float | str | tuple | list | None):
            return value
    return str(text)


def items_of(text: str) -> list[str]:
    """Read a list, with or without its brackets. An item in quotes is text, and not `Typed`."""
    items = _split(text)
    if len(items) == 1 and text.startswith(("(", "[")) and text.endswith((")", "]")):
        items = _split(text[1:-1])
    return [item[1:-1] if re.fullmatch(_QUOTED, item) else Typed(item) for item in items if item]


def _split(text: str) -> list[str]:
    """Split it at the commas outside of brackets and quotes."""
    items, depth = [""], 0
    for token in re.findall(f"{_QUOTED}|.", text, re.S):
        depth += (token in ("(", "[")) - (token in (")", "]"))
        if token == "," and not depth:
            items.append("")
        else:
            items[-1] += token
    return [item.strip() for item in items]


def _tuple(name: str, value: Any, hints: tuple[Any, ...]) -> tuple[Any, ...]:
    if isinstance(value, str):
        value = items_of(value.strip())
    value = value.tolist() if hasattr(value, "tolist") else value  # an array or a tensor
    items = tuple(value) if isinstance(value, list | tuple | range) else (value,)
    if hints[-1] is Ellipsis:
        hints = hints[:1] * len(items)
    if len(items) != len(hints):
        raise InputError(f"{name} takes {len(hints)} values, separated by commas, not {value!r}.")
    return tuple(convert(name, item, hint) for item, hint in zip(items, hints, strict=True))


def _number(name: str, value: Any, kind: type) -> float:
    if kind is int and isinstance(value, Integral) and not isinstance(value, bool):
        return int(value)
    wanted = "a whole number" if kind is int else "a finite number"
    try:
        is_number = isinstance(value, Real | str) and not isinstance(value, bool)
        number = float(value) if is_number else math.nan
    except ValueError:
        number = math.nan
    if not math.isfinite(number) or (kind is int and not number.is_integer()):
        raise InputError(f"{name} is {value!r}, but must be {wanted}.")
    return int(number) if kind is int else number
