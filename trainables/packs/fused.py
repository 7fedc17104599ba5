"""Several runs as one batched model, in tensors that stay in place so that a graph can use them."""

import copy
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor

from groksweep.trainables.config.settings import Settings
from groksweep.trainables.loop.learner import Learner
from groksweep.trainables.loop.optimizer_step import Descent
from groksweep.trainables.numerics.kappa import measure_kappas
from groksweep.trainables.numerics.products import tensor_floats
from groksweep.trainables.optimizers.adamw import AdamW
from groksweep.trainables.optimizers.own_optimizer import Pair
from groksweep.trainables.own_code.watchdog import watched
from groksweep.trainables.packs.cuda_graph import Replayed
from groksweep.trainables.packs.fused_hooks import FusedHooks, hook_state_of
from groksweep.trainables.packs.fusion_modes import PER_RUN_FIELDS, FusionMode, shared_regularizer
from groksweep.trainables.parts.interfaces import Examples, by_name
from groksweep.trainables.parts.part import is_built_in
from groksweep.trainables.record.progress import Row

_T = TypeVar("_T")


class Member(Protocol):
    settings: Settings
    learner: Learner
    train: Examples
    val: Examples


class Fused:
    """Has `size` places. Spare ones repeat the first run, and their results are ignored.

    Attributes:
        lender: lends its copy of the user's code to all runs.
        objectives: of the epoch's steps so far, (runs, steps).
    """

    def __init__(
        self, first: Member, mode: FusionMode, size: int, warn: Callable[[str], None]
    ) -> None:
        def places(like: Tensor) -> Tensor:
            return like.new_empty((size, *like.shape))

        self.size, self._mode, self._warn = size, mode, warn
        self.parameters = places(first.learner.parameters)
        self.lender = Learner(first.settings, first.learner.seed, self.parameters.device)
        settings = self._settings = self.lender.settings
        self._untrained = {n: places(t) for n, t in self.lender.network.untrained_state().items()}
        self._model = self.lender.network.of_runs(self._untrained)
        self._scoring = settings.scoring.of_runs()
        self._train = Examples(*map(places, first.train))
        self._val = Examples(*map(places, first.val))

        shares_step = mode.shares == "step"
        self._hook_state = {
            name: {key: places(tensor) for key, tensor in state.items()}
            for name, state in (hook_state_of(first.learner) if shares_step else {}).items()
        }
        self._hooks = FusedHooks(settings, self.parameters, self._hook_state)
        self._optimizer = None
        if shares_step and settings.optimizer is None:
            decay, betas = self._hooks.facts.weight_decay.unsqueeze(-1), settings.betas
            self._optimizer = AdamW(
                self.parameters, settings.shapes, weight_decay=decay, betas=betas, eps=settings.eps
            )
        self._regularizer = copy.copy(shared_regularizer(settings, mode))
        self._per_run = {
            name: self.parameters.new_empty(size)
            for name in PER_RUN_FIELDS
            if is_built_in(self._regularizer) and hasattr(self._regularizer, name)
        }
        vars(self._regularizer).update(self._per_run)
        parts = self._model, self._scoring, self._regularizer
        self._descent = Descent(settings, *parts, self.parameters, self._optimizer, self._hooks)

        self._members: Sequence[Member] = ()
        self._epoch: tuple[Examples, Tensor, Tensor] | None = None
        """Each run's examples, the order to take them in, and the learning rates."""
        self.objectives = self.parameters.new_empty(0)
        self._cursor = self.parameters.new_zeros((2, 1), dtype=torch.int64)
        self._step_in_epoch, self._rows_taken = self._cursor
        self._graphs: dict[object, Replayed[Any]] = {}

    @property
    def is_captured(self) -> bool:
        return bool(self._graphs) and all(graph.is_captured for graph in self._graphs.values())

    def seat(self, members: Sequence[Member]) -> None:
        self._members = members
        seated = self._padded(members)
        self._gather([*self._train, *self._val], [(*one.train, *one.val) for one in members])
        self._gather(self._state(), [self._state_of(one.learner) for one in members])
        self._hooks.seat([one.learner for one in seated])
        for name, tensor in self._per_run.items():
            values = [getattr(one.settings.regularizer, name) for one in seated]
            tensor.copy_(torch.tensor(values, dtype=tensor.dtype))

    def begin_epoch(self, batches: list[Tensor] | list[Examples], rates: list[list[float]]) -> None:
        """Each run has the order of its training examples, or else fresh examples."""
        first, steps = batches[0], len(rates[0])
        if self._epoch is None:
            if isinstance(first, Examples):
                source = Examples(*(one.new_empty((self.size, *one.shape)) for one in first))
                rows = first.size
            else:
                source, rows = self._train, len(first)
            order = torch.arange(rows, device=self.parameters.device).repeat(self.size, 1)
            self._epoch = source, order, self.parameters.new_empty((self.size, steps))
            self.objectives = self.parameters.new_empty((self.size, steps), dtype=torch.float64)
        source, order, by_step = self._epoch
        if isinstance(first, Examples):
            self._gather(source, batches)
        else:
            order.copy_(torch.stack(self._padded(batches)))  # type: ignore[arg-type]
        by_step.copy_(torch.tensor(self._padded(rates), dtype=by_step.dtype))
        self._cursor.zero_()

    def step(self, rows: int) -> torch.dtype:
        """Take the epoch's next step, and return the type that its objective has in a run."""
        return self._replayed(rows, partial(self._step, rows))

    def passes(self, rows: int) -> list[tuple[Examples, Pair]]:
        """Return each run's next batch, with the loss and the gradient at its present weights."""
        self._gather(self._state(), [self._state_of(one.learner) for one in self._members])
        batch, (loss, gradient) = self._replayed(rows, partial(self._pass, rows))
        self._scatter(skipped=1)
        loss = loss.clone()
        return [
            (batch.take(place), (loss[place], gradient[place].clone()))
            for place in range(len(self._members))
        ]

    def hand_back(self, steps: int) -> None:
        """Give each run its state, which is `steps` further on."""
        self._scatter()
        for member in self._members:
            member.learner.steps += steps

    def judge(self, parameters: list[Tensor]) -> None:
        """Take the weights to measure from runs that have stepped by themselves."""
        untrained = (one.learner.network.untrained_state().values() for one in self._members)
        self._gather(self._state(), [(a, *b) for a, b in zip(parameters, untrained, strict=True)])

    def scores(self) -> Callable[[], list[Row]]:
        """Start an evaluation. What this returns waits for it."""
        names, table = self._replayed("scores", self._scores)
        return lambda: [dict(zip(names, values, strict=True)) for values in table.tolist()]

    def kappas(self, places: list[int]) -> list[dict[str, float]]:
        groups, is_all = self._settings.matrices, places == list(range(len(places)))
        rows = self.parameters[: len(places)] if is_all else self.parameters[places]
        return measure_kappas(by_name(rows, self._settings.shapes), groups)

    def weights_of(self, place: int) -> dict[str, Tensor]:
        """A copy."""
        untrained = {name: tensor[place].clone() for name, tensor in self._untrained.items()}
        return by_name(self.parameters[place].clone(), self._settings.shapes) | untrained

    def _replayed(self, key: object, work: Callable[[], _T]) -> _T:
        if key not in self._graphs:
            device, is_eager = self.parameters.device, self._mode.is_eager
            self._graphs[key] = Replayed(work, device, self._warn, is_eager=is_eager)
        graph: Replayed[_T] = self._graphs[key]
        if not self._settings.own_parts:
            return graph()
        with watched(), self.lender.files.noting():
            return graph()

    def _step(self, rows: int) -> torch.dtype:
        objective = self._descent.step(self._begin_step(rows), self._hooks.facts.lr.unsqueeze(-1))
        column = self._step_in_epoch.expand(self.size, 1)
        self.objectives.scatter_(1, column, objective.double().unsqueeze(1))
        self._end_step(rows)
        return objective.dtype

    def _pass(self, rows: int) -> tuple[Examples, Pair]:
        batch = self._begin_step(rows)
        passed = self._descent.forward_and_backward(batch)
        self._end_step(rows)
        return batch, passed

    def _begin_step(self, rows: int) -> Examples:
        """The device keeps its own place in the epoch, so that a step needs nothing of the host."""
        assert self._epoch is not None
        (source, order, rates), device = self._epoch, self.parameters.device
        self._hooks.begin_step()
        self._hooks.facts.lr.copy_(rates.index_select(1, self._step_in_epoch).squeeze(1))
        taken = order.index_select(1, self._rows_taken + torch.arange(rows, device=device))
        runs = torch.arange(self.size, device=device).unsqueeze(1)
        return Examples(source.inputs[runs, taken], source.targets[runs, taken])

    def _end_step(self, rows: int) -> None:
        self._hooks.end_step()
        self._step_in_epoch.add_(1)
        self._rows_taken.add_(rows)

    def _scores(self) -> tuple[list[str], Tensor]:
        columns = {}
        for name, split in (("train", self._train), ("val", self._val)):
            with tensor_floats(self._settings.tf32):
                scores = self._model.scores(self._descent.weights, split, self._scoring)
            columns[f"{name}_loss"] = scores[:, 0]
            if self._scoring.has_accuracy:
                columns[f"{name}_accuracy"] = scores[:, 1]
        columns["weight_norm"] = self.parameters.double().norm(dim=-1)
        return list(columns), torch.stack(list(columns.values()), dim=-1)

    def _state(self) -> list[Tensor]:
        moments = self._optimizer.flat_state() if self._optimizer else ()
        kept = (tensor for state in self._hook_state.values() for tensor in state.values())
        return [self.parameters, *self._untrained.values(), *moments, *kept]

    def _state_of(self, learner: Learner) -> list[Tensor]:
        state = [learner.parameters]
        if self._untrained:  # walking a module costs a small model a fifth of its step
            state += learner.network.untrained_state().values()
        if self._mode.shares == "pass":
            return state
        moments = learner.optimizer.flat_state() if isinstance(learner.optimizer, AdamW) else ()
        kept = (tensor for own in hook_state_of(learner).values() for tensor in own.values())
        return [*state, *moments, *kept]

    @torch.no_grad()
    def _gather(self, wholes: Sequence[Tensor], by_run: Sequence[Any]) -> None:
        for whole, parts in zip(wholes, zip(*self._padded(by_run), strict=True), strict=True):
            torch.stack(parts, out=whole)

    @torch.no_grad()
    def _scatter(self, skipped: int = 0) -> None:
        """Lists of one type are copied in one launch."""
        by_type: defaultdict[torch.dtype, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        wholes = self._state()[skipped:]
        for place, member in enumerate(self._members):
            for own, whole in zip(self._state_of(member.learner)[skipped:], wholes, strict=True):
                by_type[own.dtype].append((own, whole[place]))
        for pairs in by_type.values():
            torch._foreach_copy_([own for own, _ in pairs], [new for _, new in pairs])

    def _padded(self, values: Sequence[_T]) -> list[_T]:
        return [*values, *[values[0]] * (self.size - len(values))]
