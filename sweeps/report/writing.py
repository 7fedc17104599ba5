"""Write a study's report into its folder, and print it."""

import hashlib
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from groksweep.cluster.errors import cannot_write
from groksweep.cluster.storage.deciding import counted
from groksweep.cluster.storage.follow_up_folder import FollowUpFolder
from groksweep.cluster.storage.follow_up_tables import due_follow_ups, problems, write_tables
from groksweep.cluster.storage.record import StudyRecord
from groksweep.cluster.storage.study_folder import RunState, StudyFolder
from groksweep.cluster.storage.tables import runs_table, write_table
from groksweep.sweeps.report.files import replace_files, stored_document
from groksweep.sweeps.report.inputs import study_report, study_results
from groksweep.sweeps.report.other_event import times_of, with_event
from groksweep.sweeps.report.own_sections import stored_bytes
from groksweep.sweeps.terminal.report import print_report
from groksweep.trainables.errors import InputError
from groksweep.trainables.events import Event


def report_on(folder: StudyFolder, *, rebuild: bool, full: bool = False) -> None:
    show = partial(print_report, path=None, full=full)
    show(current_report(folder, rebuild=rebuild, if_unwritable=show)[0], path=folder.path)


def report_on_event(folder: StudyFolder, event: Event, *, full: bool = False) -> None:
    """It goes into a folder of its own, so that the study's report stays that of its events."""
    stored = counted(folder)
    if not stored.kind.can_grok or stored.search:
        raise InputError(
            f"The report of {folder.name!r} compares no times. In Python, ask "
            "groksweep.load(name).times(event)."
        )
    before = folder.states(stored)
    times = times_of(folder, before, event)
    cut_short = sum(
        s.outcome.finished and t is None for s, (t, _) in zip(before, times, strict=True)
    )
    record = replace(
        with_event(stored, event),
        analyses=["mediation"] * ("mediation" in stored.analyses),
        follow_ups={},
        tuned_by=None,
    )
    states = folder.states(record)
    files = study_report(folder, record, states, [], cut_short).files()
    name = str(event).replace(">=", " above ").replace("<=", " below ")
    path = folder.path / "events" / re.sub(r"[^\w.-]+", "_", name)
    _publish(path, files, runs_table(record, states), full=full)


def report_on_several(folders: Sequence[StudyFolder], *, full: bool) -> None:
    """It goes into a folder inside the first study's."""
    from groksweep.analysis.report.build import report_of
    from groksweep.analysis.report.merging import merged

    if len({folder.name for folder in folders}) < len(folders):
        raise InputError("A study is named twice. Name each once.")
    records = list(map(counted, folders))
    results = merged(
        [
            study_results(folder, record, folder.states(record), [])
            for folder, record in zip(folders, records, strict=True)
        ]
    )
    path = folders[0].path / "against" / "+".join(folder.name for folder in folders[1:])[:100]
    rows = results.runs.astype(object).where(results.runs.notna(), None).to_dict("records")
    _publish(path, report_of(results).files(), rows, full=full)


def _publish(
    path: Path, files: dict[str, bytes], runs: list[dict[str, Any]], *, full: bool
) -> None:
    document = json.loads(files["report.json"])
    try:
        path.mkdir(parents=True, exist_ok=True)
        replace_files(path, files)
        write_table(path / "runs.csv", runs)
    except OSError as error:
        print_report(document, None, full=full)
        raise cannot_write(error) from None
    print_report(document, path, full=full)


def current_report(
    folder: StudyFolder,
    *,
    rebuild: bool,
    if_unwritable: Callable[[dict[str, Any]], object] = lambda document: None,
) -> tuple[dict[str, Any], list[RunState]]:
    """Without `rebuild`, a report that is current is only read."""
    record = counted(folder)
    states = folder.states(record)
    due = due_follow_ups(folder, record, states)
    digest, document = _digest(folder, record, states, due), stored_document(folder.path)
    is_whole = all((folder.path / name).exists() for name in document.get("files", ()))
    try:
        if rebuild or document.get("digest") != digest or not is_whole:
            # First, since a driver may write newer ones while the figures are drawn.
            failure = _failure_to_write_tables(folder, record)
            files = study_report(folder, record, states, due).files(digest)
            document = json.loads(files["report.json"])
            if failure:
                raise failure
            replace_files(folder.path, files)
    except OSError as error:
        if document.get("digest") == digest:
            if_unwritable(document)
        raise cannot_write(error) from None
    return document, states


def _failure_to_write_tables(folder: StudyFolder, record: StudyRecord) -> OSError | None:
    try:
        write_tables(folder, record)
    except OSError as error:
        return error
    return None


def _digest(
    folder: StudyFolder, record: StudyRecord, states: list[RunState], due: list[FollowUpFolder]
) -> str:
    """Identify the results, and the code that reports on them."""
    scored = [follow_up.is_complete() for follow_up in due]
    digest = hashlib.sha256(repr((folder.name, record, states, scored, problems(due))).encode())
    digest.update(stored_bytes(folder))
    for source in sorted((Path(__file__).parents[2] / "analysis").rglob("*.*")):
        if source.suffix in (".py", ".html", ".css", ".js"):
            digest.update(source.read_bytes())
    return digest.hexdigest()
