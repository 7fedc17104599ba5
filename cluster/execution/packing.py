"""Share the runs out into the fixed lists that Tune's trials work through."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from groksweep.cluster.machines.slots import MAX_PACK_WIDTH
from groksweep.cluster.storage.record import RunRecord


def packs(runs: Sequence[RunRecord], keys: Mapping[str, str | None], slots: int) -> list[list[str]]:
    """Group the runs whose arms have one key, in lists short enough that no slot stays empty.

    A run whose arm has no key is a list of its own.
    """
    groups = defaultdict(list)
    for run in runs:
        groups[keys[run.arm] or run.run_id].append(run.run_id)
    longest = min(MAX_PACK_WIDTH, max(1, len(runs) // max(1, slots)))
    return [
        group[first::lists]
        for group in groups.values()
        for lists in [math.ceil(len(group) / longest)]
        for first in range(lists)
    ]
