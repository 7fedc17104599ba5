"""The level of a factor at which half of the runs have the event, by a logistic profile likelihood.

A profile has limits even where the levels part the runs cleanly, and Fieller's interval has none.
"""

import math

import numpy as np
import pandas as pd
from scipy import special, stats

from groksweep.analysis.errors import DataError
from groksweep.analysis.inference.estimate import ALPHA, Estimate, Floats
from groksweep.analysis.inference.resampling import MIN_SEEDS

_CANDIDATES = np.linspace(0, 1, 501)
_SKEWS = np.array([0.5, 1, 2])
"""How much steeper the curve may be above one half than below. Often a few runs never grok, and a
symmetric curve then misses the point."""


def half_way(runs: pd.DataFrame) -> Estimate:
    """`runs` have a `level`, a `seed` and an `event`. A limit beyond the levels is infinite."""
    cells = runs.groupby("level")["event"].agg(["sum", "size"])
    events, sizes = cells.to_numpy(float).T
    rates = events / sizes
    if not rates.min() < 0.5 < rates.max():
        amount = "At least" if rates.min() >= 0.5 else "At most"
        raise DataError(f"{amount} half of the runs have the event at every level.")
    levels = cells.index.to_numpy(float)
    is_log = levels[0] > 0 and _unevenness(np.log(levels)) < _unevenness(levels)
    scale = np.log(levels) if is_log else levels
    places = (scale - scale[0]) / np.ptp(scale)
    deviances, chances = _profile(places, events, sizes)
    best = int(deviances.argmin())

    df = len(levels) - 2
    misfits = df > 0 and stats.chi2.sf(deviances[best], df) < ALPHA
    crossings = np.count_nonzero(np.diff(np.sign(rates - 0.5)[rates != 0.5]))
    if crossings > 1 and (misfits or best in (0, len(_CANDIDATES) - 1)):
        raise DataError("The share of runs with the event passes one half more than once.")

    def within(excess: float) -> Floats:
        """The candidates whose deviance is at most `excess` above the least."""
        close = scale[0] + np.ptp(scale) * _CANDIDATES[deviances <= deviances[best] + excess]
        return np.asarray(np.exp(close) if is_log else close)

    # Where the levels part the runs, the maximum is a whole stretch. This is then its middle.
    value = float(np.median(within(1)))
    if (seeds := runs["seed"].nunique()) < MIN_SEEDS:
        return Estimate(value, -math.inf, math.inf)
    chance = runs["level"].map(dict(zip(cells.index, chances, strict=True)))
    # Finney's factor allows for a curve that is not logistic.
    dispersion = max(1, _design_effect(runs, chance), deviances[best] / df if misfits else 1)
    excess = dispersion * stats.t.isf(ALPHA / 2, seeds - 1) ** 2
    low, high = within(excess)[[0, -1]]
    is_open = deviances[[0, -1]] <= deviances[best] + excess
    return Estimate(
        value, -math.inf if is_open[0] else float(low), math.inf if is_open[1] else float(high)
    )


def _unevenness(levels: Floats) -> float:
    return float(np.diff(levels).max() / np.diff(levels).min())


def _profile(places: Floats, events: Floats, sizes: Floats) -> tuple[Floats, Floats]:
    """Each candidate's least deviance, over the curves through it; and the best curve's chances."""
    rises = (places - np.average(places, weights=sizes)) @ events >= 0
    distances = (places - _CANDIDATES[:, None]) * (1 if rises else -1)
    distances = np.where(distances > 0, distances * _SKEWS[:, None, None], distances)
    # The score falls as the slope grows, so bisection finds the slope's logarithm.
    log_slopes = np.zeros((len(_SKEWS), len(_CANDIDATES), 1))
    for reach in 5 / 2 ** np.arange(14):
        residuals = events - sizes * special.expit(np.exp(log_slopes) * distances)
        log_slopes += reach * np.sign((residuals * distances).sum(axis=2, keepdims=True))
    odds = np.exp(log_slopes) * distances
    fitted = special.log_expit(odds) @ events + special.log_expit(-odds) @ (sizes - events)
    saturated = sum(special.xlogy(n, n / sizes).sum() for n in (events, sizes - events))
    best = np.unravel_index(fitted.argmax(), fitted.shape)
    return 2 * (saturated - fitted.max(axis=0)), special.expit(odds[best])


def _design_effect(runs: pd.DataFrame, chance: pd.Series) -> float:
    """How much more the seeds' totals vary than they would if a seed's runs were independent."""
    by_seed = (runs["event"] - chance).groupby(runs["seed"]).sum()
    return float(len(by_seed) * by_seed.var() / max((chance * (1 - chance)).sum(), 0.01))
