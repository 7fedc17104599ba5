"""Where forks start, where their parents pause, and the states that are kept for them.

A state lies in `fork_points/COMPUTATION-SEED/AGE/`, as a small run folder. Whichever run comes by
such an age first keeps it, be it the parent or a fork. These only save training: a fork that finds
none trains with its parent's settings up to its age.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from groksweep.cluster.storage.copying import copy_record, take_over
from groksweep.cluster.storage.differences import THRESHOLD
from groksweep.cluster.storage.restart import origin_of
from groksweep.cluster.storage.run_folder import Commit, RunFolder
from groksweep.cluster.storage.trash import FORK_POINTS
from groksweep.trainables.record.progress import Stop
from groksweep.trainables.record.redaction import fingerprint
from groksweep.trainables.record.study import ArmRecord, RunRecord, StudyRecord


class Start(NamedTuple):
    age: int
    waits_for: tuple[str, RunFolder] | None = None
    """The id of the run that will keep this state, and where."""


class _Stretch(NamedTuple):
    arm: ArmRecord
    start: int
    end: float
    key: str
    path: Path
    """Of its points."""


class ForkPoints:
    def __init__(self, study: Path, record: StudyRecord) -> None:
        self._path, self._record = study / FORK_POINTS, record
        forks = (arm.fork for arm in record.arms.values() if arm.fork)
        self._wanted = {(_key(fork.arm, fork.parent), fork.age) for fork in forks}

    def on_the_way(self, run: RunRecord) -> dict[int, RunFolder]:
        """By age: the points that the run comes by, whether or not they are there."""
        found = {
            age: RunFolder(stretch.path / f"{age:09d}")
            for stretch in (self._stretches(run) if self._wanted else ())
            for key, age in self._wanted
            if key == stretch.key and stretch.start < age <= stretch.end
        }
        return dict(sorted(found.items()))

    def next_pause(self, run: RunRecord, age: int, given_up: Iterable[Path] = ()) -> int | None:
        """Where its settings change, or where it has a state to keep."""
        forks = {start for _, start, _ in self._record.arms[run.arm].stretches()}
        for later, point in self.on_the_way(run).items():
            is_lacking = not (point.commit_files() or point.path in given_up)
            if later > age and (later in forks or is_lacking):
                return later
        return min((one for one in forks if one > age), default=None)

    def keep(self, run: RunRecord, source: RunFolder, commit: Commit) -> None:
        """At a point, or where the run has ended before one: its forks end there too."""
        progress, points = commit.summary.progress, self.on_the_way(run)
        # A run that diverges at its start has nothing to hand on: its forks do so by themselves.
        has_ended = run.stop.ends(progress) and any(age > progress.age > 0 for age in points)
        if has_ended or (progress.age in points and not commit.summary.unsaved):
            stretch = next(one for one in self._stretches(run) if one.start < progress.age)
            if not (point := RunFolder(stretch.path / f"{progress.age:09d}")).commit_files():
                copy_record(source, commit, point)

    def furthest(self, run: RunRecord, after: int) -> tuple[RunFolder, Commit] | None:
        """The best start for a fork, if one lies beyond this age."""
        events, horizon = self._record.arms[run.arm].events, run.stop.horizon
        for _, point, kept in self.kept_for(run, after):
            commit = point.watched(kept, events)
            progress = commit.summary.progress
            has_ended = run.stop.ends(progress) and commit.summary.holds_for(horizon)
            is_usable = has_ended or origin_of(point, events, horizon).commit
            if is_usable and progress.age <= run.stop.last_age(progress):
                return point, commit
        return None

    def kept_for(
        self, run: RunRecord, after: int = 0
    ) -> Iterator[tuple[ArmRecord, RunFolder, Commit]]:
        """The points that a fork could start from, latest first, each with the arm that made it."""
        for arm, start, end, _, path in list(self._stretches(run))[1:]:
            for point in map(RunFolder, sorted(path.glob("[0-9]*"), reverse=True)):
                is_ahead = max(start, after) < int(point.path.name) <= end
                if is_ahead and (commit := point.latest_commit()):
                    yield arm, point, commit

    def of_its_fork(self, run: RunRecord) -> RunFolder | None:
        return self.on_the_way(run).get(self._fork_age(run))

    def starts(self, runs: Iterable[RunRecord], ages: Mapping[str, int]) -> dict[str, Start]:
        """By run id, so that each stretch is trained once. `ages` are those that the runs have."""
        promised: dict[Path, str] = {}
        starts = {}
        for run in sorted(runs, key=self._fork_age):
            start, points = Start(ages[run.run_id]), self.on_the_way(run)
            for age, point in points.items():
                is_coming = point.path in promised
                if start.age < age <= self._fork_age(run) and (is_coming or point.commit_files()):
                    start = Start(age, (promised[point.path], point) if is_coming else None)
            for age, point in points.items():
                if age > start.age and not point.commit_files():
                    promised.setdefault(point.path, run.run_id)
            starts[run.run_id] = start
        return starts

    def _fork_age(self, run: RunRecord) -> int:
        return self._record.arms[run.arm].fork_age

    def _stretches(self, run: RunRecord) -> Iterator[_Stretch]:
        name = run.arm
        for arm, start, end in self._record.arms[name].stretches():
            key, horizon = _key(name, arm), f"-{run.stop.horizon}" if arm.depends_on_horizon else ""
            yield _Stretch(arm, start, end, key, self._path / f"{key}-{run.seed}{horizon}")
            name = arm.fork.arm if arm.fork else name


def _key(name: str, arm: ArmRecord) -> str:
    """Two arms of own code may differ in a way that nothing here shows, so their names count."""
    settings = {setting: value for setting, value in arm.settings.items() if setting != THRESHOLD}
    before = arm.fork and [arm.fork.age, _key(arm.fork.arm, arm.fork.parent)]
    code = arm.fingerprint + (name if arm.code or arm.other_code else "")
    return fingerprint(json.dumps([settings, code, arm.has_kappa, before], sort_keys=True))


class Forking:
    """The store's side of forks: it hands out kept states, pauses runs, and keeps new states.

    It notes which state could not be saved, or such a run would start again at each pause.
    """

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
