"""A model with its optimizer and regularizer: one step, one evaluation, and its state by name."""

import math
from collections import defaultdict
from functools import partial

import torch
from torch import Tensor

from trainables.adamw import AdamW
from trainables.draws import stream_seed
from trainables.errors import InputError
from trainables.hooks import Context, defined_hooks, is_built_in
from trainables.parts import Examples, unchanged
from trainables.settings import Settings


class Learner:
    def __init__(self, settings: Settings, seed: int, device: torch.device) -> None:
        self.settings = settings
        self.seed = seed
        self.steps = 0
        self._shapes = settings.model.shapes(settings.task.vocabulary)
        initial = settings.model.initial_weights(settings.task.vocabulary, seed)
        # One flat tensor, so that the optimizer and gradient hooks take a few operations in all.
        self.parameters = torch.cat([w.flatten() for w in initial.values()]).to(device)
        self.weights = self._by_name(self.parameters)
        self._optimizer = AdamW(
            self.parameters, weight_decay=settings.weight_decay, betas=settings.betas
        )
        self._hooks = defined_hooks(type(settings.regularizer))
        self._targets = [
            name
            for name, group in settings.model.matrices().items()
            if group in settings.regularizer.layers
        ]
        self._hook_state: defaultdict[str, dict[str, Tensor]] = defaultdict(dict)

    def step(self, batch: Examples, lr: float) -> Tensor:
        """Take one optimizer step, and return its objective: the loss plus the penalties."""
        if not is_built_in(type(self.settings.regularizer)):
            torch.manual_seed(stream_seed(self.seed, "global", self.steps))
        try:
            objective = self._descend(batch, lr)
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

    def state(self) -> dict[str, Tensor]:
        """Everything that the next step depends on. The tensors are the live ones, not copies."""
        state = {"adamw/steps": self._optimizer.steps}
        for prefix, flat in (
            ("weights", self.parameters),
            ("adamw/mean", self._optimizer.mean),
            ("adamw/square", self._optimizer.square),
        ):
            state |= {f"{prefix}/{name}": part for name, part in self._by_name(flat).items()}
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

    def _descend(self, batch: Examples, lr: float) -> Tensor:
        parameters = self.parameters.detach().requires_grad_()
        weights = self._by_name(parameters)
        perturbed = weights | self._on_targets("perturb_weight", weights)

        parts = batch.batches(self.settings.micro_batch_size or batch.size)
        objective = self.parameters.new_zeros(())
        for index, part in enumerate(parts):
            perturb = partial(self._perturb_output, index)
            term = self.settings.model.loss(
                perturbed, part, perturb if "perturb_output" in self._hooks else unchanged
            )
            is_last = index == len(parts) - 1
            if len(parts) > 1:
                term = term * (part.size / batch.size)
            if is_last and (penalties := self._on_targets("penalty", weights)):
                term = term + torch.stack(list(penalties.values())).sum(dim=0)
            term.backward(inputs=[parameters], retain_graph=not is_last)
            objective = objective + term.detach()
            del term  # frees this part's activations before the next part's are made

        gradient = parameters.grad
        assert gradient is not None
        with torch.no_grad():
            self._optimizer.step(self._hook("transform_gradient", gradient, "gradient"), lr)
            for name, projected in self._on_targets("project", self.weights).items():
                self.weights[name].copy_(projected)
        return objective

    def _on_targets(self, hook: str, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        names = self._targets if hook in self._hooks else ()
        return {name: self._hook(hook, weights[name], name) for name in names}

    def _by_name(self, flat: Tensor) -> dict[str, Tensor]:
        parts = flat.split([math.prod(shape) for shape in self._shapes.values()], dim=-1)
        return {
            name: part.unflatten(-1, shape)
            for (name, shape), part in zip(self._shapes.items(), parts, strict=True)
        }

    def _perturb_output(self, part: int, output: Tensor, sublayer: str) -> Tensor:
        group = "mlp" if sublayer.endswith("mlp") else "attn"
        if group not in self.settings.regularizer.layers:
            return output
        return self._hook("perturb_output", output, sublayer, part)

    def _hook(self, hook: str, tensor: Tensor, name: str, part: int = 0) -> Tensor:
        regularizer = self.settings.regularizer
        stream = f"{hook}/{name}/{part}" if part else f"{hook}/{name}"
        context = Context(name, self.steps, self._hook_state[name], self.seed, stream)
        result = getattr(regularizer, hook)(tensor, context)
        # A wrong shape would often broadcast, and train something other than what was meant.
        expected = tensor.shape[:-2] if hook == "penalty" else tensor.shape
        if not isinstance(result, Tensor) or result.shape != expected:
            found = f"shape {tuple(result.shape)}" if isinstance(result, Tensor) else repr(result)
            raise InputError(
                f"{type(regularizer).__name__}.{hook} returned {found} for {name!r}, "
                f"but must return a tensor of shape {tuple(expected)}."
            )
        return result
