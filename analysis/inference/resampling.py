"""Intervals from resampling whole seeds: the jackknife when there are few, else the bootstrap."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import optimize, stats

from groksweep.analysis.inference.estimate import ALPHA, Estimate, Floats, wald

MIN_SEEDS = 3
BOOTSTRAP_FROM = 20
MOST_GROUPS = 50  # a regression leaves out more seeds than this a group at a time
_FAR = 1e9  # a ratio's limit beyond this is none

Scheme = Literal["jackknife", "bootstrap", "none"]


@dataclass(frozen=True)
class Resampling:
    """A plan for resampling `seeds` independent units."""

    seeds: int
    resamples: int
    random_seed: int

    @property
    def scheme(self) -> Scheme:
        """Name the method that this many seeds call for."""
        if self.seeds < MIN_SEEDS:
            return "none"
        return "jackknife" if self.seeds < BOOTSTRAP_FROM else "bootstrap"

    def copies(self, batch: int) -> Iterator[Floats]:
        """Yield how often each seed is drawn, in batches of rows. The first row is the data."""
        plan = [np.ones(self.seeds)]
        if self.scheme == "jackknife":
            plan += list(1 - np.eye(self.seeds))
        rng = np.random.default_rng(self.random_seed)
        rows = 1 + self.resamples if self.scheme == "bootstrap" else len(plan)
        for start in range(0, rows, batch):
            yield np.array(
                [
                    plan[row] if row < len(plan) else self._draw(rng)
                    for row in range(start, min(start + batch, rows))
                ]
            )

    def estimate(self, values: Floats, *, seeds: int | None = None, scale: float = 0.0) -> Estimate:
        """Give `values[0]` an interval from the others, in which NaN marks a failed resample.

        `seeds` counts the seeds that the estimate rests on, if those are only some.
        """
        seeds = self.seeds if seeds is None else seeds
        draws = values[1:][np.isfinite(values[1:])]
        if seeds < MIN_SEEDS or len(draws) < max(2, 0.9 * (len(values) - 1)):
            return Estimate(float(values[0]))
        inflation = self.seeds - 1 if self.scheme == "jackknife" else seeds / (seeds - 1)
        symmetric = wald(values[0], math.sqrt(inflation * draws.var()), seeds - 1, scale=scale)
        if seeds < BOOTSTRAP_FROM or symmetric.low is None:
            return symmetric
        return _percentile(symmetric.value, draws, seeds)

    def ratio(self, numerator: Floats, denominator: Floats, *, seeds: int) -> Estimate:
        """Fieller's interval: each r for which that of `numerator` − r·`denominator` holds 0.

        It is unbounded if the denominator may be 0.
        """
        value = float(numerator[0] / denominator[0])
        if not self.estimate(denominator, seeds=seeds).excludes(0):
            return Estimate(value, -math.inf, math.inf)
        if self.estimate(numerator / denominator, seeds=seeds, scale=1).low is None:
            return Estimate(value)

        def excess(r: float) -> float:
            """Above 0 if the interval does not hold 0."""
            found = self.estimate(numerator - r * denominator, seeds=seeds)
            return max(found.low or 0, -(found.high or 0))

        ends = (value - _FAR, value + _FAR)
        low, high = (
            optimize.brentq(excess, value, end) if excess(end) > 0 else end * math.inf
            for end in ends
        )
        return Estimate(value, low, high)

    def _draw(self, rng: np.random.Generator) -> Floats:
        picks = rng.integers(self.seeds, size=self.seeds)
        return np.bincount(picks, minlength=self.seeds).astype(np.float64)


def _percentile(value: float, draws: Floats, seeds: int) -> Estimate:
    """Return the percentile interval, widened as t(G − 1) widens a normal one, and its p.

    An effect levels off as its slope grows, so a symmetric interval covers too seldom.
    """
    stretch = math.sqrt(seeds / (seeds - 1))
    tail = stats.norm.sf(stretch * stats.t.isf(ALPHA / 2, seeds - 1))
    rank = int(tail * (len(draws) + 1))
    ordered = np.sort(draws)
    if rank == 0 or ordered[rank - 1] == ordered[-rank]:
        return Estimate(value)
    beyond_zero = (1 + min((draws <= 0).sum(), (draws >= 0).sum())) / (len(draws) + 1)
    p = 2 * stats.t.sf(stats.norm.isf(min(beyond_zero, 0.5)) / stretch, seeds - 1)
    low, high = min(float(ordered[rank - 1]), value), max(float(ordered[-rank]), value)
    return Estimate(value, low, high, float(p))
