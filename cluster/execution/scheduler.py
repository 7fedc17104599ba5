"""Which runs each worker gets next. A policy says which are due. Nothing here knows Ray."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from groksweep.cluster.execution.messages import Order
from groksweep.cluster.machines.slots import MAX_PACK_WIDTH
from groksweep.cluster.storage.run_folder import RunFolder
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.cluster.views.deciding import comparisons, needed, standing
from groksweep.trainables.record.study import StudyRecord

if TYPE_CHECKING:
    from groksweep.analysis.inference.verdicts import Standing

Policy = Callable[[Sequence[str]], list[Order]]
"""Given the ids of the runs that have come back, it returns the runs that have fallen due."""
OnLook = Callable[["Standing", list[str]], None]
"""Gets the new standing, and the ids of the runs that it has made needless."""

MAX_LOST_TRIALS = 100
_POLL_SECONDS = 0.5


class Scheduler:
    """Each run is packed once, together with all that fell due while other packs were waiting.

    Attributes:
        failure: what the policy raised, which Tune would bury in an error of its own.
    """

    def __init__(self, policy: Policy, pack: Callable[[list[Order]], list[list[Order]]]) -> None:
        self.failure: Exception | None = None
        self._policy, self._pack = policy, pack
        self._unpacked = policy(())
        self._packs: deque[list[Order]] = deque()
        self._out = self._lost = 0
        self._poll_at = 0.0

    @property
    def is_finished(self) -> bool:
        return not (self._unpacked or self._packs or self._out)

    def next_pack(self) -> list[Order] | None:
        """None if nothing is due now."""
        # A fork falls due when its parent passes its age, of which no worker tells us.
        if not (self._packs or self._unpacked) and time.monotonic() >= self._poll_at:
            self._ask_the_policy(())
            self._poll_at = time.monotonic() + _POLL_SECONDS
        if not self._packs and self._unpacked:
            self._packs, self._unpacked = deque(self._pack(self._unpacked)), []
        if not self._packs:
            return None
        self._out += 1
        return self._packs.popleft()

    def take_back(self, pack: list[Order], *, is_lost: bool = False) -> None:
        """A pack is lost if Tune has given up on its worker, as on one that dies as it starts."""
        self._out -= 1
        self._lost += is_lost
        if is_lost and self._lost <= MAX_LOST_TRIALS and self.failure is None:
            self._unpacked += pack
        else:
            self._ask_the_policy([order.run.run_id for order in pack])

    def _ask_the_policy(self, returned: Sequence[str]) -> None:
        try:
            if self.failure is None:
                self._unpacked += self._policy(returned)
        except Exception as failure:
            self.failure, self._unpacked, self._packs = failure, [], deque()


def packs(orders: Sequence[Order], slots: int, *, merges: bool = False) -> list[list[Order]]:
    """Group the runs whose arms have one key, in lists short enough that no slot stays empty.

    A run whose arm has no key is a list of its own. A GPU trains packs side by side, so there the
    lists are merged, key after key, into one for each slot.
    """
    by_key = defaultdict(list)
    for order in orders:
        by_key[order.recipe.pack_key].append(order)
    alone, groups = by_key.pop(None, []), list(by_key.values())
    if merges and groups:
        groups = [[order for group in groups for order in group]]
        longest = math.ceil(len(groups[0]) / max(1, slots))
    else:
        longest = len(orders) // max(1, slots)
    longest = min(MAX_PACK_WIDTH, max(1, longest))
    fused = []
    for group in groups:
        lists = math.ceil(len(group) / longest)
        fused += [group[first::lists] for first in range(lists)]
    return fused + [[order] for order in alone]


class StudyPolicy:
    """A study's runs are due at once, but a fork after its parent, and seeds look by look.

    Runs go out one look ahead, and seed by seed, so that a slow run leaves no worker idle.
    """

    def __init__(
        self,
        folder: StudyFolder,
        record: StudyRecord,
        orders: Sequence[Order],
        waits: Mapping[str, tuple[str, RunFolder]],
        on_look: OnLook,
    ) -> None:
        """`waits` has, by the id of a fork, the run that makes its start, and where."""
        self._folder, self._record, self._waits = folder.live(), record, waits
        self._on_look = on_look
        self._runs = {order.run.run_id: order.run for order in orders}
        self._held = {order.run.run_id: order for order in orders}
        self._to_check = list(self._held)
        """The held runs that may have fallen due since the last call."""
        self._forks_of = defaultdict(list)
        for fork, (leader, _) in waits.items():
            self._forks_of[leader].append(fork)
        self._out: set[str] = set()
        self._over: set[str] = set()
        self._allowed, self._awaited = set(self._runs), set[str]()
        self._states = {}
        if orders and comparisons(record):
            self._states = {state.run.run_id: state for state in folder.states(record)}
            on_look(self._look(), [])

    def __call__(self, returned: Sequence[str]) -> list[Order]:
        self._out.difference_update(returned)
        self._over.update(returned)
        if self._awaited:
            self._note(returned)
        for leader in returned or sorted(self._out):
            self._to_check += self._forks_of.get(leader, ())
        due = [self._held.pop(one) for one in self._to_check if self._is_due(one)]
        self._to_check = []
        self._out.update(order.run.run_id for order in due)
        return due

    def _note(self, returned: Sequence[str]) -> None:
        for run_id in returned:
            state = self._folder.state(self._record, self._runs[run_id])
            self._states[run_id] = state
            if state.outcome.finished:
                self._awaited.discard(run_id)
        if not self._awaited:
            found = self._look()
            possible = {run.run_id for run in needed(found, self._record, ahead=len(found.looks))}
            needless = [run_id for run_id in self._runs if run_id not in possible]
            self._over.update(needless)
            self._on_look(found, needless)

    def _look(self) -> "Standing":
        found = standing(self._folder, self._record, list(self._states.values()))
        self._allowed = {run.run_id for run in needed(found, self._record, ahead=1)}
        due = (self._states[run.run_id] for run in needed(found, self._record))
        self._awaited = {state.run.run_id for state in due if not state.outcome.finished}
        self._to_check = list(self._held)
        return found

    def _is_due(self, run_id: str) -> bool:
        if run_id not in self._held or run_id not in self._allowed:
            return False
        if run_id not in self._waits:
            return True
        leader, point = self._waits[run_id]
        return leader in self._over or bool(point.commit_files())
