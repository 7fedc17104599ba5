"""The errors for input and machines that cannot be used, and the hint for a misspelt name."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from groksweep.trainables.credentials import without_secrets


class InputError(ValueError):
    """A study, setting or option cannot be used. The message names the cause and the way out."""

    def __str__(self) -> str:
        return without_secrets(super().__str__())


class LastingError(InputError):
    """A fault of the user's code that another attempt would only repeat."""


class AfterTheLoopError(RuntimeError):
    """A user's function has failed in the lines after its loop. Its training is whole."""


class MachineError(RuntimeError):
    """This machine can train no run at all, so another attempt would be in vain."""


class CannotResumeError(RuntimeError):
    """A checkpoint does not bring the user's code back. The message says what it lacks."""


def located(function: Any) -> str:
    """Name a user's function by its file and line, for a mistake that leaves no traceback there."""
    name = getattr(function, "__qualname__", repr(function)).rpartition("<locals>.")[-1]
    code = getattr(function, "__code__", None)
    return f"{Path(code.co_filename).name}, line {code.co_firstlineno}: {name}" if code else name


@contextmanager
def due_to(function: Any) -> Iterator[None]:
    """Note whose object failed: an error in a stock layer passes through no line of the user's."""
    try:
        yield
    except Exception as error:
        error.__dict__.setdefault("due_to", located(function))
        raise


def unknown(kind: str, name: object, choices: Iterable[object]) -> InputError:
    """Build the error for a `name` that is not among `choices`, pointing to the nearest one."""
    names = [str(choice) for choice in choices]
    nearest = get_close_matches(str(name).lower(), names, n=1, cutoff=0.4)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} The choices are: {', '.join(names)}.")
