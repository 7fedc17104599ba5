"""Bring a search's folder up to its budget, and keep Optuna's database and MLflow in step."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from groksweep.analysis.words import count
from groksweep.cluster.execution.claim import Claim
from groksweep.cluster.execution.life_cycle import Watcher, Work
from groksweep.cluster.execution.messages import Order
from groksweep.cluster.execution.recipes import recipe_of
from groksweep.cluster.execution.scheduler import Policy
from groksweep.cluster.search.database import DATABASE, Database
from groksweep.cluster.search.steering import Steering
from groksweep.cluster.tracking.tracker import Tracker
from groksweep.trainables.record.search import Candidate, SearchRecord
from groksweep.trainables.runs import Lineage

if TYPE_CHECKING:
    from groksweep.cluster.driver import Sweep
    from groksweep.cluster.execution.follow_up_queue import FollowUpQueue
    from groksweep.cluster.execution.worker_pool import WorkerPool


class SearchWork(Work):
    """Stores each decision of the steering before any run acts on it."""

    def __init__(self, sweep: "Sweep", database: Database | None, watcher: Watcher) -> None:
        self.steering = Steering(sweep.folder, sweep.asked, sweep.settings)
        self._told: SearchRecord | None = None
        self._sweep, self._database, self._watcher = sweep, database, watcher
        self._first = self._advance(())
        self.can_all_fuse = all(order.recipe.pack_key for order in self._first)
        self.is_due, search = bool(self._first), self.steering.search
        candidates = len(sweep.settings) * min(search.at_once, search.trials)
        self.most_runs = candidates * len(search.seeds)

    def store(self, claim: Claim) -> None:
        super().store(claim)
        search = self.steering.search
        earlier, self._told = (self._told or search).by_name, search
        for candidate in search.candidates:
            if candidate.state != "open" and candidate != earlier.get(candidate.name):
                self._watcher.notice(_verdict(search, candidate, self.record.unit))
        if self._database is not None:
            try:
                self._database.sync(search)
            except Exception as error:
                self._database = None
                self._watcher.notice(
                    f"Warning: {claim.folder.path / DATABASE} is behind: "
                    f"{str(error).splitlines()[0]}. Once that cause is gone, `groksweep tune` "
                    "catches it up."
                )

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

        search, at_once = self.steering.search, min(self.most_runs, pool.slots_up)
        pace = f"{count(at_once, 'run')} at a time" if at_once else "As nodes come up, runs"
        self._watcher.notice(
            f"Searching in {claim.folder.name}: {count(search.trials, 'candidate')} per arm, each "
            f"on {count(len(search.seeds), 'seed')}. {pace} on the {pool.slots.device_name}."
        )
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


def _verdict(search: SearchRecord, candidate: Candidate, unit: str) -> str:
    values = " ".join(f"{name}={value}" for name, value in candidate.values.items())
    if candidate.state != "complete":
        result = f"pruned at {unit} {candidate.pause}" if candidate.state == "pruned" else "crashed"
    else:
        parts = [] if search.question else [f"{candidate.grokked} of {len(search.seeds)} grokked"]
        if candidate.objective is not None:
            measure = {"time": "mean time", "kappa": "κ"}.get(search.objective, search.objective)
            parts.append(f"{measure} {candidate.objective:.4g}")
            if search.winner(candidate.arm) == candidate:
                parts.append("the best so far")
        result = ", ".join(parts) or "diverged"
    return f"{candidate.name} ({values or 'as it is'}): {result}"
