"""An arm that starts from another's state, and the checks that it can."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass

from groksweep.trainables.config.run_settings import RunSettings
from groksweep.trainables.credentials import hidden
from groksweep.trainables.errors import InputError
from groksweep.trainables.parts.fields import Checked, Count


@dataclass(frozen=True)
class Fork(Checked):
    """Start, seed by seed, from the state that the arm `parent` has at an `epoch` or a `step`."""

    parent: str
    _: KW_ONLY
    epoch: Count | None = None
    step: Count | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "parent", hidden(self.parent))  # as an arm's name is
        if (self.epoch is None) == (self.step is None):
            raise InputError(
                f"A fork needs one age, as in Fork({self.parent!r}, epoch=20), or step=."
            )

    def _age(self, parent: RunSettings) -> int:
        """In the unit of the task."""
        steps, unit = self.step or (self.epoch or 0) * parent.steps_per_epoch, parent.steps_per_unit
        if steps % unit:
            raise InputError(
                f"step {steps:,} lies within an epoch of {unit:,} steps. Use "
                f"step={max(1, round(steps / unit)) * unit}, or give the epoch."
            )
        return steps // unit


def fork_ages(
    forks: Mapping[str, Fork], settings: Mapping[str, RunSettings]
) -> dict[str, tuple[str, int]]:
    """By arm, its parent and the age. Parents must come first."""
    found: dict[str, tuple[str, int]] = {}
    for name, fork in forks.items():
        try:
            age = fork._age(parent := settings[fork.parent])
            if reason := settings[name].why_no_fork_of(parent):
                raise InputError(reason)
            if age <= found.get(fork.parent, ("", 0))[1]:
                raise InputError(
                    "that is itself a fork, and begins no sooner. Fork from its parent."
                )
        except InputError as error:
            raise impossible(name, fork.parent, str(error)) from None
        found[name] = fork.parent, age
    return found


def impossible(arm: str, parent: str, reason: str) -> InputError:
    return InputError(f"The arm {arm!r} cannot fork from {parent!r}: {reason}")
