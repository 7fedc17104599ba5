"""Bring a results folder up to what is asked: train what is missing, and keep MLflow in step."""

import errno
import os
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from cluster.connection import ray_session
from cluster.disk import require_room
from cluster.errors import cannot_write
from cluster.extension import extended
from cluster.follow_ups.definition import FollowUp
from cluster.follow_ups.folder import FollowUpFolder, follow_ups_of
from cluster.follow_ups.stored import standing_follow_ups
from cluster.follow_ups.tables import due_follow_ups, write_tables
from cluster.lock import hold_study
from cluster.machines import Machines, Slots
from cluster.packing import packs
from cluster.record import RunRecord, StudyRecord
from cluster.shipping import Packed, pickled
from cluster.store import News, Recipe
from cluster.study_folder import RunState, StudyFolder
from cluster.tracker import Tracker
from cluster.worker import Terms
from trainables.errors import InputError
from trainables.fused import pack_key
from trainables.settings import Settings
from trainables.training import Run

COMMIT_SECONDS = 20.0
_WORK_PER_TABLE_WRITE = 20


class Watcher(Protocol):
    """Shows a sweep to its user."""

    def started(
        self, states: list[RunState], slots: Slots, at_once: int, to_train: int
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

    def run(self, watcher: Watcher) -> tuple[list[RunState], list[FollowUpFolder]]:
        """Return the states of the runs that were asked for, and their unfinished follow-ups.

        Raises:
            KeyboardInterrupt: after a signal, once the running runs have been saved.
        """
        with ExitStack() as stack:
            token, record = self._claim(stack)
            states = self.states_in(record)
            tracker = Tracker(self.folder, record, self.tracking_uri, watcher.notice)
            try:
                if self._untrained(states) or self.missing_follow_ups(record, states):
                    self._work(token, record, states, tracker, watcher)
            except BaseException:
                self._wind_up(record, tracker, in_a_hurry=True)
                raise
            self._wind_up(record, tracker, in_a_hurry=False)
            states = self.states_in(record)
            return states, self.missing_follow_ups(record, states)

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

    def _claim(self, stack: ExitStack) -> tuple[str, StudyRecord]:
        """Lock the folder, and store the extended study in it."""
        self.machines.check()
        if self.trains and any(settings.snapshot_every for settings in self.settings.values()):
            states = self.states_in(extended(self.folder, self.asked))
            untrained = [state for state in states if not state.outcome.finished]
            require_room(self.folder.path, self.settings, untrained)
        try:
            token = stack.enter_context(hold_study(self.folder.path))
            record = extended(self.folder, self.asked)
            self.folder.write(record)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise cannot_write(error) from None
            raise InputError(
                f"Cannot write to {self.folder.path}: {error.strerror}. Choose another --dir. To "
                "go on with results that are there, copy them into it first."
            ) from None
        return token, record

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

        def tell(news: News) -> None:
            watcher.update(news)
            tracker.update([*news.changed, *news.followed_up], news.running)
            tables.update(news)

        with ray_session(self.machines.address) as scratch:
            from cluster.follow_ups.queue import FollowUpQueue
            from cluster.nodes import Nodes
            from cluster.supervision import Supervision
            from cluster.tuning import Tuning, start_store

            is_ours = self.machines.address is None
            nodes = Nodes(is_ours=is_ours)
            largest = nodes.largest(self.machines, watcher.notice)
            slots = self.machines.slots(largest, len(untrained))
            # On a cluster, trials that wait for room are what makes an autoscaler add nodes.
            at_once = slots.on(nodes.alive) if is_ours else slots.limit
            name, store = start_store(self.folder, token, record, recipes)
            commit_seconds = float(os.environ.get("GROKSWEEP_COMMIT_SECONDS", COMMIT_SECONDS))
            terms = Terms(
                device=slots.device,
                commit_seconds=commit_seconds,
                pack_width=slots.pack_width,
                sharers=max(1, slots.workers_per_gpu),
            )
            keys = {
                arm: pack_key(settings) if slots.pack_width > 1 else None
                for arm, settings in self.settings.items()
            }
            # On a cluster, runs that have to wait do so in lists that a new node can take.
            spare = 0 if is_ours else len(untrained) // (2 * slots.pack_width)
            lists = packs(untrained, keys, max(slots.on(largest), spare))
            config = {"store": name, "terms": terms, "workers": min(len(lists), slots.on(largest))}
            follow_ups = FollowUpQueue(store, packed)
            follow_ups.add(due_follow_ups(self.folder, record, states))
            watcher.started(states, slots, slots.on(nodes.alive), len(untrained))
            Supervision(
                store=store,
                tuning=Tuning(lists, slots, at_once, scratch, config),
                follow_ups=follow_ups,
                state_of=partial(self.folder.state, record),
                follow_ups_of=partial(follow_ups_of, self.folder, record),
                nodes=nodes,
                slots=slots,
                untrained={run.run_id: run for run in untrained},
                tell=tell,
            ).run()

    def _recipes(self) -> dict[str, Recipe]:
        return {
            arm: Recipe(
                pickled(partial(Run, settings), settings.own_parts, f"The code of arm {arm!r}"),
                settings.numerics_version,
                settings.task.cached_files(),
                can_fuse=pack_key(settings) is not None,
            )
            for arm, settings in self.settings.items()
        }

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

    def _wind_up(self, record: StudyRecord, tracker: Tracker, *, in_a_hurry: bool) -> None:
        try:
            write_tables(self.folder, record)
        except OSError as error:
            if not in_a_hurry:  # or else a more telling error is already on its way
                raise cannot_write(error) from None
        finally:
            tracker.close(in_a_hurry=in_a_hurry)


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
