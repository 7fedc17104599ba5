"""The Tune trainable: it trains a fixed list of runs, and keeps their checkpoints in the store."""

import pickle
import time
import traceback
from dataclasses import replace
from typing import Any

import ray
from ray import tune
from ray.exceptions import RayError

from cluster.atomic import write_atomically
from cluster.store import Assignment
from trainables.allocator import keep_freed_memory
from trainables.cache import cache_folder
from trainables.training import Run

STEP_SECONDS = 1.0
"""How long a worker trains between heartbeats, and so how soon it notices Ctrl-C."""
TRAINING_PER_SAVING = 25
"""Train at least this many times as long as the last commit took: saving stays under 5%."""
MAX_SNAPSHOT_BYTES = 64 << 20
"""A worker that holds more than this commits ahead of time."""


class PackTrainable(tune.Trainable):
    """Its config holds `store` (the actor's name), `pack` (run ids), `device`, `commit_seconds`."""

    def setup(self, config: dict[str, Any]) -> None:
        keep_freed_memory()
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        # Tune does not retry a failure here, so all that can fail waits for `step`.
        self._waiting = list(new_config["pack"])
        self._store: Any = None
        self._assignment: Assignment | None = None
        self._run: Run | None = None
        return True

    def step(self) -> dict[str, Any]:
        self._store = self._store or ray.get_actor(self.config["store"])
        run_id = self._waiting[0]
        assignment = self._assignment or self._ask("begin", run_id)
        if assignment is None:
            self._waiting.pop(0)
            return {"done": not self._waiting}

        try:
            goes_on = self._train(assignment)
        except RayError:
            raise
        except Exception:
            self._ask("fail", run_id, assignment.attempt, traceback.format_exc())
            if self.config["device"] == "cuda":
                raise  # a CUDA error spoils the process, so let Tune replace it
            goes_on = False
        # After an attempt, the next step asks the store again: it knows whether work is left.
        self._assignment = replace(assignment, checkpoint=None) if goes_on else None
        self._run = self._run if goes_on else None
        return {"done": False}

    def _train(self, assignment: Assignment) -> bool:
        """Train for a moment, commit if it is time, and return whether the attempt goes on."""
        record = assignment.run
        if self._run is None:
            settings = pickle.loads(assignment.pickled_settings)
            self._fetch(settings.task.cached_files())
            self._run = Run(
                settings, record.seed, device=self.config["device"], resume=assignment.checkpoint
            )
            self._commit_at = time.monotonic() + self.config["commit_seconds"]

        self._run.advance(record.stop, min(STEP_SECONDS, self.config["commit_seconds"]))
        wanted = self._ask("heartbeat", record.run_id, assignment.attempt, self._run.progress)
        is_last = not wanted or record.stop.reached(self._run.progress)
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

    def _fetch(self, cached_files: tuple[str, ...]) -> None:
        for file in (cache_folder() / name for name in cached_files):
            if not file.exists():
                file.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(file, self._ask("cached_file", file.name))

    def _ask(self, method: str, *arguments: object) -> Any:
        return ray.get(getattr(self._store, method).remote(*arguments))
