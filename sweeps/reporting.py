"""Write a study's report into its folder, and print it."""

import hashlib
import json
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cluster.atomic import write_if_changed
from cluster.errors import cannot_write
from cluster.follow_ups.folder import FollowUpFolder
from cluster.follow_ups.tables import due_follow_ups, problems, write_tables
from cluster.record import StudyRecord
from cluster.search.record import RANDOM_TRIALS
from cluster.study_folder import RunState, StudyFolder, by_arm
from cluster.tables import final_row, histories, runs_table
from sweeps.terminal import console, print_list, print_section
from trainables.progress import Row

if TYPE_CHECKING:
    from analysis.report.search_results import SearchResults


def report_on(folder: StudyFolder, *, rebuild: bool) -> list[RunState]:
    """Print the report, and return the runs that it is on."""
    document, states = current_report(folder, rebuild=rebuild, if_unwritable=_print)
    _print(document)
    print(f"\nReport:  {folder.path / 'report.html'}\nRuns:    {folder.path / 'runs.csv'}")
    return states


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
            files = _build(folder, record, states, due, digest)
            document = json.loads(files["report.json"])
            _write(folder, record, files, old_files)
    except OSError as error:
        if document.get("digest") == digest:
            if_unwritable(document)
        raise cannot_write(error) from None
    return document, states


def _write(
    folder: StudyFolder, record: StudyRecord, files: dict[str, bytes], old_files: list[str]
) -> None:
    # Read anew: a driver may have gone on while the figures were drawn.
    write_tables(folder, record)
    for file in (*folder.path.glob("figures/*"), *folder.path.glob("tables/*")):
        if (name := f"{file.parent.name}/{file.name}") in old_files and name not in files:
            file.unlink()
    for name, content in files.items():
        write_if_changed(folder.path / name, content)


def _build(
    folder: StudyFolder,
    record: StudyRecord,
    states: list[RunState],
    due: list[FollowUpFolder],
    digest: str,
) -> dict[str, bytes]:
    from analysis.report.build import report_files
    from analysis.report.language.results import language_results
    from analysis.report.results import (
        HISTORY_COLUMNS,
        StudyResults,
        history_frame,
        points_frame,
        runs_frame,
    )
    from sweeps.coherence_results import coherence_results
    from sweeps.report_curves import thinned_histories

    own = [one for one in due if not record.follow_ups[one.name].is_gcs]
    language = None
    if record.unit == "step":
        kappas = {state.run.run_id: state.commit.summary.kappa for state in states if state.commit}
        language = language_results(runs_table(record, states), kappas, _to_the_end(folder, states))
    results = StudyResults(
        name=folder.name,
        description=record.description,
        control=record.control,
        analyses=record.analyses,
        design=record.design,
        versions=record.versions,
        settings={name: arm.settings for name, arm in record.arms.items()},
        steps_per_epoch={name: arm.steps_per_epoch for name, arm in record.arms.items()},
        runs=runs_frame(runs_table(record, states)),
        histories=history_frame(
            thinned_histories(folder, record, states, HISTORY_COLUMNS.__contains__)
        ),
        coherence=coherence_results(folder, record, due),
        language=language,
        factors={name: arm.factors for name, arm in record.arms.items()},
        own_points=points_frame(_own_points(folder, record, states, own)),
        own_problems=problems(own),
        search=_search_results(record),
    )
    return report_files(results, digest)


def _to_the_end(folder: StudyFolder, states: list[RunState]) -> Iterator[tuple[str, list[Row]]]:
    """The whole histories, with the final measures of a run that stopped between two rows."""
    ends = {state.run.run_id: final_row(state) for state in states}
    for run_id, rows in histories(folder, states):
        is_later = ends[run_id].get("step", 0) > rows[-1]["step"]
        yield run_id, [*rows, ends[run_id]] if is_later else rows


def _search_results(record: StudyRecord) -> "SearchResults | None":
    from analysis.report.search_results import SearchResults, candidates_frame

    if (search := record.search or record.tuned_by) is None:
        return None
    winners = [search.winner(arm) for arm in search.spaces]
    return SearchResults(
        is_confirmed_here=record.search is None,
        objective=search.objective,
        trials=search.trials,
        random_trials=RANDOM_TRIALS,
        seeds=len(search.seeds),
        horizon=search.horizon,
        kappa_epoch=search.kappa_epoch,
        spaces=asdict(search)["spaces"],
        candidates=candidates_frame(
            asdict(one) | {"name": one.name, "is_winner": one in winners}
            for one in search.candidates
        ),
    )


def _own_points(
    folder: StudyFolder, record: StudyRecord, states: list[RunState], own: list[FollowUpFolder]
) -> Iterator[tuple[str, str, float, str, float]]:
    """Yield the run's id, its arm, the step, the name and the value of all that own code logged."""
    from sweeps.report_curves import thinned_histories

    for arm, of_arm in by_arm(states).items():
        if record.arms[arm].other_code and (measures := record.arms[arm].settings.get("measures")):
            is_own = partial(_is_of, measures)
            for run_id, rows in thinned_histories(folder, record, of_arm, is_own):
                yield from (
                    (run_id, arm, row["step"], name, value)
                    for row in rows
                    for name, value in row.items()
                    if is_own(name)
                )
    for follow_up in own:
        run = follow_up.state.run
        for measured in follow_up.measured():
            yield from ((run.run_id, run.arm, measured.step, *m) for m in measured.metrics.items())


def _is_of(measures: list[str], name: str) -> bool:
    return name.partition("/")[0] in measures


def _digest(
    folder: StudyFolder, record: StudyRecord, states: list[RunState], due: list[FollowUpFolder]
) -> str:
    """Identify the results, and the code that reports on them."""
    scored = [follow_up.is_complete() for follow_up in due]
    digest = hashlib.sha256(repr((folder.name, record, states, scored, problems(due))).encode())
    for source in sorted(Path(__file__).parents[1].glob("analysis/**/*.py")):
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
