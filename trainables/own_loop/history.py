"""A loop's rows, folded into its progress only when that could stop it, or is asked for.

After a step of training, Python runs from cold caches. Folding each row at once would take 1% of
a step of 10 ms.
"""

from dataclasses import replace
from itertools import pairwise

from groksweep.trainables.record.events import Event
from groksweep.trainables.record.progress import DIVERGED, Progress, Row, Stop


class History:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._step = progress.step
        self._unfolded: list[Row] = []
        self._awaited: list[Event] = []
        self._rests_at = 0
        """Unless an awaited event holds before."""

    @property
    def progress(self) -> Progress:
        for row, later in pairwise([*self._unfolded, None]):
            if row and not (later and self._adds_nothing(row, later)):
                self._progress = self._progress.after(row)
        self._unfolded = []
        if self._progress.step != self._step:
            self._progress = replace(self._progress, epoch=self._step, step=self._step)
        return self._progress

    def _adds_nothing(self, row: Row, later: Row) -> bool:
        """As most rows do: no event moves, and the next one has newer values of all its names."""
        if not row.keys() <= later.keys() or "kappa" in row:
            return False
        step, progress = int(row["step"]), self._progress
        sightings = filter(None, (*progress.sightings, progress.memorizing))
        return all(one.after(row, step, has_diverged=False) is one for one in sightings)

    def move_to(self, step: int, row: Row | None = None) -> None:
        self._step = step
        if row:
            self._unfolded.append(row)
            for event in self._awaited:
                if event.measure in row and event.holds(row[event.measure]):
                    self._rests_at = 0
            if DIVERGED in row:
                self._rests_at = 0

    def note_return(self) -> None:
        self._progress = replace(self.progress, has_returned=True)

    def rest_by(self, step: int, stop: Stop) -> int | None:
        """The age at which training stops, if it is known to be `step` or before."""
        if step < self._rests_at:
            return None
        progress = self.progress
        self._awaited = progress.unconfirmed
        self._rests_at = progress.diverged_at or stop.next_rest(progress)
        return self._rests_at if self._rests_at <= step else None
