"""Write a study's report into its folder, and print it."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from groksweep.cluster.errors import cannot_write
from groksweep.cluster.storage.atomic import write_if_changed
from groksweep.cluster.storage.follow_up_folder import FollowUpFolder
from groksweep.cluster.storage.follow_up_tables import due_follow_ups, problems, write_tables
from groksweep.cluster.storage.record import StudyRecord
from groksweep.cluster.storage.study_folder import RunState, StudyFolder
from groksweep.sweeps.report.inputs import built_files
from groksweep.sweeps.report.own_sections import stored_bytes
from groksweep.sweeps.terminal.output import console, print_list, print_section


def report_on(folder: StudyFolder, *, rebuild: bool) -> None:
    print_report(folder, current_report(folder, rebuild=rebuild, if_unwritable=_print)[0])


def print_report(folder: StudyFolder, document: dict[str, Any]) -> None:
    _print(document)
    print(f"\nReport:  {folder.path / 'report.html'}\nRuns:    {folder.path / 'runs.csv'}")


def current_report(
    folder: StudyFolder,
    *,
    rebuild: bool,
    if_unwritable: Callable[[dict[str, Any]], object] = lambda document: None,
) -> tuple[dict[str, Any], list[RunState]]:
    """Without `rebuild`, a report that is current is only read."""
    record = folder.read()
    states = folder.states(record)
    due = due_follow_ups(folder, record, states)
    digest, document = _digest(folder, record, states, due), _stored(folder)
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
            _write(folder, files, old_files)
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


def _write(folder: StudyFolder, files: dict[str, bytes], old_files: list[str]) -> None:
    for file in (*folder.path.glob("figures/*"), *folder.path.glob("tables/*")):
        if (name := f"{file.parent.name}/{file.name}") in old_files and name not in files:
            file.unlink()
    for name, content in files.items():
        write_if_changed(folder.path / name, content)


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


def _stored(folder: StudyFolder) -> dict[str, Any]:
    try:
        return dict(json.loads((folder.path / "report.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _print(document: dict[str, Any]) -> None:
    """Print the tables, then the findings: in a terminal, what comes last is read first."""
    out = console()
    out.print(document["name"], style="bold")
    out.print(document["description"])
    for section in document["sections"]:
        if section["title"] not in ("Settings", "Methods"):
            print_section(out, section)
    out.print("\nFindings", style="bold underline")
    print_list(out, document["findings"])
    print_list(out, document["cautions"], bullet="!", style="yellow")
