"""The Tune trainable: it trains a fixed list of runs, and keeps their checkpoints in the store."""

import pickle
import socket
import time
import traceback
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import ray
from ray import tune
from ray.exceptions import RayError

from cluster.atomic import write_atomically
from cluster.store import Assignment
from cluster.version import code_hash
from trainables.allocator import keep_freed_memory
from trainables.cache import cache_folder
from trainables.errors import MachineError

if TYPE_CHECKING:
    from trainables.training import Run

HEARTBEAT_SECONDS = 1.0
"""How long a worker trains between heartbeats, and so how soon it notices Ctrl-C."""
TRAINING_PER_SAVING = 25
"""Train at least this many times as long as the last commit took: saving stays under 5%."""
MAX_SNAPSHOT_BYTES = 64 << 20
"""A worker that holds more than this commits ahead of time."""
_STEP_SECONDS = 300.0
"""Tune's controller serves one result at a time while that worker waits, so it gets few."""
_ANSWER_SECONDS = 0.02


class PackTrainable(tune.Trainable):
    """Its config holds `store` (the actor's name), `pack` (run ids), `device`, `commit_seconds`."""

    _assignment: Assignment | None

    def setup(self, config: dict[str, Any]) -> None:
        keep_freed_memory()
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        # Tune does not retry a failure here, so all that can fail waits for `step`.
        self._waiting = list(new_config["pack"])
        self._store: Any = None
        self._end_attempt()
        return True

    def step(self) -> dict[str, Any]:
        self._store = self._store or ray.get_actor(self.config["store"])
        deadline = time.monotonic() + _STEP_SECONDS
        while self._waiting and time.monotonic() < deadline:
            self._work_on(self._waiting[0])
        return {"done": not self._waiting}

    def _work_on(self, run_id: str) -> None:
        """After an attempt, the store is asked again: it knows whether work is left."""
        worker = socket.gethostname(), code_hash()
        assignment = self._assignment or self._ask("begin", run_id, worker)
        if assignment is None:
            self._waiting.pop(0)
            return
        try:
            if self._train(assignment):
                self._assignment = replace(assignment, checkpoint=None)
                return
        except RayError:
            raise
        except MachineError as error:
            self._ask("abort", f"On {socket.gethostname()}: {error}")
        except Exception:
            self._ask("fail", run_id, assignment.attempt, traceback.format_exc())
            if self.config["device"] == "cuda":
                raise  # a CUDA error spoils the process, so let Tune replace it
        self._end_attempt()

    def _end_attempt(self) -> None:
        self._assignment = None
        self._run: Run | None = None
        self._heartbeat: Any = None

    def _train(self, assignment: Assignment) -> bool:
        """Train for a moment, commit if it is time, and return whether the attempt goes on."""
        record = assignment.run
        if self._run is None:
            self._fetch(assignment.recipe.cached_files)
            start = pickle.loads(assignment.recipe.pickled_start)
            self._run = start(
                record.seed, device=self.config["device"], resume=assignment.checkpoint
            )
            self._commit_at = time.monotonic() + self.config["commit_seconds"]

        self._run.advance(record.stop, min(HEARTBEAT_SECONDS, self.config["commit_seconds"]))
        is_last = record.stop.reached(self._run.progress) or not self._is_wanted(assignment)
        has_room = self._run.trail.snapshot_bytes < MAX_SNAPSHOT_BYTES
        if not is_last and has_room and time.monotonic() < self._commit_at:
            return True

        started = time.monotonic()
        checkpoint, trail = self._run.checkpoint()
        stored = self._ask("commit", record.run_id, assignment.attempt, checkpoint, trail, is_last)
        now = time.monotonic()
        pause = max(self.config["commit_seconds"], TRAINING_PER_SAVING * (now - started))
        self._commit_at = now + pause
        return bool(stored) and not is_last

    def _is_wanted(self, assignment: Assignment) -> bool:
        """Send a heartbeat. A store that is busy with others' commits answers in a later round."""
        assert self._run is not None
        self._heartbeat = self._heartbeat or self._store.heartbeat.remote(
            assignment.run.run_id, assignment.attempt, self._run.progress
        )
        if not ray.wait([self._heartbeat], timeout=_ANSWER_SECONDS)[0]:
            return True
        answer, self._heartbeat = self._heartbeat, None
        return bool(ray.get(answer))

    def _fetch(self, cached_files: tuple[str, ...]) -> None:
        for file in (cache_folder() / name for name in cached_files):
            if not file.exists():
                file.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(file, self._ask("cached_file", file.name))

    def _ask(self, method: str, *arguments: object) -> Any:
        return ray.get(getattr(self._store, method).remote(*arguments))
