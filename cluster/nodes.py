"""The nodes of the Ray that this process has joined: what they offer, and whose code they run."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray
import yaml
from ray.exceptions import RayError, RayTaskError, RuntimeEnvSetupError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cluster.errors import SweepError
from cluster.machines import Capacity
from cluster.version import code_hash, mismatch

_LOOK_SECONDS = 2.0
_FIRST_CHECK_SECONDS = 60.0


class Nodes:
    def __init__(self, *, is_ours: bool) -> None:
        """`is_ours`: this process started the one node, which then needs no watching."""
        self._is_ours = is_ours
        self._checked: set[str] = set()
        self._probes: dict[Any, str] = {}
        self._looked_at = 0.0
        self.alive: list[Capacity] = []
        self._look()
        self._read_probes(_FIRST_CHECK_SECONDS)

    def largest(self) -> list[Capacity]:
        """The nodes that are up, or else all that an autoscaler may start, if that is more."""
        promised = [] if self._is_ours else _autoscaler_limits()
        return max(self.alive, promised, key=lambda nodes: Capacity.of(nodes)[::-1])

    def update(self) -> None:
        """Notice nodes that have come or gone.

        Raises:
            SweepError: if one of them has another groksweep.
        """
        if not self._is_ours and time.monotonic() - self._looked_at > _LOOK_SECONDS:
            self._look()
            self._read_probes(0)

    def _look(self) -> None:
        self._looked_at = time.monotonic()
        nodes = [node for node in ray.nodes() if node["Alive"]]
        self.alive = [_capacity(node["Resources"]) for node in nodes]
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


def _probe() -> Callable[[], str]:
    # Nested, so that it travels by value and needs nothing of ours to be loaded.
    def read_code_hash() -> str:
        from cluster.version import code_hash

        return code_hash()

    return read_code_hash


def _autoscaler_limits() -> list[Capacity]:
    """Ask the autoscaler, as KubeRay's allows, or else read the launcher's configuration."""
    from ray._private.state import state  # Ray has no public way to ask

    if (limits := state.get_max_resources_from_cluster_config()) and any(limits.values()):
        return [_capacity(limits)]
    try:
        config = yaml.safe_load((Path.home() / "ray_bootstrap_config.yaml").read_text())
        return [
            _capacity(kind.get("resources") or {})
            for name, kind in config["available_node_types"].items()
            for _ in range(
                min(kind.get("max_workers", config["max_workers"]), config["max_workers"])
                + (name == config["head_node_type"])
            )
        ]
    except (OSError, yaml.YAMLError, KeyError, TypeError):
        return []


def _capacity(resources: dict[str, Any]) -> Capacity:
    return Capacity(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)))
