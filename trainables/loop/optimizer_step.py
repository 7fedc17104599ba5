"""One optimizer step, with the parts' hooks in it, for one run or for a pack of them."""

from functools import partial
from typing import Protocol

import torch
from torch import Tensor

from groksweep.trainables.config.settings import Settings
from groksweep.trainables.errors import InputError, located
from groksweep.trainables.optimizers.adamw import AdamW
from groksweep.trainables.optimizers.own_optimizer import OwnOptimizer
from groksweep.trainables.parts.context import Context
from groksweep.trainables.parts.interfaces import GROUPS, Examples, Network, by_name, unchanged
from groksweep.trainables.parts.part import Part
from groksweep.trainables.parts.scoring import Scoring
from groksweep.trainables.regularizers.hooks import Regularizer, defined_hooks


class Runs(Protocol):
    """The one run, or the pack, whose state and random draws the hooks get."""

    def context(self, name: str, stream: str) -> Context:
        """For a hook that takes all runs at once."""

    def on_parameter(self, part: Part, hook: str, name: str, *tensors: Tensor) -> Tensor:
        """Call a hook that takes one run's parameter."""


def state_name(hook: str, name: str) -> str:
    """An optimizer's state is apart from the regularizer's."""
    return f"optimizer/{name}" if hook == "update" else name


class Descent:
    """`parameters` are flat, (..., n), so that AdamW and gradient hooks take few calls.

    Without an `optimizer`, the step is the `update` of the one in the settings.
    """

    def __init__(
        self,
        settings: Settings,
        network: Network,
        scoring: Scoring,
        regularizer: Regularizer,
        parameters: Tensor,
        optimizer: AdamW | OwnOptimizer | None,
        runs: Runs,
    ) -> None:
        self._settings, self._network, self._scoring = settings, network, scoring
        self._regularizer, self._optimizer, self._runs = regularizer, optimizer, runs
        self._parameters = parameters
        self._shapes = settings.shapes
        self._hooks = defined_hooks(type(regularizer))
        self._targets = [
            name for name, group in settings.matrices.items() if group in regularizer.layers
        ]
        self.weights = by_name(parameters, self._shapes)

    def step(self, batch: Examples, lr: float | Tensor) -> Tensor:
        """Return the objective, the loss plus the penalties: one value per run, shape (...)."""
        objective, gradient = self._objective_and_gradient(batch)
        with torch.no_grad():
            if isinstance(self._optimizer, AdamW):
                self._optimizer.step(gradient, lr)
            elif self._optimizer is not None:
                again, step = (
                    partial(self._objective_and_gradient, batch),
                    self._runs.context("", "").step,
                )
                self._optimizer.step((objective, gradient), float(lr), step, again)
            else:
                self._update_each(gradient)
            for name, projected in self._on_targets("project", self.weights).items():
                self.weights[name].copy_(projected)
        return objective

    @torch.enable_grad()
    def _objective_and_gradient(self, batch: Examples) -> tuple[Tensor, Tensor]:
        parameters = self._parameters.detach().requires_grad_()
        weights = by_name(parameters, self._shapes)
        perturbed = weights | self._on_targets("perturb_weight", weights)

        size = self._settings.micro_batch_size
        parts = batch.batches(size) if size else [batch]
        objective = self._parameters.new_zeros(())
        for index, part in enumerate(parts):
            perturbs = "perturb_output" in self._hooks
            perturb = partial(self._perturb_output, index) if perturbs else unchanged
            term = self._network.loss(perturbed, part, perturb, self._scoring)
            is_last = index == len(parts) - 1
            if len(parts) > 1:
                term = term * (part.size / batch.size)
            if is_last and (penalties := self._on_targets("penalty", weights)):
                term = term + torch.stack(list(penalties.values())).sum(dim=0)
            term.sum().backward(inputs=[parameters], retain_graph=not is_last)
            objective = objective + term.detach()
            del term  # frees this part's activations before the next part's are made
        assert parameters.grad is not None
        return objective, self._transformed(parameters.grad)

    @torch.no_grad()
    def _transformed(self, gradient: Tensor) -> Tensor:
        if (hook := "transform_each_gradient") in self._hooks:
            is_all = self._regularizer.layers == GROUPS
            for name, own in by_name(gradient, self._shapes).items():
                if is_all or name in self._targets:
                    # A copy, which the hook may keep as its state.
                    own.copy_(
                        self._on_parameter(
                            self._regularizer, hook, name, own.clone(), self.weights[name]
                        )
                    )
        if "transform_gradient" in self._hooks:
            gradient = self._hook("transform_gradient", gradient, "gradient")
        return gradient

    def _update_each(self, gradient: Tensor) -> None:
        optimizer = self._settings.optimizer
        assert optimizer is not None
        for name, own in by_name(gradient, self._shapes).items():
            weight = self.weights[name]
            weight.copy_(self._on_parameter(optimizer, "update", name, weight, own))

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
        method = getattr(self._regularizer, hook)
        expected = tensor.shape[:-2] if hook == "penalty" else tensor.shape
        return _of_shape(method(tensor, self._runs.context(name, stream)), expected, method, name)

    def _on_parameter(self, part: Part, hook: str, name: str, *tensors: Tensor) -> Tensor:
        result = self._runs.on_parameter(part, hook, name, *tensors)
        return _of_shape(result, tensors[0].shape, getattr(part, hook), name)


def _of_shape(result: object, expected: torch.Size, hook: object, name: str) -> Tensor:
    """A wrong shape would often broadcast, and train something other than what was meant."""
    if not isinstance(result, Tensor) or result.shape != expected:
        found = f"shape {tuple(result.shape)}" if isinstance(result, Tensor) else repr(result)
        raise InputError(
            f"{located(hook)} returned {found} for {name!r}, "
            f"but must return a tensor of shape {tuple(expected)}."
            + " That is one number, as .sum() gives."
            * (not expected)
        )
    return result
