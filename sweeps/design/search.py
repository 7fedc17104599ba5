"""What `groksweep tune` searches, as a study's file declares it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from groksweep.sweeps.design.horizon import Epochs, Steps
from groksweep.trainables.errors import InputError
from groksweep.trainables.parts.fields import Bounds, Checked, Count

MAX_TRIALS = 1_000
USUAL_HORIZON = Epochs(300)


@dataclass(frozen=True)
class Range(Checked):
    """The numbers from `low` to `high`. With `log`, each power of ten is as likely as another."""

    low: float
    high: float
    log: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.low >= self.high:
            raise InputError(f"{self} is empty. Its low end must be below its high end.")
        if self.log and self.low <= 0:
            raise InputError(f"{self} is impossible: a log scale needs a low end above 0.")


Values = Range | Sequence[Any]


@dataclass(frozen=True, kw_only=True)
class Search(Checked):
    """Every arm gets `trials` candidates, of which the first is the arm as it is."""

    space: Mapping[str, Values] = field(default_factory=dict)
    """By setting: a Range or a list of choices. It applies to every arm that has the setting."""
    by_arm: Mapping[str, Mapping[str, Values]] = field(default_factory=dict)
    """Further settings, or other values, for single arms."""
    objective: str = "time"
    """The restricted mean time to grok, or to the event of this name; or "kappa" at `min_epochs`,
    provided that every run groks. In a study with `compare`, it is the median of that."""
    trials: Annotated[int, Bounds(at_least=1, at_most=MAX_TRIALS)] = 20
    seeds: Count = 3
    """Runs per candidate. Their seeds are none of the study's."""
    horizon: Epochs | Steps = USUAL_HORIZON
    """At most: the study's own holds if it is shorter, and by default for a loop of your own."""
    prune_at: tuple[Count, ...] | None = None
    """The epochs at which hopeless candidates stop. By default 10, 15, 20, 25, 30, 40, ..."""
    at_once: Count = 2
    """An arm's candidates that train side by side, and so cannot learn from each other."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.horizon, Epochs | Steps):
            raise InputError(f"horizon is {self.horizon!r}. Write Epochs(n) or Steps(n).")
        if not isinstance(self.by_arm, Mapping):
            raise InputError(f"by_arm is {self.by_arm!r}, but must map arms' names to spaces.")
        spaces = [self.space, *self.by_arm.values()]
        for space in spaces:
            _check(space)
        if not any(spaces):
            raise InputError(f"The search space is empty. Name a setting, as in {EXAMPLE}.")


EXAMPLE = 'Search(space={"lr": Range(1e-4, 1e-2, log=True)})'


def _check(space: object) -> None:
    if not isinstance(space, Mapping):
        raise InputError(f"{space!r} is no search space. Write one as in {EXAMPLE}.")
    for name, values in space.items():
        # A tuple is refused, because (low, high) would be taken for two choices.
        if not isinstance(values, Range | list | range) and getattr(values, "ndim", 0) != 1:
            raise InputError(
                f"The search space gives {values!r} for {name}. Write Range(low, high), or a "
                "[list] of choices."
            )
        if not isinstance(values, Range) and len(values) == 0:
            raise InputError(f"The search space has no value for {name}. List at least one.")
