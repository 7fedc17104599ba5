"""The errors for input and machines that cannot be used, and the hint for a misspelt name."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A study, setting or option cannot be used. The message names the cause and the way out."""


class MachineError(RuntimeError):
    """This machine can train no run at all, so another attempt would be in vain."""


def unknown(kind: str, name: object, choices: Iterable[object]) -> InputError:
    """Build the error for a `name` that is not among `choices`, pointing to the nearest one."""
    names = [str(choice) for choice in choices]
    nearest = get_close_matches(str(name).lower(), names, n=1, cutoff=0.4)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} The choices are: {', '.join(names)}.")
