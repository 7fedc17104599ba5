"""Random numbers from SplitMix64, as arithmetic on a counter.

A GPU then draws for all the runs of a pack at once, and inside a graph, which torch's generators
cannot. A draw has 24 random bits, as theirs have in float32.
"""

import math
from typing import Literal

import torch
from torch import Tensor

from groksweep.trainables.numerics.random_streams import stream_seed

Distribution = Literal["normal_", "uniform_"]

_GAMMA = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
"""The last round of SplitMix64 leaves alone the upper bits, which are all that is used."""


def wrapped(number: int) -> int:
    """As int64 overflows."""
    return (number + 2**63) % 2**64 - 2**63


PER_STEP = wrapped(_GAMMA << 32)
"""Each step has 2³² draws of each stream to itself."""


def run_counter(seed: int, step: int) -> int:
    return wrapped(stream_seed(seed, "counter") + step * PER_STEP)


def stream_offset(stream: str) -> int:
    return stream_seed(0, stream)


def counted(distribution: Distribution, start: Tensor, earlier_draws: int, like: Tensor) -> Tensor:
    """`start` is a run's counter plus a stream's offset: one int64."""
    places = torch.arange(earlier_draws + 1, earlier_draws + like.numel() + 1, device=start.device)
    bits = start + places * wrapped(_GAMMA)
    for shift, factor in _ROUNDS:
        bits = (bits ^ ((bits >> shift) & (2 ** (64 - shift) - 1))) * wrapped(factor)
    signed = (bits >> 40).float().view(like.shape)
    if distribution == "uniform_":
        return (signed * 2**-24 + 0.5).to(like.dtype)
    return (((signed + 0.5) * 2**-23).erfinv() * math.sqrt(2)).to(like.dtype)
