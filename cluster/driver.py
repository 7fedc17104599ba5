"""Bring a results folder up to what is asked: train what is missing, and keep MLflow in step."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING

from groksweep.cluster.execution.claim import Claim
from groksweep.cluster.execution.life_cycle import Watcher, Work, drive
from groksweep.cluster.execution.messages import Order, Recipe
from groksweep.cluster.execution.recipes import Packed, packed, recipe_of
from groksweep.cluster.execution.scheduler import Policy, StudyPolicy
from groksweep.cluster.follow_ups.definition import FollowUp
from groksweep.cluster.follow_ups.stored import standing_follow_ups
from groksweep.cluster.machines.connection import LocalRay
from groksweep.cluster.machines.memory import MemoryNeed
from groksweep.cluster.machines.slots import Machines
from groksweep.cluster.planning.correction import CorrectionFlags
from groksweep.cluster.planning.disk import require_room
from groksweep.cluster.planning.forks import ForkPoints
from groksweep.cluster.planning.plan import Plan, asked_states
from groksweep.cluster.storage.follow_up_folder import FollowUpFolder
from groksweep.cluster.storage.provenance import Provenance
from groksweep.cluster.storage.study_folder import FolderReading, RunState, StudyFolder, at_origins
from groksweep.cluster.tracking.tracker import Tracker
from groksweep.cluster.views.deciding import CountedRecord, counted, counted_by
from groksweep.cluster.views.follow_up_tables import due_follow_ups
from groksweep.trainables.config.run_settings import RunSettings
from groksweep.trainables.record.study import RunRecord, StudyRecord
from groksweep.trainables.runs import Lineage, lineages_of

if TYPE_CHECKING:
    from groksweep.analysis.inference.verdicts import Standing
    from groksweep.cluster.execution.follow_up_queue import FollowUpQueue
    from groksweep.cluster.execution.worker_pool import WorkerPool


@dataclass(frozen=True)
class Sweep:
    """What is asked of a folder, with the code and the machines to do it."""

    folder: FolderReading
    asked: StudyRecord
    """If it has a search's rules, its arms are those that the search starts from."""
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
    flags: CorrectionFlags = field(default_factory=CorrectionFlags)
    provenance: Provenance | None = None
    local_ray: LocalRay = field(default_factory=LocalRay)
    """It is started when it is needed, unless the caller has done so ahead of that."""

    def run(self, watcher: Watcher, report: Callable[[], object] = lambda: None) -> Work:
        """Return the work as it ends, with the record that the folder then holds."""
        if self.asked.search is None:
            return drive(self, partial(_StudyWork, self, watcher), watcher, report)
        from groksweep.cluster.search.database import Database  # Optuna is slow to import
        from groksweep.cluster.search.work import SearchWork

        with closing(Database(self.folder.path)) as database:
            return drive(self, partial(SearchWork, self, database, watcher), watcher, report)

    def forget(self) -> None:
        """Read the folder anew, and plan from that."""
        self.folder.forget()
        vars(self).pop("plan", None)

    @cached_property
    def plan(self) -> Plan:
        if not self.trains:
            return Plan.without_training(self.folder, self.asked)
        return Plan.of(self.folder, self.asked, self.lineages, self.flags, self.machines)

    @cached_property
    def lineages(self) -> dict[str, Lineage]:
        return lineages_of(self.settings, self.asked.forks)

    @cached_property
    def memory(self) -> MemoryNeed:
        """Of the arms that have runs to train."""
        if self.asked.search:
            return MemoryNeed.of(self.settings)
        arms = dict.fromkeys(run.arm for run in self.untrained(self.plan.states))
        return MemoryNeed.of({arm: self.settings[arm] for arm in arms})

    def missing_follow_ups(
        self, folder: StudyFolder, record: StudyRecord, states: list[RunState]
    ) -> list[FollowUpFolder]:
        wanted = self.follow_ups_in(record)
        due = due_follow_ups(folder, record, states)
        return [one for one in due if one.name in wanted and not one.is_complete()]

    def follow_ups_in(self, record: StudyRecord) -> dict[str, FollowUp]:
        earlier = standing_follow_ups(record) if self.keeps_up_follow_ups else {}
        return earlier | dict(self.follow_ups)

    def untrained(self, states: list[RunState]) -> list[RunRecord]:
        """Seed by seed, so that a half-finished study has about as many runs in every arm."""
        runs = [state.run for state in states if self.trains and not state.outcome.finished]
        return sorted(runs, key=lambda run: run.seed)

    def runs_of(self, arm: str) -> list[RunRecord]:
        return self._runs_by_arm[arm]

    @cached_property
    def _runs_by_arm(self) -> dict[str, list[RunRecord]]:
        runs = defaultdict(list)
        for run in self.asked.runs:
            runs[run.arm].append(run)
        return runs

    def seeds_of(self, arm: str) -> list[int]:
        return [run.seed for run in self.runs_of(arm)]

    def recipes(self) -> dict[str, Recipe]:
        may_pack = self.machines.may_pack
        return {
            arm: recipe_of(arm, own, self.seeds_of(arm), may_pack=may_pack)
            for arm, own in self.lineages.items()
        }

    def packed_follow_ups(self, record: StudyRecord) -> dict[tuple[str, str], Packed]:
        """Call it after `recipes`, which caches the splits on each task."""
        return {
            (arm, name): packed(name, follow_up, settings)
            for name, follow_up in self.follow_ups_in(record).items()
            for arm, settings in self.settings.items()
        }


class _StudyWork(Work):
    def __init__(self, sweep: Sweep, watcher: Watcher) -> None:
        self._sweep, self._watcher, plan = sweep, watcher, sweep.plan
        self.record = plan.record
        self._next_look: int | None = None
        self._assess(plan.folder, plan.states)
        if sweep.trains and any(one.snapshots for one in sweep.settings.values()):
            unfinished = (state for state in self._states if not state.outcome.finished)
            require_room(sweep.folder.path, sweep.settings, at_origins(unfinished, self._origins))

    def store(self, claim: Claim) -> None:
        sweep, plan = self._sweep, self._sweep.plan
        for note in plan.notes:
            self._watcher.notice(note)
        with claim.writing():
            self.record = plan.carry_out(sweep.folder, sweep.provenance)
        if plan.notes:  # another study may have changed since it offered its runs
            self._assess(sweep.folder, asked_states(sweep.folder, self.record, sweep.asked))

    def note_round(self, tracker: Tracker) -> None:
        """A look at a follow-up's values cannot be taken until the round has computed them."""
        self.is_due, folder = False, self._sweep.folder
        so_far = counted(folder, self.record)
        if isinstance(so_far, CountedRecord) and so_far.standing.next_look != self._next_look:
            tracker.follow(so_far)
            self._watcher.looked(so_far.standing, [])
            self._next_look = so_far.standing.next_look
            self._assess(folder, asked_states(folder, self.record, self._sweep.asked))

    def policy(
        self, pool: "WorkerPool", queue: "FollowUpQueue", claim: Claim, tracker: Tracker
    ) -> Policy:
        queue.add(self._states, awaited=self._untrained)
        self._watcher.started(self._states, pool.slots, pool.slots_up, self._origins)
        ages = {run_id: origin.progress.age for run_id, origin in self._origins.items()}
        starts = ForkPoints(claim.folder.path, self.record).starts(self._untrained, ages)
        waits = {run_id: start.waits_for for run_id, start in starts.items() if start.waits_for}

        def on_look(standing: "Standing", needless: list[str]) -> None:
            self._next_look = standing.next_look
            pool.drop(needless)
            tracker.follow(counted_by(standing, self.record))
            self._watcher.looked(standing, needless)

        arms = self.record.arms
        orders = [Order(run, arms[run.arm], self.recipes[run.arm]) for run in self._untrained]
        return StudyPolicy(self._sweep.folder, self.record, orders, waits, on_look)

    def _assess(self, folder: StudyFolder, states: list[RunState]) -> None:
        sweep, self._states = self._sweep, states
        self._untrained = sweep.untrained(states)
        self._origins = folder.origins(states) if sweep.trains else {}
        self.most_runs = len(self._untrained)
        self.is_due = bool(self._untrained or sweep.missing_follow_ups(folder, self.record, states))
        if self.is_due and not self.recipes:
            self.recipes, self.follow_ups = sweep.recipes(), sweep.packed_follow_ups(self.record)
        self.can_all_fuse = all(self.recipes[run.arm].pack_key for run in self._untrained)
