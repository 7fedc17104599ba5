"""Estimate how long training takes on this machine, from a few steps."""

import math
import timeit
from collections.abc import Callable, Mapping
from typing import TypeVar

import torch

from groksweep.trainables.config.settings import Settings
from groksweep.trainables.errors import InputError
from groksweep.trainables.loop.learner import Learner
from groksweep.trainables.loop.memory import footprint
from groksweep.trainables.numerics.determinism import repeatable

_EVALUATED = 2048
_TIMED_TOKENS = {"cpu": 512, "cuda": 8192}
_ENOUGH_SECONDS = 0.8

_T = TypeVar("_T")


def timed_arms(arms: Mapping[str, Settings], pace: Callable[[Settings], _T]) -> dict[str, _T]:
    """Time each arm, but only once for arms whose epochs are the same amount of work."""
    by_work: dict[object, _T] = {}
    by_arm = {}
    for arm, settings in arms.items():
        work = work_of(settings)
        try:
            by_work[work] = by_arm[arm] = by_work.get(work) or pace(settings)
        except Exception as error:
            raise InputError(
                f"A trial step of the arm {arm!r} failed. {type(error).__name__}: {error}"
            ) from None
    return by_arm


def work_of(settings: Settings) -> str:
    """What decides a step's time and memory."""
    sizes = settings.batch_size, settings.micro_batch_size, settings.evaluate_every
    regularizer = settings.regularizer.method, settings.regularizer.layers
    arithmetic = settings.loss, settings.accuracy, settings.tf32, settings.threads
    return repr((settings.task, settings.model, settings.optimizer, regularizer, sizes, arithmetic))


def seconds_per_epoch(settings: Settings) -> float:
    """A batch that takes much memory is timed on a piece."""
    cpu, task, tried = torch.device("cpu"), settings.task, footprint(settings)
    with repeatable(cpu, settings.threads):
        learner, (train, _) = Learner(settings, seed=0, device=cpu), task.data_of(0)
        batch = train.take(slice(tried.step_rows))
        sample = train.take(slice(min(_EVALUATED, tried.evaluated_rows)))
        step = min(timeit.repeat(lambda: learner.step(batch, settings.lr), number=1, repeat=4))
        evaluation = min(timeit.repeat(lambda: learner.evaluate(sample), number=1, repeat=2))
    step *= settings.largest_batch / batch.size
    evaluated = task.size / sample.size / settings.evaluate_every
    return step * settings.steps_per_epoch + evaluation * evaluated


def seconds_per_step(settings: Settings, device: torch.device) -> tuple[float, float]:
    """Estimate a language model's step, and a row of its history, from a few windows."""
    with repeatable(device, settings.threads):
        learner, (train, val) = Learner(settings, 0, device), settings.task.data_of(0)
        windows = train.size / settings.steps_per_epoch  # in an average batch
        tokens = _TIMED_TOKENS[device.type]
        piece = train.take(slice(math.ceil(min(windows, tokens / train.inputs.size(-1))))).to(
            device
        )
        forward = _fastest(lambda: learner.evaluate(piece)) / piece.size
        step = _fastest(lambda: float(learner.step(piece, settings.lr)))
        kappa = _fastest(lambda: learner.network.kappa(learner.weights))
    # The optimizer's share does not grow with the batch. A backward pass is two forward passes.
    step += 3 * forward * max(0, windows - piece.size)
    return step, kappa + forward * (val.size + settings.task.monitored(train).size)


def _fastest(work: Callable[[], object]) -> float:
    """Repeat only what is quick, where the first call's overhead would show."""
    times: list[float] = []
    while len(times) < 4 and sum(times) < _ENOUGH_SECONDS:
        times.append(timeit.timeit(work, number=1))
    return min(times)
