"""What a sweep has in a Ray session: the nodes, the workers' slots on them, and the store."""

import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray
from ray import cloudpickle
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from groksweep.cluster.execution.messages import Order, Recipe
from groksweep.cluster.execution.ray_tune import TuneThread
from groksweep.cluster.execution.scheduler import Scheduler, packs
from groksweep.cluster.execution.store_actor import StoreActor
from groksweep.cluster.execution.worker import WorkerConfig
from groksweep.cluster.machines.memory import MemoryNeed
from groksweep.cluster.machines.nodes import Nodes
from groksweep.cluster.machines.slots import Machines
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.trainables.record.study import StudyRecord

_WAITING_TRIALS = 200
"""As many as Tune lets wait by itself."""


class WorkerPool:
    store: Any

    def __init__(
        self,
        machines: Machines,
        runs: int,
        need: MemoryNeed,
        scratch: Path,
        tell: Callable[[str], None],
    ) -> None:
        """`runs` is how many could train at once."""
        self._is_ours, self._scratch, self._runs = machines.address is None, scratch, runs
        self.deadline, self._save_every = machines.deadline, machines.save_every
        self.nodes = Nodes(is_ours=self._is_ours, patience=machines.patience)
        largest = self.nodes.largest(machines, tell)
        slots, alive = machines.slots(largest, runs), self.nodes.alive
        if self._is_ours:
            self.slots = need.fitted_here(slots, is_ray_up=True)
        else:
            self.slots = need.fitted_to_nodes(slots, alive, can_grow=largest != alive)
        self._most_slots = self.slots.on(largest)
        # Packs on one GPU do better in one process, unless several were asked for.
        sharers = 1 if machines.workers else max(1, self.slots.workers_per_gpu)
        self._most_packing = self._most_slots // sharers
        if self._most_slots < (by_cores := min(runs, slots.on(largest))):
            tell(f"The memory holds {self._most_slots} of these runs at a time, not {by_cores}.")
        self._store_name = f"groksweep-store-{secrets.token_hex(4)}"

    @property
    def slots_up(self) -> int:
        return self.slots.on(self.nodes.alive)

    def start_store(
        self, folder: StudyFolder, token: str, record: StudyRecord, recipes: dict[str, Recipe]
    ) -> None:
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        # It can be restarted, since all that matters is on disk; open attempts then begin again.
        actor = ray.remote(StoreActor).options(
            name=self._store_name,
            num_cpus=0,
            scheduling_strategy=here,
            max_restarts=-1,
            max_task_retries=-1,
        )
        self._known_arms = set(recipes)
        self._arguments = ray.put((folder, token, record, recipes))
        self.store = actor.remote(cloudpickle.dumps(self._arguments))

    def drop(self, run_ids: list[str]) -> None:
        self.store.drop.remote(run_ids)

    def packs(self, orders: list[Order]) -> list[list[Order]]:
        if (width := self.slots.pack_width) == 1:
            return [[order] for order in orders]
        # On a cluster, runs that have to wait do so in lists that a new node can take.
        spare = 0 if self._is_ours else len(orders) // (2 * width)
        return packs(orders, max(self._most_packing, spare), merges=self.slots.device == "cuda")

    def tuning(self, scheduler: Scheduler) -> TuneThread:
        worker_config = WorkerConfig(
            device=self.slots.device,
            commit_seconds=self._save_every,
            pack_width=self.slots.pack_width,
            sharers=max(1, self.slots.workers_per_gpu),
        )
        workers = min(self._runs, self._most_slots)

        def config_of(pack: list[Order]) -> dict[str, Any]:
            # A worker brings the store word of the arms that have come since the store began.
            new = tuple(order for order in pack if order.run.arm not in self._known_arms)
            ids = [order.run.run_id for order in pack]
            facts = {"store": self._store_name, "worker_config": worker_config, "workers": workers}
            return facts | {"pack": ids, "orders": new}

        # On a cluster, trials that wait for room are what makes an autoscaler add nodes.
        limit = self.slots_up if self._is_ours else self.slots.limit
        at_once = limit or self._most_slots + _WAITING_TRIALS
        return TuneThread(scheduler, config_of, self.slots, at_once, self._scratch)
