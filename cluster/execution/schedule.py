"""Hand a study's runs out as they fall due: a fork after its parent, and seeds look by look."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from groksweep.cluster.execution.store import Order
from groksweep.cluster.storage.deciding import comparisons, needed, standing
from groksweep.cluster.storage.record import StudyRecord
from groksweep.cluster.storage.run_folder import RunFolder
from groksweep.cluster.storage.study_folder import StudyFolder

if TYPE_CHECKING:
    from groksweep.analysis.survival.until_decided import Standing

OnLook = Callable[["Standing", list[str]], None]
"""Gets the new standing, and the ids of the runs that it has made needless."""


class Schedule:
    """Runs go out one look ahead, and seed by seed, so that a slow run leaves no worker idle."""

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
        self._held, self._on_look = list(orders), on_look
        self._runs = {order.run.run_id: order.run for order in orders}
        self._over: set[str] = set()
        self._allowed, self._awaited = set(self._runs), set[str]()
        self._states = {}
        self.standing: Standing | None = None
        if comparisons(record):
            self._states = {state.run.run_id: state for state in folder.states(record)}
            self._look()

    def due(self, returned: Sequence[str]) -> list[Order]:
        """Take back the runs of these ids."""
        self._over.update(returned)
        if self._awaited:
            self._note(returned)
        orders = [order for order in self._held if self._is_due(order.run.run_id)]
        taken = {order.run.run_id for order in orders}
        self._held = [order for order in self._held if order.run.run_id not in taken]
        return orders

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
        found = self.standing = standing(self._record, self._states.values())
        self._allowed = {run.run_id for run in needed(found, self._record, ahead=1)}
        due = (self._states[run.run_id] for run in needed(found, self._record))
        self._awaited = {state.run.run_id for state in due if not state.outcome.finished}
        return found

    def _is_due(self, run_id: str) -> bool:
        if run_id not in self._allowed or run_id not in self._waits:
            return run_id in self._allowed
        leader, point = self._waits[run_id]
        return leader in self._over or bool(point.commit_files())
