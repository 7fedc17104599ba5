"""Where a run stands, when it stops, and its outcome. Nothing here needs torch."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Literal

from groksweep.trainables.record.events import Event, Events, Sighting

Row = dict[str, float]
"""One evaluation in a run's history. The first describes the initial weights."""
DIVERGED = "diverged"
"""The rows of a user's own loop have no epoch, and say so themselves if its model has diverged."""
Unit = Literal["epoch", "step"]

LANDMARK_EPOCH = 10
SAME_AGE_EPOCH = 100

_FINITE_UNLESS_DIVERGED = ("objective", "train_loss", "val_loss", "weight_norm")


class Outcome(StrEnum):
    GROKKED = "grokked"
    CENSORED = "censored"
    DIVERGED = "diverged"
    COMPLETED = "completed"
    CRASHED = "crashed"
    PENDING = "pending"
    PRUNED = "pruned"

    @property
    def finished(self) -> bool:
        """Whether the run has a result."""
        return self not in (Outcome.CRASHED, Outcome.PENDING, Outcome.PRUNED)


@dataclass(frozen=True)
class Progress:
    """A history, folded into the facts that the stopping rule and `runs.csv` need."""

    unit: Unit = "epoch"
    epoch: int = 0
    """How many are complete. Of a user's own loop, each step counts as one."""
    step: int = 0
    sightings: tuple[Sighting, ...] = ()
    """Of the events that the run waits for."""
    memorizing: Sighting | None = None
    diverged_at: int | None = None
    val_accuracy: float | None = None
    kappa_landmark: float | None = None
    kappa_at_100: float | None = None
    perplexity: float | None = None
    best_perplexity: float | None = None
    best_step: int | None = None
    has_returned: bool = False
    """Whether a user's own loop has ended by itself."""

    @classmethod
    def of(cls, unit: Unit, events: Events, rows: Iterable[Row] = ()) -> "Progress":
        awaited = tuple(Sighting(str(event)) for event in events.awaited)
        memorizing = Sighting(str(events.memorizing)) if events.memorizing else None
        progress = cls(unit, sightings=awaited, memorizing=memorizing)
        for row in rows:
            progress = progress.after(row)
        return progress

    @property
    def events(self) -> Events:
        memorizing = self.memorizing.event if self.memorizing else None
        return Events(tuple(one.event for one in self.sightings), memorizing)

    @property
    def unconfirmed(self) -> list[Event]:
        return [one.event for one in self.sightings if one.confirmed_at is None]

    @property
    def grok_epoch(self) -> int | None:
        """The age at the study's own event."""
        return self.sightings[0].age if self.sightings else None

    @property
    def memorized_epoch(self) -> int | None:
        return self.memorizing.age if self.memorizing else None

    @property
    def age(self) -> int:
        """In `unit`, as the horizon is."""
        return int(getattr(self, self.unit))

    @property
    def position(self) -> str:
        return f"{self.unit} {self.age:,}"

    def after(self, row: Row) -> "Progress":
        age, diverged = int(row[self.unit]), DIVERGED in row
        if "epoch" in row:
            diverged = not all(math.isfinite(row.get(name, 0)) for name in _FINITE_UNLESS_DIVERGED)
        memorizing = self.memorizing and self.memorizing.after(row, age, has_diverged=diverged)
        progress = replace(
            self,
            epoch=int(row.get("epoch", age)),
            step=int(row.get("step", self.step)),
            sightings=tuple(one.after(row, age, has_diverged=diverged) for one in self.sightings),
            memorizing=memorizing,
            diverged_at=age if diverged else None,
            val_accuracy=row.get("val_accuracy", self.val_accuracy),
        )
        if "val_perplexity" in row and "epoch" in row:
            return progress._with_perplexity(row["val_perplexity"], int(row["step"]))
        if age == LANDMARK_EPOCH:
            return replace(progress, kappa_landmark=row.get("kappa"))
        if age == SAME_AGE_EPOCH:
            return replace(progress, kappa_at_100=row.get("kappa"))
        return progress

    def _with_perplexity(self, perplexity: float, step: int) -> "Progress":
        if self.best_perplexity is None or perplexity < self.best_perplexity:
            return replace(self, perplexity=perplexity, best_perplexity=perplexity, best_step=step)
        return replace(self, perplexity=perplexity)


@dataclass(frozen=True)
class Stop:
    """When a run ends, in the unit of its age. Unless the schedule depends on it, it can grow."""

    horizon: int
    min_epochs: int = SAME_AGE_EPOCH
    """A run that has grokked trains on to this age, so that arms are compared at the same age."""
    epochs_after_grok: int = 0
    pause: int | None = None
    """The age at which a search judges the run. To wait there is not to be censored."""
    is_pruned: bool = False
    compared: str | None = None
    """The measure of the study's question, if it has one."""
    compared_at: int = 0
    """The age that the question needs. Code that returns sooner has given no answer."""

    def is_a_result(self, measure: str, events: Events) -> bool:
        """A loop may also log a clock, or its memory, which need not repeat."""
        named = (self.compared, *(event.measure for event in events.awaited))
        return "loss" in measure or "accuracy" in measure or measure in named

    @property
    def needs(self) -> str:
        """What code has to train to, for a message."""
        if self.compared_at:
            return f"step {self.compared_at:,}, at which the study compares its runs"
        return f"its events and the horizon of {self.horizon:,}, so it cannot count as censored"

    def last_age(self, progress: Progress, *, soonest: bool = False) -> int:
        """If the events that are yet to happen never do, or with `soonest`, do so at once."""
        sightings, unseen = progress.sightings, progress.age + 1 if soonest else self.horizon
        if not sightings:
            return self.horizon
        after_grok = (sightings[0].age or unseen) + self.epochs_after_grok
        confirmed = (one.confirmed_at or unseen for one in sightings)
        return min(self.horizon, max(self.min_epochs, after_grok, *confirmed))

    def ends(self, progress: Progress) -> bool:
        has_seen_all = progress.sightings and all(one.age for one in progress.sightings)
        may_return = has_seen_all and progress.age >= self.compared_at
        if progress.diverged_at is not None or (may_return and progress.has_returned):
            return True
        return progress.age >= self.last_age(progress)

    def next_rest(self, progress: Progress) -> int:
        """The age at which training stops next, for all that is known so far."""
        return min(self.last_age(progress), self.pause or self.horizon)

    def reached(self, progress: Progress) -> bool:
        """Whether training stops here, for good or for a pause."""
        return self.ends(progress) or (self.pause is not None and progress.age >= self.pause)


def outcome(progress: Progress, stop: Stop, *, crashed: bool) -> Outcome:
    if stop.is_pruned:
        return Outcome.PRUNED  # even if it has grokked: alone, the quick runs would flatter the arm
    if not stop.ends(progress):
        return Outcome.CRASHED if crashed else Outcome.PENDING
    if progress.grok_epoch is not None:
        return Outcome.GROKKED
    if progress.diverged_at is not None:
        return Outcome.DIVERGED
    was_watched = progress.sightings and progress.sightings[0].is_measured
    return Outcome.CENSORED if was_watched else Outcome.COMPLETED


def depends_on_horizon(schedule: str, warmup_fraction: float) -> bool:
    """Whether another horizon would change every step's learning rate."""
    return schedule != "constant" or warmup_fraction > 0
