"""Estimate a run's memory without taking it: count the tensors of small batches, and scale up."""

import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from groksweep.trainables.config.settings import Settings
from groksweep.trainables.loop.learner import Learner
from groksweep.trainables.models.transformer import Transformer
from groksweep.trainables.numerics.determinism import repeatable
from groksweep.trainables.parts.interfaces import EVALUATED_AT_ONCE, Examples
from groksweep.trainables.parts.part import is_built_in
from groksweep.trainables.regularizers.built_in import Baseline, Dropout
from groksweep.trainables.regularizers.hooks import defined_hooks

_CPU = torch.device("cpu")
_SIZES = tuple(2 * 4**power for power in range(10))
_ENOUGH_GROWTH = 32 << 20
"""Once a trial takes this much more than the first, its examples are what decides the peak."""
_FEWEST_TOKENS = 512
"""Up to here a language model's loss needs more room, and from here on it does not."""
_CHECKPOINT_COPIES = 9
"""Of the weights: with Adam's two moments, serialized, copied to bytes, and handed to Ray."""


class Footprint(NamedTuple):
    peak: int
    """Bytes, beside those of Python and its libraries."""
    step_rows: int
    """The most examples that a step was tried on, and so can be timed on."""
    evaluated_rows: int


class _Usage(NamedTuple):
    rows: int
    peak: int
    forward: int
    """The peak while gradients are recorded. It shows a growth that the optimizer's peak hides."""


def footprint(settings: Settings) -> Footprint:
    settings = _with_built_in_helpers(settings)
    with repeatable(_CPU):
        with _Tally() as data:
            train, val = settings.task.data_of(0)
        is_slow = not settings.kind.is_quickly_evaluated
        fewest = math.ceil(_FEWEST_TOKENS / train.inputs[0].numel())
        # A language model's trials are slow, and two of them already show its growth.
        sizes = (fewest, 2 * fewest) if is_slow else _SIZES
        batch = settings.largest_batch
        rows = min(batch, settings.micro_batch_size or batch)
        step, step_rows = _scaled_up(partial(_step, settings, train, rows < batch), rows, sizes)
        larger = max(train, val, key=lambda part: part.size)
        at_once = min(larger.size, fewest if is_slow else _evaluated_at_once(settings))
        evaluation, evaluated_rows = _scaled_up(
            partial(_evaluation, settings, larger), at_once, sizes
        )
    saving = (3 + _CHECKPOINT_COPIES) * settings.snapshot_bytes
    # The batch is a copy, however many parts it is cut into.
    held = data.held + batch * sum(part[0].nbytes for part in train)
    return Footprint(
        max(data.peak, held + max(step, evaluation, saving)), step_rows, evaluated_rows
    )


def _with_built_in_helpers(settings: Settings) -> Settings:
    """A user's hooks, optimizer and measures are not called: they may count their calls."""
    regularizer = settings.regularizer
    if not is_built_in(type(regularizer)):
        perturbs = "perturb_output" in defined_hooks(type(regularizer))
        regularizer = Dropout() if perturbs else Baseline()
    return replace(settings, regularizer=regularizer, optimizer=None, measures=())


def _evaluated_at_once(settings: Settings) -> int:
    model = settings.model
    return model.evaluated_at_once if isinstance(model, Transformer) else EVALUATED_AT_ONCE


def _scaled_up(trial: Callable[[int], _Usage], rows: int, sizes: Sequence[int]) -> tuple[int, int]:
    """Return the peak at `rows`, and the most rows that were tried."""
    tried: list[_Usage] = []
    for size in sizes:
        tried.append(trial(min(size, rows)))
        if size >= rows or _growth(tried[0], tried[-1]) >= _ENOUGH_GROWTH:
            break
    last = tried[-1]
    if last.rows == rows:
        return last.peak, rows
    per_row = _growth(tried[-2], last) / (last.rows - tried[-2].rows)
    return round(last.peak + per_row * (rows - last.rows)), last.rows


def _growth(before: _Usage, after: _Usage) -> int:
    return max(after.peak - before.peak, after.forward - before.forward)


def _step(settings: Settings, train: Examples, is_in_parts: bool, rows: int) -> _Usage:
    """All parts but the last keep their graph through the backward pass, so two are tried."""
    settings = replace(settings, micro_batch_size=rows if is_in_parts else None)
    batch = train.take(torch.arange(rows * (1 + is_in_parts)) % train.size)
    with _Tally() as tally:
        learner = Learner(settings, 0, _CPU)
        tally.reset_peaks()
        learner.step(batch, settings.lr)
    return _Usage(rows, tally.peak, tally.forward)


def _evaluation(settings: Settings, examples: Examples, rows: int) -> _Usage:
    sample = examples.take(slice(rows))
    with _Tally() as tally:
        learner = Learner(settings, 0, _CPU)
        tally.reset_peaks()
        learner.evaluate(sample)
    return _Usage(rows, tally.peak, 0)


class _Tally(TorchDispatchMode):
    """Counts the bytes of the tensors that are made under it, for as long as they live."""

    def __init__(self) -> None:
        super().__init__()
        self.held = self.peak = self.forward = 0

    def reset_peaks(self) -> None:
        self.peak = self.forward = self.held

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which would import it, and take seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        given = _storages((args, kwargs))
        for key, storage in _storages(result).items():
            if key not in given:  # or else it is a view, or was changed in place
                self.held += storage.nbytes()
                weakref.finalize(storage, self._release, storage.nbytes())
        self.peak = max(self.peak, self.held)
        if torch.is_grad_enabled():
            self.forward = max(self.forward, self.held)
        return result

    def _release(self, size: int) -> None:
        self.held -= size


def _storages(values: object) -> dict[int, torch.UntypedStorage]:
    dense = (v for v in tree_leaves(values) if isinstance(v, Tensor) and v.layout == torch.strided)
    return {id(storage): storage for storage in map(Tensor.untyped_storage, dense)}
