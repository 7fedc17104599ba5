"""The nodes of the Ray that this process has joined: what they offer, and whose code they run."""

import importlib
import time
from collections.abc import Callable
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError, RuntimeEnvSetupError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from groksweep.cluster.errors import SweepError
from groksweep.cluster.machines.autoscaler import autoscaler_report, capacity, limits
from groksweep.cluster.machines.slots import USUAL_PATIENCE, Capacity, Machines
from groksweep.cluster.machines.version import code_hash, mismatch
from groksweep.trainables.errors import InputError

_LOOK_SECONDS = 2.0
_FIRST_CHECK_SECONDS = 60.0
_FIRST_REPORT_SECONDS, _REPORT_SECONDS = 60.0, 300.0
_UNSEEN_GPUS = 8
"""How many the runs are shared out for, where the autoscaler's limit cannot be read."""


class Nodes:
    def __init__(self, *, is_ours: bool, patience: float = USUAL_PATIENCE) -> None:
        """`is_ours`: this process started the one node, which then needs no watching."""
        self._is_ours = is_ours
        self._patience = patience
        self._waiting_since: float | None = None
        self._report_at = _FIRST_REPORT_SECONDS
        self._checked: set[str] = set()
        self._probes: dict[Any, str] = {}
        self._looked_at = 0.0
        self.alive: list[Capacity] = []
        self._look()
        self._read_probes(_FIRST_CHECK_SECONDS)

    def largest(self, machines: Machines, tell: Callable[[str], None]) -> list[Capacity]:
        """The nodes that are up, or else all that an autoscaler may start, if that is more.

        While it is open whether GPUs will come, this waits or refuses: to go by the nodes that are
        up would put the study on the head's CPU.
        """
        if self._is_ours:
            return self.alive
        ahead = limits(ray.get_runtime_context().gcs_address)
        self._await_machines(ahead.listed_machines, machines, tell)
        # Machines that are still being set up are taken to be like the best that is up.
        late = [max(self.alive, key=_rank)] * (ahead.listed_machines - len(self.alive))
        nodes = max(self.alive + late, list(ahead.largest), key=lambda n: _rank(Capacity.of(n)))
        if _suffice(nodes, machines):
            return nodes
        if ahead.without_cores and machines.device != "cpu":
            raise InputError(
                f"The autoscaler cannot start the node type {ahead.without_cores!r} for a run, "
                "which needs a core beside its GPU. Add the count of CPUs to its `resources` in "
                "the cluster's YAML and run `ray up` again, or use --device cpu."
            )
        if not ahead.is_hidden:
            return nodes
        if machines.device == "auto":
            raise InputError(
                "No GPU is up, and KubeRay does not tell whether it can add one. "
                "Use --device cuda to ask for GPUs and wait, or --device cpu."
            )
        cores = machines.threads * (machines.runs_per_gpu or machines.usual_sharers)
        return nodes + [Capacity(cores, gpus=1)] * (machines.workers or _UNSEEN_GPUS)

    def update(self) -> None:
        """Notice nodes that have come or gone.

        Raises:
            SweepError: if one of them has another groksweep.
        """
        if not self._is_ours and time.monotonic() - self._looked_at > _LOOK_SECONDS:
            self._look()
            self._read_probes(0)

    def note_wait(self, *, is_waiting: bool) -> list[str]:
        """Return what to tell now, while there is work and no node for it.

        Raises:
            SweepError: once that has lasted too long. The head costs money meanwhile.
        """
        if not is_waiting:
            self._waiting_since, self._report_at = None, _FIRST_REPORT_SECONDS
            return []
        self._waiting_since = self._waiting_since or time.monotonic()
        waited = time.monotonic() - self._waiting_since
        if waited < min(self._report_at, self._patience):
            return []
        report = autoscaler_report(ray.get_runtime_context().gcs_address)
        if waited >= self._patience:
            raise SweepError(
                f"No node to train on has come in {self._patience / 60:.3g} min. {report}\n"
                "A new cloud account's quota for GPUs is often 0. Raise it, or wait longer with "
                "--wait. The cluster is still up, and the same command goes on."
            )
        self._report_at = waited + _REPORT_SECONDS
        return [f"Still waiting for a node, for up to {self._patience / 60:.3g} min. {report}"]

    def _await_machines(self, listed: int, machines: Machines, tell: Callable[[str], None]) -> None:
        told = 0
        while (up := len(self.alive)) < listed and not _suffice(self.alive, machines):
            if up != told:
                told = up
                hint = " To start on CPUs, use --device cpu." if machines.device != "cpu" else ""
                tell(
                    f"Waiting for the cluster's machines, which may have GPUs: {up} of {listed} "
                    f"are up. `ray monitor` shows how their setup goes.{hint}"
                )
            for notice in self.note_wait(is_waiting=True):
                tell(notice)
            time.sleep(_LOOK_SECONDS)
            self.update()
        self.note_wait(is_waiting=False)

    def _look(self) -> None:
        self._looked_at = time.monotonic()
        nodes = [node for node in ray.nodes() if node["Alive"]]
        offers = (node["Resources"] for node in nodes)
        self.alive = [capacity(one)._replace(memory=int(one.get("memory", 0))) for one in offers]
        for node in nodes:
            if not self._is_ours and node["NodeID"] not in self._checked:
                self._checked.add(node["NodeID"])
                there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
                probe = ray.remote(_probe()).options(num_cpus=0, scheduling_strategy=there)
                name = f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})"
                self._probes[probe.remote()] = name

    def _read_probes(self, seconds: float) -> None:
        if not self._probes:
            return
        answers, _ = ray.wait(list(self._probes), num_returns=len(self._probes), timeout=seconds)
        for answer in answers:
            node = self._probes.pop(answer)
            try:
                theirs = ray.get(answer)
            except (RayTaskError, RuntimeEnvSetupError):
                raise SweepError(mismatch(node, "an older one, or none")) from None
            except RayError:
                continue  # the node has gone
            if theirs != code_hash():
                raise SweepError(mismatch(node, f"code {theirs}"))


def _rank(size: Capacity) -> tuple[int, int]:
    return size.gpus, size.cores


def _suffice(nodes: list[Capacity], machines: Machines) -> bool:
    cores, gpus, _ = Capacity.of([node for node in nodes if node.cores])
    return cores >= machines.threads * (machines.workers or 1) and (
        gpus > 0 or machines.device == "cpu"
    )


def _probe() -> Callable[[], str]:
    # Nested, so that it travels by value and needs nothing of ours to be loaded.
    def read_code_hash() -> str:
        return str(importlib.import_module("groksweep.cluster.machines.version").code_hash())

    return read_code_hash
