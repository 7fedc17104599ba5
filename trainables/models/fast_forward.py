"""The forward pass that training uses: what `block` computes, at a third of the work.

Only "=" reaches the loss, so the last block needs its query, output map and MLP there alone.
When that block is also the first, its input is one of 2p + 1 vectors, so its attention scores and
values are computed once per vector and looked up.
"""

import torch
from torch import Tensor

from groksweep.trainables.models.forward import (
    POSITIONS,
    Shape,
    at_equals,
    block,
    embed,
    finish_block,
    linear,
    lookup,
    norm,
    unembed,
)
from groksweep.trainables.parts.interfaces import Perturb, Weights, unchanged


def fast_logits(
    model: Shape, weights: Weights, operands: Tensor, perturb: Perturb = unchanged
) -> Tensor:
    """Map operands (..., batch, 2) to the logits at "=" (..., batch, vocabulary)."""
    last = model.depth - 1
    if last == 0:
        equals, entries, scores, values = attention_tables(model, weights, operands)
        scores, values = _looked_up(scores, entries), _looked_up(values, entries)
    else:
        stream = embed(weights, operands)
        for layer in range(last):
            stream = block(model, weights, layer, stream, perturb)
        equals, scores, values = _attend_from_equals(model, weights, last, stream)

    # scores: (..., position, batch, heads); values: (..., position, batch, width)
    attention = scores.softmax(dim=-3).unsqueeze(-1)
    mixed = (attention * values.unflatten(-1, (model.heads, -1))).sum(dim=-4).flatten(-2)
    return unembed(weights, finish_block(model, weights, last, equals, mixed, perturb))


def attention_tables(
    model: Shape, weights: Weights, operands: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Tabulate the first block's attention from "=", for each of its 2p + 1 possible inputs.

    Returns:
        The stream at "=" (..., 1, width); each example's entries in the tables (..., 3, batch);
        the table of scores (..., entries, heads); the table of values (..., entries, width).
    """
    p = weights["embed"].size(-2) - 1
    residues, equals_token = weights["embed"].split([p, 1], dim=-2)
    first, second, third = weights["position"].split(1, dim=-2)
    equals = equals_token + third
    inputs = torch.cat([residues + first, residues + second, equals], dim=-2)
    a, b = operands.unbind(-1)
    entries = torch.stack([a, p + b, torch.full_like(a, 2 * p)], dim=-2)

    normed = norm(weights, "0.attention_norm", inputs)
    query = linear(weights, "0.query", normed[..., -1:, :])
    scores = head_scores(model, query, linear(weights, "0.key", normed))
    return equals, entries, scores, linear(weights, "0.value", normed)


def _looked_up(table: Tensor, entries: Tensor) -> Tensor:
    if table.is_cpu:
        return lookup(table, entries)
    # A GPU adds the gradients of one entry up in turn, and every example has the entry of "=".
    operands = lookup(table, entries[..., :2, :])
    equals = table[..., None, -1:, :].expand_as(operands[..., :1, :, :])
    return torch.cat([operands, equals], dim=-3)


def _attend_from_equals(
    model: Shape, weights: Weights, layer: int, stream: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    normed = norm(weights, f"{layer}.attention_norm", stream)
    query = linear(weights, f"{layer}.query", at_equals(normed)).unsqueeze(-3)
    keys, values = (
        linear(weights, f"{layer}.{name}", normed).unflatten(-2, (-1, POSITIONS)).transpose(-3, -2)
        for name in ("key", "value")
    )
    return at_equals(stream), head_scores(model, query, keys), values


def head_scores(model: Shape, query: Tensor, keys: Tensor) -> Tensor:
    products = (query * keys).unflatten(-1, (model.heads, -1))
    scores: Tensor = products.sum(dim=-1) / products.size(-1) ** 0.5
    return scores
