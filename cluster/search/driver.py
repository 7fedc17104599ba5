"""Bring a search's folder up to its budget, and keep Optuna's database and MLflow in step."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Protocol

from groksweep.cluster.execution.claim import Claim, claimed, kept_current
from groksweep.cluster.execution.recipes import recipe_of
from groksweep.cluster.execution.store import News, Order
from groksweep.cluster.machines.connection import ray_session
from groksweep.cluster.machines.memory import MemoryNeed
from groksweep.cluster.machines.slots import Machines, Slots
from groksweep.cluster.search.database import DATABASE, Database
from groksweep.cluster.search.steering import Steering
from groksweep.cluster.storage.record import StudyRecord
from groksweep.cluster.storage.search_record import SearchRecord
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.cluster.tracking.tracker import Tracker
from groksweep.trainables.config.settings import Settings


class SearchWatcher(Protocol):
    """Shows a search to its user."""

    def started(self, slots: Slots, at_once: int) -> None: ...
    def advanced(self, search: SearchRecord) -> None: ...
    def update(self, news: News) -> None: ...
    def notice(self, text: str) -> None: ...


@dataclass(frozen=True)
class SearchSweep:
    folder: StudyFolder
    asked: StudyRecord
    """With the search's rules, and the arms that it starts from."""
    starts: Mapping[str, Settings]
    machines: Machines
    tracking_uri: str | None

    def run(self, watcher: SearchWatcher, report: Callable[[], object]) -> SearchRecord:
        """Return the search as it ends. `report` and signals are as for `Sweep.run`."""
        self.machines.check()
        with claimed(self.folder) as claim, closing(Database(self.folder.path)) as database:
            books = _Books(Steering(self.folder, self.asked, self.starts), claim, database, watcher)
            first, record = books.advance(()), books.steering.record
            with kept_current(self.folder, record, self.tracking_uri, watcher.notice) as tracker:
                if first:
                    self._work(claim.token, books, first, tracker, watcher)
                report()
            return books.steering.search

    def _work(
        self,
        token: str,
        books: "_Books",
        first: list[Order],
        tracker: Tracker,
        watcher: SearchWatcher,
    ) -> None:
        def advance(returned: Sequence[str]) -> list[Order]:
            orders = books.advance(returned)
            tracker.follow(books.steering.record)
            return orders

        def tell(news: News) -> None:
            watcher.update(news)
            tracker.update(news.changed, news.running)

        search, record = books.steering.search, books.steering.record
        most = len(self.starts) * min(search.at_once, search.trials) * len(search.seeds)
        need = MemoryNeed.of(self.starts)
        need.require_room(self.machines)
        with ray_session(self.machines.address) as scratch:
            from groksweep.cluster.execution.follow_up_queue import FollowUpQueue
            from groksweep.cluster.execution.ray_workers import Crew
            from groksweep.cluster.execution.supervision import Supervision
            from groksweep.cluster.search.feed import Feed

            crew = Crew(self.machines, most, need, scratch, watcher.notice)
            crew.start_store(self.folder, token, record, {})

            def next_pack(orders: list[Order]) -> list[str]:
                recipes = {order.run.arm: order.recipe for order in orders}
                return crew.packs([order.run for order in orders], recipes)[0]

            feed = Feed(first, advance, next_pack)
            watcher.started(crew.slots, min(most, crew.slots_up))
            no_follow_ups = FollowUpQueue(crew.store, self.folder, record, {})
            Supervision(crew, crew.tuning_fed_by(feed, most), no_follow_ups, tell).run()
            if feed.failure is not None:
                raise feed.failure


class _Books:
    """Stores each decision of the steering before any run acts on it, and passes it on."""

    def __init__(
        self, steering: Steering, claim: Claim, database: Database, watcher: SearchWatcher
    ) -> None:
        self.steering = steering
        self._claim = claim
        self._database: Database | None = database
        self._watcher = watcher
        self._stored: StudyRecord | None = None

    def advance(self, returned: Sequence[str]) -> list[Order]:
        runs, record = self.steering.advance(returned), self.steering.record
        if record is not self._stored:
            self._store(record)
        return [
            Order(run, record.arms[run.arm], recipe_of(run.arm, self.steering.settings(run)))
            for run in runs
        ]

    def _store(self, record: StudyRecord) -> None:
        self._claim.store(record)
        self._stored = record
        self._watcher.advanced(self.steering.search)
        if self._database is not None:
            try:
                self._database.sync(self.steering.search)
            except Exception as error:
                self._database = None
                self._watcher.notice(
                    f"Warning: {self._claim.folder.path / DATABASE} is behind: "
                    f"{str(error).splitlines()[0]}. The next `groksweep tune` catches it up."
                )
