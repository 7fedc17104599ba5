"""Call hooks that are written for one run on all the runs of a pack, under `vmap`."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from groksweep.trainables.config.settings import Settings
from groksweep.trainables.errors import located
from groksweep.trainables.loop.learner import Learner
from groksweep.trainables.loop.optimizer_step import Arguments, called, state_name, stream_name
from groksweep.trainables.numerics.counted_draws import (
    PER_STEP,
    Distribution,
    run_counter,
    stream_offset,
)
from groksweep.trainables.numerics.random_streams import generator
from groksweep.trainables.parts.context import Context
from groksweep.trainables.parts.part import Part, is_built_in

State = dict[str, Tensor]


class UnfusableError(RuntimeError):
    """The message says what the user's code does that a pack cannot."""


class Facts(NamedTuple):
    """What a context says of each run."""

    step: Tensor
    lr: Tensor
    weight_decay: Tensor
    counter: Tensor


def hook_state_of(learner: Learner) -> dict[str, State]:
    states, device = learner.hook_tensors(), learner.parameters.device
    for state in states.values():
        for key, kept in state.items():
            if not isinstance(kept, Tensor) or kept.device != device:
                raise UnfusableError(f"context.state[{key!r}] is no tensor on the run's device")
    return states


class FusedHooks:
    """`states` and `facts` have a leading axis of runs, and stay in place."""

    def __init__(self, settings: Settings, parameters: Tensor, states: dict[str, State]) -> None:
        self._settings, self._states, size = settings, states, len(parameters)
        self._steps_per_epoch = settings.steps_per_epoch
        self.facts = Facts(
            parameters.new_empty(size, dtype=torch.float64),
            parameters.new_zeros(size),
            parameters.new_zeros(size),
            parameters.new_empty(size, dtype=torch.int64),
        )
        self._seeds: list[int] = []
        self._changed: defaultdict[str, State] = defaultdict(dict)
        self._offsets: dict[tuple[str, ...], Tensor] = {}

    def seat(self, learners: Sequence[Learner]) -> None:
        self._seeds = [learner.seed for learner in learners]
        for tensor, values in (
            (self.facts.step, [learner.steps for learner in learners]),
            (self.facts.weight_decay, [learner.settings.weight_decay for learner in learners]),
            (self.facts.counter, [run_counter(one.seed, one.steps) for one in learners]),
        ):
            tensor.copy_(torch.tensor(values, dtype=tensor.dtype))

    def begin_step(self) -> None:
        self._changed.clear()

    @torch.no_grad()
    def end_step(self) -> None:
        """Only now is the old state overwritten, which the backward pass may have needed."""
        for name, state in self._changed.items():
            for key, tensor in state.items():
                self._states[name][key].copy_(tensor)
        self.facts.step.add_(1)
        self.facts.counter.add_(PER_STEP)

    def call(
        self, part: Part, hook: str, arguments: Arguments, piece: int = 0
    ) -> Iterator[tuple[str, Tensor]]:
        # A built-in hook does not read the name, so on a GPU it takes alike tensors in one call.
        # Only an optimizer reads the group.
        takes_several = is_built_in(part) and not self.facts.step.is_cpu
        groups = defaultdict(list)
        for name, (first, *_) in arguments.items():
            kind = first.shape, hook == "update" and self._settings.matrices.get(name)
            groups[kind if takes_several else name].append(name)
        for names in groups.values():
            states = [self._state(state_name(hook, name)) for name in names]
            given = [(arguments[name], state) for name, state in zip(names, states, strict=True)]
            results = self._call(part, hook, names, given, piece)
            for name, (result, state) in zip(names, results, strict=True):
                self._changed[state_name(hook, name)] |= state
                yield name, result

    def _state(self, name: str) -> State:
        return self._states.get(name, {}) | self._changed[name]

    def _call(
        self,
        part: Part,
        hook: str,
        names: list[str],
        given: list[tuple[tuple[Tensor, ...], State]],
        piece: int,
    ) -> list[tuple[Tensor, State]]:
        streams = tuple(stream_name(hook, name, piece) for name in names)

        def of_one(
            tensors: tuple[Tensor, ...], state: State, offset: Tensor, facts: Facts, fields: State
        ) -> tuple[Tensor, State]:
            alone, before = copy.copy(part) if fields else part, dict(state)
            vars(alone).update(fields)
            context = self._context(part, names[0], streams[0], state, facts, offset)
            result = called(alone, hook, tensors, context)
            if _layout(context.state) != _layout(before):
                raise UnfusableError(f"{located(getattr(part, hook))} reshapes context.state")
            return result, {k: kept for k, kept in context.state.items() if kept is not before[k]}

        if streams not in self._offsets:
            offsets = torch.tensor([stream_offset(stream) for stream in streams])
            self._offsets[streams] = offsets.to(self.facts.step.device)
        values = vars(part).items() if is_built_in(part) else ()
        by_run = self.facts, {key: value for key, value in values if isinstance(value, Tensor)}
        dims = 0, 0, None, 0, 0
        if len(names) == 1:
            return [torch.vmap(of_one, dims)(*given[0], self._offsets[streams][0], *by_run)]
        tensors, states = zip(*given, strict=True)
        results, changed = torch.vmap(torch.vmap(of_one, (0, 0, 0, None, None)), dims)(
            tuple(torch.stack(alike, dim=1) for alike in zip(*tensors, strict=True)),
            {key: torch.stack([state[key] for state in states], dim=1) for key in states[0]},
            self._offsets[streams],
            *by_run,
        )
        return [
            (result, {key: stacked[:, place] for key, stacked in changed.items()})
            for place, result in enumerate(results.unbind(1))
        ]

    def _context(
        self, part: Part, name: str, stream: str, state: State, facts: Facts, offset: Tensor
    ) -> Context:
        settings = self._settings
        numbers: list[Any] = [one if is_built_in(part) else _as_number(one) for one in facts[:3]]
        step, lr, weight_decay = numbers
        context = _PackContext(
            name=name,
            step=step,
            state=state,
            _seed=0,  # each run's is in `runs`
            _stream=stream,
            steps_per_epoch=self._steps_per_epoch,
            group=settings.matrices.get(name),
            lr=lr,
            weight_decay=weight_decay,
            betas=settings.betas,
            eps=settings.eps,
        )
        context.counter, context.offset = facts.counter, offset
        context.runs = lambda: zip(self._seeds, self.facts.step.long().tolist(), strict=True)
        return context


def _layout(state: dict[str, Any]) -> dict[str, object]:
    return {key: isinstance(t, Tensor) and (t.shape, t.dtype) for key, t in state.items()}


class _Number(Tensor):
    """One for each run, where a hook expects a Python number.

    `vmap` refuses to branch on it. But a tensor is hashed by its identity, so that `step in {500}`
    would quietly be false.
    """

    __hash__ = None  # type: ignore[assignment]

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            result = func(*args, **kwargs or {})
            is_number = isinstance(result, Tensor) and not result.dim() and not result.requires_grad
            return _as_number(result) if is_number else result


def _as_number(tensor: Tensor) -> Tensor:
    return tensor.as_subclass(_Number)


class _PackContext(Context):
    counter: Tensor
    offset: Tensor
    runs: Callable[[], Iterator[tuple[int, int]]]
    """Each one's seed and step."""
    _generators: Sequence[torch.Generator] = ()

    def _start(self, like: Tensor) -> Tensor:
        return self.counter + self.offset

    def _draw_on_cpu(self, distribution: Distribution, like: Tensor) -> Tensor:
        if not self.counter.is_cpu:
            raise UnfusableError("a hook draws on the CPU")
        shape, dtype = like.shape, like.dtype

        def of_all_runs() -> Tensor:
            if not self._generators:
                self._generators = [generator(seed, self._stream, at) for seed, at in self.runs()]
            draws = torch.empty((len(self._generators), *shape), dtype=dtype)
            for own, source in zip(draws, self._generators, strict=True):
                getattr(own, distribution)(generator=source)
            return draws

        draws: Tensor = _OutsideVmap.apply(self.counter, of_all_runs)
        return draws


class _OutsideVmap(torch.autograd.Function):
    """Lets a function make a tensor with the axis of runs, which `vmap` otherwise hides."""

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def vmap(info: Any, dims: Any, by_run: Tensor, make: Callable[[], Tensor]) -> Any:
        return make(), 0
