"""How many paired seeds it takes to see a ratio of times, and which ratio so many can see.

`spread` is the standard deviation of a seed's part in the log ratio. The paired t test stands in
for the permutation test, at the strictest level of Holm's correction.
"""

import math
from bisect import bisect_left

from scipy import optimize, stats

from groksweep.analysis.inference.estimate import ALPHA, MAX_LOG
from groksweep.analysis.inference.permutation import seeds_needed

POWER = 0.8
MOST_SEEDS = 5_000


def seeds_for(ratio: float, spread: float, comparisons: int) -> int | None:
    """None if that is more than `MOST_SEEDS`."""
    effect, seeds = abs(math.log(ratio)) / spread, range(seeds_needed(comparisons), MOST_SEEDS + 1)
    place = bisect_left(seeds, True, key=lambda n: _power(effect, n, comparisons) >= POWER)
    return seeds[place] if place < len(seeds) else None


def visible_ratio(seeds: int, spread: float, comparisons: int) -> float | None:
    """Above 1; its inverse is as visible. None if so few seeds can confirm nothing."""
    if seeds < seeds_needed(comparisons):
        return None
    effect = optimize.brentq(lambda effect: _power(effect, seeds, comparisons) - POWER, 0, 5)
    return math.exp(min(effect * spread, MAX_LOG))


def _power(effect: float, seeds: int, comparisons: int) -> float:
    bound = stats.t.isf(ALPHA / comparisons / 2, seeds - 1)
    shift = min(effect * math.sqrt(seeds), 4 * bound)  # beyond, the power is 1 and SciPy's is NaN
    return float(stats.nct.sf(bound, seeds - 1, shift))
