"""Estimate how long an epoch takes on one core, from a few steps."""

import timeit

import torch

from trainables.learner import Learner
from trainables.numerics import repeatable
from trainables.settings import Settings

_EVALUATED = 2048


def seconds_per_epoch(settings: Settings) -> float:
    cpu, task = torch.device("cpu"), settings.task
    with repeatable(cpu):
        learner, (train, _) = Learner(settings, seed=0, device=cpu), task.split(seed=0)
        batch, sample = train.take(slice(settings.batch_size)), train.take(slice(_EVALUATED))
        step = min(timeit.repeat(lambda: learner.step(batch, settings.lr), number=1, repeat=4))
        evaluation = min(timeit.repeat(lambda: learner.evaluate(sample), number=1, repeat=2))
    return step * settings.steps_per_epoch + evaluation * task.size / len(sample.targets)
