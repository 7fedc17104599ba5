"""Read a results folder into the tables from which its report is built."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from groksweep.analysis.words import count
from groksweep.cluster.storage.deciding import CountedRecord
from groksweep.cluster.storage.follow_up_folder import FollowUpFolder
from groksweep.cluster.storage.follow_up_tables import problems
from groksweep.cluster.storage.record import ArmRecord, StudyRecord
from groksweep.cluster.storage.search_record import RANDOM_TRIALS
from groksweep.cluster.storage.study_folder import RunState, StudyFolder, by_arm
from groksweep.cluster.storage.tables import (
    final_row,
    never_logged,
    results_table,
    runs_table,
)
from groksweep.cluster.storage.trash import dropped
from groksweep.sweeps.design.analyses import BUILT_IN, built_in
from groksweep.sweeps.report.own_sections import stored_sections
from groksweep.trainables.custom.redaction import fingerprint
from groksweep.trainables.events import Above, Event, Events
from groksweep.trainables.own_loop.logged_names import is_logged
from groksweep.trainables.progress import Row

if TYPE_CHECKING:
    from groksweep.analysis.report.assembly import Report
    from groksweep.analysis.report.results import StudyResults, Watched
    from groksweep.analysis.report.search_results import SearchResults


def study_report(
    folder: StudyFolder,
    record: StudyRecord,
    states: list[RunState],
    due: list[FollowUpFolder],
    cut_short: int = 0,
) -> "Report":
    from groksweep.analysis.report.build import report_of

    return report_of(replace(study_results(folder, record, states, due), cut_short=cut_short))


def study_results(
    folder: StudyFolder, record: StudyRecord, states: list[RunState], due: list[FollowUpFolder]
) -> "StudyResults":
    from groksweep.analysis.report.language_results import language_results
    from groksweep.analysis.report.results import (
        HISTORY_COLUMNS,
        Analysis,
        StudyResults,
        history_frame,
        points_frame,
        runs_frame,
    )
    from groksweep.sweeps.report.coherence_results import coherence_results
    from groksweep.sweeps.report.curves import thinned_histories

    def analysis(name: str) -> Analysis:
        if name in BUILT_IN:
            return built_in(name)
        return lambda _: stored_sections(folder, record, states, due, name)

    own = [one for one in due if not record.follow_ups[one.name].is_gcs]
    of_events = [event.measure for arm in record.arms.values() for event in arm.events.awaited]
    of_events += [name.replace("val_", "train_", 1) for name in of_events]
    drawn = [*dict.fromkeys([*HISTORY_COLUMNS, *of_events, *filter(None, [record.mediator])])]
    summaries = [state.commit.summary for state in states if state.commit]
    language = None
    if not record.kind.can_grok:
        kappas = {state.run.run_id: state.commit.summary.kappa for state in states if state.commit}
        language = language_results(
            runs_table(record, states), kappas, _to_the_end(folder, record, states)
        )
    return StudyResults(
        name=folder.name,
        description=record.description,
        control=record.control,
        analyses=list(map(analysis, record.analyses)),
        design=record.design,
        versions=record.versions,
        settings={name: arm.settings for name, arm in record.arms.items()},
        steps_per_epoch={name: arm.steps_per_epoch for name, arm in record.arms.items()},
        runs=runs_frame(results_table(record, states)),
        histories=history_frame(
            thinned_histories(folder, record, states, drawn.__contains__), drawn
        ),
        events={name: _described(arm.events) for name, arm in record.arms.items()},
        event_names=list(record.any_arm.named_events),
        has_kappa=record.any_arm.has_kappa and (not summaries or any(s.kappa for s in summaries)),
        is_loop=record.any_arm.is_loop,
        forks=record.forks,
        corrections=list(_corrections(folder, record)),
        invocations=list(map(asdict, record.invocations)),
        code={
            name: fingerprint(arm.code + (arm.other_code or ""))[:8]
            for name, arm in record.arms.items()
            if arm.code or arm.other_code
        },
        standing=record.standing if isinstance(record, CountedRecord) else None,
        finished_with=record.finished_with,
        never_logged=never_logged(folder, states),
        mediator=record.mediator,
        coherence=coherence_results(folder, record, due),
        language=language,
        factors={name: arm.factors for name, arm in record.arms.items()},
        own_points=points_frame(_own_points(folder, record, states, own)),
        own_problems=problems(own),
        search=_search_results(record),
    )


def _corrections(folder: StudyFolder, record: StudyRecord) -> Iterator[str]:
    lost = dropped(folder, record)
    for reason, opening in (("removed", "Removed"), ("replaced", "Replaced by a changed arm")):
        if arms := [
            f"{e.name} ({count(n, 'run')}, on {e.day})" for e, n in lost if e.reason == reason
        ]:
            yield (
                f"{opening} after they had results: {', '.join(arms)}. Dropping runs can flatter "
                "the others, and the correction for several tests does not count them."
            )
    if changed := [
        f"{n} ({', '.join(a.accepted_on)})" for n, a in record.arms.items() if a.accepted_on
    ]:
        yield (
            f"The code of {', '.join(changed)} was changed after runs had begun, and the change "
            "was accepted. Their runs may mix both versions."
        )


def _described(events: Events) -> "Watched":
    from groksweep.analysis.report.results import Threshold, Watched

    def plain(event: Event) -> Threshold:
        return Threshold(event.measure, isinstance(event, Above), event.threshold, event.held)

    return Watched(
        list(map(plain, events.awaited)), plain(events.memorizing) if events.memorizing else None
    )


def _to_the_end(
    folder: StudyFolder, record: StudyRecord, states: list[RunState]
) -> Iterator[tuple[str, list[Row]]]:
    """The thinned curves, with the final measures of a run that stopped between two rows."""
    from groksweep.analysis.report.language_results import CURVES
    from groksweep.sweeps.report.curves import thinned_histories

    ends = {state.run.run_id: final_row(record.arms[state.run.arm], state) for state in states}
    for run_id, rows in thinned_histories(folder, record, states, CURVES.__contains__):
        is_later = ends[run_id].get("step", 0) > rows[-1]["step"]
        yield run_id, [*rows, ends[run_id]] if is_later else rows


def _search_results(record: StudyRecord) -> "SearchResults | None":
    from groksweep.analysis.report.search_results import SearchResults, candidates_frame

    if (search := record.search or record.tuned_by) is None:
        return None
    winners = [search.winner(arm) for arm in search.spaces]
    return SearchResults(
        unit=record.unit,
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
    from groksweep.sweeps.report.curves import thinned_histories

    for arm, of_arm in by_arm(states).items():
        if is_own := _own_measures(record.arms[arm]):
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


def _own_measures(arm: ArmRecord) -> Callable[[str], bool] | None:
    if arm.is_loop:
        timed = {"train_accuracy", "val_accuracy", *(one.measure for one in arm.events.awaited)}
        return lambda name: is_logged(name) and name not in timed
    measures = arm.other_code and arm.settings.get("measures")
    return (lambda name: name.partition("/")[0] in measures) if measures else None
