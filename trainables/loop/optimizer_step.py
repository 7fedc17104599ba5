"""One optimizer step, with a regularizer's hooks in it, for one run or for a pack of them."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from groksweep.trainables.config.settings import Settings
from groksweep.trainables.errors import InputError, located
from groksweep.trainables.parts.interfaces import Examples, Network, by_name, unchanged
from groksweep.trainables.regularizers.hooks import Context, Regularizer, defined_hooks

ContextOf = Callable[[str, str], Context]
"""Given a tensor's name, and the name of the stream of random draws."""


class Descent:
    """`parameters` are flat, (..., n), so that the optimizer and gradient hooks take few calls."""

    def __init__(
        self,
        settings: Settings,
        network: Network,
        regularizer: Regularizer,
        parameters: Tensor,
        update: Callable[[Tensor, float | Tensor], None],
        context_of: ContextOf,
    ) -> None:
        self._network = network
        self._micro_batch_size = settings.micro_batch_size
        self._regularizer = regularizer
        self._parameters = parameters
        self._update = update
        self._context_of = context_of
        self._shapes = settings.shapes
        self._hooks = defined_hooks(type(regularizer))
        self._targets = [
            name for name, group in settings.matrices.items() if group in regularizer.layers
        ]
        self.weights = by_name(parameters, self._shapes)

    def step(self, batch: Examples, lr: float | Tensor) -> Tensor:
        """Return the objective, the loss plus the penalties: one value per run, shape (...)."""
        parameters = self._parameters.detach().requires_grad_()
        weights = by_name(parameters, self._shapes)
        perturbed = weights | self._on_targets("perturb_weight", weights)

        parts = batch.batches(self._micro_batch_size) if self._micro_batch_size else [batch]
        objective = self._parameters.new_zeros(())
        for index, part in enumerate(parts):
            perturb = partial(self._perturb_output, index)
            term = self._network.loss(
                perturbed, part, perturb if "perturb_output" in self._hooks else unchanged
            )
            is_last = index == len(parts) - 1
            if len(parts) > 1:
                term = term * (part.size / batch.size)
            if is_last and (penalties := self._on_targets("penalty", weights)):
                term = term + torch.stack(list(penalties.values())).sum(dim=0)
            term.sum().backward(inputs=[parameters], retain_graph=not is_last)
            objective = objective + term.detach()
            del term  # frees this part's activations before the next part's are made

        gradient = parameters.grad
        assert gradient is not None
        with torch.no_grad():
            if "transform_gradient" in self._hooks:
                gradient = self._hook("transform_gradient", gradient, "gradient")
            self._update(gradient, lr)
            for name, projected in self._on_targets("project", self.weights).items():
                self.weights[name].copy_(projected)
        return objective

    def _on_targets(self, hook: str, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        names = self._targets if hook in self._hooks else ()
        return {name: self._hook(hook, weights[name], name) for name in names}

    def _perturb_output(self, part: int, output: Tensor, sublayer: str) -> Tensor:
        group = "mlp" if sublayer.endswith("mlp") else "attn"
        if group not in self._regularizer.layers:
            return output
        return self._hook("perturb_output", output, sublayer, part)

    def _hook(self, hook: str, tensor: Tensor, name: str, part: int = 0) -> Tensor:
        stream = f"{hook}/{name}/{part}" if part else f"{hook}/{name}"
        result = getattr(self._regularizer, hook)(tensor, self._context_of(name, stream))
        # A wrong shape would often broadcast, and train something other than what was meant.
        expected = tensor.shape[:-2] if hook == "penalty" else tensor.shape
        if not isinstance(result, Tensor) or result.shape != expected:
            found = f"shape {tuple(result.shape)}" if isinstance(result, Tensor) else repr(result)
            raise InputError(
                f"{located(getattr(self._regularizer, hook))} returned {found} for {name!r}, "
                f"but must return a tensor of shape {tuple(expected)}."
                + " That is one number, as .sum() gives."
                * (not expected)
            )
        return result
