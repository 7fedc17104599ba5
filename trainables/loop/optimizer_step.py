"""One optimizer step, with the parts' hooks in it, for one run or for a pack of them."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Protocol

import torch
from torch import Tensor

from groksweep.trainables.config.settings import Settings
from groksweep.trainables.errors import InputError, located
from groksweep.trainables.numerics.products import tensor_floats
from groksweep.trainables.numerics.stacks import Stack, stacks
from groksweep.trainables.optimizers.adamw import AdamW
from groksweep.trainables.optimizers.own_optimizer import OwnOptimizer, Pair
from groksweep.trainables.parts.context import Context
from groksweep.trainables.parts.interfaces import GROUPS, Examples, Network, by_name, unchanged
from groksweep.trainables.parts.part import Part, is_built_in
from groksweep.trainables.parts.scoring import Scoring
from groksweep.trainables.regularizers.built_in import SVB, SpectralNorm, SpectralPenalty
from groksweep.trainables.regularizers.hooks import Regularizer, defined_hooks

Arguments = Mapping[str, tuple[Tensor, ...]]
"""The tensors for each call of a hook, by the name that its context gets."""

_UNREAD = Context("", 0, {}, 0, "")


class Runs(Protocol):
    """The one run, or the pack, whose state and random draws the hooks get."""

    def call(
        self, part: Part, hook: str, arguments: Arguments, piece: int = 0
    ) -> Iterable[tuple[str, Tensor]]:
        """Give each name with its result. `piece` counts the parts of a batch."""


def state_name(hook: str, name: str) -> str:
    """An optimizer's state is apart from the regularizer's."""
    return f"optimizer/{name}" if hook == "update" else name


def stream_name(hook: str, name: str, piece: int) -> str:
    return f"{hook}/{name}/{piece}" if piece else f"{hook}/{name}"


def called(part: Part, hook: str, tensors: tuple[Tensor, ...], context: Context) -> Tensor:
    """Call a hook on one run. A wrong shape would often broadcast, and train something else."""
    method = getattr(part, hook)
    if hook == "transform_each_gradient" and not is_built_in(type(part)):
        tensors = tensors[0].clone(), *tensors[1:]  # which the hook may keep as its state
    result, expected = method(*tensors, context), () if hook == "penalty" else tensors[0].shape
    if not isinstance(result, Tensor) or result.shape != expected:
        found = f"shape {tuple(result.shape)}" if isinstance(result, Tensor) else repr(result)
        raise InputError(
            f"{located(method)} returned {found} for {context.name!r}, "
            f"but must return a tensor of shape {tuple(expected)}."
            + ("" if expected else " That is one number, as .sum() gives.")
        )
    return result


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
        is_mean = settings.penalty_reduction == "mean" and self._targets
        self._penalty_share = 1 / len(self._targets) if is_mean else 1
        is_spectral = isinstance(regularizer, SpectralPenalty | SpectralNorm | SVB)
        self._takes_stacks = is_spectral and is_built_in(type(regularizer))
        self.weights = by_name(parameters, self._shapes)

    def step(
        self, batch: Examples, lr: float | Tensor, done: int = 0, passed: Pair | None = None
    ) -> Tensor:
        """Return the objective, the loss plus the penalties: one value per run, shape (...).

        `done` counts the steps so far. `passed` is what a pack's `forward_and_backward` has found.
        """
        objective, gradient = self._objective_and_gradient(batch, passed)
        with torch.no_grad():
            if isinstance(self._optimizer, AdamW):
                self._optimizer.step(gradient, lr)
            elif self._optimizer is not None:
                again = partial(self._objective_and_gradient, batch)
                self._optimizer.step((objective, gradient), float(lr), done, again)
            else:
                self._update_each(gradient)
            for name, projected in self._projected().items():
                self.weights[name].copy_(projected)
        return objective

    @torch.enable_grad()
    def forward_and_backward(self, batch: Examples, *, penalizes: bool = False) -> Pair:
        """Return the loss, with the hooks that perturb it, and its gradient."""
        parameters = self._parameters.detach().requires_grad_()
        weights = by_name(parameters, self._shapes)
        perturbed = weights | self._on_targets("perturb_weight", weights)

        size = self._settings.micro_batch_size
        parts = batch.batches(size) if size else [batch]
        terms = []
        for index, part in enumerate(parts):
            perturbs = "perturb_output" in self._hooks
            perturb = partial(self._perturb_output, index) if perturbs else unchanged
            with tensor_floats(self._settings.tf32):
                term = self._network.loss(perturbed, part, perturb, self._scoring)
            is_last = index == len(parts) - 1
            if len(parts) > 1:
                term = term * (part.size / batch.size)
            if is_last and penalizes:
                term = term + self._penalty(weights)
            with tensor_floats(self._settings.tf32):
                term.sum().backward(inputs=[parameters], retain_graph=not is_last)
            terms.append(term.detach())
            del term  # frees this part's activations before the next part's are made
        assert parameters.grad is not None
        return sum(terms[1:], terms[0]), parameters.grad

    def _objective_and_gradient(self, batch: Examples, passed: Pair | None = None) -> Pair:
        penalizes = "penalty" in self._hooks and not self._takes_stacks and bool(self._targets)
        if passed is None:
            passed = self.forward_and_backward(batch, penalizes=penalizes)
        elif penalizes:
            passed = self._with_penalty(*passed)
        objective, gradient = passed
        with torch.no_grad():
            if self._takes_stacks and isinstance(self._regularizer, SpectralPenalty):
                objective = objective + self._add_closed_form(self._regularizer, gradient)
            return objective, self._transformed(gradient)

    def _penalty(self, weights: dict[str, Tensor]) -> Tensor:
        penalties = list(self._on_targets("penalty", weights).values())
        return self._penalty_share * torch.stack(penalties).sum(dim=0)

    @torch.enable_grad()
    def _with_penalty(self, loss: Tensor, gradient: Tensor) -> Pair:
        parameters = self._parameters.detach().requires_grad_()
        penalty = self._penalty(by_name(parameters, self._shapes))
        if penalty.requires_grad:
            gradient = gradient + torch.autograd.grad(penalty, parameters)[0]
        return loss + penalty.detach(), gradient

    def _add_closed_form(self, regularizer: SpectralPenalty, gradient: Tensor) -> Tensor:
        """Add the penalty's gradient in place, and return the penalty."""
        gradients, values = by_name(gradient, self._shapes), []
        for stack in self._stacks():
            value, of_stack = regularizer._with_gradient(stack.matrices, stack.ones())
            values.append(value.view(*gradient.shape[:-1], -1))
            for name, own in stack.parts(of_stack).items():
                gradients[name].add_(own, alpha=self._penalty_share)
        return self._penalty_share * torch.cat(values, dim=-1).sum(dim=-1)

    def _transformed(self, gradient: Tensor) -> Tensor:
        if (hook := "transform_each_gradient") in self._hooks:
            gradients = by_name(gradient, self._shapes)
            names = gradients if self._regularizer.layers == GROUPS else self._targets
            arguments = {n: (gradients[n], self.weights[n]) for n in gradients if n in names}
            for name, transformed in self._runs.call(self._regularizer, hook, arguments):
                gradients[name].copy_(transformed)
        if "transform_gradient" in self._hooks:
            gradient = self._on_one("transform_gradient", gradient, "gradient")
        return gradient

    def _update_each(self, gradient: Tensor) -> None:
        assert self._settings.optimizer is not None
        gradients = by_name(gradient, self._shapes)
        arguments = {name: (weight, gradients[name]) for name, weight in self.weights.items()}
        for name, updated in self._runs.call(self._settings.optimizer, "update", arguments):
            self.weights[name].copy_(updated)

    def _projected(self) -> dict[str, Tensor]:
        if not (self._takes_stacks and "project" in self._hooks):
            return self._on_targets("project", self.weights)
        projected: dict[str, Tensor] = {}
        for stack in self._stacks():
            if (result := self._regularizer.project(stack.matrices, _UNREAD)) is not stack.matrices:
                projected |= stack.parts(result)
        return projected

    def _stacks(self) -> list[Stack]:
        return stacks({name: self.weights[name] for name in self._targets})

    def _on_targets(self, hook: str, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        if hook not in self._hooks:
            return {}
        arguments = {name: (weights[name],) for name in self._targets}
        return dict(self._runs.call(self._regularizer, hook, arguments))

    def _perturb_output(self, piece: int, output: Tensor, sublayer: str) -> Tensor:
        group = "mlp" if sublayer.endswith("mlp") else "attn"
        if group not in self._regularizer.layers:
            return output
        return self._on_one("perturb_output", output, sublayer, piece)

    def _on_one(self, hook: str, tensor: Tensor, name: str, piece: int = 0) -> Tensor:
        return dict(self._runs.call(self._regularizer, hook, {name: (tensor,)}, piece))[name]
