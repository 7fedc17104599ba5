"""Which of its runs a study that goes on until decided uses. That follows from their times alone.

Workers train ahead of the looks, so the folder may hold more. No table or report shows those.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, NoReturn

from groksweep.cluster.storage.columns import RunFacts
from groksweep.cluster.storage.study_folder import RunState, StudyFolder
from groksweep.trainables.record.horizons import is_timed
from groksweep.trainables.record.study import RunRecord, StudyRecord

if TYPE_CHECKING:
    from groksweep.analysis.survival.until_decided import Standing


@dataclass(frozen=True)
class CountedRecord(StudyRecord):
    """With only the runs that count so far."""

    standing: "Standing" = field(kw_only=True)

    def as_json(self) -> NoReturn:
        raise TypeError("Stored, this would lose the runs that it leaves out.")


def counted(folder: StudyFolder, record: StudyRecord | None = None) -> StudyRecord:
    """The study as every view of it is to show it."""
    record = record or folder.read()
    if isinstance(record, CountedRecord) or not comparisons(record):
        return record
    return counted_by(standing(record, folder.states(record)), record)


def counted_by(found: "Standing", record: StudyRecord) -> CountedRecord:
    values: dict[str, Any] = {one.name: getattr(record, one.name) for one in fields(StudyRecord)}
    return replace(CountedRecord(**values, standing=found), runs=needed(found, record))


def needed(found: "Standing", record: StudyRecord, *, ahead: int = 0) -> list[RunRecord]:
    """By the looks up to the next, or so many further on."""
    places = {seed: place for place, seed in enumerate(record.seeds)}
    seeds = {arm: found.seeds_of(arm, ahead=ahead) for arm in record.arms}
    return [run for run in record.runs if places[run.seed] < seeds[run.arm]]


def possibly_needed(folder: StudyFolder, record: StudyRecord) -> list[RunRecord]:
    if not comparisons(record):
        return record.runs
    found = standing(record, folder.states(record))
    return needed(found, record, ahead=len(found.looks))


def comparisons(record: StudyRecord) -> dict[str, str]:
    """By each arm that is to be decided: the control, or a fork's parent."""
    if not record.until_decided or record.control not in record.arms:
        return {}
    parents = {arm: parent for arm, (parent, _) in record.forks.items() if parent in record.arms}
    left_out = {record.control, parents.get(record.control)}
    return {arm: record.control for arm in record.arms if arm not in left_out} | parents


def standing(record: StudyRecord, states: Iterable[RunState]) -> "Standing":
    import numpy as np

    from groksweep.analysis.inference.sequential import looks_for
    from groksweep.analysis.survival.until_decided import Pairs, standing_of

    places = {seed: place for place, seed in enumerate(record.seeds)}
    scales = time_scales(record)
    timed = (run for run in record.runs if is_timed(record.arms[run.arm]))
    tau = min((run.stop.horizon * scales[run.arm] for run in timed), default=math.inf)
    times = {arm: np.full(len(places), np.nan) for arm in record.arms}
    is_inherited = {arm: np.zeros(len(places), dtype=bool) for arm in record.arms}
    unfinished = {arm: set(range(len(places) + 1)) for arm in record.arms}
    for state in states:
        arm, place, facts = state.run.arm, places[state.run.seed], RunFacts(record, state)
        if state.outcome.finished:
            unfinished[arm].discard(place)
        if facts.time and is_timed(facts.arm):
            times[arm][place] = min(facts.time * scales[arm], tau)
            is_inherited[arm][place] = bool(facts.was_decided_before_its_fork)

    def pairs(arm: str, other: str) -> Pairs:
        own = np.where(is_inherited[arm], np.nan, times[arm])
        return Pairs(other, own, times[other], tau, min(unfinished[arm] | unfinished[other]))

    arms = {arm: pairs(arm, other) for arm, other in comparisons(record).items()}
    return standing_of(arms, looks_for(len(places), len(arms), record.least_seeds))


def time_scales(record: StudyRecord) -> dict[str, int]:
    """By arm. Times are compared in steps where epochs differ in length."""
    steps = {name: arm.steps_per_unit for name, arm in record.arms.items()}
    return steps if len(set(steps.values())) > 1 else dict.fromkeys(steps, 1)


def with_its_looks(folder: StudyFolder, stored: StudyRecord, record: StudyRecord) -> StudyRecord:
    """Carry over from `stored`, to its extension, how it was looked at before."""
    earlier = stored.finished_with
    is_another_look = set(record.seeds) > set(stored.seeds) or (
        record.until_decided > stored.until_decided
    )
    least = stored.least_seeds
    if is_another_look and stored.runs and len(stored.arms) > 1:
        so_far = counted(folder, stored)
        is_finished = all(state.outcome.finished for state in folder.states(so_far))
        if is_finished and len(stored.seeds) not in earlier:
            earlier = sorted([*earlier, len(stored.seeds)])
            least = so_far.standing.looks[0] if isinstance(so_far, CountedRecord) else least
    if not stored.until_decided:
        least = max(earlier, default=0)
    return replace(record, finished_with=earlier, least_seeds=least * record.until_decided)
