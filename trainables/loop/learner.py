"""A model with its optimizer and regularizer: one step, one evaluation, and its state by name."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from groksweep.trainables.config.measures import measured
from groksweep.trainables.config.names import name_of
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.errors import InputError
from groksweep.trainables.loop import old_checkpoints
from groksweep.trainables.loop.optimizer_step import (
    Arguments,
    Descent,
    called,
    state_name,
    stream_name,
)
from groksweep.trainables.numerics.products import tensor_floats
from groksweep.trainables.numerics.random_streams import (
    generator,
    seed_global_generators,
    stream_seed,
)
from groksweep.trainables.optimizers.adamw import AdamW
from groksweep.trainables.optimizers.own_optimizer import OwnOptimizer, Pair
from groksweep.trainables.own_code import working_folder
from groksweep.trainables.own_code.own_files import OwnFiles
from groksweep.trainables.own_code.own_state import LAYOUT, OwnState
from groksweep.trainables.own_code.script import Script
from groksweep.trainables.own_code.user_code import Ownership
from groksweep.trainables.own_code.watchdog import watched
from groksweep.trainables.parts.context import Context
from groksweep.trainables.parts.interfaces import Examples, by_name
from groksweep.trainables.parts.part import Part
from groksweep.trainables.parts.scoring import USUAL
from groksweep.trainables.record.progress import Row
from groksweep.trainables.tasks.task import Task, checked, with_noise

_ITERATE, _HOOKS = "iterate", "hooks/"


class Learner:
    """It runs a fresh copy of the user's code, so that no two learners share any state."""

    def __init__(self, settings: Settings, seed: int, device: torch.device) -> None:
        self.files = OwnFiles(settings.own_parts)
        self._script = Script(settings, settings.own_parts)
        self.settings = settings = self._script.value
        self.seed = seed
        self.seeds = settings.seeds_of(seed)
        self.steps = 0
        self.began_at = 0
        """The step at which its hooks have no state yet."""
        self.scoring = settings.scoring
        self._lr = settings.lr
        with self._own_code("build"):
            self.network = settings.model.network(settings.task, self.seeds.weights, device)
        initial = self.network.initial_weights(settings.task.vocabulary, self.seeds.weights)
        if {name: weight.shape for name, weight in initial.items()} != settings.shapes:
            raise InputError(f"{type(settings.model).__name__} must build one shape for all seeds.")
        flat = torch.cat([weight.flatten() for weight in initial.values()])
        self.parameters = flat.to(device, self.network.dtype) * settings.init_scale
        self._trained = by_name(self.parameters, settings.shapes)
        self.optimizer = self._new_optimizer()
        self._descent = Descent(
            settings,
            self.network,
            self.scoring,
            settings.regularizer,
            self.parameters,
            self.optimizer,
            self,
        )
        self.hook_state: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        self._judged: tuple[int, Tensor] = 0, self.parameters
        self._own_state = self._new_own_state() if settings.own_parts else None

    @property
    def judged_parameters(self) -> Tensor:
        """Those that are measured. A schedule-free optimizer steps from others."""
        if not (isinstance(self.optimizer, OwnOptimizer) and self.optimizer.has_modes):
            return self.parameters
        if self._judged[0] != self.steps:
            with self._own_code("eval"):
                self._judged = self.steps, self.optimizer.evaluated(self.parameters)
        return self._judged[1]

    @property
    def weights(self) -> dict[str, Tensor]:
        flat = self.judged_parameters
        trained = self._trained if flat is self.parameters else by_name(flat, self.settings.shapes)
        return trained | self.network.untrained_state()

    def step(self, batch: Examples, lr: float, passed: Pair | None = None) -> Tensor:
        """Take one optimizer step, and return its objective: the loss plus the penalties.

        `passed` is the batch's loss and its gradient, if a pack has found them.
        """
        self._lr = lr
        try:
            with self._own_code("global"):
                objective = self._descent.step(batch, lr, self.steps, passed)
        except torch.linalg.LinAlgError:  # type: ignore[attr-defined]
            # A user's hook that decomposes a diverged matrix has found a result, not a fault.
            if not self._has_diverged():
                raise
            objective = self.parameters.new_full((), math.nan)
        self.steps += 1
        return objective

    def fresh_batch(self, size: int, ahead: int = 0) -> Examples:
        """The next step's, or a later one's, from a task that draws them."""
        task = self.settings.task
        assert isinstance(task, Task)
        with self._own_code("batch", ahead):
            batch = checked(task.fresh_batch(size, self.seeds.split), task.fresh_batch)
        draws = generator(self.seeds.batches, "label noise", self.steps + ahead + 1)
        return with_noise(batch, task, self.settings.label_noise, draws).to(self.parameters.device)

    def evaluate(self, examples: Examples) -> tuple[float, float]:
        """Return the mean loss and the accuracy, without dropout, noise or penalties."""
        weights = self.weights
        with self._own_code("evaluation"), tensor_floats(self.settings.tf32):
            return self.network.evaluate(weights, examples, self.scoring)

    def scores(self, split: str, examples: Examples) -> Row:
        """The same under their names in a history, with what follows from them."""
        loss, accuracy = self.evaluate(examples)
        row = {f"{split}_loss": loss}
        if self.scoring.has_accuracy:
            row[f"{split}_accuracy"] = accuracy
        return row

    def derived(self, scores: Row, val: Examples) -> Row:
        """A perplexity is of the cross-entropy, whatever the loss is."""
        if not self.scoring.is_usual and not self.settings.kind.can_grok:
            scores = {"val_loss": self.network.evaluate(self.weights, val, USUAL)[0]}
        return self.settings.task.derived(scores)

    def own_measures(self, train: Examples, val: Examples) -> Row:
        """Each gets a copy of the model, so that it cannot disturb the training."""
        row: Row = {}
        if self.settings.measures and not self._has_diverged():
            for measure in self.settings.measures:
                weights = {name: weight.clone() for name, weight in self.weights.items()}
                with self._own_code("measure"):
                    row |= measured(measure, self.network.as_module(weights), train, val)
        return row

    def hook_tensors(self) -> dict[str, dict[str, Tensor]]:
        """What the hooks keep, in one order for all runs. A user's may keep other things too."""
        states = self.hook_state
        return {name: dict(sorted(states[name].items())) for name in sorted(states) if states[name]}

    def call(
        self, part: Part, hook: str, arguments: Arguments, piece: int = 0
    ) -> Iterator[tuple[str, Tensor]]:
        settings = self.settings
        for name, tensors in arguments.items():
            context = Context(
                name=name,
                step=self.steps,
                state=self.hook_state[state_name(hook, name)],
                _seed=self.seed,
                _stream=stream_name(hook, name, piece),
                steps_per_epoch=settings.steps_per_epoch,
                group=settings.matrices.get(name),
                lr=self._lr,
                weight_decay=settings.weight_decay,
                betas=settings.betas,
                eps=settings.eps,
            )
            yield name, called(part, hook, tensors, context)

    def state(self) -> tuple[dict[str, Tensor], str | None]:
        """Return the live tensors that the next step depends on, and name what they lack."""
        state = {f"weights/{name}": weight for name, weight in self.weights.items()}
        state["steps"] = torch.tensor(self.steps)
        if self.judged_parameters is not self.parameters:
            state[_ITERATE] = self.parameters
        if isinstance(self.optimizer, AdamW):
            state |= self.optimizer.state()
        if self._own_state:
            own, unsaved = self._own_state.save()
            return state | own, unsaved
        for name, kept in self.hook_tensors().items():
            state |= {f"{_HOOKS}{name}/{key}": tensor for key, tensor in kept.items()}
        return state, None

    def load(self, saved: dict[str, Tensor]) -> None:
        """Into a new learner. Raises `CannotResumeError` if the user's code does not come back."""
        self._load_weights(saved, with_optimizer=True)
        for path in (path for path in saved if path.startswith(_HOOKS)):
            name, _, key = path.removeprefix(_HOOKS).rpartition("/")
            self.hook_state[name][key] = saved[path].to(self.parameters.device, copy=True)
        if self._own_state and LAYOUT in saved:
            self._own_state.load(saved)
        else:  # formats 1 to 3 kept that state under other names
            old_checkpoints.load(saved, self.network, self._trained, self.hook_state, self._inner)

    def take_over(self, parent: "Learner", saved: dict[str, Tensor]) -> None:
        """Go on from the state of a `parent` with other settings. Both learners must be new.

        A regularizer or an optimizer keeps its state if its class stays, and else starts anew.
        """

        def is_kept(part: str) -> bool:
            ours, theirs = getattr(self.settings, part), getattr(parent.settings, part)
            return type(ours).__name__ == type(theirs).__name__  # each has a copy of the class

        self._load_weights(saved, with_optimizer=is_kept("optimizer"))
        self.began_at = self.steps
        if self._own_state and parent._own_state:
            self._own_state.take_over(parent._own_state, saved)
        else:
            parent.load(saved)
            self.hook_state.update(parent.hook_state)
        for name in list(self.hook_state):
            is_optimizers = name.startswith(state_name("update", ""))
            if not is_kept("optimizer" if is_optimizers else "regularizer"):
                del self.hook_state[name]

    def _load_weights(self, saved: dict[str, Tensor], *, with_optimizer: bool) -> None:
        self.steps = old_checkpoints.steps_of(saved)
        for name, weight in self._trained.items():
            weight.copy_(saved[f"weights/{name}"])
        if with_optimizer and _ITERATE in saved:
            self._judged = self.steps, self.parameters.clone()
            self.parameters.copy_(saved[_ITERATE])
        if with_optimizer and isinstance(self.optimizer, AdamW):
            self.optimizer.load(saved)

    @property
    def _inner(self) -> torch.optim.Optimizer | None:
        return self.optimizer.inner if isinstance(self.optimizer, OwnOptimizer) else None

    def _new_optimizer(self) -> AdamW | OwnOptimizer | None:
        settings = self.settings
        if settings.optimizer is None:
            return AdamW(
                self.parameters,
                settings.shapes,
                weight_decay=settings.weight_decay,
                betas=settings.betas,
                eps=settings.eps,
            )
        if not settings.optimizer._builds:
            return None
        with self._own_code("optimizer"):
            return OwnOptimizer(settings, self.network.as_module(self._trained), self.parameters)

    def _new_own_state(self) -> OwnState:
        parts, module = self.settings.own_parts, self.network.module
        roots = {
            "context.state": self.hook_state,
            "the model": module,
            "the optimizer": self._inner,
        }
        named = [(name_of(part) if callable(part) else type(part).__name__, part) for part in parts]
        # The module's own parameters only lend their places.
        lent = [p for p in module.parameters() if p.requires_grad] if module is not None else []
        weights = [*self._trained.values(), *lent]
        state = OwnState(
            [*roots.items(), *named], Ownership(parts), self.parameters.device, weights
        )
        with self._in_a_working_folder():
            self.files.note_named(state.values())
        return state

    @contextmanager
    def _own_code(self, stream: str, ahead: int = 0) -> Iterator[None]:
        if not self.settings.own_parts:
            yield
            return
        seed = self.seeds.batches if stream == "batch" else self.seed
        seed_global_generators(stream_seed(seed, stream, self.steps + ahead))
        with self._in_a_working_folder(), self._script.running(), watched(), self.files.noting():
            yield

    def _in_a_working_folder(self) -> AbstractContextManager[None]:
        return nullcontext() if working_folder.is_settled() else self._throwaway.entered()

    @cached_property
    def _throwaway(self) -> working_folder.WorkingFolder:
        """For a learner that is only a trial. Several may share one."""
        folder = working_folder.WorkingFolder()
        folder.give_back()
        return folder

    def _has_diverged(self) -> bool:
        return not self.parameters.square().sum().isfinite()
