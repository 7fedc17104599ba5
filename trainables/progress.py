"""Where a run stands, when it stops, and its outcome. Nothing here needs torch."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Literal

Row = dict[str, float]
"""One evaluation in a run's history. The first describes the initial weights."""
Unit = Literal["epoch", "step"]

LANDMARK_EPOCH = 10
SAME_AGE_EPOCH = 100
MEMORIZED_ACCURACY = 0.99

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
    """How many are complete."""
    step: int = 0
    grok_epoch: int | None = None
    memorized_epoch: int | None = None
    lost_grok: bool = False
    diverged_at: int | None = None
    val_accuracy: float | None = None
    kappa_landmark: float | None = None
    kappa_at_100: float | None = None
    perplexity: float | None = None
    best_perplexity: float | None = None
    best_step: int | None = None

    @property
    def age(self) -> int:
        """In `unit`, as the horizon is."""
        return int(getattr(self, self.unit))

    @property
    def position(self) -> str:
        return f"{self.unit} {self.age:,}"

    def after(self, row: Row, grok_accuracy: float | None) -> "Progress":
        diverged = not all(math.isfinite(row.get(name, 0)) for name in _FINITE_UNLESS_DIVERGED)
        progress = replace(
            self,
            diverged_at=int(row[self.unit]) if diverged else None,
            val_accuracy=row["val_accuracy"],
        )
        if "val_perplexity" in row:
            return progress._with_perplexity(row["val_perplexity"], int(row["step"]))

        epoch = int(row["epoch"])
        counts = epoch > 0 and not diverged
        groks = counts and grok_accuracy is not None and row["val_accuracy"] >= grok_accuracy
        memorizes = counts and row["train_accuracy"] >= MEMORIZED_ACCURACY
        return replace(
            progress,
            epoch=epoch,
            grok_epoch=self.grok_epoch or (epoch if groks else None),
            memorized_epoch=self.memorized_epoch or (epoch if memorizes else None),
            lost_grok=self.lost_grok or (self.grok_epoch is not None and not groks),
            kappa_landmark=row["kappa"] if epoch == LANDMARK_EPOCH else self.kappa_landmark,
            kappa_at_100=row["kappa"] if epoch == SAME_AGE_EPOCH else self.kappa_at_100,
        )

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

    def last_age(self, grok_epoch: int | None) -> int:
        if grok_epoch is None:
            return self.horizon
        return min(self.horizon, max(self.min_epochs, grok_epoch + self.epochs_after_grok))

    def ends(self, progress: Progress) -> bool:
        diverged = progress.diverged_at is not None
        return diverged or progress.age >= self.last_age(progress.grok_epoch)

    def reached(self, progress: Progress) -> bool:
        """Whether training stops here, for good or for a pause."""
        return self.ends(progress) or (self.pause is not None and progress.age >= self.pause)


def outcome(progress: Progress, stop: Stop, *, has_grok_target: bool, crashed: bool) -> Outcome:
    if stop.is_pruned:
        return Outcome.PRUNED  # even if it has grokked: alone, the quick runs would flatter the arm
    if not stop.ends(progress):
        return Outcome.CRASHED if crashed else Outcome.PENDING
    if progress.grok_epoch is not None:
        return Outcome.GROKKED
    if progress.diverged_at is not None:
        return Outcome.DIVERGED
    return Outcome.CENSORED if has_grok_target else Outcome.COMPLETED


def depends_on_horizon(schedule: str, warmup_fraction: float) -> bool:
    """Whether another horizon would change every step's learning rate."""
    return schedule != "constant" or warmup_fraction > 0
