"""The forward pass of a single block, in which adjacent linear maps are one map.

From a head's value to the MLP's input all is linear, but for a LayerNorm's one factor per example.
So that product is computed once per token and head, and an example's MLP input is a weighted sum
of rows of that table. Without LayerNorm, the MLP's output map and the unembedding are one matrix
too, and of an example's four matrix products one is left.
"""

import warnings
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from groksweep.trainables.models.fast_forward import attention_tables
from groksweep.trainables.models.forward import Shape, linear, lookup, unembed
from groksweep.trainables.numerics.products import product
from groksweep.trainables.parts.interfaces import Weights

_LAYER_NORM_EPSILON = 1e-5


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

    def of_attention(output_map: Tensor, shares: Tensor = shares) -> Tensor:
        """Apply a map of the heads' values to the part of them that differs between examples."""
        table = (differences @ output_map.T.unflatten(0, (model.heads, -1))).flatten(0, 1)
        summed: Tensor = _WeightedRows.apply(table, shares, rows, by_row)
        return summed

    attention_out, mlp_in = weights["0.attention_out"], weights["0.mlp_in"]
    activation = getattr(F, model.activation)
    if "final_norm_gain" in weights:
        stream = of_attention(attention_out).add_(constant)
        centred = stream - stream.mean(dim=-1, keepdim=True)
        factor = (centred.square().mean(dim=-1, keepdim=True) + _LAYER_NORM_EPSILON).rsqrt()
        gained = mlp_in * weights["0.mlp_norm_gain"]
        gained = gained - gained.mean(dim=-1, keepdim=True)
        bias = linear(weights, "0.mlp_in", weights["0.mlp_norm_bias"].unsqueeze(0))
        hidden = of_attention(gained @ attention_out, shares * factor)
        hidden.addmm_(F.pad(factor, (0, 1), value=1), torch.cat([F.linear(constant, gained), bias]))
        return unembed(weights, linear(weights, "0.mlp_out", activation(hidden)).add_(stream))

    last = weights["unembed"]
    hidden = of_attention(mlp_in @ attention_out).add_(linear(weights, "0.mlp_in", constant))
    logits = of_attention(last @ attention_out)
    logits.add_(F.linear(constant + weights["0.mlp_out_bias"], last))
    return logits.add_(product(activation(hidden), last @ weights["0.mlp_out"]))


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
