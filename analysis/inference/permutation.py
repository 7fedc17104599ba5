"""Two-sided permutation tests of a difference in means, Holm's correction, and their power."""

import itertools
import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, stats

from groksweep.analysis.inference.estimate import ALPHA, MAX_LOG, ROUNDING, Floats

MAX_ENUMERATED = 2**16
DRAWS = 9_999
MAX_SAMPLED = 500  # values; beyond it, a normal curve with the exact variance replaces the draws
POWER = 0.8
MOST_SEEDS = 5_000


@dataclass(frozen=True)
class PermutationTest:
    """`smallest_p` is the least that any data of this size could give, before correction.

    `exact` says that every rearrangement was counted. `holm_p` is `p` corrected for the other
    arms that were compared with the same control.
    """

    p: float
    holm_p: float
    smallest_p: float
    exact: bool


def paired_test(differences: Floats, rng: np.random.Generator) -> PermutationTest:
    """Swap the two arms within seeds, which flips the signs of the per-seed `differences`."""
    n = len(differences)
    if 2**n <= MAX_ENUMERATED:
        sums = np.zeros(1)
        for difference in differences:
            sums = np.concatenate([sums + difference, sums - difference])
        return _enumerated(sums, differences.sum(), differences, smallest_p=2 / 2**n)
    if n > MAX_SAMPLED:
        return _normal(differences.sum(), float(np.square(differences).sum()))
    signs = rng.choice([-1.0, 1.0], size=(DRAWS, n))
    return _sampled(signs @ differences, differences.sum(), differences)


def unpaired_test(first: Floats, second: Floats, rng: np.random.Generator) -> PermutationTest:
    """Deal the pooled values out to two arms of the same sizes."""
    smaller, larger = sorted((first, second), key=len)
    pooled = np.concatenate([smaller, larger])
    centred = pooled - pooled.mean()
    n, k = len(pooled), len(smaller)
    observed = centred[:k].sum()
    if n > MAX_SAMPLED:
        return _normal(observed, k * (n - k) / n * centred.var(ddof=1))
    if (ways := math.comb(n, k)) <= MAX_ENUMERATED:
        sums = centred[np.array(list(itertools.combinations(range(n), k)))].sum(axis=1)
        return _enumerated(sums, observed, pooled, smallest_p=(2 if n == 2 * k else 1) / ways)
    shuffled = rng.permuted(np.broadcast_to(centred, (DRAWS, n)), axis=1)
    return _sampled(shuffled[:, :k].sum(axis=1), observed, pooled)


def holm(tests: Sequence[PermutationTest]) -> list[PermutationTest]:
    """Fill in `holm_p`, so that the chance of any false positive among `tests` is controlled."""
    corrected = holm_correction([test.p for test in tests])
    return [replace(test, holm_p=p) for test, p in zip(tests, corrected, strict=True)]


def holm_correction(p_values: Sequence[float]) -> list[float]:
    """Correct one family of p-values, and keep their order."""
    # statsmodels' `multipletests` agrees, but runs a full garbage collection on every call.
    raw = np.array(p_values)
    order = np.argsort(raw)
    corrected = np.empty(len(raw))
    corrected[order] = np.maximum.accumulate(raw[order] * np.arange(len(raw), 0, -1)).clip(max=1)
    return [float(p) for p in corrected]


def seeds_needed(comparisons: int) -> int:
    """The fewest paired seeds with which one of so many tests can pass Holm's correction."""
    return math.ceil(math.log2(2 * comparisons / ALPHA))


def _as_extreme(sums: Floats, observed: float, values: Floats) -> int:
    return int((np.abs(sums) >= abs(observed) - ROUNDING * np.abs(values).max()).sum())


def _enumerated(
    sums: Floats, observed: float, values: Floats, *, smallest_p: float
) -> PermutationTest:
    p = _as_extreme(sums, observed, values) / len(sums)
    return PermutationTest(p, p, smallest_p, exact=True)


def _sampled(sums: Floats, observed: float, values: Floats) -> PermutationTest:
    # The observed arrangement counts as a draw, which keeps the test valid and p above 0.
    p = (_as_extreme(sums, observed, values) + 1) / (DRAWS + 1)
    return PermutationTest(p, p, 1 / (DRAWS + 1), exact=False)


def _normal(observed: float, variance: float) -> PermutationTest:
    tail = 2 * stats.norm.sf(abs(observed) / math.sqrt(variance)) if variance > 0 else 1.0
    # The approximation is not to be trusted further into the tail than the draws would reach.
    p = max(float(tail), 1 / (DRAWS + 1))
    return PermutationTest(p, p, 1 / (DRAWS + 1), exact=False)


def seeds_for(ratio: float, spread: float, comparisons: int) -> int | None:
    """Return the paired seeds that it takes to see `ratio`, or None if that is over `MOST_SEEDS`.

    `spread` is the standard deviation of a seed's part in the log ratio.
    """
    effect, seeds = abs(math.log(ratio)) / spread, range(seeds_needed(comparisons), MOST_SEEDS + 1)
    place = bisect_left(seeds, True, key=lambda n: _power(effect, n, comparisons) >= POWER)
    return seeds[place] if place < len(seeds) else None


def visible_ratio(seeds: int, spread: float, comparisons: int) -> float | None:
    """Return the ratio above 1 that so many seeds can see, or None if they can confirm nothing."""
    if seeds < seeds_needed(comparisons):
        return None
    effect = optimize.brentq(lambda effect: _power(effect, seeds, comparisons) - POWER, 0, 5)
    return math.exp(min(effect * spread, MAX_LOG))


def _power(effect: float, seeds: int, comparisons: int) -> float:
    """The paired t test stands in for the permutation test, at Holm's strictest level."""
    bound = stats.t.isf(ALPHA / comparisons / 2, seeds - 1)
    shift = min(effect * math.sqrt(seeds), 4 * bound)  # beyond, the power is 1 and SciPy's is NaN
    return float(stats.nct.sf(bound, seeds - 1, shift))
