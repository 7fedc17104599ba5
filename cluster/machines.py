"""Where a sweep is asked to run, and what can be checked about that before Ray starts."""

import math
import os
import socket
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

import psutil

from trainables.errors import InputError


class Capacity(NamedTuple):
    cores: int
    gpus: int = 0

    @classmethod
    def of(cls, nodes: Sequence["Capacity"]) -> "Capacity":
        return cls(sum(node.cores for node in nodes), sum(node.gpus for node in nodes))


@dataclass(frozen=True)
class Slots:
    """What each run asks Ray for: a core, and on "cuda" its share of a GPU."""

    device: Literal["cpu", "cuda"]
    runs_per_gpu: int = 0
    limit: int | None = None
    """The most runs at once that were asked for. Without it, every node that joins gets work."""

    @property
    def resources(self) -> dict[str, float]:
        if self.device == "cpu":
            return {"CPU": 1}
        # Ray counts in ten-thousandths, and a third rounded up would not fit three times.
        return {"CPU": 1, "GPU": math.floor(10_000 / self.runs_per_gpu) / 10_000}

    def on(self, nodes: Sequence[Capacity]) -> int:
        """How many runs train at once."""
        fitting = sum(
            cores if self.device == "cpu" else min(cores, gpus * self.runs_per_gpu)
            for cores, gpus in nodes
        )
        return min(fitting, self.limit or fitting)


@dataclass(frozen=True)
class Machines:
    address: str | None = None
    """Of a running Ray cluster. None starts a Ray on this machine."""
    workers: int | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    runs_per_gpu: int = 1
    """At most."""

    def check(self) -> None:
        """Refuse at once what Ray would wait for without end."""
        if self.address is None:
            self.slots([this_machine()], runs=1)
        elif self.address != "auto":
            _check_address(self.address)

    def slots(self, nodes: Sequence[Capacity], runs: int) -> Slots:
        where = "this process" if self.address is None else f"the cluster at {self.address}"
        cores, gpus = Capacity.of([node for node in nodes if node.cores])
        if self.device == "cuda" and not gpus:
            raise InputError(f"--device is cuda, but {where} has no GPU. Leave the option out.")
        if cores < 1:
            raise InputError(f"No run can start: {where} offers no CPU. Add a node that has one.")
        if self.workers is not None and self.workers > cores:
            raise InputError(
                f"--workers is {self.workers}, but each needs a core, and {where} may use "
                f"{cores}. Use --workers {cores}, or leave the option out."
            )
        if not gpus or self.device == "cpu":
            return Slots("cpu", limit=self.workers)
        if self.workers is not None:
            return Slots("cuda", math.ceil(min(self.workers, runs or 1) / gpus), self.workers)
        # Ray fills one GPU before it takes the next, so shares must be too large to leave one idle.
        cores_per_gpu = min(node.cores // node.gpus for node in nodes if node.gpus and node.cores)
        return Slots("cuda", max(1, min(self.runs_per_gpu, cores_per_gpu, runs // gpus)))


def this_machine() -> Capacity:
    import torch

    return Capacity(usable_cores(), torch.cuda.device_count())


def chosen_address(option: str | None) -> str | None:
    """With no option, take the cluster that this machine is a node of, if there is one."""
    return None if option == "local" else option or _address_of_own_node()


def usable_cores() -> int:
    """Count the cores within this process's affinity mask and its container's quota."""
    from joblib import cpu_count

    return int(cpu_count())


def _address_of_own_node() -> str | None:
    """`ray start` leaves the address in a file, which outlives a Ray that was killed."""
    temp = os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR") or "/tmp"
    try:
        address = Path(temp, "ray", "ray_current_cluster").read_text().strip()
    except OSError:
        return None
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            is_our_raylet = process.name() == "raylet" and process.uids().real == os.getuid()
            if is_our_raylet and f"--gcs-address={address}" in process.cmdline():
                return address
    return None


def _check_address(address: str) -> None:
    if "://" in address:
        raise InputError(
            f"The Ray address {address} cannot be used: the driver has to run on a node of the "
            "cluster, because it writes the results there. Start it on one, as "
            "`ray submit` and `ray job submit` do."
        )
    try:
        parts = urlsplit(f"//{address}")
        if not parts.hostname or not parts.port:
            raise ValueError("it is not of the form HOST:PORT")
        socket.create_connection((parts.hostname, parts.port), timeout=5).close()
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Ray cluster answers at {address!r}: {getattr(error, 'strerror', None) or error}. "
            "Correct --address or RAY_ADDRESS, or use --address local to run on this machine."
        ) from None
