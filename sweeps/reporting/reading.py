"""Read a study's folder as `Results`."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING

import pandas as pd

from groksweep.analysis.results import Point, Results, runs_frame
from groksweep.analysis.words import count
from groksweep.cluster.storage.follow_up_folder import FollowUpFolder
from groksweep.cluster.storage.study_folder import RunState, StudyFolder, by_arm
from groksweep.cluster.storage.trash import dropped
from groksweep.cluster.storage.verified import verifications
from groksweep.cluster.views.deciding import CountedRecord, counted, full_table, looks_of
from groksweep.cluster.views.follow_up_tables import (
    due_follow_ups,
    identity,
    measured_rows,
    problems,
)
from groksweep.cluster.views.tables import history_of, never_logged, with_the_end
from groksweep.cluster.views.values import Value, answers_to
from groksweep.sweeps.design.analyses import BUILT_IN, built_in, plug_ins
from groksweep.sweeps.reporting.histories import only, thinned_histories, times_of
from groksweep.sweeps.reporting.own_sections import identity_of, stored_sections
from groksweep.trainables.errors import InputError, unknown
from groksweep.trainables.own_loop.logged_names import is_logged
from groksweep.trainables.record.events import Event
from groksweep.trainables.record.progress import Row
from groksweep.trainables.record.questions import Question
from groksweep.trainables.record.study import ArmRecord, StudyRecord

if TYPE_CHECKING:
    from groksweep.analysis.report.assembly import Report
    from groksweep.analysis.report.blocks.document import Section
    from groksweep.cluster.follow_ups.snapshots import Snapshot
    from groksweep.trainables.config.run_settings import RunSettings


def results_in(folder: StudyFolder, own: Mapping[str, "RunSettings"]) -> Results:
    record = counted(folder)
    return FolderSource(folder.live(), record, folder.states(record), own).results()


@dataclass(frozen=True)
class FolderSource:
    """A study's folder, as far as the commits in `states` reach."""

    folder: StudyFolder
    record: StudyRecord
    states: list[RunState]
    own: Mapping[str, "RunSettings"] = field(default_factory=dict)
    """Each arm's settings with the user's classes, which a folder does not hold."""

    def results(self) -> Results:
        folder, record, states = self.folder, self.record, self.states
        summaries = {state.run.run_id: state.commit.summary for state in states if state.commit}
        is_measured = not summaries or any(summary.kappa for summary in summaries.values())
        return Results(
            name=folder.name,
            path=folder.path,
            runs=runs_frame(full_table(folder, record, states)),
            record=record,
            source=self,
            summaries=summaries,
            has_kappa=record.any_arm.has_kappa and is_measured,
            event_names=list(record.any_arm.named_events),
            standing=record.standing if isinstance(record, CountedRecord) else None,
            looks=looks_of(record),
            corrections=list(_corrections(folder, record)),
            never_logged=never_logged(folder, states),
            verifications=verifications(folder, states),
        )

    def report(self, own: Callable[[str], list["Section"]] | None = None) -> "Report":
        """`own` gives the sections of a user's function, if they are not to be the stored ones."""
        from groksweep.analysis.report.build import report_of

        sections_of = own or partial(stored_sections, self.folder, self._identity)

        def analysis(name: str) -> Callable[[Results], list["Section"]]:
            return built_in(name) if name in BUILT_IN else lambda results: sections_of(name)

        asked = [analysis(name) for name in self.record.analyses]
        return report_of(self.results(), asked, plug_ins())

    def history(self, run_id: str) -> Iterable[Row]:
        state = self._by_id[run_id]
        return with_the_end(history_of(self.folder, state), state)

    def thinned(
        self, run_ids: Collection[str], is_wanted: Callable[[str], bool]
    ) -> Iterator[tuple[str, list[Row]]]:
        chosen = [state for state in self.states if state.run.run_id in run_ids]
        for arm, states in by_arm(chosen).items():
            begun = [state.run.run_id for state in states if state.commit]
            kept = self._with_own_measures.get(arm, {})
            if begun == list(kept):
                yield from ((run_id, only(kept[run_id], is_wanted)) for run_id in begun)
            else:
                yield from thinned_histories(self.folder, self.record, states, is_wanted)

    def times(self, event: Event) -> list[tuple[int, int] | tuple[None, None]]:
        return times_of(self.folder, self.states, event)

    def values(self, question: Question) -> list[Value]:
        return answers_to(self.folder, self.record, self.states, question)

    def follow_up(self, name: str) -> pd.DataFrame:
        rows = [row for one in self._complete(name) for row in measured_rows(one)]
        return pd.DataFrame(rows, columns=None if rows else ["run_id", "arm", "seed", "step"])

    def references(self, name: str) -> pd.DataFrame:
        """What the follow-up has noted about each run's reference."""
        complete = self._complete(name)
        return pd.DataFrame(
            identity(one) | row for one in complete for row in one.description() or ()
        )

    def problems(self, names: Collection[str] | None = None) -> list[str]:
        """Say why these follow-ups, or else those without a section, are not complete."""
        chosen = self._plain_follow_ups if names is None else names
        return problems(one for one in self._due if one.name in chosen)

    def own_points(self) -> Iterator[Point]:
        """Yield what a user's own code has logged."""
        for arm, runs in self._with_own_measures.items():
            if is_own := _own_measures(self.record.arms[arm]):
                for run_id, rows in runs.items():
                    for row in rows:
                        yield from ((run_id, arm, row["step"], n, row[n]) for n in row if is_own(n))
        yield from self.follow_up_points(self._plain_follow_ups)

    def follow_up_points(self, names: Collection[str]) -> Iterator[Point]:
        for follow_up in (one for one in self._due if one.name in names):
            run = follow_up.state.run
            for one in follow_up.measured():
                yield from ((run.run_id, run.arm, one.step, *pair) for pair in one.metrics.items())

    def snapshot(self, arm: str, seed: int, step: int | None) -> "Snapshot":
        from groksweep.cluster.follow_ups import stored  # only now: it imports torch
        from groksweep.trainables.loop.snapshots import DamagedSnapshotError

        state, own = self._state(arm, seed), self.record.arms[arm]
        last, schedule = state.progress.step, own.snapshots
        step = last if step is None else step
        if step != last and not (0 <= step < last and step in schedule):
            nearest = sorted(schedule.before(last), key=lambda kept: abs(kept - step))[:3]
            others = ", ".join(f"{kept:,}" for kept in sorted(nearest))
            others = f"{others} as its nearest, and " if others else "no snapshot_every, so only "
            raise InputError(
                f"{state.run.name} has no step {step}. It has {others}its last, {last:,}."
            )
        if state.commit and not state.commit.summary.weights_sha256:
            raise InputError(f"{state.run.name} has no weights: it gave run.steps no model.")
        rebuild = stored.stored_loop if own.is_loop else stored.stored_architecture
        settings = rebuild(own, self.own.get(self._start_of(arm)))
        try:
            return stored.stored_snapshot(self.folder, settings, state, step)
        except DamagedSnapshotError as error:
            raise InputError(f"{error} An export holds no weights.") from None

    def _start_of(self, arm: str) -> str:
        """A search's candidate has the classes of the arm that it was drawn for."""
        search = self.record.search or self.record.tuned_by
        return search.by_name[arm].arm if search and arm in search.by_name else arm

    def _state(self, arm: str, seed: int) -> RunState:
        if arm not in self.record.arms:
            raise unknown("arm", arm, self.record.arms)
        by_seed = {state.run.seed: state for state in self.states if state.run.arm == arm}
        if seed not in by_seed:
            raise unknown("seed", seed, by_seed)
        if by_seed[seed].commit is None:
            raise InputError(
                f"{by_seed[seed].run.name} has no checkpoint yet. Run the study first."
            )
        return by_seed[seed]

    @cached_property
    def _identity(self) -> str:
        return identity_of(self.record, self.states, self._due)

    @cached_property
    def _with_own_measures(self) -> dict[str, dict[str, list[Row]]]:
        """The thinned histories by arm and run. They are kept, since two sections draw them."""
        return {
            arm: dict(thinned_histories(self.folder, self.record, states, lambda name: True))
            for arm, states in by_arm(self.states).items()
            if _own_measures(self.record.arms[arm])
        }

    @cached_property
    def _by_id(self) -> dict[str, RunState]:
        return {state.run.run_id: state for state in self.states}

    @cached_property
    def _due(self) -> list[FollowUpFolder]:
        return due_follow_ups(self.folder, self.record, self.states)

    @cached_property
    def _plain_follow_ups(self) -> list[str]:
        return [name for name, one in self.record.follow_ups.items() if not one.has_section]

    def _complete(self, name: str) -> list[FollowUpFolder]:
        return [one for one in self._due if one.name == name and one.is_complete()]


def _corrections(folder: StudyFolder, record: StudyRecord) -> Iterator[str]:
    lost = dropped(folder, record)
    for reason, opening in (("removed", "Removed"), ("replaced", "Replaced by a changed arm")):
        arms = [
            f"{entry.name} ({count(runs, 'run')}, on {entry.day})"
            for entry, runs in lost
            if entry.reason == reason
        ]
        if arms:
            yield (
                f"{opening} after they had results: {', '.join(arms)}. Dropping runs can flatter "
                "the others, and the correction for several tests does not count them."
            )
    changed = [
        f"{name} ({', '.join(arm.accepted_on)})"
        for name, arm in record.arms.items()
        if arm.accepted_on
    ]
    if changed:
        yield (
            f"The code of {', '.join(changed)} was changed after runs had begun, and the change "
            "was accepted. Their runs may mix both versions."
        )


def _own_measures(arm: ArmRecord) -> Callable[[str], bool] | None:
    """Return a test for the names that the arm's own code logs, or None if it logs none."""
    if arm.is_loop:
        timed = {"train_accuracy", "val_accuracy", *(one.measure for one in arm.events.awaited)}
        return lambda name: is_logged(name) and name not in timed
    measures = arm.other_code and arm.settings.get("measures")
    return (lambda name: name.partition("/")[0] in measures) if measures else None
