"""The Tune trainable: a `Worker`, with Ray as its line to the store."""

import time
from functools import cached_property
from pathlib import Path
from typing import Any

import ray
from ray import tune

from groksweep.cluster.execution.store import Heartbeat
from groksweep.cluster.execution.worker import Worker
from groksweep.cluster.machines.gpus import prepare_worker
from groksweep.trainables.numerics.allocator import keep_freed_memory

_STEP_SECONDS = 300.0
"""Tune's controller serves one result at a time while that worker waits, so it gets few."""
_ANSWER_SECONDS = 0.005
_HEARTBEATS_PER_SECOND = 200
"""From all workers together. Each takes most of a millisecond of the store's one core."""
_LONGEST_SILENCE_SECONDS = 5.0


class PackTrainable(tune.Trainable):
    """Its config: `store` (the actor's name), `pack` (run ids), `terms`, `workers`, `orders`."""

    def setup(self, config: dict[str, Any]) -> None:
        keep_freed_memory()
        prepare_worker(config["terms"].device)
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        # Tune does not retry a failure here, so all that can fail waits for `step`.
        line = _ActorLine(new_config["store"], new_config["workers"])
        runs, terms, orders = (new_config[name] for name in ("pack", "terms", "orders"))
        self._worker = Worker(line, runs, terms, orders, scratch=Path(self.logdir))
        return True

    def step(self) -> dict[str, Any]:
        deadline = time.monotonic() + _STEP_SECONDS
        while not self._worker.is_done and time.monotonic() < deadline:
            self._worker.work()
        return {"done": self._worker.is_done}


class _ActorLine:
    def __init__(self, name: str, workers: int) -> None:
        self._name = name
        self._pause = min(workers / _HEARTBEATS_PER_SECOND, _LONGEST_SILENCE_SECONDS)
        self._due_at = 0.0
        self._answer: Any = None

    @cached_property
    def _store(self) -> Any:
        return ray.get_actor(self._name)

    def ask(self, method: str, *arguments: object) -> Any:
        return ray.get(getattr(self._store, method).remote(*arguments))

    def unwanted(self, heartbeats: list[Heartbeat]) -> list[str]:
        """A store that is busy with others' commits answers in a later round."""
        if self._answer is None and time.monotonic() >= self._due_at:
            self._due_at = time.monotonic() + self._pause
            self._answer = self._store.heartbeat.remote(heartbeats)
        if self._answer is None or not ray.wait([self._answer], timeout=_ANSWER_SECONDS)[0]:
            return []
        answer, self._answer = self._answer, None
        return list(ray.get(answer))
