"""Several runs as one batched model, in tensors that stay in place so that a graph can use them."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from groksweep.trainables.config.run_settings import RunSettings
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.loop.optimizer_step import Descent, state_name
from groksweep.trainables.loop.training import Run
from groksweep.trainables.models.mlp import MLP
from groksweep.trainables.models.transformer import Transformer
from groksweep.trainables.numerics.kappa import measure_kappas
from groksweep.trainables.numerics.random_streams import generator
from groksweep.trainables.optimizers.adamw import AdamW
from groksweep.trainables.packs.cuda_graph import Replayed
from groksweep.trainables.parts.context import Context
from groksweep.trainables.parts.interfaces import Examples
from groksweep.trainables.parts.part import Part
from groksweep.trainables.progress import Row
from groksweep.trainables.regularizers.hooks import Regularizer

_PER_RUN_FIELDS = ("strength", "upper")
_PER_RUN_SETTINGS = (
    *("task", "model", "regularizer", "lr", "weight_decay", "schedule", "warmup_fraction"),
    *("grok_accuracy", "evaluate_every", "snapshot_every", "snapshots_per_decade"),
    *("warmup_steps", "label_noise", "init_scale", "_events"),
)
"""Runs that differ in any other, and so in a new one, do not share a pack."""

_T = TypeVar("_T")


def pack_key(settings: RunSettings) -> str | None:
    """What the runs of a pack have in common. None: these runs train alone."""
    if not isinstance(settings, Settings):
        return None
    task, model, regularizer = settings.task, settings.model, settings.regularizer
    is_plain = not settings.own_parts and not settings.micro_batch_size and regularizer._can_fuse
    if not (isinstance(model, Transformer | MLP) and is_plain):
        return None
    shared = {f.name for f in fields(regularizer)}.difference(_PER_RUN_FIELDS)
    return repr(
        (
            (task.vocabulary, task.size, task.train_size),
            replace(model, init_std=1) if isinstance(model, Transformer) else model,
            settings.shapes,
            [
                getattr(settings, f.name)
                for f in fields(settings)
                if f.name not in _PER_RUN_SETTINGS
            ],
            (regularizer.method, [getattr(regularizer, name) for name in sorted(shared)]),
        )
    )


class Fused:
    """Has `size` places. Spare ones repeat the first run, and their results are ignored."""

    def __init__(self, first: Run, size: int, warn: Callable[[str], None]) -> None:
        def places(like: Tensor) -> Tensor:
            return like.new_empty((size, *like.shape))

        settings = self._settings = first.settings
        self._model, self._scoring = first.learner.network.of_runs(), settings.scoring.of_runs()
        self.size = size
        self.parameters = places(first.learner.parameters)
        self._train = Examples(*map(places, first.train))
        self._val = Examples(*map(places, first.val))
        self._lr, self._weight_decay = self.parameters.new_empty((2, size, 1))
        self._steps_done = self.parameters.new_empty(size, dtype=torch.float64)
        self._optimizer = None
        if settings.optimizer is None:
            decay, betas = self._weight_decay, settings.betas
            self._optimizer = AdamW(
                self.parameters, settings.shapes, weight_decay=decay, betas=betas, eps=settings.eps
            )
        self._hook_state = {
            name: {key: places(tensor) for key, tensor in state.items()}
            for name, state in first.learner.hook_tensors().items()
        }
        self._regularizer = _with_a_value_per_run(settings.regularizer, self.parameters)
        self._draws = _Draws()
        self._descent = Descent(
            settings,
            self._model,
            self._scoring,
            self._regularizer,
            self.parameters,
            self._optimizer,
            self,
        )
        self._warn = warn
        self._runs: Sequence[Run] = ()
        self._steps: dict[int, tuple[Examples, Replayed]] = {}
        """By batch size: an epoch's last batch is smaller."""

    @property
    def is_captured(self) -> bool:
        return bool(self._steps) and all(step.is_captured for _, step in self._steps.values())

    def seat(self, runs: Sequence[Run]) -> None:
        self._runs = runs
        seated = self._padded(runs)
        theirs = ((*run.learner.flat_state(), *run.train, *run.val) for run in seated)
        ours = (*self._state(), *self._train, *self._val)
        for whole, parts in zip(ours, zip(*theirs, strict=True), strict=True):
            torch.stack(parts, out=whole)
        self._weight_decay.copy_(_numbers([[run.settings.weight_decay] for run in seated]))
        self._steps_done.copy_(_numbers([run.learner.steps for run in seated]))
        for name in _PER_RUN_FIELDS:
            if hasattr(self._regularizer, name):
                values = [getattr(run.settings.regularizer, name) for run in seated]
                getattr(self._regularizer, name).copy_(_numbers(values))

    def hand_back(self, steps: int) -> None:
        """Give each run its state, which is `steps` further on."""
        for place, run in enumerate(self._runs):
            for own, whole in zip(run.learner.flat_state(), self._state(), strict=True):
                own.copy_(whole[place])
            run.learner.steps += steps

    def epoch(self, rates: list[list[float]]) -> list[tuple[Examples, Tensor]]:
        """Put the next epoch on the device: each step's batch, and its learning rates by run."""
        orders = torch.stack(self._padded([run.epoch_order() for run in self._runs]))
        orders = orders.to(self.parameters.device)
        inputs = self._train.inputs.take_along_dim(orders.unsqueeze(-1), dim=1)
        targets = self._train.targets.take_along_dim(orders, dim=1)
        size = self._settings.batch_size
        batches = map(Examples, inputs.split(size, dim=1), targets.split(size, dim=1))
        by_step = _numbers(self._padded(rates)).to(self.parameters).T.unsqueeze(-1)
        return list(zip(batches, by_step, strict=True))

    def step(self, batch: Examples, lr: Tensor, place_in_epoch: int) -> Tensor:
        """Return each run's objective. Nothing here waits for the device."""
        size = batch.targets.size(1)
        if size not in self._steps:
            held = Examples(*(torch.empty(t.shape, dtype=t.dtype, device=t.device) for t in batch))
            work = partial(self._descent.step, held, self._lr)
            self._steps[size] = held, Replayed(work, self.parameters.device, self._warn)
        held, step = self._steps[size]
        for static, new in zip((*held, self._lr), (*batch, lr), strict=True):
            static.copy_(new)
        self._draws.renew(size, [(r.seed, r.learner.steps + place_in_epoch) for r in self._runs])
        objective = step().clone()
        self._steps_done += 1
        return objective

    def context(self, name: str, stream: str) -> Context:
        return _PackContext(name, stream, self._draws)

    def on_parameter(self, part: Part, hook: str, name: str, *tensors: Tensor) -> Tensor:
        """`vmap` makes a hook that is written for one run take them all."""
        settings, kept = self._settings, self._hook_state.get(state_name(hook, name), {})

        def of_one_run(
            tensors: tuple[Tensor, ...],
            state: dict[str, Any],
            values: dict[str, Any],
            own: dict[str, Tensor],
        ) -> tuple[Tensor, dict[str, Tensor]]:
            vars(alone := copy.copy(part)).update(own)
            facts = (settings.steps_per_epoch, settings.matrices.get(name))
            context = Context(name, values["step"], state, 0, "", *facts)
            context.lr, context.weight_decay = values["lr"][0], values["weight_decay"][0]
            context.betas, context.eps = settings.betas, settings.eps
            return getattr(alone, hook)(*tensors, context), state

        values = {"step": self._steps_done, "lr": self._lr, "weight_decay": self._weight_decay}
        own = {key: value for key, value in vars(part).items() if isinstance(value, Tensor)}
        result: Tensor
        result, state = torch.vmap(of_one_run)(tensors, kept, values, own)
        for key, tensor in state.items():
            kept[key].copy_(tensor)
        return result

    def evaluate(self) -> list[Row]:
        columns = {}
        for name, split in (("train", self._train), ("val", self._val)):
            scores = self._model.scores(self._descent.weights, split, self._scoring)
            columns[f"{name}_loss"] = scores[:, 0]
            if self._scoring.has_accuracy:
                columns[f"{name}_accuracy"] = scores[:, 1]
        columns["weight_norm"] = self.parameters.double().norm(dim=-1)
        table = torch.stack(list(columns.values()), dim=-1).tolist()
        return [dict(zip(columns, values, strict=True)) for values in table]

    def kappas(self, places: list[int]) -> list[dict[str, float]]:
        groups, weights = self._settings.matrices, self._descent.weights
        return measure_kappas({name: weights[name][places] for name in groups}, groups)

    def _state(self) -> tuple[Tensor, ...]:
        moments = self._optimizer.flat_state() if self._optimizer else ()
        kept = (tensor for state in self._hook_state.values() for tensor in state.values())
        return self.parameters, *moments, *kept

    def _padded(self, values: Sequence[_T]) -> list[_T]:
        return [*values, *[values[0]] * (self.size - len(values))]


class _Draws:
    """Each run's own random draws, made ahead of the step into tensors that a graph reads."""

    def __init__(self) -> None:
        self._by_batch_size: dict[int, dict[tuple[str, str], Tensor]] = {}
        self._current: dict[tuple[str, str], Tensor] = {}
        self._seeds_and_steps: list[tuple[int, int]] = []

    def renew(self, batch_size: int, seeds_and_steps: list[tuple[int, int]]) -> None:
        self._current = self._by_batch_size.setdefault(batch_size, {})
        self._seeds_and_steps = seeds_and_steps
        for key in self._current:
            self._fill(key)

    def get(self, stream: str, kind: str, like: Tensor) -> Tensor:
        if (key := (stream, kind)) not in self._current:
            self._current[key] = like.new_zeros(like.shape)
            self._fill(key)
        return self._current[key]

    def _fill(self, key: tuple[str, str]) -> None:
        (stream, kind), draws = key, self._current[key]
        for own, (seed, step) in zip(draws.unbind(), self._seeds_and_steps, strict=False):
            getattr(own, kind)(generator=generator(seed, stream, step, own.device))


class _PackContext(Context):
    """Serves the built-in hooks that take all runs, which keep no state and draw once per call."""

    def __init__(self, name: str, stream: str, draws: _Draws) -> None:
        self.name = name
        self._get = partial(draws.get, stream)

    def normal(self, like: Tensor) -> Tensor:
        return self._get("normal_", like)

    def uniform(self, like: Tensor) -> Tensor:
        return self._get("uniform_", like)


def _with_a_value_per_run(regularizer: Regularizer, parameters: Tensor) -> Regularizer:
    fused = copy.copy(regularizer)
    for name in _PER_RUN_FIELDS:
        if hasattr(fused, name):
            object.__setattr__(fused, name, parameters.new_empty(len(parameters)))
    return fused


def _numbers(values: object) -> Tensor:
    return torch.tensor(values, dtype=torch.float64)
