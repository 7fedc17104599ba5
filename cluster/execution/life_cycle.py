"""What a study or a search goes through: decide, claim, train, report and tidy up."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Protocol

from groksweep.cluster.errors import cannot_write
from groksweep.cluster.execution.claim import Claim, Reservation, claimed
from groksweep.cluster.execution.messages import News, Recipe
from groksweep.cluster.execution.recipes import Packed
from groksweep.cluster.execution.scheduler import Policy, Scheduler
from groksweep.cluster.machines.connection import ray_session
from groksweep.cluster.machines.slots import Slots
from groksweep.cluster.storage.restart import Origin
from groksweep.cluster.storage.study_folder import RunState, StudyFolder
from groksweep.cluster.tracking.tracker import Tracker
from groksweep.cluster.views.follow_up_tables import write_tables
from groksweep.trainables.record.study import StudyRecord

if TYPE_CHECKING:
    from groksweep.analysis.inference.verdicts import Standing
    from groksweep.cluster.driver import Sweep
    from groksweep.cluster.execution.follow_up_queue import FollowUpQueue
    from groksweep.cluster.execution.worker_pool import WorkerPool

_WORK_PER_TABLE_WRITE = 20


class Watcher(Protocol):
    """Shows the work to its user."""

    def started(
        self, states: list[RunState], slots: Slots, at_once: int, to_train: Mapping[str, Origin]
    ) -> None:
        """A search, whose runs are not known in advance, does not call this."""

    def looked(self, standing: "Standing", needless: list[str]) -> None: ...
    def update(self, news: News) -> None: ...
    def notice(self, text: str) -> None: ...


class Work(ABC):
    """What a sweep has decided to do. Deciding writes nothing, and may end in a refusal."""

    record: StudyRecord
    """What the folder is to hold."""
    is_due: bool
    """Whether there is anything for Ray to do."""
    most_runs: int
    """How many could train at once."""
    can_all_fuse: bool = False
    mlflow_page: str | None = None
    recipes: Mapping[str, Recipe] = {}
    """By arm, unless each run brings its own."""
    follow_ups: Mapping[tuple[str, str], Packed] = {}
    """By the names of the arm and the follow-up."""

    def store(self, claim: Claim) -> None:
        claim.store(self.record)

    def note_round(self, tracker: Tracker) -> None:
        """Once Ray has done all that was due, set `is_due` to whether that has led to more."""
        self.is_due = False

    @abstractmethod
    def policy(
        self, pool: "WorkerPool", queue: "FollowUpQueue", claim: Claim, tracker: Tracker
    ) -> Policy:
        """Call it once, when training begins."""


def drive(
    sweep: "Sweep", decide: Callable[[], Work], watcher: Watcher, report: Callable[[], object]
) -> Work:
    """`report` writes the report once the work is done, in time for MLflow to get it.

    Raises:
        KeyboardInterrupt: after a signal, once the running runs have been saved.
    """
    folder, work = sweep.folder, decide()
    sweep.machines.check()
    if work.is_due:
        sweep.memory.require_room(sweep.machines)
    with claimed(folder) as claim:
        if not isinstance(folder, Reservation):  # so another driver may have come between
            sweep.forget()
            work = decide()
        work.store(claim)
        with _kept_current(sweep, work.record, watcher) as tracker:
            while work.is_due:
                try:
                    _train(sweep, work, claim, tracker, watcher)
                finally:
                    folder.forget_runs()  # a store that was restarted has lost its latest news
                work.note_round(tracker)
            report()
        work.mlflow_page = tracker.page
    return work


def _train(sweep: "Sweep", work: Work, claim: Claim, tracker: Tracker, watcher: Watcher) -> None:
    folder, live = sweep.folder, sweep.folder.live()
    tables = _LiveTables(folder, work.record)

    def tell(news: News) -> None:
        folder.note(news.changed.values())
        watcher.update(news)
        tracker.update([*news.changed, *news.followed_up], news.running)
        tables.update(news)

    with ray_session(sweep.machines.address, sweep.local_ray) as scratch:
        from groksweep.cluster.execution.follow_up_queue import FollowUpQueue
        from groksweep.cluster.execution.supervision import Supervision
        from groksweep.cluster.execution.worker_pool import WorkerPool

        machines = replace(sweep.machines, can_all_fuse=work.can_all_fuse)
        pool = WorkerPool(machines, work.most_runs, sweep.memory, scratch, watcher.notice)
        pool.start_store(live, claim.token, work.record, dict(work.recipes))
        queue = FollowUpQueue(pool.store, live, work.record, work.follow_ups)
        scheduler = Scheduler(work.policy(pool, queue, claim, tracker), pool.packs)
        Supervision(pool, pool.tuning(scheduler), queue, tell).run()
        if scheduler.failure is not None:
            raise scheduler.failure


@contextmanager
def _kept_current(sweep: "Sweep", record: StudyRecord, watcher: Watcher) -> Iterator[Tracker]:
    """Feed MLflow meanwhile, and write the tables at the end, however that comes."""
    tracker, in_a_hurry = Tracker(sweep.folder, record, sweep.tracking_uri, watcher.notice), True
    try:
        try:
            yield tracker
        except BaseException:
            with suppress(OSError):  # a more telling error is on its way
                write_tables(sweep.folder, tracker.record)
            raise
        in_a_hurry = False
        try:
            write_tables(sweep.folder, tracker.record)
        except OSError as error:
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
