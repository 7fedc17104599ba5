"""Where a sweep is asked to run, and what can be checked about that before Ray starts."""

import math
import os
import socket
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple
from urllib.parse import urlsplit

import psutil

from groksweep.trainables.errors import InputError

if TYPE_CHECKING:
    from groksweep.cluster.machines.memory import MemoryNeed

MAX_PACK_WIDTH = 256
USUAL_PATIENCE = 30 * 60
START_SECONDS = 20
"""About how long a sweep takes to start and to report."""


class Capacity(NamedTuple):
    cores: int
    gpus: int = 0
    memory: int | None = None
    """The bytes that Ray gives out on a node, if that is known."""

    @classmethod
    def of(cls, nodes: Sequence["Capacity"]) -> "Capacity":
        return cls(sum(node.cores for node in nodes), sum(node.gpus for node in nodes))


@dataclass(frozen=True)
class Slots:
    """What each worker asks Ray for: its cores, and on "cuda" its share of a GPU."""

    device: Literal["cpu", "cuda"]
    workers_per_gpu: int = 0
    limit: int | None = None
    """The most workers that were asked for. Without it, every node that joins gets work."""
    pack_width: int = 1
    """The most runs that a worker fuses."""
    threads: int = 1
    memory: int = 0
    """The bytes that Ray sets aside for each. With 0, it goes by cores alone."""

    @property
    def device_name(self) -> str:
        return "GPU" if self.device == "cuda" else "CPU"

    @property
    def resources(self) -> dict[str, float]:
        if self.device == "cpu":
            return {"CPU": self.threads, **({"memory": self.memory} if self.memory else {})}
        # Ray counts in ten-thousandths, and a third rounded up would not fit three times.
        return {"CPU": self.threads, "GPU": math.floor(10_000 / self.workers_per_gpu) / 10_000}

    def on(self, nodes: Sequence[Capacity]) -> int:
        """How many workers train at once."""
        fitting = sum(
            min(
                cores // self.threads,
                gpus * self.workers_per_gpu if self.device == "cuda" else cores,
                memory // self.memory if memory and self.memory else cores,
            )
            for cores, gpus, memory in nodes
        )
        return min(fitting, self.limit or fitting)


@dataclass(frozen=True)
class Machines:
    address: str | None = None
    """Of a running Ray cluster. None starts a Ray on this machine."""
    workers: int | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    runs_per_gpu: int | None = None
    """At most, in packs or not."""
    pack_width: int | None = None
    usual_sharers: int = 1
    """How many workers share a GPU unless that is asked for."""
    can_all_fuse: bool = False
    threads: int = 1
    deadline: float = math.inf
    """When the sweep is to stop, by `time.monotonic`."""
    save_every: float | None = None
    """In seconds, if that is not left to the checkpoints' size."""
    patience: float = USUAL_PATIENCE
    """The seconds for which it waits for a node to train on."""

    @property
    def may_pack(self) -> bool:
        may_have_gpus = self.device != "cpu" and (self.address or this_machine().gpus)
        return bool(may_have_gpus) or (self.pack_width or 1) > 1

    def with_usable_device(self, tell: Callable[[str], None]) -> "Machines":
        """torch counts a GPU even if the driver or the GPU itself is too old for it."""
        from groksweep.trainables.numerics.determinism import why_gpus_are_unusable

        if self.address or self.device == "cpu" or not (cause := why_gpus_are_unusable()):
            return self
        if self.device == "cuda":
            raise InputError(f"--device is cuda, but {cause} Or use --device cpu.")
        tell(f"The runs train on the CPU, since {cause}")
        return replace(self, device="cpu")

    def check(self) -> None:
        """Refuse at once what Ray would wait for without end."""
        if self.address is None:
            self.slots([this_machine()], runs=1)
        elif self.address != "auto":
            _check_address(self.address)

    def slots(self, nodes: Sequence[Capacity], runs: int) -> Slots:
        where = "this process" if self.address is None else f"the cluster at {self.address}"
        cores, gpus, _ = Capacity.of([node for node in nodes if node.cores])
        if self.device == "cuda" and not gpus:
            raise InputError(f"--device is cuda, but {where} has no GPU. Leave the option out.")
        if cores < 1:
            raise InputError(f"No run can start: {where} offers no CPU. Add a node that has one.")
        if self.threads > (most := max(node.cores for node in nodes)):
            raise InputError(
                f"threads is {self.threads}, but {where} may use {most} cores on one machine. "
                f"Use --set threads={most}."
            )
        fitting = sum(node.cores // self.threads for node in nodes)
        if self.workers is not None and self.workers > fitting:
            each = "a core" if self.threads == 1 else f"{self.threads} cores"
            raise InputError(
                f"--workers is {self.workers}, but each needs {each}, and {where} may use "
                f"{cores}. Use --workers {fitting}, or leave the option out."
            )
        slots = Slots("cpu", 0, self.workers, self.pack_width or 1, self.threads)
        if not gpus or self.device == "cpu":
            return slots
        if self.workers is not None:
            sharers = math.ceil(min(self.workers, runs or 1) / gpus)
        else:
            sharers = self._sharers(nodes, runs // gpus)
        widest = self.runs_per_gpu // sharers if self.runs_per_gpu else MAX_PACK_WIDTH
        width = min(widest, self.pack_width or widest)
        return Slots("cuda", sharers, self.workers, width, self.threads)

    def here(self, runs: int, need: "MemoryNeed") -> tuple[str, int]:
        """The device and the runs at once on this machine, which is all that `plan` can time."""
        nodes = [this_machine()]
        device: Literal["auto", "cpu"] = "cpu" if self.device == "cpu" else "auto"
        slots = replace(self, workers=None, device=device).slots(nodes, runs)
        if self.address is not None:
            return slots.device, self.workers or slots.on(nodes)
        if self.workers is not None:
            slots = replace(self, device=device).slots(nodes, runs)
        return slots.device, need.fitted_here(slots, is_ray_up=False).on(nodes)

    def _sharers(self, nodes: Sequence[Capacity], runs_for_each_gpu: int) -> int:
        if self.can_all_fuse and self.pack_width != 1:
            return 1
        # Ray fills one GPU before it takes the next, so shares must be too large to leave one idle.
        with_gpus = (node for node in nodes if node.gpus and node.cores)
        room = min(node.cores // self.threads // node.gpus for node in with_gpus)
        return max(1, min(self.runs_per_gpu or self.usual_sharers, room, runs_for_each_gpu))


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
    usual = os.environ.get("TMPDIR") if sys.platform == "linux" else None  # as Ray has it
    temp = os.environ.get("RAY_TMPDIR") or usual or "/tmp"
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
