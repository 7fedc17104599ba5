"""The kinds of run, and all that depends on which it is. Nothing here needs torch."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

from groksweep.trainables.record.checkpoint import Summary
from groksweep.trainables.record.progress import (
    SAME_AGE_EPOCH,
    Progress,
    Row,
    Unit,
    depends_on_horizon,
)

MAX_EPOCHS = 1_000_000


class Kind:
    unit: ClassVar[Unit]
    """What a run's age is counted in: its horizon, its history and where it can be cut."""
    longest_horizon: ClassVar[float]
    can_grok: ClassVar[bool]
    """If not, runs train to the horizon, and are compared by their perplexity."""
    is_quickly_evaluated: ClassVar[bool]
    """Then every checkpoint can have an evaluation of its own."""
    curve: ClassVar[str]
    """The measure that is charted beside κ."""
    headline: ClassVar[tuple[str, ...]]
    """The results that are charted, by their names in MLflow."""
    results: ClassVar[tuple[str, ...]] = ()
    """The columns of `runs.csv` that it has beside those of every kind."""
    has_open_settings: ClassVar[bool] = False
    """Whether an arm may have settings of any name, so that one more is a difference."""
    name_of_code: ClassVar[str] = "its own parts' code"

    def __reduce__(self) -> str:
        return type(self).__name__.upper()  # there is one of each, also in a worker

    def steps_per_unit(self, steps_per_epoch: int) -> int:
        raise NotImplementedError

    def is_always_evaluated(self, age: int) -> bool:
        """Whatever `evaluate_every` is."""
        raise NotImplementedError

    def has_kappa(self, age: int) -> bool:
        """Whether an evaluation at this age measures κ."""
        raise NotImplementedError

    def is_always_drawn(self, age: int, before: int, evaluate_every: int) -> bool:
        """Whether a thinned curve keeps the whole row of this age. `before` is the last row's."""
        raise NotImplementedError

    def evaluate_every(self, settings: Mapping[str, Any]) -> int:
        """Read it from an arm's stored settings."""
        return int(settings["evaluate_every"])

    def depends_on_horizon(self, settings: Mapping[str, Any]) -> bool:
        return depends_on_horizon(settings["schedule"], settings["warmup_fraction"])

    def final_row(self, progress: Progress, summary: Summary) -> Row:
        """What was measured where a run stopped, and its history may lack."""
        row = {"val_accuracy": progress.val_accuracy, "val_perplexity": progress.perplexity}
        measured = {name: value for name, value in row.items() if value is not None}
        return {"epoch": progress.epoch, "step": progress.step, **measured, **summary.kappa}


class Classification(Kind):
    unit: ClassVar[Unit] = "epoch"
    longest_horizon = MAX_EPOCHS
    can_grok = True
    is_quickly_evaluated = True
    curve = "val_accuracy"
    headline = ("time", "event", "kappa_at_100", "final_kappa")

    def steps_per_unit(self, steps_per_epoch: int) -> int:
        return steps_per_epoch

    def is_always_evaluated(self, age: int) -> bool:
        return age <= SAME_AGE_EPOCH or self.has_kappa(age)

    def has_kappa(self, age: int) -> bool:
        """Every epoch to 10, every 5th to 100, every 20th to 1,000, every 200th to 10,000, ..."""
        if age <= 100:
            return age <= 10 or age % 5 == 0
        stride: int = 2 * 10 ** (len(str(age)) - 2)
        return age % stride == 0

    def is_always_drawn(self, age: int, before: int, evaluate_every: int) -> bool:
        return _is_round(age, digits=2)


class Language(Kind):
    unit = "step"
    longest_horizon = math.inf
    can_grok = False
    is_quickly_evaluated = False
    curve = "val_perplexity"
    headline = ("best_perplexity", "final_perplexity", "degradation", "final_kappa")
    results = ("steps_trained", "best_perplexity", "best_step", "final_perplexity", "degradation")

    def steps_per_unit(self, steps_per_epoch: int) -> int:
        return 1

    def is_always_evaluated(self, age: int) -> bool:
        return False

    def has_kappa(self, age: int) -> bool:
        return True

    def is_always_drawn(self, age: int, before: int, evaluate_every: int) -> bool:
        return _is_round(math.ceil(age / evaluate_every), digits=3)


class Loop(Classification):
    """A user's own loop, each of whose steps counts as an epoch does elsewhere."""

    unit = "step"
    longest_horizon = 10 * MAX_EPOCHS
    is_quickly_evaluated = False
    results = ("steps_trained",)
    has_open_settings = True  # with `**keywords`
    name_of_code = "its code"

    def has_kappa(self, age: int) -> bool:
        """Every step to 10, every 10th to 100, and so on: a step is shorter than an epoch."""
        return _is_round(age, digits=1)

    def is_always_drawn(self, age: int, before: int, evaluate_every: int) -> bool:
        """The first row at or after each round age, since a loop logs whenever it likes."""
        return bool(age - age % 10 ** max(0, len(str(age)) - 2) > before)

    def evaluate_every(self, settings: Mapping[str, Any]) -> int:
        return 1

    def depends_on_horizon(self, settings: Mapping[str, Any]) -> bool:
        return False

    def final_row(self, progress: Progress, summary: Summary) -> Row:
        return {"step": progress.step, **summary.kappa, **summary.after_the_loop}


class Command(Loop):
    """A program in a process of its own, whose steps are those that it logs."""


CLASSIFICATION, LANGUAGE, LOOP, COMMAND = Classification(), Language(), Loop(), Command()
KINDS: dict[Unit, Kind] = {kind.unit: kind for kind in (CLASSIFICATION, LANGUAGE)}
"""Stored results name the kind of a task by its unit."""


def _is_round(number: int, digits: int) -> bool:
    return bool(number % 10 ** max(0, len(str(number)) - digits) == 0)
