"""Optimizers beside the usual AdamW, written as a user's would be."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from groksweep.trainables.optimizers.own_optimizer import Optimizer
from groksweep.trainables.parts.context import Context
from groksweep.trainables.parts.fields import Count, Fraction

_QUINTIC = (3.4445, -4.7750, 2.0315)


@dataclass(frozen=True, kw_only=True)
class SGD(Optimizer):
    """Weight decay is added to the gradient, as in `torch.optim.SGD`."""

    _ignores: ClassVar[tuple[str, ...]] = ("betas", "eps")

    momentum: Fraction = 0.0

    def update(self, weight: Tensor, gradient: Tensor, context: Context) -> Tensor:
        direction = gradient + context.weight_decay * weight
        if self.momentum:
            direction = direction + self.momentum * context.state.get("velocity", 0)
            context.state["velocity"] = direction
        return weight - context.lr * direction


@dataclass(frozen=True, kw_only=True)
class Adam(Optimizer):
    """Weight decay is added to the gradient, and so passes through Adam's scaling."""

    def update(self, weight: Tensor, gradient: Tensor, context: Context) -> Tensor:
        return weight - context.lr * _adam(gradient + context.weight_decay * weight, context)


@dataclass(frozen=True, kw_only=True)
class Muon(Optimizer):
    """Orthogonalized Nesterov momentum for the `attn` and `mlp` matrices, and AdamW for the rest.

    Its steps are scaled to the size of AdamW's, so that one learning rate serves both.
    """

    momentum: Fraction = 0.95
    iterations: Count = 5

    def update(self, weight: Tensor, gradient: Tensor, context: Context) -> Tensor:
        if context.group in ("attn", "mlp"):
            mean = _averaged("mean", gradient, self.momentum, context)
            ahead = gradient.lerp(mean, self.momentum)
            direction = 0.2 * max(weight.shape) ** 0.5 * self._orthogonalized(ahead)
        else:
            direction = _adam(gradient, context)
        stepped: Tensor = weight * (1 - context.lr * context.weight_decay) - context.lr * direction
        return stepped

    def _orthogonalized(self, matrix: Tensor) -> Tensor:
        if matrix.size(0) > matrix.size(1):
            return self._orthogonalized(matrix.T).T
        a, b, c = _QUINTIC
        matrix = matrix / matrix.norm().clamp(min=1e-7)
        for _ in range(self.iterations):
            gram = matrix @ matrix.T
            matrix = a * matrix + (b * gram + c * gram @ gram) @ matrix
        return matrix


def _adam(gradient: Tensor, context: Context) -> Tensor:
    # Counted here, since a fork may bring the optimizer in late.
    steps = context.state.get("steps", gradient.new_zeros((), dtype=torch.float64)) + 1
    context.state["steps"], (first, second) = steps, context.betas
    mean = _averaged("mean", gradient, first, context) / (1 - first**steps).to(gradient)
    spread = _averaged("square", gradient.square(), second, context).sqrt()
    direction: Tensor = mean / (spread / (1 - second**steps).sqrt().to(gradient) + context.eps)
    return direction


def _averaged(name: str, value: Tensor, decay: float, context: Context) -> Tensor:
    before: Tensor = context.state[name] if name in context.state else torch.zeros_like(value)
    context.state[name] = average = before.lerp(value, 1 - decay)
    return average
