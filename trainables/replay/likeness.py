"""What comes of training a run again."""

from dataclasses import dataclass, field
from enum import StrEnum

from groksweep.trainables.record.progress import Unit
from groksweep.trainables.replay.training import Sample

WEIGHTS = "the weights"
"""Stands for a measure where the histories agree and the last weights do not."""


class Likeness(StrEnum):
    IDENTICAL = "the same to the bit"
    CLOSE = "the same up to rounding"
    DIFFERENT = "different"
    UNKNOWN = "not comparable here"
    """Nothing was logged in time, or another kind of device explains the difference as well."""


@dataclass(frozen=True)
class Replay:
    """What came of training a run again.

    Attributes:
        age: where `measure` first differs. If the runs are the same, how far they were compared.
        stored, now: the two values of `measure`. None for a value that is missing.
        repeats: False for code that gives another run each time. It is `CLOSE` within its scatter.
        sample: today's first moments, unless the whole run was the same at once.
    """

    likeness: Likeness
    unit: Unit
    age: int
    measure: str | None = None
    stored: float | None = None
    now: float | None = None
    repeats: bool = True
    sample: Sample | None = field(default=None, repr=False, compare=False)

    @property
    def is_same(self) -> bool:
        return self.likeness in (Likeness.IDENTICAL, Likeness.CLOSE)

    @property
    def difference(self) -> str:
        place = f"{self.unit} {self.age:,}"
        if self.measure is None:
            return f"up to {place}, where nothing was logged yet"
        if self.measure == WEIGHTS:
            return f"at {place}, in {WEIGHTS}"
        now = "not logged" if self.now is None else f"{self.now:.9g}"
        return f"from {place}: {self.measure} was {self.stored:.9g}, and is {now}"

    def __str__(self) -> str:
        if not self.is_same:
            return f"{self.likeness} {self.difference}"
        how = self.likeness if self.repeats else "the same within its own scatter"
        return f"{how}, as far as {self.unit} {self.age:,}"
