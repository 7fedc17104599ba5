"""The run folders as tables: one row per run, and one row per run and epoch."""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from groksweep.analysis.serializing import csv_bytes
from groksweep.analysis.words import count
from groksweep.cluster.storage.atomic import write_if_changed
from groksweep.cluster.storage.history_file import StoredHistory
from groksweep.cluster.storage.study_folder import RunState, StudyFolder
from groksweep.cluster.views.columns import RunFacts, columns_of
from groksweep.trainables.own_loop.logged_names import is_logged, unlogged
from groksweep.trainables.record.progress import Row
from groksweep.trainables.record.study import MAX_RUNS, ArmRecord, StudyRecord


def runs_table(record: StudyRecord, states: list[RunState]) -> list[dict[str, Any]]:
    """One row per run: its results, then the settings in which the arms differ."""
    varied, rows = varied_settings(record), results_table(record, states)
    for row in rows:
        settings = record.arms[row["arm"]].settings
        row |= {f"setting.{name}" if name in row else name: settings.get(name) for name in varied}
    return rows


def results_table(record: StudyRecord, states: list[RunState]) -> list[dict[str, Any]]:
    """One row per run. A value that does not exist is None."""
    runs = (RunFacts(record, state) for state in states)
    columns = columns_of(record) if states else []
    return [{column.name: column.value(run) for column in columns} for run in runs]


def varied_settings(record: StudyRecord) -> list[str]:
    """Name the settings, beside the method and its strength, that differ between arms."""
    arms = [arm.settings for arm in record.arms.values()]
    names = dict.fromkeys(name for settings in arms for name in settings)
    return [
        name
        for name in names
        if name not in ("method", "strength")
        and any(settings.get(name) != arms[0].get(name) for settings in arms)
    ]


def what_verdicts_need(
    folder: StudyFolder, record: StudyRecord, states: list[RunState]
) -> dict[str, list[Any]]:
    """Further columns, each only if it says something of some run.

    `earliest_time` is the first age after the last evaluation before the event, and `same_as` the
    first run with the same history and weights.
    """
    columns: dict[str, list[Any]] = {}
    further = list(record.any_arm.named_events)[1:]
    for place, name in enumerate(["earliest_time", *(f"{one}_earliest" for one in further)]):
        found = [_times_between(folder, record, state, place) for state in states]
        if any(earliest != latest for earliest, latest in found):
            columns[name] = [earliest for earliest, _ in found]
    firsts: dict[object, str] = {}
    same_as = []
    for state in states:
        run_id = first = state.run.run_id
        if (commit := state.commit) and state.outcome.finished:
            end = commit.summary.weights_sha256, str(commit.summary.after_the_loop)
            first = firsts.setdefault((commit.history, *end), run_id)
        same_as.append(None if first == run_id else first)
    return columns | ({"same_as": same_as} if any(same_as) else {})


def _times_between(
    folder: StudyFolder, record: StudyRecord, state: RunState, place: int
) -> tuple[int, int] | tuple[None, None]:
    """The earliest and the latest age at which the event at this place can have come."""
    sightings = state.progress.sightings[place : place + 1]
    if not (sightings and (age := sightings[0].age)):
        return None, None
    arm, measure = record.arms[state.run.arm], sightings[0].event.measure
    if not arm.is_loop and arm.evaluate_every == 1 and "kappa" not in measure:
        return age, age  # without reading the history
    return _evaluated_before(history_of(folder, state), record.unit, measure, age) + 1, age


@lru_cache(maxsize=MAX_RUNS)
def _evaluated_before(history: StoredHistory, unit: str, measure: str, age: int) -> int:
    rows = (row for _, row in history.rows_before(history.prefix.size) if row[unit] < age)
    return next((int(row[unit]) for row in rows if not math.isnan(row.get(measure, math.nan))), 0)


def write_table(path: Path, rows: list[dict[str, Any]]) -> None:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    write_if_changed(path, csv_bytes([columns, *(map(row.get, columns) for row in rows)]))


def history_of(folder: StudyFolder, state: RunState) -> StoredHistory:
    """The run's committed history. It has no rows if there is no commit."""
    return folder.run_folder(state.run).history(state.commit) if state.commit else StoredHistory()


def final_row(arm: ArmRecord, state: RunState) -> Row:
    """What was measured where a finished run stopped, and its history may lack. Else empty."""
    if state.commit is None or not state.outcome.finished:
        return {}
    return arm.kind.final_row(state.progress, state.commit.summary)


def with_the_end(rows: Iterable[Row], state: RunState) -> Iterator[Row]:
    """Add what a finished run of a user's function logged after its loop."""
    if not (state.commit and state.outcome.finished and state.commit.summary.after_the_loop):
        yield from rows
        return
    end = {"step": state.progress.step, **state.commit.summary.after_the_loop}
    for row in rows:
        if row["step"] == end["step"]:
            end = row | end
        else:
            yield row
    yield end


def never_logged(folder: StudyFolder, states: list[RunState]) -> list[str]:
    """Say which events' measures some finished runs have not logged, a sentence or two for each."""
    lacking: dict[str, list[RunState]] = {}
    for state in (state for state in states if state.outcome.finished):
        for sighting in (one for one in state.progress.sightings if not one.is_measured):
            lacking.setdefault(sighting.event.measure, []).append(state)
    lines = []
    for measure, (first, *others) in lacking.items():
        logged = {name for row in history_of(folder, first) for name in row}
        who = first.run.name
        if others:
            who += f" and {count(len(others), 'other run')}"
        names = sorted(name for name in logged if is_logged(name))
        lines.append(
            f"Without a time, and not counted as censored: {who}. {unlogged(measure, names)}"
        )
    return lines
