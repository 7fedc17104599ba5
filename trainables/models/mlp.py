"""A multilayer perceptron, written as a user's `Model` would be."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Literal

import torch
from torch import Tensor, nn

from groksweep.trainables.models.linear import Linear
from groksweep.trainables.models.own_model import Model
from groksweep.trainables.parts.fields import Bounds, Count
from groksweep.trainables.tasks.task import Task

_ACTIVATIONS = {"relu": nn.ReLU, "gelu": nn.GELU, "silu": nn.SiLU, "tanh": nn.Tanh}


@dataclass(frozen=True, kw_only=True)
class MLP(Model):
    """Reads floats as they are, and tokens one-hot, side by side. It has torch's initialization."""

    width: Count = 256
    depth: Annotated[int, Bounds(at_least=0, at_most=64)] = 1
    """Hidden layers."""
    activation: Literal["relu", "gelu", "silu", "tanh", "square"] = "relu"
    bias: bool = True
    output_bias: bool = True
    """It also needs `bias`."""
    outputs: Count | None = None
    """For each target: by default one for a float, and for a class as many as there are."""
    precision: Literal["float32", "float64"] = "float32"

    def build(self, task: Task) -> nn.Module:
        train, val = task.data_of(0)
        dtype, tokens = getattr(torch, self.precision), task.vocabulary - 1
        shape = list(train.targets.shape[1:])
        if not train.targets.is_floating_point():
            shape.append(self.outputs or 1 + int(max(train.targets.max(), val.targets.max())))
        layers: list[nn.Module] = [_Features(tokens, dtype)]
        sizes = [layers[0](train.inputs[:1]).numel(), *[self.width] * self.depth]
        for inputs, outputs in pairwise(sizes):
            layers += [
                Linear(inputs, outputs, self.bias),
                _ACTIVATIONS.get(self.activation, _Square)(),
            ]
        last = Linear(sizes[-1], torch.Size(shape).numel(), self.bias and self.output_bias)
        return nn.Sequential(*layers, last, nn.Unflatten(-1, shape or [1])).to(dtype)


class _Features(nn.Module):
    def __init__(self, tokens: int, dtype: torch.dtype) -> None:
        super().__init__()
        self._tokens, self._dtype = tokens, dtype

    def forward(self, inputs: Tensor) -> Tensor:
        if not inputs.is_floating_point():
            inputs = inputs.unsqueeze(-1) == torch.arange(self._tokens, device=inputs.device)
        return inputs.reshape(len(inputs), -1).to(self._dtype)


class _Square(nn.Module):
    def forward(self, rows: Tensor) -> Tensor:
        return rows.square()
