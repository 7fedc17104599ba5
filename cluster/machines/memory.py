"""Refuse runs that no machine can hold, and start side by side only those that fit together."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
import torch
from rich.filesize import decimal

from groksweep.cluster.machines.slots import Capacity, Machines, Slots
from groksweep.trainables.config.run_settings import RunSettings
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.errors import InputError
from groksweep.trainables.probe import probe, stand_ins

WORKER_BYTES = 500_000_000
"""Python, torch and Ray in a worker, with the freed memory that it keeps."""
RAY_BYTES = 700_000_000
"""What a local Ray, the store and MLflow add to the driver."""
_MARGIN = 1.2
"""For what operators allocate inside, and the allocator's gaps, which the estimate cannot see."""
_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_GROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}
"""By controller, which version 2 leaves unnamed: the limit, the use, and what can be reclaimed."""


@dataclass(frozen=True)
class MemoryNeed:
    arms: Mapping[str, RunSettings]
    tensors: Mapping[str, int]
    """The bytes of a run, by arm. They are 0 where they are not known, as for a loop."""

    @classmethod
    def of(cls, arms: Mapping[str, RunSettings]) -> "MemoryNeed":
        tensors = {}
        for arm in dict.fromkeys(stand_ins(arms).values()):
            # Own code that fails is reported with its line by its check, or by its run.
            with suppress(Exception):
                tensors[arm] = _tensor_bytes(arms[arm])
        return cls(arms, tensors)

    @property
    def most(self) -> int:
        """Of the tensors of any one run."""
        return max(self.tensors.values(), default=0)

    def require_room(self, machines: Machines) -> None:
        """Before Ray starts. A cluster's nodes are known only once it is joined."""
        if refusal := self.refusal_here(machines):
            raise refusal

    def refusal_here(self, machines: Machines) -> InputError | None:
        if machines.address is not None or not self._is_large:
            return None
        if machines.here(1, self)[0] == "cuda":
            return self._refusal(_gpu_bytes(), "this machine's GPU has", beside=0)
        return self._refusal(free_memory() - RAY_BYTES, "this machine has", beside=WORKER_BYTES)

    def fitted_here(self, slots: Slots, *, is_ray_up: bool) -> Slots:
        if slots.device == "cuda":
            sharers = max(1, _gpu_bytes() // self.most) if self._is_large else slots.workers_per_gpu
            return replace(slots, workers_per_gpu=min(sharers, slots.workers_per_gpu))
        room = free_memory() - (0 if is_ray_up else RAY_BYTES)
        slots = self._narrowed(slots, room)
        fitting = max(1, room // self._worker_bytes(slots))
        return replace(slots, limit=min(fitting, slots.limit or fitting))

    def fitted_to_nodes(self, slots: Slots, nodes: Sequence[Capacity], *, can_grow: bool) -> Slots:
        """Go by what Ray says of the nodes that are up, and let it place the workers."""
        sizes = [node.memory for node in nodes if node.cores >= slots.threads and node.memory]
        if slots.device == "cuda" or not sizes or not self._is_large:
            return slots
        if refusal := self._refusal(max(sizes), "the cluster's largest node has", WORKER_BYTES):
            if can_grow:
                return slots  # a larger node may come, and Ray would wait without end if none does
            raise refusal
        slots = self._narrowed(slots, max(sizes))
        return replace(slots, memory=self._worker_bytes(slots))

    @property
    def _is_large(self) -> bool:
        """A smaller run is never refused: no setting would help it much."""
        return self.most > WORKER_BYTES

    def _worker_bytes(self, slots: Slots) -> int:
        return WORKER_BYTES + slots.pack_width * self.most

    def _narrowed(self, slots: Slots, room: int) -> Slots:
        fitting = max(1, (room - WORKER_BYTES) // max(1, self.most))
        return replace(slots, pack_width=min(fitting, slots.pack_width))

    def _refusal(self, room: int, where: str, beside: int) -> InputError | None:
        if beside + self.most <= room:
            return None
        too_large = [arm for arm, size in self.tensors.items() if beside + size > room]
        parts = [_fitting_part(self.arms[a], self.tensors[a], room - beside) for a in too_large]
        way_out = (
            f"Use --set micro_batch_size={min(parts)}, which fits: a batch's gradient is then "
            "added up over parts of that size."
            if all(parts)
            else "No micro_batch_size makes it fit. Use a smaller model, or more memory."
        )
        return InputError(
            f"A run of the arm {max(too_large, key=self.tensors.__getitem__)!r} needs about "
            f"{decimal(beside + self.most)} of memory, and {where} {decimal(max(0, room))} for "
            f"it. {way_out}"
        )


def _tensor_bytes(settings: RunSettings) -> int:
    return round(_MARGIN * probe(settings).memory)


def _fitting_part(settings: RunSettings, size: int, room: int) -> int:
    """A power of two that fits, or 0. It leaves room to spare if it can: free memory varies."""
    if not isinstance(settings, Settings):
        return 0
    rows = min(settings.batch_size, settings.task.train_size, settings.micro_batch_size or 2**62)
    part = 1 << max(1, rows * max(0, room) // (2 * size)).bit_length() >> 1
    while part and _tensor_bytes(replace(settings, micro_batch_size=part)) > room:
        part //= 4 if part >= 4 else 2
    return part


def _gpu_bytes() -> int:
    return int(torch.cuda.get_device_properties(0).total_memory)


def free_memory() -> int:
    """In bytes. psutil sees only the machine, and Ray no limit that Slurm or systemd has set."""
    return max(0, min([psutil.virtual_memory().available, *_free_in_groups()]))


def _free_in_groups() -> Iterator[int]:
    lines = _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else []
    for _, controller, path in (line.split(":", 2) for line in lines):
        if controller not in _GROUP_FILES:
            continue
        limit, used, cache = _GROUP_FILES[controller]
        own = Path(path.lstrip("/"))
        for group in (_GROUPS / controller / part for part in (own, *own.parents)):
            with suppress(OSError, ValueError):  # no such group here, or its limit is "max"
                free = int((group / limit).read_text()) - int((group / used).read_text())
                stats = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
                yield free + int(stats.get(cache, 0))
