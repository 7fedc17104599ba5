"""The flat names by which `--set`, arms, `runs.csv` and MLflow know the settings of all parts."""

import json
from collections.abc import Collection, Mapping
from dataclasses import MISSING, fields
from typing import Any

from groksweep.trainables.credentials import hidden, note_secrets
from groksweep.trainables.errors import InputError
from groksweep.trainables.parts.fields import Checked
from groksweep.trainables.parts.part import Part, is_built_in

PARTS = ("task", "model", "regularizer")
OPTIONAL = ("optimizer", "measures")
"""Named among the settings only where they are used."""

Places = dict[str, tuple[str, str]]
"""By flat name: the part, which is "" for `Settings` itself, and its field."""


def places_of(settings: Checked, parts: Mapping[str, Part]) -> Places:
    """A part's field whose name is taken gets the part as a prefix, as in `regularizer.p`."""
    own = [f.name for f in fields(settings) if not f.name.startswith("_")]
    taken = {*own, "method", "arm", "seed"}
    of_parts: Places = {}
    for holder, part in parts.items():
        for name in (f.name for f in fields(part) if f.name not in part._unused_fields):
            is_taken = name in taken or name in of_parts
            of_parts[f"{holder}.{name}" if is_taken else name] = (holder, name)
    places: Places = {}
    for name in own:
        if name == "optimizer":  # the last part, after which all their fields are listed
            places |= of_parts
        elif name not in PARTS + OPTIONAL:
            places[name] = ("", name)
    return places


def refuse_ambiguous(names: Collection[str], settings: Checked, places: Places) -> None:
    """Refuse a name that could as well mean a field of a user's part, unless that is set too.

    This holds for the settings that follow the parts, each of which was once a name that such a
    field could have. The arm would train with the field's default, and under the other's label.
    """
    own = [f.name for f in fields(settings)]
    newer = own[own.index("measures") + 1 :]
    for prefixed, (part, name) in places.items():
        is_ambiguous = part and name in newer and name in names and prefixed not in names
        if is_ambiguous and not is_built_in(holder := getattr(settings, part)):
            raise InputError(
                f"{name} is a field of {type(holder).__name__}, and a setting of groksweep's too. "
                f"Write {prefixed} for that field. For groksweep's, set it in the base, or give "
                "an arm both names."
            )


def departures(settings: Checked, places: Places) -> dict[str, Any]:
    found = {}
    for name, (part, attribute) in places.items():
        holder = getattr(settings, part) if part else settings
        default = holder.__dataclass_fields__[attribute].default
        is_ours = not part or is_built_in(holder)
        if is_ours and default is not MISSING and getattr(holder, attribute) != default:
            found[name] = as_stored(name, default)
    return found


def without_defaults(part: Checked) -> dict[str, Any]:
    """Our defaults never change. Those of a user's class may, so its settings all count."""
    is_users = isinstance(part, Part) and not is_built_in(type(part))
    return {
        f.name: getattr(part, f.name)
        for f in fields(part)
        if is_users or getattr(part, f.name) != f.default
    }


def name_of(value: Any) -> Any:
    """A function goes by its name. Its code is stored apart."""
    named = getattr(value, "func", value)  # of a `partial`
    return getattr(named, "__name__", type(named).__name__) if callable(value) else value


def listed(value: Any) -> Any:
    """For `json.dumps`, which does not know NumPy's numbers and arrays, or functions."""
    if callable(value):
        return name_of(value)
    if not hasattr(value, "tolist"):
        raise TypeError(type(value).__name__)
    return value.tolist()


def as_stored(name: str, value: object) -> Any:
    """Return the value as it comes back from JSON, so that it equals the stored one."""
    note_secrets(value, name)
    try:
        return hidden(json.loads(json.dumps(value, allow_nan=False, default=listed)), name)
    except (TypeError, ValueError):
        raise InputError(
            f"{name} is {value!r}, which cannot be stored. "
            "A setting is a number, a string, a bool, None, a function or a tuple of those."
        ) from None
