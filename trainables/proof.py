"""Prove that a checkpoint holds all the state of a user's code, by going on from one."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch

from groksweep.trainables.errors import CannotResumeError
from groksweep.trainables.loop.old_checkpoints import lacks_own_state
from groksweep.trainables.record.checkpoint import Checkpoint, Summary
from groksweep.trainables.record.progress import Row, Stop
from groksweep.trainables.replay import Likeness, Replay, replay
from groksweep.trainables.replay.stored_run import FIRST_STEPS, expects_bits
from groksweep.trainables.replay.training import Sample, Training
from groksweep.trainables.runs import Lineage

HIDDEN_STATE = "some state of your code: a trial comes out otherwise after a save and a load"
_SECONDS = 0.3
"""Of each stretch that is trained only for a proof."""


@dataclass(frozen=True)
class Proof:
    """Its methods raise `CannotResumeError` if the proof fails."""

    lineage: Lineage
    seed: int
    horizon: int
    device: torch.device | str

    def of_a_resume(self, checkpoint: Checkpoint) -> None:
        """Arrive at it from the one before, or go on from it beside a run that has not stopped."""
        summary, evidence = checkpoint.summary, checkpoint.evidence
        lineage = self.lineage.up_to(summary.progress.age)
        if not (evidence and lineage.own_parts and summary.progress.age):
            return
        is_old = lacks_own_state(checkpoint.tensors)
        found, is_brief = None, False
        if earlier := evidence.earlier:
            found = self._replay(earlier, evidence.rows, summary)
            is_brief = summary.progress.step - earlier.summary.progress.step < FIRST_STEPS
            if found.likeness is Likeness.DIFFERENT:  # beyond its scatter, if it has one
                raise CannotResumeError(HIDDEN_STATE)
        elif evidence.is_early and (is_old or expects_bits(lineage, summary, self.device)):
            found = self._beside_an_unbroken_run(checkpoint)
        if is_old and not (found and found.is_same):
            raise CannotResumeError("the state of your code, which its format did not hold")
        if is_brief or not (found and found.likeness is Likeness.IDENTICAL):
            replace(self, lineage=Lineage(lineage.settings)).by_a_trial(summary.progress.age)

    def by_a_trial(self, age: int) -> None:
        """Train a few steps straight, and the same with a save and a load at `age` or before."""
        checkpoint = self._first_steps(age).checkpoint
        if unsaved := checkpoint.summary.unsaved:
            raise CannotResumeError(unsaved)
        found = self._beside_an_unbroken_run(checkpoint)
        if found and found.repeats and found.likeness is Likeness.CLOSE:  # even on a GPU
            raise CannotResumeError(HIDDEN_STATE)

    def _beside_an_unbroken_run(self, checkpoint: Checkpoint) -> Replay | None:
        age = checkpoint.summary.progress.age
        until = min(age + max(age, self._first_units), self.horizon)
        unbroken = self._training.sample(until, _SECONDS, after=age)
        if unbroken.summary.progress.age <= age:  # it has diverged
            return None
        is_mixed = not expects_bits(self.lineage, checkpoint.summary, self.device)
        return self._replay(checkpoint, unbroken.rows, replace(unbroken.summary, is_mixed=is_mixed))

    def _replay(self, start: Checkpoint, rows: Iterable[Row], end: Summary) -> Replay:
        try:
            found = self._compared(rows, end, start)
        except (AttributeError, LookupError, TypeError) as error:  # it looks for what was not saved
            raise CannotResumeError(HIDDEN_STATE) from error
        if found.repeats:
            has_failed = found.likeness is Likeness.DIFFERENT
        else:  # by itself, or because each trial has found what the one before left behind
            first = self._first_steps(self.horizon)
            has_failed = self._compared(first.rows, first.summary).repeats
        if has_failed:
            raise CannotResumeError(HIDDEN_STATE)
        return found

    def _compared(
        self, rows: Iterable[Row], end: Summary, start: Checkpoint | None = None
    ) -> Replay:
        lineage, stop = self.lineage, Stop(self.horizon)
        return replay(
            lineage, self.seed, stop, rows, end, is_whole=True, device=self.device, resume=start
        )

    def _first_steps(self, most: int) -> Sample:
        return self._training.sample(min(self._first_units, most), _SECONDS)

    @property
    def _first_units(self) -> int:
        return math.ceil(FIRST_STEPS / self.lineage.settings.steps_per_unit)

    @property
    def _training(self) -> Training:
        return Training(self.lineage, self.seed, self.horizon, self.device)
