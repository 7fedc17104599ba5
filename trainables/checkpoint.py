"""A run's state between two steps, as plain data that can be handled without torch."""

from dataclasses import dataclass, field

from groksweep.trainables.progress import Progress, Row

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
