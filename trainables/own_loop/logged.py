"""Turn what a loop logs into numbers under names that the history and MLflow can hold."""

import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import PurePath
from typing import Any

from groksweep.trainables.config.measures import KEY, KEY_RULE, MAX_VALUES
from groksweep.trainables.errors import LastingError
from groksweep.trainables.own_loop.logged_names import is_logged
from groksweep.trainables.record.progress import Row

OWN = "own/"
"""Goes before a name that the results use for something else."""

_SHARES = ("train_accuracy", "val_accuracy")
_ROUNDING = 1e-4


def numbers_of(values: Mapping[str, Any], prefix: str = "") -> Row:
    """A dict within them adds its keys after a slash. None and the `step` are left out."""
    row: Row = {}
    for key, value in values.items():
        name = f"{prefix}{key}"
        if isinstance(value, dict):
            row |= numbers_of(value, f"{name}/")
        elif value is not None and name != "step":
            row[_stored_name(name)] = _number(name, value)
    return row


def note_names(names: dict[str, None], row: Row) -> None:
    names |= dict.fromkeys(row)
    if len(names) > MAX_VALUES:
        raise LastingError(
            f"The run has logged more than {MAX_VALUES:,} names, the last of them "
            f"{next(reversed(names))}. Log a value under the same name at each step."
        )


def only_numbers(values: Mapping[str, Any]) -> dict[str, Any]:
    """Print the text and the lists among them, which a dict such as `vars(args)` has."""
    others = {k: v for k, v in values.items() if isinstance(v, str | PurePath | list | tuple)}
    if others:
        print(", ".join(f"{name}={value}" for name, value in others.items()))
    return {name: value for name, value in values.items() if name not in others}


@lru_cache(maxsize=4096)
def _stored_name(name: str) -> str:
    given, name = name, re.sub(r"[^\w./ -]", "_", name)
    if not KEY.fullmatch(name):
        raise LastingError(f"The run has logged the name {given!r}. {KEY_RULE}")
    return name if is_logged(name) else OWN + name


def _number(name: str, value: Any) -> float:
    try:
        number = float(value.item() if hasattr(value, "item") else value + 0)
    except (TypeError, ValueError, RuntimeError):
        shape = getattr(value, "shape", None)
        found = f"an array of shape {tuple(shape)}" if shape else f"{value!r:.60}"
        raise LastingError(f"run.log takes single numbers, and {name} is {found}.") from None
    if name in _SHARES and number > 1 + _ROUNDING:
        raise LastingError(
            f"{name} is {number:g}, but is read as a share from 0 to 1. Divide a percentage by "
            "100, or log it under another name."
        )
    return number
