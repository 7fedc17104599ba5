"""Which nodes a cluster may yet get. Ray has no call for that, so we read its autoscaler's file."""

import os
import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import yaml

from groksweep.cluster.machines.slots import Capacity


@dataclass(frozen=True)
class AutoscalerLimits:
    """By default, that of a cluster with no autoscaler."""

    largest: tuple[Capacity, ...] = ()
    """The head and the most workers that may be up at once, GPUs first."""
    without_cores: str | None = None
    """A node type with GPUs but no count of CPUs, which is therefore never started for a run."""
    listed_machines: int = 0
    """With the head. The launcher starts them all, and knows nothing of their size."""
    is_hidden: bool = False
    """KubeRay's autoscaler runs in a container of its own, and has no file."""

    @classmethod
    def of(cls, config: dict[str, Any]) -> "AutoscalerLimits":
        kinds, most = config["available_node_types"], config["max_workers"]
        if config["provider"]["type"] == "local":
            return cls(listed_machines=1 + sum(kind["min_workers"] for kind in kinds.values()))
        head, workers, without_cores = config["head_node_type"], [], None
        for name, kind in kinds.items():
            size = capacity(kind.get("resources") or {})
            count = min(most, kind.get("max_workers", 0 if name == head else most))
            if size.cores:
                workers += [size] * count
            elif size.gpus and count:
                without_cores = name
        workers.sort(key=lambda size: (size.gpus, size.cores), reverse=True)
        return cls((capacity(kinds[head].get("resources") or {}), *workers[:most]), without_cores)


def limits(address: str) -> AutoscalerLimits:
    """`address` is the cluster's. Its autoscaler runs on the head, as the driver usually does."""
    if "--no-monitor" in os.environ.get("KUBERAY_GEN_RAY_START_CMD", ""):
        return AutoscalerLimits(is_hidden=True)
    file = _config_file(address)
    with suppress(OSError, yaml.YAMLError, KeyError, TypeError):
        config = (file or Path.home() / "ray_bootstrap_config.yaml").read_text()
        found = AutoscalerLimits.of(yaml.safe_load(config))
        # A machine keeps the launcher's file when it is later used for another cluster.
        return found if file or not found.listed_machines else AutoscalerLimits()
    return AutoscalerLimits()


def autoscaler_report(address: str) -> str:
    """What `ray status` says of nodes that are starting, or have failed to."""
    command = [sys.executable, "-m", "ray.scripts.scripts", "status", f"--address={address}"]
    try:
        status = subprocess.run(command, capture_output=True, text=True, timeout=30).stdout
    except subprocess.TimeoutExpired:
        return "`ray status` does not answer."
    parts = re.findall(r"^(Pending|Recent failures):\n((?: .*\n)+)", status, re.M)
    said = "; ".join(f"{title.lower()}: {' '.join(lines.split())}" for title, lines in parts)
    return f"The autoscaler reports {said}" if said else "No autoscaler reports on this cluster."


def capacity(resources: dict[str, Any]) -> Capacity:
    return Capacity(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)))


def _config_file(address: str) -> Path | None:
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            options = dict(word.split("=", 1) for word in process.cmdline() if "=" in word)
            if options.get("--gcs-address") == address and "--autoscaling-config" in options:
                return Path(process.cwd()) / Path(options["--autoscaling-config"]).expanduser()
    return None
