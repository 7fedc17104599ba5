"""Give the arms of a study one horizon in steps, as nearly as their epochs allow.

Times to grok are compared up to the shortest horizon, so one run that stops sooner than the others
would cut every arm's grok rate and mean short. Horizons are by arm here, each in the arm's unit.
"""

import math
from collections.abc import Iterable, Mapping

from groksweep.trainables.record.progress import SAME_AGE_EPOCH
from groksweep.trainables.record.study import ArmRecord, RunRecord

Arms = Mapping[str, ArmRecord]
Horizons = Mapping[str, int]


def is_timed(arm: ArmRecord) -> bool:
    return bool(arm.events.awaited)


def horizons_of(runs: Iterable[RunRecord]) -> dict[str, int]:
    """The longest in each arm: folders of format 3 and before can have several."""
    return {run.arm: run.stop.horizon for run in sorted(runs, key=lambda run: run.stop.horizon)}


def covering(arm: ArmRecord, steps: int) -> int:
    """The first horizon with at least these steps."""
    return rounded_up(math.ceil(steps / arm.steps_per_unit), _evaluated_every(arm))


def rounded_up(age: int, evaluate_every: int) -> int:
    """Round up to an evaluation, so that no run is censored at an epoch where nobody looked."""
    return age if age <= SAME_AGE_EPOCH else math.ceil(age / evaluate_every) * evaluate_every


def common_steps(arms: Arms, horizons: Horizons) -> int:
    """The steps that the longest horizons stand for, without what rounding up has added."""
    exceeded = max(_steps_before(arms[name], horizon) for name, horizon in horizons.items())
    steps = (horizon * arms[name].steps_per_unit for name, horizon in horizons.items())
    return min(count for count in steps if count > exceeded)


def shortfalls(arms: Arms, horizons: Horizons) -> dict[str, int]:
    """Find the timed arms that would stop before the others, each with the horizon it needs."""
    timed = {name: horizon for name, horizon in horizons.items() if is_timed(arms[name])}
    steps = common_steps(arms, timed) if timed else 0
    return {
        name: covering(arms[name], steps)
        for name, horizon in timed.items()
        if horizon * arms[name].steps_per_unit < steps
    }


def _steps_before(arm: ArmRecord, horizon: int) -> int:
    """The steps of the last horizon before this one that the arm could have."""
    every = _evaluated_every(arm)
    before = max(min(horizon - 1, SAME_AGE_EPOCH), (horizon - 1) // every * every)
    return before * arm.steps_per_unit


def _evaluated_every(arm: ArmRecord) -> int:
    return arm.evaluate_every if is_timed(arm) else 1
