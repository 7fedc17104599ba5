"""The forward pass of a single block, in which adjacent linear maps are one map.

From a head's value to the MLP's input all is linear, but for a LayerNorm's one factor per example.
So that product is computed once per token and head, and an example's MLP input is a weighted sum
of rows of that table. Without LayerNorm, the MLP's output map and the unembedding are one matrix
too, and of an example's four matrix products one is left.
"""

import warnings
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from groksweep.trainables.models.fast_forward import attention_tables
from groksweep.trainables.models.forward import Shape, linear, lookup, unembed
from groksweep.trainables.numerics.products import product
from groksweep.trainables.parts.interfaces import Weights

_LAYER_NORM_EPSILON = 1e-5
_ROWS_IN_CACHE = 512


def folded_logits(model: Shape, weights: Weights, operands: Tensor) -> Tensor:
    """Map operands (batch, 2) to the logits at "=" (batch, vocabulary)."""
    equals, entries, scores, values = attention_tables(model, weights, operands)
    attention = lookup(scores, entries).softmax(dim=0)  # (position, batch, heads)

    # A head's weights sum to 1, so "=" adds a constant, and a and b their difference from it.
    constant = equals + linear(weights, "0.attention_out", values[-1:])
    differences = (values[:-1] - values[-1:]).unflatten(-1, (model.heads, -1)).transpose(0, 1)
    first_rows = torch.arange(model.heads, device=operands.device) * differences.size(1)
    rows = (entries[:2].T.unsqueeze(1) + first_rows.unsqueeze(1)).flatten(1)  # (batch, heads × 2)
    shares = attention[:2].permute(1, 2, 0).flatten(1)
    by_row = rows.flatten().int().argsort(stable=True) if shares.requires_grad else None

    def table_of(output_map: Tensor) -> Tensor:
        """Apply a map of the heads' values to the part of them that differs between examples."""
        by_head: Tensor = differences @ output_map.T.unflatten(0, (model.heads, -1))
        return by_head.flatten(0, 1)

    def of_attention(output_map: Tensor) -> Tensor:
        summed: Tensor = _WeightedRows.apply(table_of(output_map), shares, rows, by_row)
        return summed

    attention_out, mlp_in = weights["0.attention_out"], weights["0.mlp_in"]
    activation = getattr(F, model.activation)
    if "final_norm_gain" in weights:
        return _through_layer_norm(model, weights, constant, table_of, rows, shares)

    last = weights["unembed"]
    hidden = of_attention(mlp_in @ attention_out).add_(linear(weights, "0.mlp_in", constant))
    logits = of_attention(last @ attention_out)
    logits.add_(F.linear(constant + weights["0.mlp_out_bias"], last))
    return logits.add_(product(activation(hidden), last @ weights["0.mlp_out"]))


@torch.no_grad()
def _through_layer_norm(
    model: Shape,
    weights: Weights,
    constant: Tensor,
    table_of: Callable[[Tensor], Tensor],
    rows: Tensor,
    shares: Tensor,
) -> Tensor:
    """Each table gets rows for its constants, so that one sum reads it all."""
    attention_out = weights["0.attention_out"]
    # Every LayerNorm that follows takes the stream's mean away, so the tables can do that.
    streams = torch.cat([table_of(attention_out), constant])
    streams -= streams.mean(dim=-1, keepdim=True)
    gained = weights["0.mlp_in"] * weights["0.mlp_norm_gain"]
    gained -= gained.mean(dim=-1, keepdim=True)
    bias = linear(weights, "0.mlp_in", weights["0.mlp_norm_bias"].unsqueeze(0))
    hiddens = torch.cat([table_of(gained @ attention_out), F.linear(constant, gained), bias])
    rows, shares = F.pad(rows, (0, 1), value=len(streams) - 1), F.pad(shares, (0, 1), value=1)

    stream = F.embedding_bag(rows, streams, per_sample_weights=shares, mode="sum")
    variance = torch.linalg.vector_norm(stream, dim=-1, keepdim=True).square_() / stream.size(-1)
    shares = F.pad(shares * variance.add_(_LAYER_NORM_EPSILON).rsqrt_(), (0, 1), value=1)
    rows = F.pad(rows, (0, 1), value=len(streams))
    activation = F.relu_ if model.activation == "relu" else getattr(F, model.activation)
    mlp_out = weights["0.mlp_out"].T
    for own_rows, own_shares, own_stream in zip(
        *(whole.split(_ROWS_IN_CACHE) for whole in (rows, shares, stream)), strict=True
    ):
        hidden = F.embedding_bag(own_rows, hiddens, per_sample_weights=own_shares, mode="sum")
        own_stream.addmm_(activation(hidden), mlp_out)
    return unembed(weights, stream.add_(weights["0.mlp_out_bias"]))


class _WeightedRows(torch.autograd.Function):
    """`F.embedding_bag` with weights, whose own backward pass takes four times its forward pass.

    The table's gradient is the same kind of sum with the roles swapped: for each row of the table,
    over the examples that read it. Each example's `rows` ascend, and `by_row` is the order that
    sorts them all.
    """

    @staticmethod
    def forward(ctx: Any, table: Tensor, shares: Tensor, rows: Tensor, by_row: Tensor) -> Tensor:
        ctx.save_for_backward(table, shares, rows, by_row)
        return F.embedding_bag(rows, table.detach(), per_sample_weights=shares.detach(), mode="sum")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        table, shares, rows, by_row = (saved.detach() for saved in ctx.saved_tensors)
        gradient, per_example = gradient.contiguous(), rows.size(1)
        readers = rows.flatten().bincount(minlength=len(table))
        of_table = F.embedding_bag(
            by_row // per_example,
            gradient,
            offsets=readers.cumsum(0) - readers,
            per_sample_weights=shares.flatten()[by_row],
            mode="sum",
        )
        starts = torch.arange(0, rows.numel() + 1, per_example)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
            size = len(rows), len(table)
            pattern = torch.sparse_csr_tensor(
                starts, rows.flatten(), shares.flatten(), size, check_invariants=False
            )
        of_shares = torch.sparse.sampled_addmm(pattern, gradient, table.T, beta=0).values()
        return of_table, of_shares.view_as(shares), None, None
