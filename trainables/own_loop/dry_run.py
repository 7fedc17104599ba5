"""Try a user's own loop for a moment, so that a mistake shows before anything is started."""

import json
import time
from dataclasses import dataclass

import torch
from torch import Tensor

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
    return Trial(
        logged=list(run.names),
        has_ended=not taken,
        summary=checkpoint.summary,
        seconds_per_step=(ended - began) / max(1, last - first),
        checkpoint_bytes=len(checkpoint.tensors),
        row_bytes_per_step=len(json.dumps([r for r in rows if "kappa" not in r])) / max(1, last),
    )


def check_seeding(
    settings: LoopSettings, seed: int, stop: Stop, device: torch.device
) -> str | None:
    """Refuse a loop whose seeds all give one run. Return a warning if a seed does not repeat."""

    def beginning(seed: int) -> tuple[dict[str, Tensor], str, str]:
        run, found = LoopRun(settings, seed, device=device), []

        def goes_on() -> bool:
            found.append(run.checkpoint())
            return False

        run.train_to(stop, 0, goes_on, finishes=False)
        checkpoint, trail = found[0] if found else run.checkpoint()
        return run.first_draws, checkpoint.summary.weights_sha256, repr(trail.rows)

    (draws, *first), (other_draws, *other) = beginning(seed), beginning(seed + 1)
    fixed = [name for name, state in draws.items() if state.equal(other_draws.get(name, state[:0]))]
    if fixed and first == other:
        raise InputError(
            f"{located(settings.train)} seeds {fixed[0]} with a constant, so all its seeds give "
            "the same run. Leave that line out, or use run.seed in it."
        )
    if first[0] and beginning(seed)[1] != first[0]:
        return (
            f"{located(settings.train)} gave other weights when it was called again with the same "
            "seed, so its arms are not paired, and no run can be repeated. Seed each of its "
            "generators with run.seed."
        )
    return None
