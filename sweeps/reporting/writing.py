"""Write a study's report into its folder, and print it."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from groksweep.cluster.errors import cannot_write
from groksweep.cluster.storage.atomic import write_if_changed
from groksweep.cluster.storage.cleaning import DRAFT
from groksweep.cluster.storage.follow_up_folder import FollowUpFolder
from groksweep.cluster.storage.study_folder import RunState, StudyFolder
from groksweep.cluster.storage.verified import verifications
from groksweep.cluster.views.deciding import counted, full_table
from groksweep.cluster.views.follow_up_tables import due_follow_ups, problems, write_tables
from groksweep.cluster.views.tables import write_table
from groksweep.sweeps.design.analyses import BUILT_IN, Function, built_in
from groksweep.sweeps.reporting.own_sections import (
    failure_of,
    identity_of,
    made_by,
    sections_file,
    stored_bytes,
    stored_sections,
)
from groksweep.sweeps.terminal.report import print_report
from groksweep.trainables.errors import InputError
from groksweep.trainables.record.events import Event
from groksweep.trainables.record.questions import Question
from groksweep.trainables.record.study import StudyRecord

if TYPE_CHECKING:
    from groksweep.analysis.report.assembly import Draft
    from groksweep.trainables.config.run_settings import RunSettings

_IN_A_REPORT = re.compile(r"(figures|tables)/[^/]+$")


def report_on(folder: StudyFolder, *, rebuild: bool, full: bool = False) -> None:
    show = partial(print_report, path=None, full=full)
    show(current_report(folder, rebuild=rebuild, if_unwritable=show)[0], path=folder.path)


def report_on_another(folder: StudyFolder, asked: Event | Question, *, full: bool = False) -> None:
    """Report into a folder of its own, so that the study's report stays that of its question."""
    from groksweep.analysis.report.build import report_of
    from groksweep.sweeps.reporting.reading import results_in
    from groksweep.sweeps.reporting.views import on_event, on_question

    stored = results_in(folder, {})
    if isinstance(asked, Event):
        results, kind = on_event(stored, asked), "events"
    else:
        results, kind = on_question(stored, asked), "questions"
    mediation = [built_in("mediation")] if "mediation" in results.record.analyses else []
    name = str(asked).replace(">=", " above ").replace("<=", " below ")
    path = folder.path / kind / re.sub(r"[^\w.-]+", "_", name).strip("_")
    rows = full_table(folder, results.record, folder.states(results.record))
    _publish(path, report_of(results, mediation).files(), rows, full=full)


def report_on_several(
    folders: Sequence[StudyFolder], question: Question | None = None, *, full: bool
) -> None:
    """Report on the studies together, into a folder inside the first one's."""
    from groksweep.analysis.report.build import report_of
    from groksweep.sweeps.reporting.reading import results_in
    from groksweep.sweeps.reporting.views import differences_section, merged, on_question

    if len({folder.name for folder in folders}) < len(folders):
        raise InputError("A study is named twice. Name each once.")
    studies = [results_in(folder, {}) for folder in folders]
    results = merged([on_question(one, question) for one in studies] if question else studies)
    report = report_of(results, [lambda _: [differences_section(studies)]])
    path = folders[0].path / "against" / "+".join(folder.name for folder in folders[1:])[:100]
    rows = results.runs.astype(object).where(results.runs.notna(), None).to_dict("records")
    _publish(path, report.files(), rows, full=full)


def _publish(
    path: Path, files: dict[str, bytes], runs: list[dict[str, Any]], *, full: bool
) -> None:
    document = json.loads(files["report.json"])
    try:
        _replace_files(path, files)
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
    of_results, document = _digest(folder, record, states, due), _stored_document(folder.path)
    # A draft holds as long as the results do. The report also has these, which are put into it.
    inserts = repr(record.invocations).encode() + stored_bytes(folder)
    digest = hashlib.sha256(of_results.encode() + inserts).hexdigest()
    is_whole = all((folder.path / name).exists() for name in document.get("files", ()))
    try:
        if rebuild or document.get("digest") != digest or not is_whole:
            # First, since a driver may write newer ones while the figures are drawn.
            failure = _failure_to_write_tables(folder, record)
            kept = None if rebuild else _stored_draft(folder.path, of_results)
            draft = kept or _draft(folder, record, states)
            whole = draft.with_provenance(record)
            for name in (name for name in record.analyses if name not in BUILT_IN):
                sections = stored_sections(folder, identity_of(record, states, due), name)
                whole = whole.filled(name, sections)
            files = whole.finished(digest)
            document = json.loads(files["report.json"])
            if failure:
                raise failure
            _replace_files(folder.path, files)
            if not kept:
                content = vars(draft) | {"files": _digests(draft.files), "of": of_results}
                write_if_changed(folder.path / DRAFT, json.dumps(content).encode())
    except OSError as error:
        if document.get("digest") == digest:
            if_unwritable(document)
        raise cannot_write(error) from None
    return document, states


def _draft(folder: StudyFolder, record: StudyRecord, states: list[RunState]) -> "Draft":
    from groksweep.analysis.report.assembly import gap
    from groksweep.sweeps.reporting.reading import FolderSource  # only now: it imports SciPy

    return FolderSource(folder, record, states).report(lambda name: [gap(name)]).draft()


def _stored_draft(path: Path, of_results: str) -> "Draft | None":
    """None unless it is of these results, and its figures and tables are as they were written."""
    from groksweep.analysis.report.assembly import Draft

    with suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads((path / DRAFT).read_bytes())
        names = stored["files"] if stored["of"] == of_results else ()
        files = {name: (path / name).read_bytes() for name in names if _IN_A_REPORT.match(name)}
        if files and _digests(files) == stored["files"]:
            return Draft(stored["document"], stored["data"], files)
    return None


def _digests(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}


def write_own_sections(
    folder: StudyFolder, functions: Mapping[str, Function], settings: Mapping[str, "RunSettings"]
) -> list[str]:
    """Call the user's functions, store what they give, and return their mistakes.

    They are called every time, so no edit of them, or of anything they use, goes unseen.
    """
    record = counted(folder)
    own = [name for name in record.analyses if name not in BUILT_IN]
    made = {}
    for name in (name for name in own if name in functions):
        from groksweep.sweeps.reporting.reading import results_in

        made[name] = made_by(functions[name], results_in(folder, settings))
    try:
        if made:
            states = folder.states(record)
            of = identity_of(record, states, due_follow_ups(folder, record, states))
            write_if_changed(sections_file(folder), json.dumps({"of": of, "made": made}).encode())
        elif not own:
            sections_file(folder).unlink(missing_ok=True)
    except OSError as error:
        raise cannot_write(error) from None
    return [failure_of(name, one["error"]) for name, one in made.items() if "error" in one]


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
    record = replace(record, invocations=[])
    scored = [follow_up.is_complete() for follow_up in due]
    digest = hashlib.sha256(repr((folder.name, record, states, scored, problems(due))).encode())
    digest.update(repr(verifications(folder, states)).encode())
    for package in ("analysis", "sweeps/papers", "sweeps/reporting"):
        for source in sorted((Path(__file__).parents[2] / package).rglob("*.*")):
            if source.suffix in (".py", ".html", ".css", ".js"):
                digest.update(source.read_bytes())
    return digest.hexdigest()


def write_report(path: Path, files: dict[str, bytes]) -> None:
    """Write into a folder that is no study's, where files of these names may be a user's own."""
    ours = _stored_document(path).get("files", ())
    if ours:
        ours = [*ours, "report.json"]  # which does not list itself
    for name in files:
        if name not in ours and (path / name).exists():
            raise InputError(
                f"{path / name} exists, and is not from a report. Choose another folder."
            )
    try:
        _replace_files(path, files)
    except OSError as error:
        raise cannot_write(error) from None


def _replace_files(path: Path, files: dict[str, bytes]) -> None:
    """Write the files. Of the other figures and tables there, only the earlier report's go."""
    path.mkdir(parents=True, exist_ok=True)
    old_files = _stored_document(path).get("files", ())
    for file in (*path.glob("figures/*"), *path.glob("tables/*")):
        if (name := f"{file.parent.name}/{file.name}") in old_files and name not in files:
            file.unlink()
    for name, content in files.items():
        write_if_changed(path / name, content)


def _stored_document(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((path / "report.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
