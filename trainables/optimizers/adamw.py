"""AdamW on one flat tensor of parameters (..., n).

`torch.optim.AdamW` keeps one step count per tensor; runs that share a tensor need one each.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from groksweep.trainables.parts.interfaces import Weights, by_name


class AdamW:
    def __init__(
        self,
        parameters: Tensor,
        shapes: Mapping[str, tuple[int, ...]],
        *,
        weight_decay: float | Tensor,
        betas: tuple[float, float],
        eps: float = 1e-8,
    ) -> None:
        self.parameters = parameters.detach()
        self.shapes = shapes
        self.weight_decay = weight_decay
        self.betas = betas
        self.eps = eps
        self.mean = torch.zeros_like(self.parameters)
        self.square = torch.zeros_like(self.parameters)
        self.steps = parameters.new_zeros((*parameters.shape[:-1], 1), dtype=torch.float64)

    def flat_state(self) -> tuple[Tensor, ...]:
        return self.mean, self.square, self.steps

    def state(self) -> dict[str, Tensor]:
        return {"adamw/steps": self.steps} | {
            f"adamw/{moment}/{name}": part
            for moment, flat in (("mean", self.mean), ("square", self.square))
            for name, part in by_name(flat, self.shapes).items()
        }

    def load(self, saved: Weights) -> None:
        for name, tensor in self.state().items():
            tensor.copy_(saved[name])

    def step(self, gradient: Tensor, lr: float | Tensor) -> None:
        """`lr`, like `weight_decay`, is a number or one value per run: (..., 1)."""
        beta1, beta2 = self.betas
        self.steps += 1
        self.mean.lerp_(gradient, 1 - beta1)
        self.square.mul_(beta2).addcmul_(gradient, gradient, value=1 - beta2)

        # Both bias corrections are folded into the denominator, which saves two passes.
        first, second = 1 - beta1**self.steps, 1 - beta2**self.steps
        scale, offset = (first / second.sqrt()).to(gradient), (first * self.eps).to(gradient)
        denominator = self.square.sqrt().mul_(scale).add_(offset)
        self.parameters.mul_(1 - lr * self.weight_decay)
        if isinstance(lr, Tensor):
            denominator, lr = denominator.div_(lr), 1
        self.parameters.addcdiv_(self.mean, denominator, value=-lr)
