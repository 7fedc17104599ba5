"""Train a run again, and compare it with its stored history.

A run is a pure function of its settings, code and seed. So this tests whether today's code and
data still give a stored run, with no knowledge of how the code comes by its inputs.
"""

from collections.abc import Iterable
from dataclasses import replace

import torch

from groksweep.trainables.record.checkpoint import Checkpoint, Summary
from groksweep.trainables.record.progress import Row, Stop
from groksweep.trainables.replay.likeness import Likeness, Replay
from groksweep.trainables.replay.stored_run import StoredRun, was_on_a_cpu
from groksweep.trainables.replay.training import Sample, Training
from groksweep.trainables.runs import Lineage

__all__ = ["FIRST_SECONDS", "Likeness", "Replay", "Sample", "replay", "was_on_a_cpu"]

FIRST_SECONDS = 2.0
"""The first moments end this long after the first value, however few steps they have had."""


def replay(
    lineage: Lineage,
    seed: int,
    stop: Stop,
    history: Iterable[Row],
    summary: Summary,
    *,
    is_whole: bool = False,
    device: torch.device | str = "cpu",
    resume: Checkpoint | None = None,
    seconds: float = FIRST_SECONDS,
) -> Replay:
    """Train a stored run's first moments again, or all of it, and compare.

    The first moments last until each measure has been logged twice. The rest is trained only if
    they are the same to the bit, since rounding grows. What the code raises is passed on,
    and what it writes is undone.

    Args:
        stop: the stored run's.
        history: its rows. They are iterated a few times, and never held at once.
        summary: that of the commit at which `history` ends.
        resume: a checkpoint of the run to go on from, in place of its start.
        seconds: how long the first moments may take, from their first value.
    """
    training = Training(lineage, seed, summary.horizon or stop.horizon, device, resume)
    stored = StoredRun(training, history, summary, stop)
    if is_whole and (found := stored.compared_to_the_end({})).likeness is Likeness.IDENTICAL:
        return found
    first = training.sample(stored.first_moments, seconds)
    early, slack = stored.compared(first), dict[str, float]()
    if early.likeness is not Likeness.IDENTICAL:
        slack, repeats = stored.scatter(first)
        early = replace(stored.compared(first, slack, repeats=repeats), repeats=repeats)
        if early.is_same and not repeats:  # even if some of its measures never move
            early = replace(early, likeness=Likeness.CLOSE)
    if is_whole and early.likeness is Likeness.IDENTICAL:
        return stored.compared_to_the_end(slack) if slack else found
    return replace(early, sample=first)
