"""Tell what a loop has logged from the other columns of its history. Nothing here needs torch."""

import re
from collections.abc import Collection

from groksweep.trainables.errors import unknown
from groksweep.trainables.record.progress import DIVERGED

_TAKEN = re.compile(
    f"epoch|time|event|run_id|arm|seed|{DIVERGED}|(grok|memorized)_epoch|search_objective"
    "|(final_|matrix_)?kappa([_/].*)?|matrix_norm/.*"
)


def is_logged(name: str) -> bool:
    """Whether a column of a loop's history is the user's."""
    return name != "step" and not _TAKEN.fullmatch(name)


def unlogged(measure: str, logged: Collection[str]) -> str:
    """Say that an event's measure is not among those that were `logged`, and the way out."""
    if not logged:
        return "The loop logs nothing. Call run.log(val_loss=...) in it, and name an event on that."
    return (
        f"The loop never logs {measure}. Log it within the loop, or give the study `events` on "
        f"what it does log. {unknown('measure', measure, logged)}"
    )
