"""A model with its optimizer and regularizer: one step, one evaluation, and its state by name."""

import math
from collections import defaultdict

import torch
from torch import Tensor

from trainables.adamw import AdamW
from trainables.descent import Descent, by_name
from trainables.draws import stream_seed
from trainables.errors import InputError
from trainables.hooks import Context
from trainables.parts import Examples
from trainables.settings import Settings


class Learner:
    def __init__(self, settings: Settings, seed: int, device: torch.device) -> None:
        self.settings = settings
        self.seed = seed
        self.steps = 0
        initial = settings.model.initial_weights(settings.task.vocabulary, seed)
        flat = torch.cat([weight.flatten() for weight in initial.values()])
        self.parameters = flat.to(device, settings.model.dtype)
        self._optimizer = AdamW(
            self.parameters, weight_decay=settings.weight_decay, betas=settings.betas
        )
        self._descent = Descent(
            settings, settings.regularizer, self.parameters, self._optimizer.step, self._context
        )
        self.weights = self._descent.weights
        self._hook_state: defaultdict[str, dict[str, Tensor]] = defaultdict(dict)

    def step(self, batch: Examples, lr: float) -> Tensor:
        """Take one optimizer step, and return its objective: the loss plus the penalties."""
        if self.settings.own_parts:
            torch.manual_seed(stream_seed(self.seed, "global", self.steps))
        try:
            objective = self._descent.step(batch, lr)
        except torch.linalg.LinAlgError:  # type: ignore[attr-defined]
            # A user's hook that decomposes a diverged matrix has found a result, not a fault.
            if self.parameters.square().sum().isfinite():
                raise
            objective = self.parameters.new_full((), math.nan)
        self.steps += 1
        return objective

    def evaluate(self, examples: Examples) -> tuple[float, float]:
        """Return the mean loss and the accuracy, without dropout, noise or penalties."""
        return self.settings.model.evaluate(self.weights, examples)

    def flat_state(self) -> tuple[Tensor, ...]:
        """What a pack takes over and hands back."""
        return self.parameters, *self._optimizer.flat_state()

    def state(self) -> dict[str, Tensor]:
        """Everything that the next step depends on. The tensors are the live ones, not copies."""
        state = {"adamw/steps": self._optimizer.steps}
        for prefix, flat in (
            ("weights", self.parameters),
            ("adamw/mean", self._optimizer.mean),
            ("adamw/square", self._optimizer.square),
        ):
            parts = by_name(flat, self.settings.shapes)
            state |= {f"{prefix}/{name}": part for name, part in parts.items()}
        for name, kept in self._hook_state.items():
            for key, tensor in kept.items():
                if not isinstance(key, str) or not isinstance(tensor, Tensor):
                    raise InputError(
                        f"context.state[{key!r}] is a {type(tensor).__name__}. Checkpoints hold "
                        "only tensors under string keys: wrap it in torch.tensor()."
                    )
                state[f"regularizer/{name}/{key}"] = tensor
        return state

    def load(self, saved: dict[str, Tensor]) -> None:
        self._hook_state.clear()
        for name, tensor in self.state().items():
            tensor.copy_(saved[name])
        for path, tensor in saved.items():
            if path.startswith("regularizer/"):
                _, name, key = path.split("/", 2)
                self._hook_state[name][key] = tensor.to(self.parameters.device, copy=True)
        self.steps = int(self._optimizer.steps)

    def _context(self, name: str, stream: str) -> Context:
        return Context(name, self.steps, self._hook_state[name], self.seed, stream)
