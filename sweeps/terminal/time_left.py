"""How long a sweep will still train, from its pace so far and the lengths of its finished runs."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import accumulate

from groksweep.cluster.storage.study_folder import RunState, by_arm
from groksweep.sweeps.terminal.output import duration
from groksweep.trainables.record.progress import SAME_AGE_EPOCH, Outcome, Progress

_PHASES = {"early": (0, SAME_AGE_EPOCH), "late": (SAME_AGE_EPOCH, math.inf)}
"""A run's first epochs are slower: it starts up, and is measured more often."""
_WIDEST_GUESS = 3
"""Between limits that are no further apart, their middle is within a factor of two of both."""


class TimeLeft:
    def __init__(self, ages: Mapping[str, int], now: float) -> None:
        self._ages, self._noted_at, self._at_once = dict(ages), now, 1
        self._seconds: dict[tuple[str | None, str], float] = defaultdict(float)
        self._units: dict[tuple[str | None, str], float] = defaultdict(float)
        """Both by arm and phase. None stands for all arms."""

    def note(self, now: float, active: Collection[tuple[RunState, Progress]], at_once: int) -> None:
        """`active` are the runs that have trained since the last call."""
        seconds, self._noted_at, self._at_once = now - self._noted_at, now, max(1, at_once)
        for state, progress in active:
            before = min(self._ages.get(state.run.run_id, 0), progress.age)
            self._ages[state.run.run_id] = progress.age
            for arm in (state.run.arm, None):
                began_in = "early" if before < SAME_AGE_EPOCH else "late"
                self._seconds[arm, began_in] += seconds * min(1, self._at_once / len(active))
                for phase, units in _by_phase(before, progress.age).items():
                    self._units[arm, phase] += units

    def limits(
        self, states: Collection[RunState], progress: Mapping[str, Progress]
    ) -> tuple[float, float] | None:
        """The seconds if unfinished runs end as finished ones did, and if late ones never do."""
        if not any(self._units.values()):
            return None
        likely: list[float] = []
        most: list[float] = []
        of_all = _Lengths(one.progress.age for one in states if one.outcome.finished)
        for arm, own in by_arm(states).items():
            lengths = [one.progress.age for one in own if one.outcome.finished]
            pending = [(s, progress[s.run.run_id]) for s in own if s.outcome is Outcome.PENDING]
            # Quick runs finish first, so those that are still going count for the waiting ones.
            longest = max(lengths, default=0)
            late = [s.run.stop.last_age(now) for s, now in pending if now.age > longest]
            finished, with_late = _Lengths(lengths) if lengths else of_all, _Lengths(lengths + late)
            for state, now in pending:
                soonest, last = (state.run.stop.last_age(now, soonest=b) for b in (True, False))
                for seconds, like, usual in (
                    (likely, finished, max(soonest, 1.25 * now.age)),
                    (most, with_late, last),
                ):
                    end = like.mean_beyond(now.age) or usual
                    seconds.append(self._between(arm, now.age, min(max(end, soonest), last)))
        if not likely:
            return None
        low, high = (max(sum(each) / self._at_once, *each) for each in (likely, most))
        return min(low, high), max(low, high)

    def _between(self, arm: str, start: float, end: float) -> float:
        return sum(self._pace(arm, phase) * n for phase, n in _by_phase(start, end).items())

    def _pace(self, arm: str, phase: str) -> float:
        """Until it is known, that of the other arms serves, or that of the other phase."""
        keys = [(who, when) for when in (phase, *_PHASES) for who in (arm, None)]
        key = next(key for key in keys if self._units[key])
        return self._seconds[key] / self._units[key]


class _Lengths:
    def __init__(self, lengths: Iterable[int]) -> None:
        self._sorted = sorted(lengths)
        self._sums_of_the_longest = list(accumulate(reversed(self._sorted)))

    def mean_beyond(self, age: int) -> float | None:
        longer = len(self._sorted) - bisect_right(self._sorted, age)
        return self._sums_of_the_longest[longer - 1] / longer if longer else None


def in_words(low: float, high: float) -> str:
    if high <= _WIDEST_GUESS * low:
        return f"about {duration(math.sqrt(low * high))} left"
    return f"{duration(low)} to {duration(high)} left"


def _by_phase(start: float, end: float) -> dict[str, float]:
    return {name: max(0, min(end, to) - max(start, at)) for name, (at, to) in _PHASES.items()}
