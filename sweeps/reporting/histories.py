"""What is read from the runs' whole histories: thinned curves, and the times of any event."""

import heapq
import math
from collections.abc import Callable, Iterator
from functools import cache
from itertools import groupby
from operator import itemgetter
from statistics import median
from typing import cast

from groksweep.cluster.storage.study_folder import RunState, StudyFolder, by_arm
from groksweep.cluster.views.tables import history_of, with_the_end
from groksweep.cluster.views.thinning import AGES, Thinner, Thinning
from groksweep.trainables.errors import InputError, unknown
from groksweep.trainables.record.events import Event, Events
from groksweep.trainables.record.progress import Outcome, Progress, Row
from groksweep.trainables.record.study import ArmRecord, StudyRecord


class _Median(float):
    """Through the thinning, it keeps the values that it is the median of."""

    __slots__ = ("of_runs",)
    of_runs: list[float]


def thinned_histories(
    folder: StudyFolder,
    record: StudyRecord,
    states: list[RunState],
    is_wanted: Callable[[str], bool],
) -> Iterator[tuple[str, list[Row]]]:
    """Yield each run's id, and what remains of the wanted measures in its history.

    A run also keeps the points that its arm's median keeps. So the median over the points that all
    the runs have is exact, and has its own extremes and its end.
    """
    is_read = cache(lambda name: name in (*AGES, "kappa") or is_wanted(name))  # anchors go by κ
    for name, own in by_arm(states).items():
        arm, begun = record.arms[name], [state for state in own if state.commit]
        thinners = [Thinner(Thinning.of(arm, state.progress)) for state in begun]
        runs = [
            _passed_through(thinner, _rows(folder, arm, state, is_read))
            for state, thinner in zip(begun, thinners, strict=True)
        ]
        of_median = Thinning.of(arm).kept(_medians(runs), has_ended=True)
        for place, (state, thinner) in enumerate(zip(begun, thinners, strict=True)):
            by_step = {row["step"]: row for row in thinner.end()}
            for row in of_median:
                values = {key: cast(_Median, row[key]).of_runs[place] for key in row}
                by_step.setdefault(values["step"], {}).update(values)
            yield state.run.run_id, [by_step[step] for step in sorted(by_step)]


def only(rows: list[Row], is_wanted: Callable[[str], bool]) -> list[Row]:
    """Of thinned rows, the two ends and those that have a wanted measure or κ."""
    is_read = cache(lambda name: name not in AGES and (name == "kappa" or is_wanted(name)))
    ends = 0, len(rows) - 1
    return [row for place, row in enumerate(rows) if place in ends or any(map(is_read, row))]


def _rows(
    folder: StudyFolder, arm: ArmRecord, state: RunState, is_read: Callable[[str], bool]
) -> Iterator[Row]:
    is_loop = arm.is_loop
    for whole in with_the_end(history_of(folder, state), state):
        row = {name: value for name, value in whole.items() if is_read(name)}
        if is_loop:  # the report counts in epochs
            row["epoch"] = row["step"]
        yield row


def _passed_through(thinner: Thinner, rows: Iterator[Row]) -> Iterator[Row]:
    for row in rows:
        thinner.add(row)
        yield row


def _medians(runs: list[Iterator[Row]]) -> Iterator[Row]:
    """Yield each measure's median where all runs have it. The runs are read to their ends."""
    step_of = itemgetter("step")
    for _, group in groupby(heapq.merge(*runs, key=step_of), step_of):
        rows = list(group)  # in the order of the runs, since the merge is stable
        if len(rows) == len(runs) > 1:
            medians: Row = {}
            for name in rows[0]:
                values = [row.get(name, math.nan) for row in rows]
                if not any(map(math.isnan, values)):
                    medians[name] = middle = _Median(median(values))
                    middle.of_runs = values
            yield medians


def times_of(
    folder: StudyFolder, states: list[RunState], event: Event
) -> list[tuple[int, int] | tuple[None, None]]:
    """Each run's time and whether it had the event. Neither, if its history cannot tell.

    A run that stopped short of the horizon is not censored there: it stopped because it had
    another event, which says much about this one.
    """
    seen, logged = {}, set[str]()
    for state in (state for state in states if state.commit):
        progress = Progress.of(state.progress.unit, Events((event,)))
        for row in history_of(folder, state):
            progress = progress.after(row)
            logged.update(row)
        (seen[state.run.run_id],) = progress.sightings
    if seen and event.measure not in logged:
        problem = unknown("measure", event.measure, sorted(logged - {"epoch", "step"}))
        raise InputError(f"The event is on a measure that was never logged. {problem}")

    def time_of(state: RunState) -> tuple[int, int] | tuple[None, None]:
        progress, horizon = state.progress, state.run.stop.horizon
        sighting = seen.get(state.run.run_id)
        if state.outcome is Outcome.PRUNED or not (sighting and sighting.is_measured):
            return None, None
        if sighting.age:
            return sighting.age, 1
        is_over = progress.age >= horizon or progress.diverged_at is not None
        return (horizon, 0) if is_over else (None, None)

    return list(map(time_of, states))
