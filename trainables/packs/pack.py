"""Train runs together, an epoch at a time. Between epochs each is a whole `Run`, free to leave."""

import gc
import math
import time
from collections.abc import Mapping

import torch
from torch import Tensor

from groksweep.trainables.config.settings import Settings
from groksweep.trainables.loop.training import Run
from groksweep.trainables.models.transformer import Transformer
from groksweep.trainables.numerics.determinism import repeatable
from groksweep.trainables.packs.fused import Fused
from groksweep.trainables.parts.interfaces import EVALUATED_AT_ONCE, by_name
from groksweep.trainables.progress import Stop

_USABLE_MEMORY = 0.8
_NARROWED_AT = 4
"""Spare places cost time, and a new size costs a capture: narrow at a quarter full."""


def fitting_width(settings: Settings, device: torch.device, sharers: int = 1) -> float:
    """How many such runs the free memory holds, if `sharers` processes divide it."""
    if device.type != "cuda":
        return math.inf
    gc.collect()  # the runs of the process's last pack
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info(device)
    return max(1, _USABLE_MEMORY * min(free, total / sharers) // bytes_per_run(settings))


def bytes_per_run(settings: Settings) -> int:
    """A generous estimate. Two batch sizes have a graph each, and evaluation its own memory."""
    model, batch = settings.model, settings.largest_batch
    if isinstance(model, Transformer):
        activations = model.activation_count(settings.task.vocabulary, batch)
    else:
        activations = 2 * max(batch, EVALUATED_AT_ONCE) * sum(map(sum, settings.shapes.values()))
    numbers = 3 * activations + 16 * settings.parameter_count
    examples = sum(part.nbytes for split in settings.data_of(0) for part in split)
    return settings.snapshot_bytes // settings.parameter_count * numbers + 4 * examples


class Pack:
    """The runs that it is given must have the same `pack_key` and device.

    Attributes:
        width: the most runs that train at once. Running out of memory halves it.
        notices: what the user should be told. The caller empties it.
    """

    def __init__(self, width: int) -> None:
        self.width = width
        self.notices: list[str] = []
        self.fused: Fused | None = None
        self._seated: list[tuple[Run, int]] = []

    def advance(self, stops: Mapping[Run, Stop], seconds: float = math.inf) -> None:
        """Train the first unfinished runs until one of them ends, or `seconds` have passed."""
        deadline = time.monotonic() + seconds
        waiting = [run for run, stop in stops.items() if not stop.reached(run.progress)]
        while waiting:
            runs = waiting[: self.width]
            try:
                with repeatable(runs[0].device, runs[0].settings.threads):
                    self._train_one_epoch({run: stops[run] for run in runs})
            except torch.OutOfMemoryError:
                if len(runs) == 1 and (self.fused is None or self.fused.size == 1):
                    raise
                self.width = max(1, len(runs) // 2)
                self.notices.append(f"Out of memory, so a pack goes on with {self.width} at once.")
            else:
                has_ended = any(stops[run].reached(run.progress) for run in runs)
                if has_ended or time.monotonic() >= deadline:
                    return
                continue
            self._release()  # outside the handler, whose traceback holds the failed step's tensors

    def _train_one_epoch(self, stops: dict[Run, Stop]) -> None:
        runs = list(stops)
        # A pack's tensors stay in place, so hooks make their state in a first epoch alone.
        fresh = (run for run in runs if run.learner.steps == run.learner.began_at)
        if stateless := [run for run in fresh if run.settings.keeps_state]:
            for run in stateless:
                run.advance(stops[run], seconds=0)
            return
        fused, steps = self._seat(runs), runs[0].settings.steps_per_epoch
        rates = [
            [run.lr_at(run.learner.steps + step, stop) for step in range(steps)]
            for run, stop in stops.items()
        ]
        self._seated = []  # until the runs have the epoch's result
        objectives: list[Tensor] = []
        snapshots: list[tuple[Run, int, Tensor]] = []
        for step, (batch, lr) in enumerate(fused.epoch(rates)):
            objectives.append(fused.step(batch, lr, step))
            snapshots += [
                (run, done, fused.parameters[place].clone())
                for place, run in enumerate(runs)
                if run.snapshot_is_due(done := run.learner.steps + step + 1)
            ]

        by_run = torch.stack(objectives, dim=1).cpu()
        due = [
            place
            for place, (run, stop) in enumerate(stops.items())
            if run.row_is_due(run.progress.epoch + 1, stop, by_run[place, -1])
        ]
        rows = fused.evaluate() if due else []
        with_kappa = [
            place for place in due if runs[place].kappa_is_due(runs[place].progress.epoch + 1)
        ]
        kappas = dict(zip(with_kappa, fused.kappas(with_kappa) if with_kappa else [], strict=True))

        # Nothing below needs device memory, so running out of it leaves every run as it was.
        fused.hand_back(steps)
        for run, done, parameters in snapshots:
            run.keep_snapshot(done, by_name(parameters, run.settings.shapes))
        for place, run in enumerate(runs):
            run.pack_width = fused.size
            run.end_unit(by_run[place].unbind())
        for place in due:
            runs[place].record(rows[place], kappas.get(place))
        self._seated = [(run, run.learner.steps) for run in runs]

    def _seat(self, runs: list[Run]) -> Fused:
        if self.fused is None or not self.fused.size / _NARROWED_AT < len(runs) <= self.fused.size:
            self._release()
            self.fused = Fused(runs[0], len(runs), self.notices.append)
        if self._seated != [(run, run.learner.steps) for run in runs]:
            self.fused.seat(runs)
        return self.fused

    def _release(self) -> None:
        was_held, self.fused, self._seated = self.fused is not None, None, []
        if was_held and torch.cuda.is_initialized():
            gc.collect()
            torch.cuda.empty_cache()
