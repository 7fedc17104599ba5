"""The store's decisions on forks: where an attempt starts, where it pauses, and when to give up."""

from dataclasses import replace
from pathlib import Path

from groksweep.cluster.storage.copying import take_over
from groksweep.cluster.storage.fork_points import ForkPoints
from groksweep.cluster.storage.record import RunRecord, StudyRecord
from groksweep.cluster.storage.run_folder import Commit, RunFolder
from groksweep.trainables.progress import Stop


class Forking:
    """A run with state that cannot be saved would start again at each pause, without end."""

    def __init__(self, study: Path, record: StudyRecord) -> None:
        self._record, self._points = record, ForkPoints(study, record)
        self._unsaved_points: set[Path] = set()
        self._started_again: set[str] = set()

    def take_point(self, run: RunRecord, folder: RunFolder, age: int) -> bool:
        """Copy a kept state into the run's folder, if one lies beyond the `age` that it has."""
        found = None if run.run_id in self._started_again else self._points.furthest(run, age)
        return found is not None and take_over(*found, folder)

    def stop_of(self, run: RunRecord, age: int) -> Stop:
        pause = self._points.next_pause(run, age, self._unsaved_points)
        return replace(run.stop, pause=pause) if pause else run.stop

    def is_at_a_fork(self, run: RunRecord, age: int) -> bool:
        """Whether its settings change there."""
        starts = (start for _, start, _ in self._record.arms[run.arm].stretches())
        return age > 0 and age in starts

    def note(self, run: RunRecord, folder: RunFolder, commit: Commit) -> str | None:
        """Keep the commit if a fork wants it. Return why the run cannot go on, if it cannot."""
        self._points.keep(run, folder, commit)
        summary = commit.summary
        if not summary.unsaved or run.stop.ends(summary.progress):
            return None
        if point := self._points.on_the_way(run).get(commit.age):
            self._unsaved_points.add(point.path)
        is_stuck = self.is_at_a_fork(run, commit.age)
        return f"It cannot fork, since a checkpoint lacks {summary.unsaved}." if is_stuck else None

    def may_start_again(self, run: RunRecord, age: int) -> bool:
        """After it could not go on from this age. A fork cannot avoid resuming at its own."""
        is_repeated = run.run_id in self._started_again and self._record.arms[run.arm].fork
        self._started_again.add(run.run_id)
        return not (is_repeated or self.is_at_a_fork(run, age))
