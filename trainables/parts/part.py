"""What all parts of a run share, ours and a user's: fields that are settings, and a few methods."""

import inspect
import re
import weakref
from collections.abc import Collection
from dataclasses import MISSING, dataclass, fields, replace
from functools import partial
from typing import Self

from groksweep.trainables.errors import InputError, located
from groksweep.trainables.parts.fields import Checked

_given: dict[int, tuple[str, ...]] = {}
"""The keywords that each part was made with. Apart, so that `vars(part)` is its fields."""


@dataclass(frozen=True, kw_only=True)
class Part(Checked):
    """Catches the slips that would otherwise train for hours without the intended effect."""

    def __new__(cls, *arguments: object, **given: object) -> Self:
        part = super().__new__(cls)
        _given[id(part)] = tuple(given)
        weakref.finalize(part, _given.pop, id(part))
        return part

    def _taking_over(self, earlier: "Part") -> Self:
        """Keep the fields that `earlier` has set, unless this one was given them."""
        passed_on = {f.name for f in fields(earlier) if getattr(earlier, f.name) != f.default}
        passed_on -= {f.name for f in fields(earlier) if f.default is MISSING}
        open_here = {f.name for f in fields(self) if f.init}.difference(_given[id(self)])
        kept = {name: getattr(earlier, name) for name in sorted(passed_on & open_here)}
        return replace(self, **kept) if kept else self

    @property
    def _unused_fields(self) -> Collection[str]:
        """Inherited ones that have no effect on this part, and so are no settings."""
        return ()

    def _require_definition(self, base: type, *needed: str, only: str | None = None) -> None:
        """Check the fields, the methods that `base` offers, and that the `needed` are defined."""
        cls = type(self)
        defaults = {field.name: field.default for field in fields(cls)}
        hints = inspect.get_annotations(cls)
        for name in [*(n for n, hint in hints.items() if "ClassVar" not in str(hint)), *defaults]:
            if name not in defaults or getattr(cls, name, defaults[name]) is not defaults[name]:
                raise InputError(
                    f"{cls.__name__}.{name} would be ignored. Give it a type, as in `{name}: "
                    "float`, and put @dataclass(frozen=True, kw_only=True) above the class."
                )
        for name, offered in vars(base).items():
            if inspect.isfunction(offered) and not name.startswith("_") and only in (None, name):
                _require_signature(cls, name, offered, is_needed=name in needed)

    def _refuse_fields(self, names: Collection[str], reason: str) -> None:
        for field in fields(self):
            if field.name in names:
                raise InputError(f"{type(self).__name__}.{field.name} {reason}")


def _require_signature(cls: type, name: str, offered: object, *, is_needed: bool) -> None:
    assert callable(offered)
    own, parameters = getattr(cls, name), inspect.signature(offered).parameters
    if is_needed and own is offered:
        raise InputError(f"{cls.__name__} must define {name}({', '.join(parameters)}).")
    try:
        inspect.signature(own).bind(*parameters)
    except TypeError:
        raise InputError(f"{located(own)} must take ({', '.join(parameters)}).") from None


def snake_case(cls: type) -> str:
    word_start = r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])"
    return re.sub(word_start, "_", cls.__name__).lower()


def is_built_in(part: object) -> bool:
    """`part` is a class, an instance or a function. Those of a built-in study are like a user's."""
    homes = ("groksweep.trainables.", "groksweep.cluster.", "groksweep.sweeps.papers.")
    return part.__module__.startswith(homes)


def code_in_fields(part: object) -> list[object]:
    """The functions and classes that a part was given. Its settings have only their names."""
    given = {f.name: getattr(part, f.name) for f in fields(part)} if isinstance(part, Part) else {}
    found = {name: value for name, value in given.items() if _holds_code(value)}
    return [partial(dict, **{type(part).__name__: found})] if found else []


def _holds_code(value: object) -> bool:
    items = list(value.values()) if isinstance(value, dict) else value
    return any(map(_holds_code, items)) if isinstance(items, list | tuple) else callable(value)
