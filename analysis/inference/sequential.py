"""Tests and intervals that hold although the data are looked at several times.

Stored studies are decided anew whenever they are read, so none of these constants may change.
"""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy import optimize, stats

from groksweep.analysis.inference.estimate import ALPHA, ROUNDING, Floats

FIRST_LOOK = 10
_BATCH, _GROWTH = 5, 1 / 4
_FEWEST_FLIPS, _FLIPS_PER_COMPARISON = 2**13, 16 / ALPHA
_GRID = 301


def spent(seeds: int, most: int) -> float:
    """The share of a test's error that the looks up to this one may use."""
    return (seeds / most) ** 2


def looks_for(most: int, comparisons: int, least: int = 0) -> tuple[int, ...]:
    """The numbers of seeds at which to look. The first is one that can already reject."""
    seeds = max(FIRST_LOOK, least)
    while seeds < most:
        smallest_p = 2 ** -min(seeds - 1, _bits(comparisons))
        if smallest_p <= ALPHA / comparisons * spent(seeds, most):
            break
        seeds += 1
    looks = []
    while seeds + _BATCH / 2 < most:
        looks.append(seeds)
        seeds += max(_BATCH, int(_GROWTH * seeds))
    return (*looks, most)


class SignFlips:
    """The exact test of paired differences, given that no earlier look has stopped.

    Row 0 of the signs is the data. Each look rejects the most extreme rows that are left, until
    its share of the error is spent. Under the null all rows are alike, so that is the chance of 0.
    """

    def __init__(self, differences: Floats, comparisons: int) -> None:
        self._signs = _group(_bits(comparisons), len(differences))
        self._differences = differences
        self._sums, self._seeds = np.zeros(len(self._signs)), 0
        self._is_left = np.ones(len(self._signs), dtype=bool)

    def look(self, seeds: int) -> float:
        """Return the error that has to be spent, in all, for this look to reject."""
        new = self._differences[self._seeds : seeds]
        self._sums += self._signs[:, self._seeds : seeds] @ new
        self._seeds = seeds
        is_milder = np.abs(self._sums) < abs(self._sums[0]) - self._rounding
        return 1 - float((is_milder & self._is_left).mean())

    def spend(self, error: float) -> None:
        """Take out the rows with which the last look would have rejected. The data's stays."""
        sizes = np.abs(self._sums)
        kept = len(sizes) - int(error * len(sizes))
        if kept < self._is_left.sum():
            largest = np.partition(sizes[self._is_left], kept - 1)[kept - 1]
            self._is_left &= sizes <= largest + self._rounding
            self._is_left[0] = True

    @property
    def _rounding(self) -> float:
        return ROUNDING * float(np.abs(self._differences[: self._seeds]).max())


def _bits(comparisons: int) -> int:
    return math.ceil(math.log2(max(_FEWEST_FLIPS, _FLIPS_PER_COMPARISON * comparisons)))


@cache
def _group(bits: int, seeds: int) -> np.ndarray:
    """Every flip of the first seeds, and for each later one a product of those.

    Random flips would be right only on average. These form a group, which keeps the test exact.
    The first seed is never flipped, since the test ignores the sum's sign.
    """
    later = np.random.RandomState(0).randint(1, 2**bits, size=seeds)  # its stream never changes
    masks = np.concatenate([[0], 2 ** np.arange(bits), later])[:seeds]
    signs = np.ones((1, seeds), dtype=np.int8)
    for bit in range(bits):
        signs = np.concatenate([signs, signs * np.where(masks >> bit & 1, -1, 1).astype(np.int8)])
    return signs


@cache
def nominal_errors(looks: Sequence[int], error: float) -> tuple[float, ...]:
    """Intervals with these errors, one at each look, all hold together but for `error`.

    These are Lan and DeMets's boundaries, for a sum of normal values.
    """
    sums, mass = np.zeros(1), np.ones(1)
    found, before = [], 0
    for seeds in looks:
        spread, inside = math.sqrt(seeds - before), 1 - error * spent(seeds, looks[-1])
        at = (sums, mass, spread, inside)
        bound = optimize.brentq(_mass_within, 0, 10 * math.sqrt(seeds), args=at)
        found.append(float(2 * stats.norm.sf(bound / math.sqrt(seeds))))
        edges = np.linspace(-bound, bound, _GRID + 1)
        mass = np.diff(stats.norm.cdf(edges[:, None], sums, spread) @ mass)
        sums, before = (edges[1:] + edges[:-1]) / 2, seeds
    return tuple(found)


def _mass_within(bound: float, sums: Floats, mass: Floats, spread: float, less: float) -> float:
    within = stats.norm.cdf(bound, sums, spread) - stats.norm.cdf(-bound, sums, spread)
    return float(within @ mass) - less
