"""Least squares and Firth's logistic regression with arm and seed effects, for many resamples.

Every array leads with an axis of R resamples, each a vector of weights on the same n runs. No
dummy columns are built: the factor with more levels is eliminated in closed form, so the cost grows
in proportion to the number of runs.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from groksweep.analysis.inference.estimate import Floats, Integers


def divide(numerator: Floats, denominator: Floats, otherwise: float = 0.0) -> Floats:
    """Divide by a total weight, giving `otherwise` where there is none."""
    shape = np.broadcast_shapes(numerator.shape, denominator.shape)
    out = np.full(shape, otherwise)
    np.divide(numerator, denominator, out=out, where=denominator > 0)
    return out


class Factor:
    """A level from 0 to `size` − 1 for each run."""

    def __init__(self, codes: Integers, size: int | None = None) -> None:
        self.codes = codes
        self.size = size or int(codes.max()) + 1
        entries = (np.ones(len(codes)), (codes, np.arange(len(codes))))
        self._members = sparse.csr_array(entries, shape=(self.size, len(codes)))

    def sum(self, values: Floats) -> Floats:
        """Sum (R, n) values within levels, giving (R, size)."""
        return np.ascontiguousarray((self._members @ values.T).T)

    def mean(self, values: Floats, weights: Floats, otherwise: float = 0.0) -> Floats:
        """Average within levels, giving `otherwise` for a level without weight."""
        return divide(self.sum(weights * values), self.sum(weights), otherwise)

    def expand(self, by_level: Floats) -> Floats:
        """Hand each run its level's value: (R, size) to (R, n)."""
        return by_level.take(self.codes, axis=1)


class Design:
    """Arm effects, seed effects, and a slope for each row of `columns` (q, n), of scale about 1."""

    def __init__(self, arm: Factor, seed: Factor, columns: Floats) -> None:
        self.arm, self.seed, self.columns = arm, seed, columns
        self.short, self.long = sorted((arm, seed), key=lambda factor: factor.size)
        self.cell = Factor(
            self.long.codes * self.short.size + self.short.codes, arm.size * seed.size
        )


@dataclass(frozen=True)
class Fit:
    """The linear predictor (R, n), and the slopes (R, q): 0 where the data do not identify them."""

    predictor: Floats
    slopes: Floats


class LeastSquares:
    """The weighted projection on a design. Runs of weight 0 are predicted but not fitted."""

    def __init__(self, design: Design, weights: Floats) -> None:
        self.design, self.weights = design, weights
        cells = design.cell.sum(weights).reshape(-1, design.long.size, design.short.size)
        self._totals = cells.sum(axis=2)
        self._shares = divide(cells, self._totals[..., None])
        identity = np.eye(design.short.size)
        reduced = cells.sum(axis=1)[..., None] * identity - cells.mT @ self._shares
        # Adding 1 makes the effects sum to 0; the ridge gives a level without data that average.
        self._inverse = np.linalg.inv(reduced + 1 + 1e-8 * identity)
        self._within = np.stack([z - self._effects(z) for z in design.columns], axis=1)
        values, vectors = np.linalg.eigh(self._within * weights[:, None] @ self._within.mT)
        informed = values > 1e-10 * weights.sum(axis=1, keepdims=True)
        self._precision = vectors * divide(np.ones(1), values * informed)[:, None] @ vectors.mT
        self.identifies_first = (vectors[:, 0] ** 2 * informed).sum(axis=1) > 1 - 1e-6

    def fit(self, outcome: Floats) -> Fit:
        """Regress `outcome`, (n,) or (R, n)."""
        effects = self._effects(outcome)
        slopes = self._precision @ (self._within @ (self.weights * (outcome - effects))[..., None])
        return Fit(effects + (slopes.mT @ self._within)[:, 0], slopes[..., 0])

    def leverage(self) -> Floats:
        """Return x'(X'WX)⁻¹x for each run: its hat value per unit of weight."""
        mixed = self._shares @ self._inverse
        by_long = divide(np.ones(1), self._totals) + (mixed * self._shares).sum(axis=2)
        by_cell = by_long[..., None] - 2 * mixed + self._inverse.diagonal(0, 1, 2)[:, None]
        by_slopes: Floats = (self._precision @ self._within * self._within).sum(axis=1)
        return self.design.cell.expand(by_cell.reshape(len(mixed), -1)) + by_slopes

    def _effects(self, outcome: Floats) -> Floats:
        """Return the part of `outcome` that arms and seeds explain."""
        long, short = self.design.long, self.design.short
        means = divide(long.sum(self.weights * outcome), self._totals)
        remainder = short.sum(self.weights * (outcome - long.expand(means)))
        short_effects = self._inverse @ remainder[..., None]
        long_effects = means - (self._shares @ short_effects)[..., 0]
        seen = self._totals > 0
        average = divide(long_effects.sum(axis=1), seen.sum(axis=1))
        long_effects = np.where(seen, long_effects, average[:, None])
        return long.expand(long_effects) + short.expand(short_effects[..., 0])


def firth_logistic(design: Design, outcome: Floats, copies: Floats) -> tuple[Fit, Floats]:
    """Fit a 0/1 `outcome` with Jeffreys' penalty, which stays finite when an arm never groks.

    `copies` (R, n) says how often each run was drawn. Also returns the hat values (R, n).
    """
    rates = (design.arm.sum(copies * outcome) + 0.5) / (design.arm.sum(copies) + 1)
    predictor, hats = design.arm.expand(logit(rates)), np.zeros(copies.shape)
    slopes = np.zeros((len(copies), len(design.columns)))
    active = np.arange(len(copies))
    for _ in range(200):
        drawn, p = copies[active], expit(predictor[active])
        variance = np.maximum(p * (1 - p), 1e-10)
        projection = LeastSquares(design, drawn * variance)
        hat = variance * projection.leverage()
        if design.seed.size > 1:
            # A seed drawn twice stands for two seeds, each with an effect of its own.
            seed_total = design.seed.expand(design.seed.sum(drawn * variance))
            hat += divide((drawn - 1) * variance, seed_total)
        hats[active] = hat = np.clip(hat, 0, 1)
        step = projection.fit((outcome - p + hat * (0.5 - p)) / variance)
        longest = np.abs(step.predictor * (drawn > 0)).max(axis=1)
        # The penalty can double the curvature, and full steps would then swing back and forth.
        length = 0.75 / np.maximum(longest / 4, 1)[:, None]
        predictor[active] += length * step.predictor
        slopes[active] += length * step.slopes
        # On average over runs, so that a larger study does not need more steps.
        active = active[(drawn * variance * np.abs(step.predictor)).mean(axis=1) > 1e-5]
        if len(active) == 0:
            break
    return Fit(predictor, slopes), hats
