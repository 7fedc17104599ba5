"""The forward pass of several blocks on a CPU, one position at a time.

Attention looks only backwards, so in every block the stream at `a` is one of p vectors. It is
computed once for each, which saves a third of a block. The first block's queries, keys and values
are looked up too, and the last block is finished at "=" alone.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from groksweep.trainables.models.fast_forward import head_scores
from groksweep.trainables.models.forward import Shape, finish_block, linear, norm, unembed
from groksweep.trainables.parts.interfaces import Weights, unchanged


class _Position(NamedTuple):
    stream: Tensor
    entries: Tensor | None = None
    """Each example's row of `stream`, unless that has a row for each, or one for all."""

    def per_example(self, rows: Tensor) -> Tensor:
        return rows if self.entries is None else rows.index_select(0, self.entries)


def deep_logits(model: Shape, weights: Weights, operands: Tensor) -> Tensor:
    """Map operands (batch, 2) to the logits at "=" (batch, vocabulary)."""
    a, b = operands.T.contiguous()
    residues, equals = weights["embed"].split([len(weights["embed"]) - 1, 1])
    first, second, third = weights["position"]
    positions = [
        _Position(residues + first, a),
        _Position(residues + second, b),
        _Position(equals + third),
    ]
    for layer in range(model.depth):
        positions = _block(model, weights, layer, positions)
    return unembed(weights, positions[-1].stream)


def _block(
    model: Shape, weights: Weights, layer: int, positions: list[_Position]
) -> list[_Position]:
    normed = [norm(weights, f"{layer}.attention_norm", one.stream) for one in positions]
    key_rows, value_rows = (
        [linear(weights, f"{layer}.{name}", rows) for rows in normed] for name in ("key", "value")
    )
    keys, values = (
        [one.per_example(rows) for one, rows in zip(positions, each, strict=True)]
        for each in (key_rows, value_rows)
    )

    def finished(stream: Tensor, mixed: Tensor) -> Tensor:
        return finish_block(model, weights, layer, stream, mixed, unchanged)

    def after(place: int) -> _Position:
        own = positions[place]
        if place == 0:  # it attends to itself alone
            return _Position(finished(own.stream, value_rows[0]), own.entries)
        query = own.per_example(linear(weights, f"{layer}.query", normed[place]))
        mixed = _attend(model, query, keys[: place + 1], values[: place + 1])
        return _Position(finished(own.per_example(own.stream), mixed))

    places = range(len(positions))
    return [after(place) for place in (places[-1:] if layer == model.depth - 1 else places)]


def _attend(model: Shape, query: Tensor, keys: list[Tensor], values: list[Tensor]) -> Tensor:
    scores = torch.broadcast_tensors(*(head_scores(model, query, key) for key in keys))
    shares = torch.stack(scores).softmax(dim=0).unsqueeze(-1).unbind()  # each (batch, heads, 1)
    first, *others = (value.unflatten(-1, (model.heads, -1)) for value in values)
    mixed: Tensor = shares[0] * first
    for share, value in zip(shares[1:], others, strict=True):
        mixed.addcmul_(share, value)
    return mixed.flatten(-2)
