"""Train runs of one kind together, an epoch at a time. Between epochs each is a whole `Run`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

import torch
from torch import Tensor

from groksweep.trainables.loop.training import Run
from groksweep.trainables.packs.fused import Fused
from groksweep.trainables.packs.fusion_modes import FusionMode, epoch_alone
from groksweep.trainables.packs.streams import Lane
from groksweep.trainables.parts.interfaces import Weights
from groksweep.trainables.record.progress import Row, Stop

_NARROWED_AT, _WIDENED_AT = 1 / 4, 5 / 4
"""Spare places cost time, and a new size costs a capture."""

OTHER_WIDTH = (
    "Some runs go on with another pack width than their checkpoints had, so their bits may differ "
    "from those of unbroken runs."
)

Stops = Mapping[Run, Stop]


class Host(Protocol):
    width: int
    failures: dict[Run, Exception]

    def notice(self, text: str) -> None: ...

    def turn_of(self, run: Run) -> AbstractContextManager[None]:
        """Around work for one run, whose errors are that run's alone."""


class Pack:
    def __init__(self, mode: FusionMode, device: torch.device, host: Host) -> None:
        self.lane = Lane(device)
        self.fused: Fused | None = None
        self._mode, self._host = mode, host
        self._seated: list[tuple[Run, int]] = []
        self._epochs_alone, self._next_setback = 0, 1

    def epoch(self, stops: Stops) -> Iterator[None]:
        """Advance at least one run. It yields once the device has its work, and then reads it."""
        if self._epochs_alone:
            self._epochs_alone -= 1
            return self.train_alone(stops)
        if alone := {run: stop for run, stop in stops.items() if self._needs_epoch_alone(run)}:
            return self.train_alone(alone)
        fused, stops = self._seat(stops)
        runs = list(stops)
        if fresh := [place for place, run in enumerate(runs) if run.lacks_first_row]:
            return self._record(runs, self._measured(fused, runs, fresh, 0, None))

        self._seated = []  # until the runs have the epoch's result
        rates = [run.rates_of_epoch(stop) for run, stop in stops.items()]
        fused.begin_epoch([run.examples_of_epoch() for run in runs], rates)  # type: ignore[arg-type]
        if self._mode.shares == "step":
            yield from self._shared_steps(fused, stops)
        else:
            self._shared_passes(fused, stops)
        self._seated, self._next_setback = [(run, run.learner.steps) for run in runs], 1
        return None

    def train_alone(self, stops: Stops) -> None:
        """To the end of each one's epoch."""
        for run, stop in stops.items():
            with self._host.turn_of(run):
                run.advance(stop, seconds=0)

    def set_back(self) -> None:
        """Go on run by run for a while. One run may be at fault, and soon have ended."""
        self._epochs_alone, self._next_setback = self._next_setback, 2 * self._next_setback

    def release(self) -> None:
        self._seated = []
        if self.fused is not None:
            self.fused = None
            self.lane.clear()

    def _needs_epoch_alone(self, run: Run) -> bool:
        # A pack's tensors stay in place, so hooks make their state in a first epoch alone.
        lacks_state = self._mode.keeps_state and run.learner.steps == run.learner.began_at
        return lacks_state or run.progress.epoch + 1 == epoch_alone(run.settings)

    def _seat(self, stops: Stops) -> tuple[Fused, Stops]:
        if self.fused is None or not _suits(self.fused.size, len(stops)):
            self.release()
            self.fused = Fused(next(iter(stops)), self._mode, self._size(stops), self._host.notice)
        runs = list(stops)[: self.fused.size]
        if self._seated != (seated := [(run, run.learner.steps) for run in runs]):
            self.fused.seat(runs)
            self._seated = seated
            has_changed = any(run.resumed_width not in (None, self.fused.size) for run in runs)
            if has_changed and runs[0].device.type == "cuda":  # on a CPU, the user has chosen that
                self._host.notice(OTHER_WIDTH)
        return self.fused, {run: stops[run] for run in runs}

    def _size(self, stops: Stops) -> int:
        """Products round by the pack's width, so resumed runs get the one that they had."""
        widths = (run.resumed_width for run in stops if run.resumed_width)
        fitting = (one for one in widths if one <= self._host.width and _suits(one, len(stops)))
        return next(fitting, len(stops))

    def _shared_steps(self, fused: Fused, stops: Stops) -> Iterator[None]:
        runs, sizes = list(stops), next(iter(stops)).batch_sizes
        snapshots: list[tuple[Run, int, Weights]] = []
        for step, rows in enumerate(sizes, start=1):
            dtype = fused.step(rows)
            snapshots += [
                (run, done, fused.weights_of(place))
                for place, run in enumerate(runs)
                if run.snapshot_is_due(done := run.learner.steps + step)
            ]
        is_due = self._mode.shares_scores and self._due(stops, [None] * len(runs))
        scores = fused.scores() if is_due else None
        yield
        by_run = fused.objectives.cpu().to(dtype, copy=True)
        measured = self._measured(fused, runs, self._due(stops, list(by_run[:, -1])), 1, scores)

        # Nothing below needs device memory, so running out of it leaves every run as it was.
        fused.hand_back(len(sizes))
        for run, done, weights in snapshots:
            run.keep_snapshot(done, weights)
        for run, objectives in zip(runs, by_run, strict=False):
            run.objectives += objectives.unbind()
        self._end_epoch(fused, runs, measured)

    def _shared_passes(self, fused: Fused, stops: Stops) -> None:
        runs, failures = list(stops), self._host.failures
        for run in runs:
            run.pack_width = fused.size
        for rows in runs[0].batch_sizes:
            for run, (batch, passed) in zip(runs, fused.passes(rows), strict=True):
                if run not in failures:
                    with self._host.turn_of(run):
                        run.step(batch, stops[run], passed)
        last = [run.objectives[-1] if run.objectives else None for run in runs]
        due = [place for place in self._due(stops, last) if runs[place] not in failures]
        judged = [run.learner.parameters for run in runs]
        for place in due:
            with self._host.turn_of(runs[place]):
                judged[place] = runs[place].learner.judged_parameters
        fused.judge(judged)
        self._end_epoch(fused, runs, self._measured(fused, runs, due, 1, None))

    def _due(self, stops: Stops, last_objectives: Sequence[Tensor | None]) -> list[int]:
        return [
            place
            for place, (run, stop) in enumerate(stops.items())
            if run.row_is_due(run.progress.epoch + 1, stop, last_objectives[place])
        ]

    def _measured(
        self,
        fused: Fused,
        runs: list[Run],
        places: list[int],
        epochs_ahead: int,
        scores: Callable[[], list[Row]] | None,
    ) -> dict[int, tuple[Row | None, Row | None]]:
        """Return the scores and κ by place."""
        rows = (scores or fused.scores())() if places and self._mode.shares_scores else None
        due = [p for p in places if runs[p].kappa_is_due(runs[p].progress.epoch + epochs_ahead)]
        kappas = dict(zip(due, fused.kappas(due) if due else [], strict=True))
        return {place: (rows[place] if rows else None, kappas.get(place)) for place in places}

    def _end_epoch(
        self, fused: Fused, runs: list[Run], measured: dict[int, tuple[Row | None, Row | None]]
    ) -> None:
        for run in runs:
            run.pack_width = fused.size
            run.learner.files.resume(fused.lender.files.read)
            run.end_unit()
        self._record(runs, measured)

    def _record(self, runs: list[Run], measured: dict[int, tuple[Row | None, Row | None]]) -> None:
        for place, (scores, kappa) in measured.items():
            if runs[place] not in self._host.failures:
                with self._host.turn_of(runs[place]):
                    runs[place].record(scores, kappa)


def _suits(size: int, runs: int) -> bool:
    return _NARROWED_AT < runs / size < _WIDENED_AT
