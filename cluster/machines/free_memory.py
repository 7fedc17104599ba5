"""The memory that this process and its children may still take."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}
"""By controller, which version 2 leaves unnamed: the limit, the use, and what can be reclaimed."""


def free_memory() -> int:
    """In bytes. psutil sees only the machine, and Ray no limit that Slurm or systemd has set."""
    return max(0, min([psutil.virtual_memory().available, *_free_in_groups()]))


def _free_in_groups() -> Iterator[int]:
    lines = _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else []
    for _, controller, path in (line.split(":", 2) for line in lines):
        if controller not in _FILES:
            continue
        limit, used, cache = _FILES[controller]
        own = Path(path.lstrip("/"))
        for group in (_GROUPS / controller / part for part in (own, *own.parents)):
            with suppress(OSError, ValueError):  # no such group here, or its limit is "max"
                free = int((group / limit).read_text()) - int((group / used).read_text())
                stats = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
                yield free + int(stats.get(cache, 0))
