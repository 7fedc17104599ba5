"""Start a run, be it made of parts or a loop of the user's."""

import torch

from groksweep.trainables.checkpoint import Checkpoint
from groksweep.trainables.config.run_settings import RunSettings
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.loop.training import Run
from groksweep.trainables.own_loop.settings import LoopSettings
from groksweep.trainables.own_loop.training import LoopRun

AnyRun = Run | LoopRun
"""Both have `progress`, `trail`, `train_to` and `checkpoint`."""


def start_run(
    settings: RunSettings,
    seed: int,
    *,
    device: torch.device | str = "cpu",
    resume: Checkpoint | None = None,
) -> AnyRun:
    if isinstance(settings, LoopSettings):
        return LoopRun(settings, seed, device=device, resume=resume)
    assert isinstance(settings, Settings)
    return Run(settings, seed, device=device, resume=resume)
