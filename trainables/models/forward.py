"""The forward pass of a decoder-only transformer on `a, b, =`, as functions of named weights.

Every weight and input may carry one leading axis of runs, written `...` in the shapes.
"""

from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from groksweep.trainables.numerics.products import multiplied, product
from groksweep.trainables.parts.interfaces import Perturb, Weights

POSITIONS = 3


class Shape(Protocol):
    """What the weights do not say about the architecture."""

    @property
    def depth(self) -> int: ...
    @property
    def heads(self) -> int: ...
    @property
    def activation(self) -> str: ...


def embed(weights: Weights, operands: Tensor) -> Tensor:
    """Return the residual stream, one row per example and position: (..., batch × 3, width)."""
    equals = torch.full_like(operands[..., :1], weights["embed"].size(-2) - 1)
    tokens = torch.cat([operands, equals], dim=-1)
    stream = lookup(weights["embed"], tokens) + weights["position"].unsqueeze(-3)
    return stream.flatten(-3, -2)


def block(model: Shape, weights: Weights, layer: int, stream: Tensor, perturb: Perturb) -> Tensor:
    normed = norm(weights, f"{layer}.attention_norm", stream)
    query, key, value = (
        # (..., batch, heads, position, width / heads)
        linear(weights, f"{layer}.{name}", normed)
        .unflatten(-1, (model.heads, -1))
        .unflatten(-3, (-1, POSITIONS))
        .transpose(-3, -2)
        for name in ("query", "key", "value")
    )
    scores = multiplied(torch.matmul, query, key.mT) / query.size(-1) ** 0.5
    future = torch.ones(POSITIONS, POSITIONS, dtype=torch.bool, device=stream.device).triu(1)
    mixed = multiplied(torch.matmul, scores.masked_fill(future, -torch.inf).softmax(dim=-1), value)
    mixed = mixed.transpose(-3, -2).reshape(stream.shape)
    return finish_block(model, weights, layer, stream, mixed, perturb)


def finish_block(
    model: Shape,
    weights: Weights,
    layer: int,
    stream: Tensor,
    mixed: Tensor,
    perturb: Perturb,
) -> Tensor:
    """The part of a block that treats each row alone: attention's output map, then the MLP."""
    attention = linear(weights, f"{layer}.attention_out", mixed)
    stream = stream + perturb(attention, f"{layer}.attention")
    stream = norm(weights, f"{layer}.attention_post_norm", stream)
    hidden = linear(weights, f"{layer}.mlp_in", norm(weights, f"{layer}.mlp_norm", stream))
    mlp = linear(weights, f"{layer}.mlp_out", getattr(F, model.activation)(hidden))
    return norm(weights, f"{layer}.mlp_post_norm", stream + perturb(mlp, f"{layer}.mlp"))


def unembed(weights: Weights, stream: Tensor) -> Tensor:
    return linear(weights, "unembed", norm(weights, "final_norm", stream))


def at_equals(rows: Tensor) -> Tensor:
    return rows[..., POSITIONS - 1 :: POSITIONS, :]


def linear(weights: Weights, name: str, rows: Tensor) -> Tensor:
    matrix, bias = weights[name], weights.get(f"{name}_bias")
    if matrix.dim() == 2:
        return product(rows, matrix, bias)
    if bias is None:
        return multiplied(torch.matmul, rows, matrix.mT)
    return multiplied(torch.baddbmm, bias[:, None], rows, matrix.mT)


def norm(weights: Weights, name: str, rows: Tensor) -> Tensor:
    """Apply the named LayerNorm, if the model has it."""
    if f"{name}_gain" not in weights:
        return rows
    gain, bias = weights[f"{name}_gain"], weights[f"{name}_bias"]
    if gain.dim() == 1:
        return F.layer_norm(rows, gain.shape, gain, bias)
    return torch.addcmul(bias[:, None], F.layer_norm(rows, gain.shape[1:]), gain[:, None])


def lookup(table: Tensor, indices: Tensor) -> Tensor:
    """Index a table (..., entries, columns) with (..., m, n), giving (..., m, n, columns)."""
    if table.dim() == 3:
        runs, entries, _ = table.shape
        indices = indices + entries * torch.arange(runs, device=table.device)[:, None, None]
    return table.flatten(0, -2).index_select(0, indices.flatten()).view(*indices.shape, -1)
