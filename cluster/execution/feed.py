"""A searcher for Ray Tune whose trials are the runs that are due: of a search, or on a schedule."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from ray.tune.search import Searcher

from groksweep.cluster.execution.store import Order

Advance = Callable[[Sequence[str]], list[Order]]
"""Given the ids of the runs that have come back, the runs that are due now."""

MAX_LOST_TRIALS = 100
_POLL_SECONDS = 0.5


class Feed(Searcher):
    """Ray's `OptunaSearch` would record a stopped trial's partial value as its result.

    Attributes:
        failure: what `advance` raised, which Tune would bury in an error of its own.
    """

    def __init__(
        self,
        first: list[Order],
        advance: Advance,
        next_pack: Callable[[list[Order]], list[str]],
        *,
        is_known: bool = False,
    ) -> None:
        """With `is_known`, the store has all the runs, which may also fall due by themselves."""
        self._is_known, self._poll_at = is_known, 0.0
        super().__init__(metric="done", mode="max")  # Tune wants both, and we use neither
        self.failure: Exception | None = None
        self._waiting, self._advance, self._next_pack = first, advance, next_pack
        self._packs: dict[str, tuple[Order, ...]] = {}
        self._lost_trials = 0

    def suggest(self, trial_id: str) -> Any:
        if self._is_known and not self._waiting and time.monotonic() >= self._poll_at:
            self._waiting, self._poll_at = self._advance(()), time.monotonic() + _POLL_SECONDS
        if not self._waiting:
            return None if self._packs else Searcher.FINISHED
        pack = self._next_pack(self._waiting)
        orders = self._packs[trial_id] = tuple(o for o in self._waiting if o.run.run_id in pack)
        self._waiting = [order for order in self._waiting if order.run.run_id not in pack]
        return {"pack": pack, "orders": () if self._is_known else orders}

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        orders = self._packs.pop(trial_id)
        self._lost_trials += error
        if self.failure is not None:
            return
        if error and self._lost_trials <= MAX_LOST_TRIALS:
            # Tune gives up on a worker that dies as it starts, and the whole arm would wait for it.
            self._waiting += orders
            return
        try:
            self._waiting += self._advance([order.run.run_id for order in orders])
        except Exception as failure:
            self.failure, self._waiting = failure, []

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its searcher for a restore that we never ask for
