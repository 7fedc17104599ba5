"""Try a user's own parts on a few examples, so that a mistake shows before anything is started."""

import math
from collections.abc import Iterator

import safetensors.torch
import torch

from trainables.learner import Learner
from trainables.numerics import repeatable
from trainables.parts import Examples
from trainables.settings import Settings
from trainables.snapshots import serialized

_TOKENS = 512
_STEPS = 2


def rehearse(settings: Settings, device: torch.device, seed: int = 0) -> bool:
    """Take a few steps, and return whether they end alike from a checkpoint half way."""
    with repeatable(device):
        train, val = (part.to(device) for part in settings.task.split(seed))
        rows = (
            math.ceil(_TOKENS / train.inputs[0].numel())
            if settings.task.unit == "step"
            else _TOKENS
        )
        batch = train.take(slice(min(rows, settings.batch_size)))
        learner = Learner(settings, seed, device)
        half_way, end = _checkpoints(learner, batch, rounds=2)
        learner.evaluate(batch)
        learner.own_measures(train, val)
        resumed = Learner(settings, seed, device)
        resumed.load(safetensors.torch.load(half_way))
        return [*_checkpoints(resumed, batch, rounds=1)] == [end]


def _checkpoints(learner: Learner, batch: Examples, rounds: int) -> Iterator[bytes]:
    for _ in range(rounds):
        for _ in range(_STEPS):
            learner.step(batch, learner.settings.lr)
        yield serialized(learner.state())
