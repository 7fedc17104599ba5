"""Bring a search's folder up to its budget, and keep Optuna's database and MLflow in step."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

from groksweep.cluster.execution.claim import Claim
from groksweep.cluster.execution.life_cycle import Watcher, Work, drive
from groksweep.cluster.execution.recipes import recipe_of
from groksweep.cluster.execution.scheduler import Policy
from groksweep.cluster.execution.store import Order
from groksweep.cluster.machines.memory import MemoryNeed
from groksweep.cluster.machines.slots import Machines, Slots
from groksweep.cluster.search.database import DATABASE, Database
from groksweep.cluster.search.steering import Steering
from groksweep.cluster.storage.study_folder import FolderReading
from groksweep.cluster.tracking.tracker import Tracker
from groksweep.trainables.config.run_settings import RunSettings
from groksweep.trainables.record.search import SearchRecord
from groksweep.trainables.record.study import StudyRecord
from groksweep.trainables.runs import Lineage

if TYPE_CHECKING:
    from groksweep.cluster.execution.follow_up_queue import FollowUpQueue
    from groksweep.cluster.execution.worker_pool import WorkerPool


class SearchWatcher(Watcher, Protocol):
    def started(self, slots: Slots, at_once: int) -> None: ...
    def advanced(self, search: SearchRecord) -> None: ...


@dataclass(frozen=True)
class SearchSweep:
    folder: FolderReading
    asked: StudyRecord
    """With the search's rules, and the arms that it starts from."""
    starts: Mapping[str, RunSettings]
    machines: Machines
    tracking_uri: str | None

    def run(self, watcher: SearchWatcher, report: Callable[[], object]) -> SearchRecord:
        """Return the search as it ends."""
        with closing(Database(self.folder.path)) as database:
            work = _SearchWork(self, database, watcher)
            return drive(self, work, watcher, report).steering.search

    @cached_property
    def memory(self) -> MemoryNeed:
        return MemoryNeed.of(self.starts)


class _SearchWork(Work):
    """Stores each decision of the steering before any run acts on it."""

    def __init__(
        self, sweep: SearchSweep, database: Database | None, watcher: SearchWatcher
    ) -> None:
        self.steering = Steering(sweep.folder, sweep.asked, sweep.starts)
        self._sweep, self._database, self._watcher = sweep, database, watcher
        self._first = self._advance(())
        self.can_all_fuse = all(order.recipe.pack_key for order in self._first)
        self.is_due, search = bool(self._first), self.steering.search
        self.most_runs = len(sweep.starts) * min(search.at_once, search.trials) * len(search.seeds)

    def store(self, claim: Claim) -> None:
        super().store(claim)
        self._watcher.advanced(self.steering.search)
        if self._database is not None:
            try:
                self._database.sync(self.steering.search)
            except Exception as error:
                self._database = None
                self._watcher.notice(
                    f"Warning: {claim.folder.path / DATABASE} is behind: "
                    f"{str(error).splitlines()[0]}. Once that cause is gone, `groksweep tune` "
                    "catches it up."
                )

    def decided_again(self) -> "_SearchWork":
        return _SearchWork(self._sweep, self._database, self._watcher)

    def policy(
        self, pool: "WorkerPool", queue: "FollowUpQueue", claim: Claim, tracker: Tracker
    ) -> Policy:
        def due(returned: Sequence[str]) -> list[Order]:
            before, orders = self.record, self._first + self._advance(returned)
            self._first = []
            if self.record is not before:
                self.store(claim)
                tracker.follow(self.record)
            return orders

        self._watcher.started(pool.slots, min(self.most_runs, pool.slots_up))
        return due

    def _advance(self, returned: Sequence[str]) -> list[Order]:
        runs, self.record = self.steering.advance(returned), self.steering.record
        self._sweep.folder.watch(runs)  # they are judged as soon as Tune has them back
        orders, may_pack = [], self._sweep.machines.may_pack
        for run in runs:
            lineage = Lineage(self.steering.settings(run))
            recipe = recipe_of(run.arm, lineage, [run.seed], may_pack=may_pack)
            orders.append(Order(run, self.record.arms[run.arm], recipe))
        return orders
