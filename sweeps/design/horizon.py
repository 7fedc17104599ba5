"""How long a run may train."""

import math
from dataclasses import dataclass
from typing import Annotated

from groksweep.trainables.config.run_settings import RunSettings
from groksweep.trainables.kinds import MAX_EPOCHS as MAX_EPOCHS
from groksweep.trainables.parts.fields import Bounds, Checked, Count


@dataclass(frozen=True)
class Epochs(Checked):
    """A horizon in passes over the training set."""

    epochs: Annotated[int, Bounds(at_least=1, at_most=MAX_EPOCHS)]

    def age(self, settings: RunSettings) -> int:
        """The horizon in the unit of the task."""
        return self.epochs * (settings.steps_per_epoch // settings.steps_per_unit)

    def in_steps(self, steps_per_epoch: int) -> int:
        return self.epochs * steps_per_epoch


@dataclass(frozen=True)
class Steps(Checked):
    """A horizon in optimizer steps, rounded up to whole epochs where grokking is checked."""

    steps: Count

    def age(self, settings: RunSettings) -> int:
        """The horizon in the unit of the task."""
        age = math.ceil(self.steps / settings.steps_per_unit)
        Bounds(at_most=settings.kind.longest_horizon).check(f"{settings.kind.unit}s", age)
        return age

    def in_steps(self, steps_per_epoch: int) -> int:
        return self.steps
