"""Train a run in this process, only to look at its rows. Nothing of it is kept."""

import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace

import torch

from groksweep.trainables.own_code import working_folder
from groksweep.trainables.own_code.undo import undoing_writes
from groksweep.trainables.record.checkpoint import Checkpoint, Summary
from groksweep.trainables.record.progress import Progress, Row, Stop
from groksweep.trainables.runs import AnyRun, Lineage, train_through

_SILENT_SECONDS = 60.0
"""How long the first value is waited for."""


@dataclass(frozen=True)
class Sample:
    rows: list[Row]
    checkpoint: Checkpoint
    """After the last of them."""

    @property
    def summary(self) -> Summary:
        return self.checkpoint.summary


class _Pause(Stop):
    """A run never counts as ended, so a user's lines after the loop are left out."""

    def ends(self, progress: Progress) -> bool:
        return False

    def reached(self, progress: Progress) -> bool:
        return super().ends(progress) or super().reached(progress)


@dataclass(frozen=True)
class Training:
    lineage: Lineage
    seed: int
    horizon: int
    device: torch.device | str = "cpu"
    resume: Checkpoint | None = None

    def sample(self, until: int, seconds: float = math.inf, *, after: int = -1) -> Sample:
        """Keep the rows beyond the age `after`. The `seconds` count from their first value."""
        rows: list[Row] = []
        deadline = math.inf

        def goes_on(new: list[Row], progress: Progress) -> bool:
            nonlocal deadline
            if progress.age > after:
                rows.extend(new := [row for row in new if row[progress.unit] > after])
                left = seconds if any(map(_is_telling, new)) else max(seconds, _SILENT_SECONDS)
                deadline = min(deadline, time.monotonic() + left)
            return time.monotonic() < deadline

        return Sample(rows, self.run(until, goes_on))

    def run(self, until: int | Stop, goes_on: Callable[[list[Row], Progress], bool]) -> Checkpoint:
        """Hand the new rows to `goes_on` as they come. Events end it only with a `Stop`."""
        horizon = self.horizon
        stop = _Pause(horizon, min_epochs=horizon, pause=until) if isinstance(until, int) else until
        ends: list[Checkpoint] = []

        def hand_over(run: AnyRun) -> bool:
            if not ends:
                rows = run.trail.rows[:]
                run.trail.rows.clear()
                run.trail.snapshots.clear()
                if not goes_on(rows, run.progress) or stop.reached(run.progress):
                    checkpoint, trail = run.checkpoint()
                    goes_on(trail.rows, run.progress)
                    folder = working_folder.current() if self.lineage.own_parts else None
                    written = folder.collect()[1] if folder else {}
                    ends.append(replace(checkpoint, files=written))
            return not ends

        # Beside a worker, others may be writing to the same file.
        with nullcontext() if working_folder.is_settled() else undoing_writes():
            train_through(self.lineage, self.seed, stop, self.device, 0.02, hand_over, self.resume)
        return ends[0]


def measures_of(row: Row) -> list[str]:
    return [name for name in row if name not in ("epoch", "step")]


def _is_telling(row: Row) -> bool:
    """κ of the initial weights says nothing of the data."""
    return any(step_of(row) or not is_of_kappa(name) for name in measures_of(row))


def step_of(row: Row) -> int:
    """Format 1 counted only epochs."""
    return int(row["step"] if "step" in row else row["epoch"])


def is_of_kappa(name: str) -> bool:
    return name.startswith(("kappa", "matrix_kappa/", "matrix_norm/"))
