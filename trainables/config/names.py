"""The flat names by which `--set`, arms, `runs.csv` and MLflow know the settings of all parts."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import MISSING, fields
from typing import Any

from groksweep.trainables.credentials import hidden, note_secrets
from groksweep.trainables.errors import InputError
from groksweep.trainables.parts.fields import Checked
from groksweep.trainables.parts.part import Part, is_built_in

PARTS = ("task", "model", "regularizer")
OPTIONAL = ("optimizer", "measures")
"""Named among the settings only where they are used."""
_KEEP_THEIR_NAMES = (
    *("lr", "weight_decay", "betas", "batch_size", "grok_accuracy"),
    *("operation", "p", "train_fraction", "depth", "width", "heads", "mlp_width", "activation"),
    *("layer_norm", "attention_bias", "init_std", "rotary_fraction"),
    *("data", "tokenizer", "context", "train_tokens", "val_tokens", "top_tokens"),
)
"""Any other built-in name yields to a regularizer's field, so a new setting changes no study."""

Places = dict[str, tuple[str, str]]
"""By flat name: the part, which is "" for `Settings` itself, and its field."""


def places_of(settings: Checked, parts: Mapping[str, Part], taken: Iterable[str]) -> Places:
    """A name that is taken gets its part as a prefix."""
    own = [f.name for f in fields(settings) if not f.name.startswith("_")]
    last_of_the_first = own.index(OPTIONAL[-1])
    places = {name: ("", name) for name in own[:last_of_the_first] if name not in PARTS + OPTIONAL}
    reserved = (*PARTS, *taken, "method", "arm", "seed")
    for holder, part in parts.items():
        for name in (f.name for f in fields(part) if f.name not in part._unused_fields):
            is_taken = name in places or name in reserved
            places[f"{holder}.{name}" if is_taken else name] = (holder, name)
    for name in own[last_of_the_first + 1 :]:
        places[f"settings.{name}" if name in places else name] = ("", name)
    return places


def meant_by(name: str, places: Places, parts: Mapping[str, Part]) -> str:
    """Return the flat name of the setting that a change of `name` goes to."""
    own, part = f"regularizer.{name}", places.get(name, ("", ""))[0]
    is_built_in_name = name in places and (not part or is_built_in(parts[part]))
    yields = is_built_in_name and name not in _KEEP_THEIR_NAMES
    return own if yields and own in places else name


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
