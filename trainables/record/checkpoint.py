"""What a run hands over between two steps: its checkpoint, its new rows and its snapshots."""

import math
from dataclasses import dataclass, field

from groksweep.trainables.record.progress import Progress, Row

MAX_SNAPSHOT_BYTES = 64 << 20
MAX_ROW_VALUES = 500_000
"""They take about 40 MB."""


@dataclass(frozen=True)
class Summary:
    """What is known of a run at a checkpoint. If the run stops there, these are its results."""

    progress: Progress
    kappa: dict[str, float]
    """Measured whether or not it was due, and so kept out of the history."""
    weights_sha256: str
    numerics_version: int
    conditions: dict[str, str]
    unsaved: str | None = None
    """State of the user's code that the tensors lack. To go on, the run has to start again."""
    files: dict[str, str] = field(default_factory=dict)
    """The digest of each file that the user's code has read."""
    split: str = ""
    """The digest of the run's examples, if the user's own `split` made them."""
    is_mixed: bool = False
    """Whether an earlier stretch had other numerics or conditions. Then it is not shared."""
    after_the_loop: Row = field(default_factory=dict)
    """What a user's function logged then. A longer run would not, so it is not in the history."""
    written: dict[str, str] = field(default_factory=dict)
    """The digest of each file that the run has written to its working folder."""
    horizon: int | None = None
    """If a user's loop has read it."""

    def holds_for(self, horizon: int) -> bool:
        """A schedule that was made for another horizon makes it another run."""
        return self.horizon in (None, horizon)


@dataclass(frozen=True)
class Checkpoint:
    summary: Summary
    tensors: bytes
    """Weights, optimizer and the state of the user's code, in the safetensors format."""
    files: dict[str, bytes] = field(default_factory=dict)
    """The content of the `written` files. A worker sends only those that have changed."""
    evidence: "Evidence | None" = field(default=None, compare=False)
    """The store adds it where a user's code is to go on from this."""


@dataclass(frozen=True)
class Evidence:
    """What a worker needs to prove that a checkpoint holds all the state of a user's code."""

    horizon: int
    earlier: Checkpoint | None = None
    rows: list[Row] = field(default_factory=list)
    """Those from the `earlier` checkpoint to this one."""
    is_early: bool = False
    """Whether training up to this one takes no longer than from one checkpoint to the next."""


@dataclass
class Trail:
    """What a run has left behind since its last checkpoint."""

    rows: list[Row] = field(default_factory=list)
    snapshots: dict[int, bytes] = field(default_factory=dict)
    """By step."""

    @property
    def is_full(self) -> bool:
        """Then the run commits ahead of time."""
        if sum(map(len, self.snapshots.values())) >= MAX_SNAPSHOT_BYTES:
            return True
        return sum(map(len, self.rows)) >= MAX_ROW_VALUES


@dataclass(frozen=True)
class SnapshotSchedule:
    every: int | None = None
    per_decade: int | None = None
    """So many from 1 to 10, from 10 to 100, and so on, at equal ratios."""

    def __bool__(self) -> bool:
        return bool(self.every or self.per_decade)

    def __contains__(self, step: int) -> bool:
        if self.every and step % self.every == 0:
            return True
        if not self.per_decade:
            return False
        return step == 0 or step == self._spaced(round(self.per_decade * math.log10(step)))

    def before(self, last: int) -> list[int]:
        return sorted({*self._even(last), *self._logarithmic(last)})

    def count_before(self, last: int) -> int:
        """Without listing what may be billions."""
        even = self._even(last)
        return len(even) + sum(step not in even for step in self._logarithmic(last))

    def _even(self, last: int) -> range:
        return range(0, last, self.every) if self.every else range(0)

    def _logarithmic(self, last: int) -> set[int]:
        if not self.per_decade or last < 1:
            return set()
        places = range(math.ceil(self.per_decade * math.log10(last)) + 1)
        return {0, *(step for step in map(self._spaced, places) if step < last and step in self)}

    def _spaced(self, place: int) -> int:
        assert self.per_decade
        return round(10 ** (place / self.per_decade))
