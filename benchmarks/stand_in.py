"""Runs that only wait, and report what a real run would: the same rows, checkpoints and pace.

All else is real: Tune, the workers' loop, the store, the run folders and MLflow. The stand-ins
need no torch, so that many fit on one machine.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle

from groksweep.cluster.driver import Sweep
from groksweep.cluster.execution.messages import Recipe
from groksweep.cluster.execution.worker import Worker
from groksweep.sweeps.commands.cli import run as run_command
from groksweep.sweeps.commands.run import make_sweep
from groksweep.sweeps.design.options import Options
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.loop.training import Run
from groksweep.trainables.record.checkpoint import Checkpoint, Summary, Trail
from groksweep.trainables.record.kinds import CLASSIFICATION
from groksweep.trainables.record.progress import SAME_AGE_EPOCH, Progress, Row, Stop


@dataclass(frozen=True)
class Script:
    summary: Summary
    tensor_bytes: int
    row: Row
    kappa_epochs: frozenset[int]
    evaluate_every: int
    epoch_seconds: float
    workers: int
    """Nothing trains until this many have started, which on few cores takes long."""
    log: Path
    """A folder with a file per worker, and in it a line of JSON for each spell of training."""


class StandIn:
    def __init__(
        self,
        script: Script,
        seed: int,
        *,
        device: str,
        resume: Checkpoint | None,
        is_for_a_pack: bool,
    ) -> None:
        self.script, self.seed, self.device = script, seed, device
        self.progress = (resume or script).summary.progress
        if resume is None:
            self.progress = Progress.of(self.progress.unit, self.progress.events)
        self.trail = Trail()
        Worker._new_packs = lambda worker, run: StandInPack(worker._config.pack_width)
        Worker._check_gpu = lambda worker, run: None

    def train_to(self, stop: Stop, seconds: float, goes_on: Callable[[], bool]) -> None:
        StandInPack(1).advance({self: stop}, seconds)

    def end_epoch(self) -> None:
        script, epoch = self.script, self.progress.epoch + 1
        self.progress = replace(self.progress, epoch=epoch, step=epoch)
        has_kappa = epoch in script.kappa_epochs
        if has_kappa or epoch <= SAME_AGE_EPOCH or epoch % script.evaluate_every == 0:
            row = script.row | (script.summary.kappa if has_kappa else {})
            self.trail.rows.append(row | {"epoch": epoch, "step": epoch})

    def checkpoint(self) -> tuple[Checkpoint, Trail]:
        summary = replace(self.script.summary, progress=self.progress)
        trail, self.trail = self.trail, Trail()
        return Checkpoint(summary, b"w" * self.script.tensor_bytes), trail


class StandInPack:
    def __init__(self, width: int) -> None:
        self.width = width
        self.notices: list[str] = []
        self.failures: dict[StandIn, Exception] = {}

    def admit(self, run: StandIn) -> bool:
        return True

    can_trust = admit

    def has_room(self, runs: Sequence[StandIn]) -> bool:
        return len(runs) < self.width

    def close(self) -> None:
        pass

    def advance(self, stops: Mapping[StandIn, Stop], seconds: float) -> None:
        import ray  # not at the top: the driver has yet to set the variables that it reads

        runs = list(stops)
        script = runs[0].script
        with (script.log / str(os.getpid())).open("a") as log:
            while len(list(script.log.iterdir())) < script.workers:
                time.sleep(0.5)
            left = min(stop.horizon - run.progress.epoch for run, stop in stops.items())
            epochs = min(left, max(1, round(seconds / script.epoch_seconds)))
            start = time.time()
            time.sleep(epochs * script.epoch_seconds)
            for run in runs * epochs:
                run.end_epoch()
            spell = {
                "start": start,
                "end": start + epochs * script.epoch_seconds,
                "seeds": [run.seed for run in runs],
                "device": runs[0].device,
                "node": ray.get_runtime_context().get_node_id(),
                "gpus": os.environ.get("CUDA_VISIBLE_DEVICES"),
            }
            print(json.dumps(spell), file=log)


def stand_in_sweep(
    arguments: Sequence[str], *, epoch_seconds: float, workers: int, log: Path
) -> Sweep:
    """The sweep that `groksweep run` makes of `arguments`, with stand-ins for its runs."""
    given = run_command.make_context("run", list(arguments)).params
    sweep = make_sweep(given.pop("study"), Options(**given))
    horizon = sweep.asked.runs[0].stop.horizon
    log.mkdir()

    def pickled_start(settings: Settings) -> bytes:
        real = Run(settings, seed=0)
        real.advance(Stop(horizon=1))
        checkpoint, trail = real.checkpoint()
        summary = checkpoint.summary
        script = Script(
            summary=summary,
            tensor_bytes=len(checkpoint.tensors),
            row={
                name: value for name, value in trail.rows[-1].items() if name not in summary.kappa
            },
            kappa_epochs=frozenset(filter(CLASSIFICATION.has_kappa, range(horizon + 1))),
            evaluate_every=settings.evaluate_every,
            epoch_seconds=epoch_seconds,
            workers=workers,
            log=log,
        )
        cloudpickle.register_pickle_by_value(sys.modules[__name__])
        return cloudpickle.dumps(partial(StandIn, script))

    class StandInSweep(Sweep):
        def recipes(self) -> dict[str, Recipe]:
            return {
                arm: replace(recipe, pickled_start=pickled_start(self.settings[arm]))
                for arm, recipe in super().recipes().items()
            }

    return StandInSweep(**vars(sweep))


def spells_by_worker(log: Path) -> list[list[dict[str, Any]]]:
    return [list(map(json.loads, file.read_text().splitlines())) for file in log.iterdir()]
