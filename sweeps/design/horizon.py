"""How long a run may train: what a horizon means for each arm, and what it inherits."""

import math
from dataclasses import dataclass
from typing import Annotated

from groksweep.trainables.config.run_settings import RunSettings
from groksweep.trainables.errors import InputError
from groksweep.trainables.parts.fields import Bounds, Checked, Count
from groksweep.trainables.record.horizons import Arms, common_steps, covering, horizons_of, is_timed
from groksweep.trainables.record.kinds import MAX_EPOCHS
from groksweep.trainables.record.study import StudyRecord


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


def horizons(horizon: Epochs | Steps, arms: Arms) -> dict[str, int]:
    """Arms whose times to grok are compared all get the steps of the one with the longest epochs.

    One whose learning rates depend on the horizon would become another experiment, and is left.
    """
    longest = max((arm.steps_per_epoch for arm in arms.values() if is_timed(arm)), default=1)
    found = {}
    for name, arm in arms.items():
        follows = is_timed(arm) and not arm.depends_on_horizon
        steps = horizon.in_steps(longest if follows else arm.steps_per_epoch)
        if steps > arm.kind.longest_horizon * arm.steps_per_unit:
            longest_horizon = int(arm.kind.longest_horizon)
            raise InputError(
                f"The arm {name!r} would need more than the limit of {longest_horizon:,} "
                f"{arm.unit}s for the {steps:,} steps that every arm gets. Use at most --steps "
                f"{longest_horizon * arm.steps_per_unit}."
            )
        found[name] = covering(arm, steps)
    return found


def inherited(
    usual: Epochs | Steps, in_file: Epochs | Steps, arms: Arms, stored: StudyRecord
) -> dict[str, int]:
    """The `usual` horizons, unless an option has taken the folder further."""
    plain, before = horizons(usual, {**stored.arms, **arms}), horizons_of(stored.runs)
    raised = {name: horizon for name, horizon in before.items() if horizon > plain[name]}
    if not raised or _was_lowered(in_file, stored):
        return plain
    steps = common_steps(stored.arms, raised)
    return {
        name: max(plain[name], before.get(name) or covering(arm, steps))
        for name, arm in arms.items()
    }


def _was_lowered(in_file: Epochs | Steps, stored: StudyRecord) -> bool:
    """Whether the study's file now has a lower horizon, which is as good as an option."""
    return all(
        in_file.in_steps(arm.steps_per_epoch) <= (stored.design["horizon"] - 1) * arm.steps_per_unit
        for arm in stored.arms.values()
    )
