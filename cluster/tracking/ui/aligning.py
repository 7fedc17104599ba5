"""Pick the points of runs' curves over which MLflow's mean is the true one.

At each step, MLflow averages whichever runs have a point there. But thinning keeps other steps in
each run, MLflow's server samples each run by itself, and a run that has stopped leaves the mean to
the slower ones. So runs are given the steps that all have, and NaN once they have stopped: a NaN
ends the line of any group that holds the run, and of no other.
"""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

MOST_STEPS = 1_000
"""Of a curve. A zoom asks for its own range, and so brings the others."""

Steps = Mapping[str, Collection[int]]
"""By run."""


def aligned_steps(steps: Steps, arm_of: Mapping[str, str]) -> dict[str, list[int]]:
    """Return the steps at which to draw each run: the same for all arms that log at the same ages.

    So a group may also hold several arms, such as those of one level of a factor.
    """
    arms: dict[str, dict[str, Collection[int]]] = defaultdict(dict)
    schedules: dict[tuple[int, ...], dict[str, Collection[int]]] = defaultdict(dict)
    for run, own in steps.items():
        arms[arm_of[run]][run] = own
    for runs in arms.values():
        schedules[tuple(_shared(runs)[:3])] |= runs  # a curve's beginning is not thinned
    aligned: dict[str, list[int]] = {}
    for runs in schedules.values():
        aligned |= dict.fromkeys(runs, _shared(runs))
    return aligned


def drawn(steps: list[int], first: float = -math.inf, last: float = math.inf) -> list[int]:
    """Evenly spaced ones of those in the range, with the last."""
    within = [step for step in steps if first <= step <= last]
    stride = math.ceil(len(within) / MOST_STEPS) or 1
    return within[(len(within) - 1) % stride :: stride]


def _shared(steps: Steps) -> list[int]:
    """Those that every run has which got so far."""
    counts = Counter(step for own in steps.values() for step in own)
    ends = sorted(map(max, steps.values()))
    return [one for one in sorted(counts) if counts[one] == len(ends) - bisect_left(ends, one)]
