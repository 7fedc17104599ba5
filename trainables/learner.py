"""A model with its optimizer and regularizer: one step, one evaluation, and its state by name."""

import math
from collections import defaultdict

import torch
from torch import Tensor

from trainables.adamw import AdamW
from trainables.descent import Descent
from trainables.draws import seed_global_generators, stream_seed
from trainables.errors import InputError
from trainables.hooks import Context
from trainables.measures import measured
from trainables.own_optimizer import OwnOptimizer
from trainables.parts import Examples, by_name
from trainables.progress import Row
from trainables.settings import Settings


class Learner:
    def __init__(self, settings: Settings, seed: int, device: torch.device) -> None:
        self.settings = settings
        self.seed = seed
        self.steps = 0
        self._steps_per_epoch = settings.steps_per_epoch
        self.network = settings.model.network(settings.task, seed, device)
        initial = self.network.initial_weights(settings.task.vocabulary, seed)
        if {name: weight.shape for name, weight in initial.items()} != settings.shapes:
            raise InputError(f"{type(settings.model).__name__} must build one shape for all seeds.")
        flat = torch.cat([weight.flatten() for weight in initial.values()])
        self.parameters = flat.to(device, self.network.dtype)
        self._trained = by_name(self.parameters, settings.shapes)
        self._optimizer = self._new_optimizer()
        self._descent = Descent(
            settings,
            self.network,
            settings.regularizer,
            self.parameters,
            self._optimizer.step,
            self._context,
        )
        self._hook_state: defaultdict[str, dict[str, Tensor]] = defaultdict(dict)

    @property
    def weights(self) -> dict[str, Tensor]:
        return self._trained | self.network.untrained_state()

    def step(self, batch: Examples, lr: float) -> Tensor:
        """Take one optimizer step, and return its objective: the loss plus the penalties."""
        self._seed_own_code("global")
        try:
            objective = self._descent.step(batch, lr)
        except torch.linalg.LinAlgError:  # type: ignore[attr-defined]
            # A user's hook that decomposes a diverged matrix has found a result, not a fault.
            if not self._has_diverged():
                raise
            objective = self.parameters.new_full((), math.nan)
        self.steps += 1
        return objective

    def evaluate(self, examples: Examples) -> tuple[float, float]:
        """Return the mean loss and the accuracy, without dropout, noise or penalties."""
        self._seed_own_code("evaluation")
        return self.network.evaluate(self.weights, examples)

    def own_measures(self, train: Examples, val: Examples) -> Row:
        """Each gets a copy of the model, so that it cannot disturb the training."""
        row: Row = {}
        if self.settings.measures and not self._has_diverged():
            for measure in self.settings.measures:
                self._seed_own_code("measure")
                module = self.network.as_module({n: w.clone() for n, w in self.weights.items()})
                row |= measured(measure, module, train, val)
        return row

    def flat_state(self) -> tuple[Tensor, ...]:
        """What a pack takes over and hands back."""
        assert isinstance(self._optimizer, AdamW)
        return self.parameters, *self._optimizer.flat_state()

    def state(self) -> dict[str, Tensor]:
        """Everything that the next step depends on. The tensors are the live ones, not copies."""
        state = {f"weights/{name}": weight for name, weight in self.weights.items()}
        for name, kept in self._hook_state.items():
            for key, tensor in kept.items():
                if not isinstance(key, str) or not isinstance(tensor, Tensor):
                    raise InputError(
                        f"context.state[{key!r}] is a {type(tensor).__name__}. Checkpoints hold "
                        "only tensors under string keys: wrap it in torch.tensor()."
                    )
                state[f"regularizer/{name}/{key}"] = tensor
        return state | self._optimizer.state() | {"steps": torch.tensor(self.steps)}

    def load(self, saved: dict[str, Tensor]) -> None:
        self._hook_state.clear()
        untrained = {}
        for path, tensor in saved.items():
            kind, _, name = path.partition("/")
            if kind == "weights" and name in self._trained:
                self._trained[name].copy_(tensor)
            elif kind == "weights":
                untrained[name] = tensor.to(self.parameters.device, copy=True)
            elif kind == "regularizer":
                name, key = name.split("/", 1)
                self._hook_state[name][key] = tensor.to(self.parameters.device, copy=True)
        self.network.load_untrained_state(untrained)
        self._optimizer.load(saved)
        # Before format 3, a run with AdamW had only its count.
        self.steps = int(saved["steps" if "steps" in saved else "adamw/steps"])

    def _new_optimizer(self) -> AdamW | OwnOptimizer:
        settings = self.settings
        if settings.optimizer is None:
            return AdamW(
                self.parameters,
                settings.shapes,
                weight_decay=settings.weight_decay,
                betas=settings.betas,
            )
        self._seed_own_code("optimizer")
        return OwnOptimizer(settings, self.network.as_module(self._trained), self._trained)

    def _seed_own_code(self, stream: str) -> None:
        if self.settings.own_parts:
            seed_global_generators(stream_seed(self.seed, stream, self.steps))

    def _has_diverged(self) -> bool:
        return not self.parameters.square().sum().isfinite()

    def _context(self, name: str, stream: str) -> Context:
        state = self._hook_state[name]
        return Context(name, self.steps, state, self.seed, stream, self._steps_per_epoch)
