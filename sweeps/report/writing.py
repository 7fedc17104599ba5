"""Write a study's report into its folder, and print it."""

import hashlib
import json
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from groksweep.cluster.errors import cannot_write
from groksweep.cluster.storage.atomic import write_if_changed
from groksweep.cluster.storage.deciding import counted
from groksweep.cluster.storage.follow_up_folder import FollowUpFolder
from groksweep.cluster.storage.follow_up_tables import due_follow_ups, problems, write_tables
from groksweep.cluster.storage.record import StudyRecord
from groksweep.cluster.storage.study_folder import RunState, StudyFolder
from groksweep.cluster.storage.tables import runs_table, write_table
from groksweep.sweeps.report.inputs import built_files
from groksweep.sweeps.report.other_event import times_of, with_event
from groksweep.sweeps.report.own_sections import stored_bytes
from groksweep.sweeps.terminal.output import console, print_list, print_section
from groksweep.trainables.errors import InputError
from groksweep.trainables.events import Event


def report_on(folder: StudyFolder, *, rebuild: bool) -> None:
    print_report(folder.path, current_report(folder, rebuild=rebuild, if_unwritable=_print)[0])


def report_on_event(folder: StudyFolder, event: Event) -> None:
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
    files = built_files(folder, record, states, [], digest="", cut_short=cut_short)
    name = str(event).replace(">=", " above ").replace("<=", " below ")
    path = folder.path / "events" / re.sub(r"[^\w.-]+", "_", name)
    document = json.loads(files["report.json"])
    try:
        path.mkdir(parents=True, exist_ok=True)
        _write(path, files, _stored(path).get("files", []))
        write_table(path / "runs.csv", runs_table(record, states))
    except OSError as error:
        _print(document)
        raise cannot_write(error) from None
    print_report(path, document)


def print_report(path: Path, document: dict[str, Any]) -> None:
    _print(document)
    print(f"\nReport:  {path / 'report.html'}\nRuns:    {path / 'runs.csv'}")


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
    digest, document = _digest(folder, record, states, due), _stored(folder.path)
    old_files = document.get("files", [])
    is_whole = all((folder.path / name).exists() for name in old_files)
    try:
        if rebuild or document.get("digest") != digest or not is_whole:
            # First, since a driver may write newer ones while the figures are drawn.
            failure = _failure_to_write_tables(folder, record)
            files = built_files(folder, record, states, due, digest)
            document = json.loads(files["report.json"])
            if failure:
                raise failure
            _write(folder.path, files, old_files)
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


def _write(path: Path, files: dict[str, bytes], old_files: list[str]) -> None:
    for file in (*path.glob("figures/*"), *path.glob("tables/*")):
        if (name := f"{file.parent.name}/{file.name}") in old_files and name not in files:
            file.unlink()
    for name, content in files.items():
        write_if_changed(path / name, content)


def _digest(
    folder: StudyFolder, record: StudyRecord, states: list[RunState], due: list[FollowUpFolder]
) -> str:
    """Identify the results, and the code that reports on them."""
    scored = [follow_up.is_complete() for follow_up in due]
    digest = hashlib.sha256(repr((folder.name, record, states, scored, problems(due))).encode())
    digest.update(stored_bytes(folder))
    for source in sorted((Path(__file__).parents[2] / "analysis").rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()


def _stored(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((path / "report.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _print(document: dict[str, Any]) -> None:
    """Print the tables, then the findings: in a terminal, what comes last is read first."""
    out = console()
    out.print(document["name"], style="bold")
    out.print(document["description"])
    for section in document["sections"]:
        if section["title"] not in ("Settings", "Methods", "Provenance"):
            print_section(out, section)
    out.print("\nFindings", style="bold underline")
    print_list(out, document["findings"])
    print_list(out, document["cautions"], bullet="!", style="yellow")
