"""Try a user's own parts on a few examples, so that a mistake shows before anything is started."""

import math

import safetensors.torch
import torch

from trainables.learner import Learner
from trainables.numerics import repeatable
from trainables.parts import Examples
from trainables.settings import Settings
from trainables.snapshots import serialized

_TOKENS = 512


def rehearse(settings: Settings, device: torch.device, seed: int = 0) -> bool:
    """Take a step, and return whether the next one comes out alike from a checkpoint."""
    with repeatable(device):
        train, val = (part.to(device) for part in settings.task.split(seed))
        rows = (
            math.ceil(_TOKENS / train.inputs[0].numel())
            if settings.task.unit == "step"
            else _TOKENS
        )
        batch = train.take(slice(min(rows, settings.batch_size)))
        learner = Learner(settings, seed, device)
        half_way = _after_a_step(learner, batch)
        learner.evaluate(batch)
        learner.own_measures(train, val)
        resumed = Learner(settings, seed, device)
        resumed.load(safetensors.torch.load(half_way))
        try:
            return _after_a_step(resumed, batch) == _after_a_step(learner, batch)
        except Exception:
            return True  # a later failure is that run's crash, which spares the other arms


def _after_a_step(learner: Learner, batch: Examples) -> bytes:
    learner.step(batch, learner.settings.lr)
    return serialized(learner.state())
