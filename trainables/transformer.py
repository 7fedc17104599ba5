"""A decoder-only transformer on `a, b, =`, as plain functions of named weights.

Every weight and input may carry one leading axis of runs, written `...` in the shapes.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Literal, get_args

import torch
import torch.nn.functional as F
from torch import Tensor

from trainables.draws import generator
from trainables.errors import InputError
from trainables.fields import Bounds, Checked, Count, Positive

Weights = Mapping[str, Tensor]
Perturb = Callable[[Tensor, str], Tensor]
"""Changes the output (..., rows, width) of the named sublayer, as dropout does."""

Group = Literal["embed", "attn", "mlp", "unembed"]
GROUPS: tuple[Group, ...] = get_args(Group)
POSITIONS = 3

_BLOCK_MATRICES: dict[str, Group] = {
    "query": "attn",
    "key": "attn",
    "value": "attn",
    "attention_out": "attn",
    "mlp_in": "mlp",
    "mlp_out": "mlp",
}


def unchanged(output: Tensor, sublayer: str) -> Tensor:
    return output


@dataclass(frozen=True, kw_only=True)
class Transformer(Checked):
    """The architecture. With `layer_norm`, it normalizes before each sublayer and at the end."""

    depth: Annotated[int, Bounds(at_least=1, at_most=64)] = 1
    width: Count = 128
    heads: Count = 4
    mlp_width: Count = 512
    activation: Literal["relu", "gelu", "silu", "selu"] = "relu"
    layer_norm: bool = True
    attention_bias: bool = True
    init_std: Positive = 0.02

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % self.heads:
            nearest = max(1, round(self.width / self.heads)) * self.heads
            raise InputError(
                f"width={self.width} cannot be shared among heads={self.heads}. "
                f"Try width={nearest}."
            )

    def shapes(self, vocabulary: int) -> dict[str, tuple[int, ...]]:
        """Name every weight. A linear map is stored as (outputs, inputs)."""
        width = self.width
        shapes: dict[str, tuple[int, ...]] = {
            "embed": (vocabulary, width),
            "position": (POSITIONS, width),
            "unembed": (vocabulary, width),
        }
        norms = ["final_norm"]
        for layer in range(self.depth):
            norms += [f"{layer}.attention_norm", f"{layer}.mlp_norm"]
            for name, group in _BLOCK_MATRICES.items():
                outputs = self.mlp_width if name == "mlp_in" else width
                inputs = self.mlp_width if name == "mlp_out" else width
                shapes[f"{layer}.{name}"] = (outputs, inputs)
                if group == "mlp" or self.attention_bias:
                    shapes[f"{layer}.{name}_bias"] = (outputs,)
        if self.layer_norm:
            shapes |= {f"{norm}_{part}": (width,) for norm in norms for part in ("gain", "bias")}
        return shapes

    def matrices(self) -> dict[str, Group]:
        """The matrices that κ and the regularizers see, each with its layer group."""
        blocks = {
            f"{layer}.{name}": group
            for layer in range(self.depth)
            for name, group in _BLOCK_MATRICES.items()
        }
        return {"embed": "embed", **blocks, "unembed": "unembed"}

    def initial_weights(self, vocabulary: int, seed: int) -> dict[str, Tensor]:
        # A stream per weight, so arms that differ in architecture share the weights they both have.
        def initial(name: str, shape: tuple[int, ...]) -> Tensor:
            if len(shape) == 1:
                return torch.ones(shape) if name.endswith("_gain") else torch.zeros(shape)
            return self.init_std * torch.randn(shape, generator=generator(seed, f"init/{name}"))

        return {name: initial(name, shape) for name, shape in self.shapes(vocabulary).items()}


def plain_logits(
    model: Transformer, weights: Weights, operands: Tensor, perturb: Perturb = unchanged
) -> Tensor:
    """Map operands (..., batch, 2) to the logits at "=" (..., batch, vocabulary), the long way."""
    stream = embed(weights, operands)
    for layer in range(model.depth):
        stream = block(model, weights, layer, stream, perturb)
    return at_equals(unembed(weights, stream))


def embed(weights: Weights, operands: Tensor) -> Tensor:
    """Return the residual stream, one row per example and position: (..., batch × 3, width)."""
    equals = torch.full_like(operands[..., :1], weights["embed"].size(-2) - 1)
    tokens = torch.cat([operands, equals], dim=-1)
    stream = lookup(weights["embed"], tokens) + weights["position"].unsqueeze(-3)
    return stream.flatten(-3, -2)


def block(
    model: Transformer, weights: Weights, layer: int, stream: Tensor, perturb: Perturb
) -> Tensor:
    normed = norm(weights, f"{layer}.attention_norm", stream)
    query, key, value = (
        # (..., batch, heads, position, width / heads)
        linear(weights, f"{layer}.{name}", normed)
        .unflatten(-1, (model.heads, -1))
        .unflatten(-3, (-1, POSITIONS))
        .transpose(-3, -2)
        for name in ("query", "key", "value")
    )
    scores = query @ key.mT / query.size(-1) ** 0.5
    future = torch.ones(POSITIONS, POSITIONS, dtype=torch.bool, device=stream.device).triu(1)
    mixed = scores.masked_fill(future, -torch.inf).softmax(dim=-1) @ value
    mixed = mixed.transpose(-3, -2).reshape(stream.shape)
    return finish_block(model, weights, layer, stream, mixed, perturb)


def finish_block(
    model: Transformer,
    weights: Weights,
    layer: int,
    stream: Tensor,
    mixed: Tensor,
    perturb: Perturb,
) -> Tensor:
    """The part of a block that treats each row alone: attention's output map, then the MLP."""
    attention = linear(weights, f"{layer}.attention_out", mixed)
    stream = stream + perturb(attention, f"{layer}.attention")
    hidden = linear(weights, f"{layer}.mlp_in", norm(weights, f"{layer}.mlp_norm", stream))
    mlp = linear(weights, f"{layer}.mlp_out", getattr(F, model.activation)(hidden))
    return stream + perturb(mlp, f"{layer}.mlp")


def unembed(weights: Weights, stream: Tensor) -> Tensor:
    return linear(weights, "unembed", norm(weights, "final_norm", stream))


def at_equals(rows: Tensor) -> Tensor:
    return rows[..., POSITIONS - 1 :: POSITIONS, :]


def linear(weights: Weights, name: str, rows: Tensor) -> Tensor:
    matrix, bias = weights[name], weights.get(f"{name}_bias")
    if matrix.dim() == 2:
        return F.linear(rows, matrix, bias)
    return rows @ matrix.mT if bias is None else torch.baddbmm(bias[:, None], rows, matrix.mT)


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
