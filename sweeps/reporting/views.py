"""The same results seen another way: for another question, or together with other studies."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from groksweep.analysis.errors import DataError
from groksweep.analysis.inference.design import Looks
from groksweep.analysis.report.blocks.document import Section, Table
from groksweep.analysis.report.blocks.wording import event_in_words
from groksweep.analysis.results import Results, runs_frame
from groksweep.analysis.words import listing
from groksweep.cluster.storage.run_folder import RunFolder
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.cluster.views.deciding import CountedRecord, full_table
from groksweep.sweeps.reporting.reading import FolderSource
from groksweep.trainables.errors import InputError
from groksweep.trainables.record.events import Event
from groksweep.trainables.record.questions import Question
from groksweep.trainables.record.redaction import fingerprint
from groksweep.trainables.record.study import RunRecord, StudyRecord


def on_event(study: Results, event: Event) -> Results:
    """The results as they would stand if `event` were the study's own. Nothing is trained.

    A run is then finished once it has had the event, or has come to the horizon.
    """
    stored, source = study.record, _source_of(study)
    if not stored.kind.can_grok or stored.search:
        raise InputError(
            f"The report of {study.name!r} compares no times. In Python, ask "
            "groksweep.load(name).times(event)."
        )
    times = zip(source.states, source.times(event), strict=True)
    cut_short = sum(state.outcome.finished and time is None for state, (time, _) in times)
    arms = {
        name: replace(
            arm, named_events={"asked": str(event)}, settings=arm.settings | {"grok_accuracy": None}
        )
        for name, arm in stored.arms.items()
    }
    runs = [
        replace(run, stop=replace(run.stop, min_epochs=0, epochs_after_grok=0))
        for run in stored.runs
    ]
    record = replace(stored, arms=arms, runs=runs, follow_ups={}, tuned_by=None, compare=None)
    return replace(
        _asked_anew(study, record), cut_short=cut_short, event_names=[event_in_words(event)]
    )


def on_question(study: Results, question: Question) -> Results:
    """The results as they would stand if `question` were the study's own. Nothing is trained."""
    if study.is_search:
        raise InputError(f"{study.name!r} is a search. Ask the study that confirms its winners.")
    if question == study.record.question:
        return study
    study.values(question)  # which refuses one that the runs cannot answer
    return _asked_anew(study, replace(study.record, compare=str(question), analyses=[]))


def _asked_anew(study: Results, record: StudyRecord) -> Results:
    """Arms that went on until decided were stopped by the study's own question, not by this one."""
    if isinstance(record, CountedRecord):
        standing = replace(record.standing, against={}, decisions={}, next_look=None)
        record = replace(record, standing=standing, looks=Looks())
    folder = _source_of(study).folder
    return FolderSource(folder, record, folder.states(record)).results()


def merged(studies: Sequence[Results]) -> Results:
    """Several studies as one, whose arms are compared with the first study's control."""
    _check(studies)
    first, names = studies[0], [study.name for study in studies]
    arms, states = {}, []
    for study in studies:
        source = _source_of(study)
        for name, arm in study.record.arms.items():
            fork = arm.fork and replace(arm.fork, arm=_of(study, arm.fork.arm))
            event = dict(list(arm.named_events.items())[:1])
            arms[_of(study, name)] = replace(arm, fork=fork, factors={}, named_events=event)
        for state in source.states:
            run = replace(
                state.run, run_id=_of(study, state.run.run_id), arm=_of(study, state.run.arm)
            )
            states.append(replace(state, run=run))
    record = replace(
        first.record,
        description=f"The arms of {listing(names)}, side by side.",
        control=_of(first, first.control),
        design={"quick": False, "arms": 0, "seeds": 0, "horizon": 0, "changes": {}},
        arms=arms,
        runs=[state.run for state in states],
        invocations=[one for study in studies for one in study.record.invocations],
        follow_ups={},
        tuned_by=None,
        mediator=None,
        finished_with=[],
    )
    source = FolderSource(_Neighbours(first.path.parent, first.name), record, states)
    runs = runs_frame(full_table(source.folder, record, states))
    return Results(
        name=" and ".join(names),
        path=first.path,
        runs=runs.drop(columns="looks", errors="ignore"),
        record=record,
        source=source,
        summaries={one.run.run_id: one.commit.summary for one in states if one.commit},
        has_kappa=all(study.has_kappa for study in studies),
        event_names=first.event_names[:1],
        corrections=[f"In {study.name}: {text}" for study in studies for text in _cautions(study)],
    )


class _Neighbours(StudyFolder):
    """Finds a run by the id "STUDY/ID", since two studies may hold a run of the same id."""

    def run_folder(self, run: RunRecord) -> RunFolder:
        name, _, run_id = run.run_id.partition("/")
        return StudyFolder(self.results, name).run_folder(replace(run, run_id=run_id))


def _source_of(study: Results) -> FolderSource:
    assert isinstance(study.source, FolderSource)
    return study.source


def _check(studies: Sequence[Results]) -> None:
    if len({study.record.question for study in studies}) > 1:
        asked = "; ".join(f"{one.name} compares {one.record.compare or 'times'}" for one in studies)
        raise DataError(f"The studies ask different questions: {asked}. Name one with --compare.")
    for study in studies:
        if not (study.record.kind.can_grok or study.record.question) or study.is_search:
            raise DataError(
                f"{study.name!r} has no times to compare. groksweep.plot draws any studies."
            )
    events = {study.name: set(map(event_in_words, study.main_events)) for study in studies}
    if not studies[0].record.question and len({frozenset(own) for own in events.values()}) > 1:
        timed = "; ".join(
            f"{name} times {listing(own) or 'nothing'}" for name, own in events.items()
        )
        raise DataError(f"The studies time different events: {timed}. Give them the same `events`.")
    if len({study.record.kind for study in studies}) > 1:
        raise DataError(
            "A loop of your own counts steps, and the other study epochs. groksweep.plot draws "
            'both, with x="step".'
        )


def _of(study: Results, name: str) -> str:
    return f"{study.name}/{name}"


def _cautions(study: Results) -> Iterator[str]:
    yield from (*study.corrections, *study.never_logged)
    if study.looks.are_several:
        yield "The number of seeds depended on earlier results. The tests here take it as fixed."


def differences_section(studies: Sequence[Results]) -> Section:
    """Compare the settings of the arms that all studies have, or else of all arms."""
    common = [arm for arm in studies[0].arms if all(arm in study.arms for study in studies)]
    values = [_values(study, common or study.arms) for study in studies]
    rows = [
        (key, *(own.get(key, "–") for own in values))
        for key in dict.fromkeys(key for own in values for key in own)
        if len({own.get(key) for own in values}) > 1
    ]
    section = Section("How the studies differ")
    among = "The studies' arms of the same name" if common else "The studies"
    clauses = (f"{key} ({' against '.join(own)})" for key, *own in rows)
    section.findings.append(
        f"{among} differ in {listing(clauses)}." if rows else f"{among} have the same settings."
    )
    if len(horizons := {int(study.horizons.min()) for study in studies}) > 1:
        section.cautions.append(
            f"The horizons differ, so all times are cut at the shortest, {min(horizons):,}. "
            "Later runs count as censored there."
        )
    if rows:
        header = ("setting", *(study.name for study in studies))
        section.blocks.append(Table("Settings that differ", header, rows))
    return section


def _values(study: Results, arms: Sequence[str]) -> Mapping[str, str]:
    horizons = study.runs.groupby("arm")["horizon"].min()
    own = []
    for name in arms:
        arm = study.record.arms[name]
        code = arm.code + (arm.other_code or "")
        digest = fingerprint(code)[:8] if code else None
        own.append(arm.settings | {"horizon": horizons[name], "own code": digest})
    found = {}
    for key in dict.fromkeys(key for settings in own for key in settings):
        texts = ["–" if one.get(key) is None else str(one[key]) for one in own]
        if set(texts) != {"–"}:
            found[key] = texts[0] if len(set(texts)) == 1 else " / ".join(texts)
    return found
