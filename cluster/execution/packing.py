"""Share the runs out into the fixed lists that Tune's trials work through."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from groksweep.cluster.machines.slots import MAX_PACK_WIDTH
from groksweep.cluster.storage.record import RunRecord


def packs(
    runs: Sequence[RunRecord], keys: Mapping[str, str | None], slots: int, *, merges: bool = False
) -> list[list[str]]:
    """Group the runs whose arms have one key, in lists short enough that no slot stays empty.

    A run whose arm has no key is a list of its own. A GPU trains packs side by side, so there the
    lists are merged, key after key, into one for each slot.
    """
    by_key = defaultdict(list)
    for run in runs:
        by_key[keys[run.arm]].append(run.run_id)
    alone, groups = by_key.pop(None, []), list(by_key.values())
    if merges and groups:
        groups = [[run_id for group in groups for run_id in group]]
    shared_out = len(groups[0]) if merges and groups else len(runs)
    rounded = math.ceil if merges else math.floor
    longest = min(MAX_PACK_WIDTH, max(1, rounded(shared_out / max(1, slots))))
    fused = [
        group[first::lists]
        for group in groups
        for lists in [math.ceil(len(group) / longest)]
        for first in range(lists)
    ]
    return [*fused, *([run_id] for run_id in alone)]
