"""The keywords of a user's function: which are settings, and what their values mean."""

import inspect
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from groksweep.trainables.config.names import as_stored, name_of
from groksweep.trainables.credentials import HoldsSettings, hidden, note_secrets, revealed
from groksweep.trainables.errors import InputError, located
from groksweep.trainables.parts.fields import Typed, convert, unwrapped
from groksweep.trainables.record.redaction import fingerprint

REQUIRED = inspect.Parameter.empty
FROM_THE_RUN = ("seed", "device")
"""A function that has these keywords gets the run's."""

_TAKEN = ("arm", "grok_accuracy")
_PLAIN = bool | int | float | str | None


class Keywords(HoldsSettings):
    """A function's signature, checked.

    Attributes:
        defaults: of the settings, by name; `REQUIRED` where there is none.
        takes_any: whether it has `**keywords`.
        from_the_run: those of `FROM_THE_RUN` that it has.
    """

    def __init__(self, function: Callable[..., object]) -> None:
        try:
            signature = inspect.signature(function)
            signature.bind_partial("run")
        except (TypeError, ValueError):
            raise InputError(
                f"{located(function)} must take the run first, and then its settings, as in "
                "def train(run, lr=1e-3)."
            ) from None
        if inspect.isgeneratorfunction(function) or inspect.iscoroutinefunction(function):
            raise InputError(f"{located(function)} must be a plain function: no yield or async.")
        with suppress(Exception):  # an annotation may name what only a type checker imports
            signature = inspect.signature(function, eval_str=True)
        first, *others = signature.parameters.values()
        if first.default is not REQUIRED and first.name != "run":
            raise InputError(
                f"{located(function)} begins with {first.name}, where it is given the run. Put "
                "`run` before its settings, as in def train(run, lr=1e-3)."
            )
        named = [one for one in others if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)]
        self.takes_any = any(one.kind is one.VAR_KEYWORD for one in others)
        self.from_the_run = [one.name for one in named if one.name in FROM_THE_RUN]
        self.defaults = {one.name: one.default for one in named if one.name not in FROM_THE_RUN}
        note_secrets(self.defaults)
        self._hints = {one.name: one.annotation for one in named if one.annotation is not REQUIRED}
        if name := min(self.defaults.keys() & _TAKEN, default=None):
            raise InputError(
                f"{located(function)} has the keyword {name}, which is taken. Rename it."
            )

    def converted(self, name: str, value: Any) -> Any:
        """Only `Typed` text is read: as the annotation says, or else as the default suggests."""
        if name in _TAKEN:
            raise InputError(f"{name} is no setting: the study gives it to each run.")
        default, hint = self.defaults.get(name, REQUIRED), self._hints.get(name)
        if isinstance(value, Typed):
            return self._in_usual_form(name, _read(name, value, hint, default))
        value = unwrapped(value)
        return convert(name, value, int) if hint is int and isinstance(value, float) else value

    def shown(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Every setting as the results list it. What an object is made of is stored as code."""
        values = self.defaults | {name: self._in_usual_form(name, given[name]) for name in given}
        return {name: None if v is REQUIRED else _shown(name, v) for name, v in values.items()}

    def _in_usual_form(self, name: str, value: Any) -> Any:
        """So that `lr=1` and `lr=1.0` are one run, as are `[1, 2]` and `(1, 2)`."""
        kinds = type(self.defaults.get(name)), self._hints.get(name)
        if type(value) is int and float in kinds:
            return float(value)
        if type(value) is int and value in (0, 1) and kinds[1] is bool:
            return bool(value)
        return tuple(value) if type(value) is list and kinds[0] is tuple else value


def is_plain(value: object) -> bool:
    """Whether JSON holds all there is to it."""
    if isinstance(value, dict):
        return all(isinstance(key, str) and is_plain(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    return isinstance(value, _PLAIN)


def from_stored(value: Any, like: object) -> Any:
    """Undo what storing did to a value, given another value of the same setting."""
    value = revealed(value)
    if isinstance(like, PurePath) and isinstance(value, str):
        return type(like)(value)
    return tuple(value) if isinstance(like, tuple) and isinstance(value, list) else value


def _shown(name: str, value: Any) -> Any:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    elif hasattr(value, "tolist"):
        value = f"<array {fingerprint(repr(value.tolist()))}>"
    elif not is_plain(value):
        value = _text_for(value)
    try:
        return as_stored(name, value)
    except InputError:  # JSON has no infinity
        return hidden(repr(value), name)


def _text_for(value: object) -> Any:
    """Its `repr` if that is short and the same in every process, and else a name."""
    text = repr(value)
    varies = " at 0x" in text or isinstance(value, set | frozenset)
    if not (varies or hasattr(value, "__name__") or len(text) > 200):
        return text
    return name_of(value) if callable(value) else type(value).__name__


def _read(name: str, text: Typed, hint: Any, default: Any) -> Any:
    kind = type(default) if hint is None else hint
    if isinstance(kind, type) and issubclass(kind, PurePath):
        return kind(str(text))
    if hint is not None or kind in (bool, str, tuple, list):
        return convert(name, text, kind)
    value = convert(name, text, Any)
    if isinstance(value, str) and default is not None and default is not REQUIRED:
        # A number that is mistyped, or the name of a class.
        return convert(name, text, float if kind is int else kind)
    return value
