"""Follow-ups' results as tables: `NAME.csv`, with rows for each run and snapshot."""

from collections.abc import Iterable
from typing import Any

from groksweep.cluster.storage.follow_up_folder import FollowUpFolder, follow_ups_of
from groksweep.cluster.storage.study_folder import RunState, StudyFolder
from groksweep.cluster.views.deciding import counted, full_table
from groksweep.cluster.views.tables import write_table
from groksweep.trainables.record.study import StudyRecord


def due_follow_ups(
    study: StudyFolder, record: StudyRecord, states: Iterable[RunState]
) -> list[FollowUpFolder]:
    return [folder for state in states for folder in follow_ups_of(study, record, state)]


def measured_rows(folder: FollowUpFolder) -> list[dict[str, Any]]:
    return [
        {**identity(folder), "step": measured.step, **row}
        for measured in folder.measured()
        for row in measured.rows
    ]


def identity(folder: FollowUpFolder) -> dict[str, Any]:
    run = folder.state.run
    return {"run_id": run.run_id, "arm": run.arm, "seed": run.seed}


def write_tables(study: StudyFolder, record: StudyRecord) -> None:
    """Write `runs.csv`, and the follow-ups' tables with the runs for which they are complete."""
    record = counted(study, record)
    states = study.states(record)
    write_table(study.path / "runs.csv", full_table(study, record, states))
    complete = [folder for folder in due_follow_ups(study, record, states) if folder.is_complete()]
    for name in record.follow_ups:
        rows = [row for folder in complete if folder.name == name for row in measured_rows(folder)]
        if rows:
            write_table(study.path / f"{name}.csv", rows)
        else:
            (study.path / f"{name}.csv").unlink(missing_ok=True)


def problems(due: Iterable[FollowUpFolder]) -> list[str]:
    return [problem(folder) for folder in due if folder.is_standing and not folder.is_complete()]


def problem(folder: FollowUpFolder) -> str:
    """Say why a follow-up is not complete."""
    if not folder.failure_file.exists():
        return f"{folder.name} of {folder.state.run.name} has not been computed yet."
    cause = folder.failure_file.read_text(errors="replace").strip().splitlines()[-1]
    return f"{folder.name} of {folder.state.run.name} failed: {cause.split('Error: ', 1)[-1]}"
