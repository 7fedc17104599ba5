"""Try a user's own loop for a moment, so that a mistake shows before anything is started."""

import json
import math
import time
from dataclasses import dataclass, replace

import torch

from groksweep.trainables.checkpoint import Checkpoint, Summary, Trail
from groksweep.trainables.errors import InputError, located
from groksweep.trainables.own_loop.settings import LoopSettings
from groksweep.trainables.own_loop.training import LoopRun
from groksweep.trainables.progress import Row, Stop

_FEWEST_STEPS = 2
_SECONDS = 2.0
"""For which it may go on, if it has yet to log a measure that is waited for."""


@dataclass(frozen=True)
class Trial:
    logged: list[str]
    has_ended: bool
    summary: Summary
    seconds_per_step: float
    checkpoint_bytes: int
    row_bytes_per_step: float


def rehearse_loop(
    settings: LoopSettings, seed: int, stop: Stop, device: torch.device, wanted: set[str] | None
) -> Trial:
    """Without `wanted` measures, it takes the whole time, for a better estimate of its pace."""
    run = LoopRun(settings, seed, device=device)
    times: list[tuple[int, float]] = []
    rows: list[Row] = []
    taken: list[Checkpoint] = []

    def goes_on() -> bool:
        times.append((run.progress.step, time.monotonic()))
        rows.extend(run.trail.rows)
        run.trail = Trail()
        is_content = wanted is not None and wanted <= run.names.keys()
        if len(times) >= _FEWEST_STEPS and (is_content or times[-1][1] - times[0][1] > _SECONDS):
            taken.append(run.checkpoint()[0])
        return not taken

    run.train_to(stop, 0, goes_on, finishes=False)
    checkpoint = taken[0] if taken else run.checkpoint()[0]
    (first, began), (last, ended) = (times[0], times[-1]) if times else ((0, 0.0), (0, 0.0))
    if run.torch_seed != seed:
        _refuse_a_fixed_seed(settings, seed, replace(stop, pause=max(1, first)), device)
    return Trial(
        logged=list(run.names),
        has_ended=not taken,
        summary=checkpoint.summary,
        seconds_per_step=(ended - began) / max(1, last - first),
        checkpoint_bytes=len(checkpoint.tensors),
        row_bytes_per_step=len(json.dumps([r for r in rows if "kappa" not in r])) / max(1, last),
    )


def _refuse_a_fixed_seed(
    settings: LoopSettings, seed: int, first_rest: Stop, device: torch.device
) -> None:
    """Its seeds would be copies of one run, and every interval would have a width of 0."""

    def beginning(seed: int) -> tuple[int, str]:
        run = LoopRun(settings, seed, device=device)
        run.train_to(first_rest, math.inf, lambda: True, finishes=False)
        checkpoint, trail = run.checkpoint()
        return run.torch_seed, repr((checkpoint.summary.weights_sha256, trail.rows))

    if (first := beginning(seed)) == beginning(seed + 1):
        raise InputError(
            f"{located(settings.train)} seeds torch with {first[0]}, so all its seeds give the "
            "same run. Leave that line out, or use run.seed in it."
        )
