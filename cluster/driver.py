"""Bring a results folder up to what is asked: train what is missing, and keep MLflow in step."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Protocol

from groksweep.cluster.execution.claim import Claim
from groksweep.cluster.execution.life_cycle import Watcher, Work, drive
from groksweep.cluster.execution.outlook import Outlook, asked_states
from groksweep.cluster.execution.recipes import Packed, packed, recipe_of
from groksweep.cluster.execution.schedule import Schedule
from groksweep.cluster.execution.store import Order, Recipe
from groksweep.cluster.follow_ups.definition import FollowUp
from groksweep.cluster.follow_ups.stored import standing_follow_ups
from groksweep.cluster.machines.memory import MemoryNeed
from groksweep.cluster.machines.slots import Machines, Slots
from groksweep.cluster.storage.correction import Correction, Wishes
from groksweep.cluster.storage.deciding import counted_by
from groksweep.cluster.storage.disk import require_room
from groksweep.cluster.storage.extension import extended
from groksweep.cluster.storage.follow_up_folder import FollowUpFolder
from groksweep.cluster.storage.follow_up_tables import due_follow_ups
from groksweep.cluster.storage.fork_points import ForkPoints
from groksweep.cluster.storage.provenance import Provenance
from groksweep.cluster.storage.record import RunRecord, StudyRecord
from groksweep.cluster.storage.restart import Origin
from groksweep.cluster.storage.study_folder import FolderReading, RunState, at_origins
from groksweep.cluster.tracking.tracker import Tracker
from groksweep.trainables.config.run_settings import RunSettings
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.runs import Lineage, lineages_of

if TYPE_CHECKING:
    from groksweep.analysis.survival.until_decided import Standing
    from groksweep.cluster.execution.follow_up_queue import FollowUpQueue
    from groksweep.cluster.execution.ray_workers import Crew
    from groksweep.cluster.execution.tune_thread import TuneThread


class StudyWatcher(Watcher, Protocol):
    def started(
        self, states: list[RunState], slots: Slots, at_once: int, to_train: Mapping[str, Origin]
    ) -> None: ...
    def looked(self, standing: "Standing", needless: list[str]) -> None: ...
    def tracked(self, page: str) -> None:
        """Gets the study's page in MLflow's UI."""


@dataclass(frozen=True)
class Sweep:
    folder: FolderReading
    asked: StudyRecord
    settings: Mapping[str, RunSettings]
    """By arm."""
    follow_ups: Mapping[str, FollowUp]
    machines: Machines
    tracking_uri: str | None
    trains: bool = True
    """Without it, only the runs that have finished are followed up."""
    keeps_up_follow_ups: bool = True
    """Also compute those that the folder was asked for earlier."""
    own_sections: Mapping[str, Callable[..., object]] = field(default_factory=dict)
    """By name: the study's own functions for the report."""
    wishes: Wishes = field(default_factory=Wishes)
    provenance: Provenance | None = None

    def run(
        self, watcher: StudyWatcher, report: Callable[[], object] = lambda: None
    ) -> tuple[list[RunState], list[FollowUpFolder]]:
        """Return the states of the runs that were asked for, and their unfinished follow-ups."""
        work = drive(self, partial(_StudyWork, self, watcher), watcher, report)
        if work.mlflow_page:
            watcher.tracked(work.mlflow_page)
        states = self.states_in(work.record)
        return states, self.missing_follow_ups(work.record, states)

    @property
    def outlook(self) -> Outlook:
        """It holds for as long as the reading of the folder does."""
        if (known := self._outlooks.get(self.folder.readings)) is not None:
            return known
        if self.folder.has_assumptions:  # of another sweep's
            self.folder.forget()
        if self.trains:
            outlook = Outlook.of(self.folder, self.asked, self.lineages, self.wishes, self.machines)
        else:
            record = extended(self.folder, self.asked, trains=False)
            outlook = Outlook(record, self.states_in(record), Correction(), [])
        return self._outlooks.setdefault(self.folder.readings, outlook)

    @property
    def planned(self) -> tuple[StudyRecord, list[RunState]]:
        """What the folder would hold, and the runs asked for."""
        return self.outlook.record, self.outlook.states

    @cached_property
    def lineages(self) -> dict[str, Lineage]:
        return lineages_of(self.settings, self.asked.forks)

    @cached_property
    def _outlooks(self) -> dict[int, Outlook]:
        return {}

    @cached_property
    def memory(self) -> MemoryNeed:
        """Of the arms that have runs to train."""
        arms = dict.fromkeys(run.arm for run in self._untrained(self.planned[1]))
        return MemoryNeed.of({arm: self.settings[arm] for arm in arms})

    @property
    def of_parts(self) -> dict[str, Settings]:
        """The settings of those arms that are no loops of the user's."""
        return {arm: one for arm, one in self.settings.items() if isinstance(one, Settings)}

    def states_in(self, record: StudyRecord) -> list[RunState]:
        return asked_states(self.folder, record, self.asked)

    def missing_follow_ups(
        self, record: StudyRecord, states: list[RunState]
    ) -> list[FollowUpFolder]:
        wanted = self._follow_ups_in(record)
        due = due_follow_ups(self.folder, record, states)
        return [folder for folder in due if folder.name in wanted and not folder.is_complete()]

    def _follow_ups_in(self, record: StudyRecord) -> dict[str, FollowUp]:
        earlier = standing_follow_ups(record) if self.keeps_up_follow_ups else {}
        return earlier | dict(self.follow_ups)

    def _untrained(self, states: list[RunState]) -> list[RunRecord]:
        """Seed by seed, so that a half-finished study has about as many runs in every arm."""
        runs = [state.run for state in states if self.trains and not state.outcome.finished]
        return sorted(runs, key=lambda run: run.seed)

    def runs_of(self, arm: str) -> list[RunRecord]:
        return [run for run in self.asked.runs if run.arm == arm]

    def seeds_of(self, arm: str) -> list[int]:
        return [run.seed for run in self.runs_of(arm)]

    def _recipes(self) -> dict[str, Recipe]:
        may_pack = self.machines.may_pack
        return {
            arm: recipe_of(arm, own, self.seeds_of(arm), may_pack=may_pack)
            for arm, own in self.lineages.items()
        }

    def _packed(self, record: StudyRecord) -> dict[tuple[str, str], Packed]:
        """After `_recipes`, since which the tasks hold their splits."""
        return {
            (arm, name): packed(name, follow_up, settings)
            for name, follow_up in self._follow_ups_in(record).items()
            for arm, settings in self.settings.items()
        }


class _StudyWork(Work):
    def __init__(self, sweep: Sweep, watcher: StudyWatcher) -> None:
        self._sweep, self._watcher, self._outlook = sweep, watcher, sweep.outlook
        self.record = self._outlook.record
        self._assess(self._outlook.states)
        if sweep.trains and any(one.snapshots for one in sweep.settings.values()):
            unfinished = (state for state in self._states if not state.outcome.finished)
            require_room(sweep.folder.path, sweep.settings, at_origins(unfinished, self._origins))

    def store(self, claim: Claim) -> None:
        sweep, outlook = self._sweep, self._outlook
        for note in outlook.notes:
            self._watcher.notice(note)
        self.record = outlook.carry_out(sweep.folder, claim, sweep.provenance)
        if outlook.notes:  # another study may have changed since it offered its runs
            self._assess(sweep.states_in(self.record))

    @contextmanager
    def tuning(
        self, crew: "Crew", queue: "FollowUpQueue", claim: Claim, tracker: Tracker
    ) -> Iterator["TuneThread"]:
        queue.add(self._states, awaited=self._untrained)
        self._watcher.started(self._states, crew.slots, crew.slots_up, self._origins)
        ages = {run_id: origin.progress.age for run_id, origin in self._origins.items()}
        starts = ForkPoints(claim.folder.path, self.record).starts(self._untrained, ages)
        waits = {run_id: start.waits_for for run_id, start in starts.items() if start.waits_for}
        if not (waits or (self._untrained and self.record.until_decided)):
            yield crew.tuning_of(crew.packs(self._untrained, self.recipes))
            return
        from groksweep.cluster.execution.feed import Feed

        def on_look(standing: "Standing", needless: list[str]) -> None:
            crew.store.drop.remote(needless)
            tracker.follow(counted_by(standing, self.record))
            self._watcher.looked(standing, needless)

        orders = [Order(r, self.record.arms[r.arm], self.recipes[r.arm]) for r in self._untrained]
        schedule = Schedule(self._sweep.folder, self.record, orders, waits, on_look)
        if schedule.standing is not None:
            self._watcher.looked(schedule.standing, [])
        feed = Feed(schedule.due(()), schedule.due, crew.next_pack, is_known=True)
        yield crew.tuning_fed_by(feed, self.most_runs)
        if feed.failure is not None:
            raise feed.failure

    def _assess(self, states: list[RunState]) -> None:
        sweep, self._states = self._sweep, states
        self._untrained = sweep._untrained(states)
        self._origins = sweep.folder.origins(states) if sweep.trains else {}
        self.most_runs = len(self._untrained)
        self.is_due = bool(self._untrained or sweep.missing_follow_ups(self.record, states))
        if self.is_due and not self.recipes:
            self.recipes, self.follow_ups = sweep._recipes(), sweep._packed(self.record)
        self.can_all_fuse = all(self.recipes[run.arm].pack_key for run in self._untrained)
