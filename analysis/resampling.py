"""Intervals from resampling whole seeds: the jackknife when there are few, else the bootstrap."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from analysis.estimate import Estimate, Floats, wald

MIN_SEEDS = 3
BOOTSTRAP_FROM = 20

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
        """Give `values[0]` an interval from the others: their standard error times t(G − 1).

        G is `seeds`, if the estimate rests on only some. NaN marks a resample with no estimate.
        """
        seeds = self.seeds if seeds is None else seeds
        draws = values[1:][np.isfinite(values[1:])]
        if seeds < MIN_SEEDS or len(draws) < max(2, 0.9 * (len(values) - 1)):
            return Estimate(float(values[0]))
        if self.scheme == "jackknife":
            variance = (self.seeds - 1) * draws.var()
        else:
            variance = draws.var(ddof=1) * seeds / (seeds - 1)
        return wald(values[0], math.sqrt(variance), seeds - 1, scale=scale)

    def _draw(self, rng: np.random.Generator) -> Floats:
        picks = rng.integers(self.seeds, size=self.seeds)
        return np.bincount(picks, minlength=self.seeds).astype(np.float64)
