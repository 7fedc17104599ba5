"""Take one step of a run that is made of parts, to find the mistakes in them."""

import math
from collections.abc import Mapping
from contextlib import nullcontext
from itertools import count
from typing import Any

import torch

from groksweep.trainables.config.settings import Settings
from groksweep.trainables.errors import InputError, located, unknown
from groksweep.trainables.loop.learner import Learner
from groksweep.trainables.numerics.determinism import repeatable
from groksweep.trainables.own_code.working_folder import in_a_working_folder
from groksweep.trainables.parts.interfaces import Examples
from groksweep.trainables.record.progress import Row

_TRIED_TOKENS = 512


def first_step(settings: Settings, device: torch.device, needed: Mapping[str, str] = {}) -> Learner:
    """Take a step, an evaluation and the measures. Return the learner that took them."""
    with repeatable(device), in_a_working_folder() if settings.own_parts else nullcontext():
        train, val = (part.to(device) for part in settings.data_of(0))
        rows = settings.task._examples_in(_TRIED_TOKENS)
        part_size = settings.micro_batch_size or settings.batch_size
        batch = train.take(slice(min(rows, settings.batch_size, part_size)))
        learner = Learner(settings, 0, device)
        if settings.task._has_fresh_batches:
            batch = _step_on_a_fresh_batch(learner, batch.size)
        else:
            learner.step(batch, settings.lr)
        if has_batch_of_one(settings) and batch.size > 1:
            _step_on_one(learner, batch.take(slice(1)))
        row = learner.own_measures(train, val) | learner.scores("train", batch)
        row |= learner.scores("val", val.take(slice(max(2, batch.size))))
        if settings.kind.can_grok:
            with torch.no_grad():
                outputs = learner.network.outputs(learner.weights, batch.inputs)
                learner.scoring.refuse_broadcasting(outputs, batch.targets)
        _require_logged(learner, row | learner.derived(row, val), needed)
        return learner


def _step_on_a_fresh_batch(learner: Learner, size: int) -> Examples:
    batch, before = learner.fresh_batch(size), learner.fresh_batch(_TRIED_TOKENS)
    learner.step(batch, learner.settings.lr)
    if before.inputs.equal(learner.fresh_batch(_TRIED_TOKENS).inputs):
        task: Any = learner.settings.task
        raise InputError(
            f"{located(task.fresh_batch)} gives the same batch at every step. "
            "`seed` is the run's: draw from the global generators, which are seeded by step."
        )
    return batch


def _require_logged(learner: Learner, row: Row, needed: Mapping[str, str]) -> None:
    """Or else every run would train to the horizon, and count as censored."""
    settings = learner.settings
    wanted = {f"The event {name!r}": one.measure for name, one in settings.named_events.items()}
    if wanted := wanted | dict(needed):
        kappas = learner.network.kappa(learner.weights) if settings.has_kappa else {}
        logged = [*row, "objective", "weight_norm", *kappas]
        for whose, measure in wanted.items():
            if measure not in logged:
                problem = unknown("measure", measure, logged)
                raise InputError(f"{whose} needs a measure that is never logged. {problem}")


def has_batch_of_one(settings: Settings) -> bool:
    """BatchNorm and `squeeze()` fail on that."""
    if settings.task._has_fresh_batches:
        return False
    return _leaves_one(settings, settings.batch_size, settings.micro_batch_size)


def _leaves_one(settings: Settings, batch_size: int, micro_batch_size: int | None) -> bool:
    examples = settings.task.train_size
    sizes = min(batch_size, examples), examples % batch_size
    return any(size % (micro_batch_size or math.inf) == 1 for size in sizes)


def _step_on_one(learner: Learner, example: Examples) -> None:
    settings = learner.settings
    try:
        learner.step(example, settings.lr)
    except Exception as error:
        size, micro = settings.batch_size, settings.micro_batch_size
        if _leaves_one(settings, size, None) or micro is None:
            larger = next(n for n in count(size) if not _leaves_one(settings, n, None))
            setting, way_out = f"batch_size={size}", f"batch_size={larger}"
        else:
            larger = next(n for n in count(micro) if not _leaves_one(settings, size, n))
            setting, way_out = f"micro_batch_size={micro}", f"micro_batch_size={larger}"
        refusal = InputError(
            f"With {settings.task.train_size:,} training examples, {setting} leaves a last batch "
            f"of one, on which the step fails ({type(error).__name__}: {error}). Try {way_out}."
        )
        refusal.__dict__.update(error.__dict__)
        raise refusal.with_traceback(error.__traceback__) from None
