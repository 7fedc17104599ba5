"""The cross-entropy of `hidden @ unembed.T`, without ever holding all of those logits.

The gradients are found together with the loss, while a chunk's probabilities are at hand. That
takes three products with the vocabulary, where recomputing the logits for a backward pass takes
four.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

ROWS = 512
TILE = 1024
"""A CPU works on `TILE` × `ROWS` logits at a time, which stay in its cache from pass to pass."""
GPU_ROWS = 2048
_ALIGNMENT = 64
"""With an odd vocabulary, a GPU would take its slow kernels."""


class Scores(NamedTuple):
    losses: Tensor  # (rows,), in nats
    correct: Tensor  # (rows,): whether no token is likelier than the target


class Gradients(NamedTuple):
    """Of the sum of the losses."""

    hidden: Tensor
    unembed: Tensor


def chunked_cross_entropy(hidden: Tensor, unembed: Tensor, targets: Tensor) -> Tensor:
    """The mean loss of hidden (rows, width), unembed (vocabulary, width) and targets (rows,)."""
    loss: Tensor = _MeanLoss.apply(hidden, unembed, targets)
    return loss


@torch.no_grad()
def score(
    hidden: Tensor, unembed: Tensor, targets: Tensor, gradients: Gradients | None = None
) -> Scores:
    """Score each row, and add to `gradients` if given. Under autocast, so are the products."""
    kind = hidden.device.type
    if torch.is_autocast_enabled(kind):
        chunks = _by_rows(hidden, unembed.to(torch.get_autocast_dtype(kind)), targets, gradients)
    else:
        chunks = (_by_tiles if hidden.is_cpu else _by_rows)(hidden, unembed, targets, gradients)
    return Scores(*map(torch.cat, zip(*chunks, strict=True)))


class _MeanLoss(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, hidden: Tensor, unembed: Tensor, targets: Tensor) -> Tensor:
        gradients = Gradients(torch.zeros_like(hidden), torch.zeros_like(unembed))
        losses = score(hidden, unembed, targets, gradients).losses
        context.save_for_backward(*gradients)
        return losses.mean()

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, Tensor, None]:
        gradients = Gradients(*context.saved_tensors)
        scale = upstream / len(gradients.hidden)
        return scale * gradients.hidden, scale * gradients.unembed, None


def _by_tiles(
    hidden: Tensor, unembed: Tensor, targets: Tensor, gradients: Gradients | None
) -> Iterator[Scores]:
    """For a CPU: exponentiate each tile of the vocabulary against its own peak, then reconcile.

    Logits are in base 2 here, because `exp2` takes little over half the time of `exp`.
    """
    tiles = unembed.split(TILE)
    kept = len(unembed) if gradients else TILE  # without gradients, a tile is not needed again
    scratch = hidden.new_empty(kept * min(ROWS, len(hidden)))
    for start in range(0, len(hidden), ROWS):
        rows, wanted = hidden[start : start + ROWS], targets[start : start + ROWS]
        columns = (rows * math.log2(math.e)).T
        powers = scratch[: kept * len(rows)].view(kept, len(rows)).split(TILE)
        peaks, sums, picks = rows.new_empty(3, len(tiles), len(rows))
        places = wanted[None] % TILE
        for index, tile in enumerate(tiles):
            logits = torch.mm(tile, columns, out=powers[index % len(powers)][: len(tile)])
            picks[index] = logits.gather(0, places.clamp(max=len(tile) - 1))[0]
            torch.amax(logits, dim=0, out=peaks[index])
            torch.sum(logits.sub_(peaks[index]).exp2_(), dim=0, out=sums[index])

        peak, picked = peaks.amax(dim=0), picks.gather(0, wanted[None] // TILE)[0]
        scales = (peaks - peak).exp2()
        total = (scales * sums).sum(dim=0)
        yield Scores((peak - picked) * math.log(2) + total.log(), picked == peak)

        if gradients:
            of_rows = gradients.hidden[start : start + ROWS].sub_(unembed[wanted])
            gradients.unembed.index_add_(0, wanted, rows, alpha=-1)
            for tile, of_tile, power, scale in zip(
                tiles, gradients.unembed.split(TILE), powers, scales / total, strict=True
            ):
                probabilities = power.mul_(scale)
                of_rows.addmm_(probabilities.T, tile)
                of_tile.addmm_(probabilities, rows)


def _by_rows(
    hidden: Tensor, unembed: Tensor, targets: Tensor, gradients: Gradients | None
) -> Iterator[Scores]:
    """For a GPU: few large products in the precision of `unembed`, and sums in that of `hidden`."""
    vocabulary, unembed = len(unembed), F.pad(unembed, (0, 0, 0, -len(unembed) % _ALIGNMENT))
    for start in range(0, len(hidden), GPU_ROWS):
        chunk = slice(start, start + GPU_ROWS)
        rows, wanted = hidden[chunk].to(unembed.dtype), targets[chunk, None]
        logits = rows @ unembed.T
        logits[:, vocabulary:].fill_(-math.inf)
        logs = logits.log_softmax(dim=-1, dtype=hidden.dtype)
        picked = logs.gather(1, wanted)
        yield Scores(-picked[:, 0], picked[:, 0] == logs.amax(dim=-1))

        if gradients:
            errors = logs.exp_().scatter_(1, wanted, picked.expm1()).to(unembed.dtype)
            gradients.hidden[chunk].add_(errors @ unembed)
            gradients.unembed.add_((errors.T @ rows)[:vocabulary])
