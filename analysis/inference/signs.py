"""The sign test, at one look or after several, and its power. It holds for any distribution.

Stored studies are decided anew whenever they are read, so the shares must not change.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import scipy  # which loads `stats`, a second's work, only once it is used

from groksweep.analysis.inference.design import Look
from groksweep.analysis.inference.estimate import ALPHA, MAX_LOG, Floats

FIRST_SHARE = 0.95
"""Of the error, for the first stage that could give a verdict. The rest is for added seeds."""
LATER_SHARE = 0.5
"""Of what is left, for each stage after that."""
DECISIVE_P = FIRST_SHARE * ALPHA
POWER = 0.8
MOST_SEEDS = 5_000


def tail(wins: float, trials: float) -> float:
    """The chance that a fair coin wins at least so often. Counts need not be whole."""
    return float(scipy.special.betainc(wins, trials - wins + 1, 0.5)) if wins > 0 else 1.0


def one_sided_p(wins: float, trials: Sequence[float], looks: Sequence[Look], error: float) -> float:
    """For `wins` at the last of the `looks`, given the `trials` up to each.

    Over all looks, a fair coin gets one of at most `FIRST_SHARE * error` with a chance of at most
    `error`. At a single look, this is the plain test.
    """
    if len(looks) == 1:
        return tail(wins, trials[0]) / looks[0].progress
    needed = _needed_errors(tuple(map(int, trials)), tuple(looks), error)
    return FIRST_SHARE * float(needed[int(wins)])


@lru_cache(maxsize=2**14)
def _needed_errors(trials: tuple[int, ...], looks: tuple[Look, ...], error: float) -> Floats:
    """By the number of wins at the last look: the error in all with which they would pass.

    It follows a fair coin's wins from look to look, and takes out the walks that have passed.
    """
    chances, tossed = np.ones(1), 0
    spent = before_stage = 0.0
    for look, total in zip(looks, trials, strict=True):
        chances = np.convolve(chances, _binomial(total - tossed))
        tossed = total
        before_stage = spent if look.opens_stage else before_stage
        share = look.progress * (LATER_SHARE if before_stage else FIRST_SHARE)
        tails = np.cumsum(chances[::-1])[::-1]
        needed: Floats = before_stage + (spent - before_stage + tails) / share
        spent += chances[needed <= error].sum()
        chances[needed <= error] = 0
    return needed


@lru_cache(maxsize=256)
def _binomial(trials: int) -> Floats:
    return np.asarray(scipy.stats.binom.pmf(np.arange(trials + 1), trials, 0.5))


def seeds_needed(comparisons: int) -> int:
    """The fewest that can give one of so many comparisons a verdict. They must all agree."""
    return math.ceil(math.log2(2 * comparisons / DECISIVE_P))


def seeds_for(ratio: float, spread: float, comparisons: int) -> int | None:
    """Return the paired seeds that it takes to see `ratio`, or None if that is over `MOST_SEEDS`.

    The seeds' log ratios are taken as normal, with `spread` as their standard deviation.
    """
    seeds = np.arange(seeds_needed(comparisons), MOST_SEEDS + 1)
    chance = scipy.stats.norm.cdf(abs(math.log(ratio)) / spread)
    is_enough = scipy.stats.binom.sf(_most_wins_short(seeds, comparisons), seeds, chance) >= POWER
    return int(seeds[is_enough][0]) if is_enough.any() else None


def visible_ratio(seeds: int, spread: float, comparisons: int) -> float | None:
    """Return the ratio above 1 that so many seeds can see, or None if they can confirm nothing."""
    if seeds < seeds_needed(comparisons):
        return None
    wins = _most_wins_short(np.array(seeds), comparisons) + 1
    chance = scipy.special.betaincinv(wins, seeds - wins + 1, POWER)
    return math.exp(min(scipy.stats.norm.ppf(chance) * spread, MAX_LOG))


def _most_wins_short(seeds: np.ndarray, comparisons: int) -> Floats:
    """The most wins that still give no verdict."""
    return np.asarray(scipy.stats.binom.isf(DECISIVE_P / comparisons / 2, seeds, 0.5))


def outliers_allowed(
    size: int, weight: float, trials: Sequence[float], looks: Sequence[Look]
) -> int:
    """How many of `size` sorted values may lie beyond each limit of their median's interval.

    Each value counts as `weight` of a trial. It is −1 if they are too few for an interval.
    """
    bound = (ALPHA if len(looks) == 1 and looks[0].progress == 1 else DECISIVE_P) / 2

    def fails(outliers: int) -> bool:
        return one_sided_p((size - outliers) * weight, trials, looks, ALPHA / 2) > bound

    return bisect_left(range(size), True, key=fails) - 1
