"""Start follow-up tasks as their runs finish, a bounded number at a time.

The tasks ask Ray for no CPU: Tune's reused actors never give theirs back, so a task that asked for
one would wait until the sweep ends. The bound takes the place of that request.
"""

import re
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import ray
from ray.exceptions import RayError

from groksweep.cluster.execution.recipes import Packed
from groksweep.cluster.follow_ups.tasks import Subject, build_reference, measure_snapshots
from groksweep.cluster.storage.follow_up_folder import FollowUpFolder
from groksweep.cluster.storage.study_folder import RunState, StudyFolder
from groksweep.cluster.views.follow_up_tables import due_follow_ups
from groksweep.trainables.record.progress import Outcome
from groksweep.trainables.record.study import RunRecord, StudyRecord

_SLOTS_PER_FOLLOW_UP = 8
_SNAPSHOTS_PER_TASK = 20
_BYTES_PER_TASK = 64 << 20
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_OPTIONS: dict[str, Any] = {"num_cpus": 0, "scheduling_strategy": "SPREAD", "max_retries": 3}


@dataclass(eq=False)
class _Job:
    folder: FollowUpFolder
    subject: Subject
    waiting: deque[list[int]]
    """The steps of each task that has not been started."""
    reference: Any = None
    """An object reference: the value goes from task to task, and never to the driver."""
    has_reference: bool = False
    running: set[Any] = field(default_factory=set)


class FollowUpQueue:
    """Takes runs in the order in which they finished. Results go to the store, the one writer."""

    def __init__(
        self,
        store: Any,
        folder: StudyFolder,
        record: StudyRecord,
        packed: Mapping[tuple[str, str], Packed],
    ) -> None:
        """`packed` is by the names of the arm and the follow-up."""
        self._store, self._folder, self._record, self._packed = store, folder, record, packed
        self._awaited: dict[str, RunRecord] = {}
        """The runs that still need a slot, by id."""
        self._jobs: list[_Job] = []
        self._running: dict[Any, _Job] = {}
        self._build: Any = ray.remote(build_reference).options(num_returns=2, **_OPTIONS)
        self._measure = ray.remote(measure_snapshots).options(**_OPTIONS)

    def __len__(self) -> int:
        """The tasks that are running or waiting."""
        return sum(len(j.waiting) + len(j.running) + (j.reference is None) for j in self._jobs)

    def add(self, finished: Iterable[RunState], awaited: Iterable[RunRecord] = ()) -> None:
        self._awaited |= {run.run_id: run for run in awaited}
        for folder in due_follow_ups(self._folder, self._record, finished):
            run, commit = folder.state.run, folder.state.commit
            packed = self._packed.get((run.arm, folder.name))
            if packed is None or commit is None or folder.is_complete():
                continue
            steps = folder.missing_steps()
            size = max(1, min(_SNAPSHOTS_PER_TASK, _BYTES_PER_TASK // packed.snapshot_bytes))
            waiting = deque(steps[start : start + size] for start in range(0, len(steps), size))
            ask = partial(_ask, self._store)
            subject = Subject(
                packed.pickled_parts, run.seed, commit.summary, packed.command_folder, ask
            )
            self._jobs.append(_Job(folder, subject, waiting))

    def update(self, changed: Iterable[RunState]) -> None:
        ended = (state for state in changed if state.outcome is not Outcome.PENDING)
        self.add([state for state in ended if self._awaited.pop(state.run.run_id, None)])

    def stop_awaiting(self) -> None:
        """Look in the folders: a store that was restarted has lost its latest news."""
        awaited, self._awaited = self._awaited.values(), {}
        self.add(self._folder.state(self._record, run) for run in awaited)

    def advance(self, slots: int, seconds: float) -> bool:
        """Start what fits, and wait for a result. Return False if no task is running."""
        # One slot in eight is shared with training, and every idle slot is used.
        at_once = max(1, slots // _SLOTS_PER_FOLLOW_UP, slots - len(self._awaited))
        for job in self._jobs:
            if len(self._running) >= at_once:
                break
            if job.reference is None:
                self._start_reference(job)
            while job.has_reference and job.waiting and len(self._running) < at_once:
                weights = self._weights(job, job.waiting.popleft())
                self._track(job, self._measure.remote(job.subject, job.reference, weights))
        if not self._running:
            return False
        ray.wait(list(self._running), timeout=seconds)
        for result in ray.wait(list(self._running), num_returns=len(self._running), timeout=0)[0]:
            self._collect(result)
        return True

    def cancel(self) -> None:
        """On a cluster, the tasks would otherwise hold their cores until the driver has ended."""
        for result in self._running:
            ray.cancel(result, force=True, recursive=False)

    def _start_reference(self, job: _Job) -> None:
        final = self._weights(job, job.folder.steps[-1:])
        job.reference, description = self._build.remote(job.subject, final)
        self._track(job, description)

    def _weights(self, job: _Job, steps: list[int]) -> Any:
        return self._store.weights.remote(job.folder.state, steps)

    def _track(self, job: _Job, result: Any) -> None:
        self._running[result] = job
        job.running.add(result)

    def _collect(self, result: Any) -> None:
        job = self._running.pop(result)
        job.running.remove(result)
        try:
            value = ray.get(result)
        except RayError as error:
            self._store.fail_follow_up.remote(job.folder, _COLOUR.sub("", str(error)))
            if not job.has_reference:
                job.waiting.clear()
        else:
            keep = self._store.keep_measured if job.has_reference else self._store.start_follow_up
            keep.remote(job.folder, value)
            job.has_reference = True
        if not job.waiting and not job.running:
            self._jobs.remove(job)
            self._store.end_follow_up.remote(job.folder.state.run.run_id)


def _ask(store: Any, method: str, *arguments: object) -> Any:
    return ray.get(getattr(store, method).remote(*arguments))
