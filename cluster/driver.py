"""Bring a results folder up to what is asked: train what is missing, and keep MLflow in step."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Protocol

from groksweep.cluster.execution.claim import claimed, kept_current
from groksweep.cluster.execution.recipes import Packed, recipe_of
from groksweep.cluster.execution.store import News, Recipe
from groksweep.cluster.follow_ups.definition import FollowUp
from groksweep.cluster.follow_ups.stored import standing_follow_ups
from groksweep.cluster.machines.connection import ray_session
from groksweep.cluster.machines.memory import MemoryNeed
from groksweep.cluster.machines.slots import Machines, Slots
from groksweep.cluster.storage.disk import require_room
from groksweep.cluster.storage.extension import extended
from groksweep.cluster.storage.follow_up_folder import FollowUpFolder
from groksweep.cluster.storage.follow_up_tables import due_follow_ups, write_tables
from groksweep.cluster.storage.record import RunRecord, StudyRecord
from groksweep.cluster.storage.restart import Origin
from groksweep.cluster.storage.study_folder import RunState, StudyFolder, at_origins
from groksweep.cluster.tracking.tracker import Tracker
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.custom.code_copy import pickled

_WORK_PER_TABLE_WRITE = 20


class Watcher(Protocol):
    """Shows a sweep to its user."""

    def started(
        self, states: list[RunState], slots: Slots, at_once: int, to_train: Mapping[str, Origin]
    ) -> None: ...
    def update(self, news: News) -> None: ...
    def notice(self, text: str) -> None: ...


@dataclass(frozen=True)
class Sweep:
    folder: StudyFolder
    asked: StudyRecord
    settings: Mapping[str, Settings]
    """By arm."""
    follow_ups: Mapping[str, FollowUp]
    machines: Machines
    tracking_uri: str | None
    trains: bool = True
    """Without it, only the runs that have finished are followed up."""
    keeps_up_follow_ups: bool = True
    """Also compute those that the folder was asked for earlier."""

    def run(
        self, watcher: Watcher, report: Callable[[], object] = lambda: None
    ) -> tuple[list[RunState], list[FollowUpFolder]]:
        """Return the states of the runs that were asked for, and their unfinished follow-ups.

        `report` writes the report once the work is done, in time for MLflow to get it.

        Raises:
            KeyboardInterrupt: after a signal, once the running runs have been saved.
        """
        self.machines.check()
        self.memory.require_room(self.machines)
        if self.trains and any(settings.snapshot_every for settings in self.settings.values()):
            untrained = [state for state in self.planned[1] if not state.outcome.finished]
            untrained = at_origins(untrained, self.folder.origins(untrained))
            require_room(self.folder.path, self.settings, untrained)
        with claimed(self.folder) as claim:
            record = extended(self.folder, self.asked, trains=self.trains)
            claim.store(record)
            states = self.states_in(record)
            with kept_current(self.folder, record, self.tracking_uri, watcher.notice) as tracker:
                if self._untrained(states) or self.missing_follow_ups(record, states):
                    self._work(claim.token, record, states, tracker, watcher)
                report()
            states = self.states_in(record)
            return states, self.missing_follow_ups(record, states)

    @cached_property
    def planned(self) -> tuple[StudyRecord, list[RunState]]:
        """What the folder would hold, and the runs asked for: a look ahead, without the lock."""
        record = extended(self.folder, self.asked, trains=self.trains)
        return record, self.states_in(record)

    @cached_property
    def memory(self) -> MemoryNeed:
        """Of the arms that have runs to train."""
        arms = dict.fromkeys(run.arm for run in self._untrained(self.planned[1]))
        return MemoryNeed.of({arm: self.settings[arm] for arm in arms})

    def states_in(self, record: StudyRecord) -> list[RunState]:
        """Pick the runs that were asked for out of the extended study."""
        asked = {(run.arm, run.seed) for run in self.asked.runs}
        runs = [run for run in record.runs if (run.arm, run.seed) in asked]
        return [self.folder.state(record, run) for run in runs]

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

    def _work(
        self,
        token: str,
        record: StudyRecord,
        states: list[RunState],
        tracker: Tracker,
        watcher: Watcher,
    ) -> None:
        untrained, recipes, packed = self._untrained(states), self._recipes(), self._packed(record)
        tables = _LiveTables(self.folder, record)
        origins = self.folder.origins(states) if self.trains else {}

        def tell(news: News) -> None:
            watcher.update(news)
            tracker.update([*news.changed, *news.followed_up], news.running)
            tables.update(news)

        with ray_session(self.machines.address) as scratch:
            from groksweep.cluster.execution.follow_up_queue import FollowUpQueue
            from groksweep.cluster.execution.ray_workers import Crew
            from groksweep.cluster.execution.supervision import Supervision

            crew = Crew(self.machines, len(untrained), self.memory, scratch, watcher.notice)
            crew.start_store(self.folder, token, record, recipes)
            follow_ups = FollowUpQueue(crew.store, self.folder, record, packed)
            follow_ups.add(states, awaited=untrained)
            watcher.started(states, crew.slots, crew.slots_up, origins)
            tuning = crew.tuning_of(crew.packs(untrained, recipes))
            Supervision(crew, tuning, follow_ups, tell).run()

    def _recipes(self) -> dict[str, Recipe]:
        return {arm: recipe_of(arm, settings) for arm, settings in self.settings.items()}

    def _packed(self, record: StudyRecord) -> dict[tuple[str, str], Packed]:
        return {
            (arm, name): Packed(
                pickled(parts, parts, f"The follow-up {name}"),
                settings.snapshot_bytes,
            )
            for name, follow_up in self._follow_ups_in(record).items()
            for arm, settings in self.settings.items()
            for parts in [(follow_up, settings.task, settings.model)]
        }


class _LiveTables:
    """Keeps the tables current while follow-ups come in, at a small share of the driver's time."""

    def __init__(self, folder: StudyFolder, record: StudyRecord) -> None:
        self._write = partial(write_tables, folder, record)
        self._is_stale = bool(record.follow_ups)  # an extension has outdated their rows
        self._due_at = 0.0

    def update(self, news: News) -> None:
        self._is_stale |= bool(news.followed_up)
        if self._is_stale and (started := time.monotonic()) >= self._due_at:
            with suppress(OSError):  # the store reports a disk that fails
                self._write()
            self._is_stale = False
            self._due_at = started + _WORK_PER_TABLE_WRITE * (time.monotonic() - started)
