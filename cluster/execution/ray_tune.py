"""Ray Tune's side of a sweep: the scheduler as its searcher, and a `Worker` as its trainable."""

import threading
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.search import Searcher

from groksweep.cluster.execution.messages import Heartbeat, Order
from groksweep.cluster.execution.scheduler import Scheduler
from groksweep.cluster.execution.worker import Worker
from groksweep.cluster.machines.gpus import prepare_worker
from groksweep.cluster.machines.slots import Slots
from groksweep.trainables.numerics.allocator import keep_freed_memory

MAX_WORKER_DEATHS = 100
"""Per trial, as spot instances may cost. The store gives up sooner on a run that is stuck."""
_STEP_SECONDS = 300.0
"""Tune's controller serves one result at a time while that worker waits, so it gets few."""
_ANSWER_SECONDS = 0.005
_HEARTBEATS_PER_SECOND = 200
"""From all workers together. Each takes most of a millisecond of the store's one core."""
_LONGEST_SILENCE_SECONDS = 5.0


class TuneThread(threading.Thread):
    """Runs Tune beside the main thread, which stays free for signals and the display.

    Attributes:
        errors: the runs of trials that Tune gave up on, each with the reason.
        failure: what ended Tune itself, if anything did.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        config_of: Callable[[list[Order]], dict[str, Any]],
        slots: Slots,
        at_once: int,
        scratch: Path,
    ) -> None:
        """`config_of` makes a trial's config from its pack."""
        super().__init__(name="tune", daemon=True)
        self.errors: dict[str, str] = {}
        self.failure: BaseException | None = None
        self._stopper = _Switch()
        self._scheduler = scheduler
        self._tuner = tune.Tuner(
            tune.with_resources(PackTrainable, slots.resources),
            tune_config=tune.TuneConfig(
                search_alg=_Feed(scheduler, config_of),
                num_samples=-1,
                reuse_actors=True,
                max_concurrent_trials=at_once,
                trial_dirname_creator=lambda trial: str(trial.trial_id),
            ),
            run_config=tune.RunConfig(
                name="tune",
                storage_path=str(scratch),
                verbose=0,
                stop=self._stopper,
                failure_config=tune.FailureConfig(max_failures=MAX_WORKER_DEATHS),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        )

    def run(self) -> None:
        if self._scheduler.is_finished:
            return
        try:
            results = self._tuner.fit()
            for result in (results[index] for index in range(len(results))):
                if result.error is not None and result.config is not None:
                    self.errors |= dict.fromkeys(result.config["pack"], str(result.error))
        except BaseException as error:
            self.failure = error

    def stop(self) -> None:
        self._stopper.is_on = True


class _Feed(Searcher):
    """The scheduler, as Tune's searcher."""

    def __init__(
        self, scheduler: Scheduler, config_of: Callable[[list[Order]], dict[str, Any]]
    ) -> None:
        super().__init__(metric="done", mode="max")  # Tune wants both, and we use neither
        self._scheduler, self._config_of = scheduler, config_of
        self._packs: dict[str, list[Order]] = {}

    def suggest(self, trial_id: str) -> Any:
        if (pack := self._scheduler.next_pack()) is None:
            return Searcher.FINISHED if self._scheduler.is_finished else None
        self._packs[trial_id] = pack
        return self._config_of(pack)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        self._scheduler.take_back(self._packs.pop(trial_id), is_lost=error)

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its searcher for a restore that we never ask for


class _Switch(tune.Stopper):
    is_on = False

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.is_on


class PackTrainable(tune.Trainable):
    """A `Worker`, with Ray as its way to the store. `WorkerPool.tuning` makes its config."""

    def setup(self, config: dict[str, Any]) -> None:
        keep_freed_memory()
        prepare_worker(config["worker_config"].device)
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        # Tune does not retry a failure here, so all that can fail waits for `step`.
        store = _ActorClient(new_config["store"], new_config["workers"])
        runs, worker_config, orders = (
            new_config[name] for name in ("pack", "worker_config", "orders")
        )
        self._worker = Worker(store, runs, worker_config, orders, scratch=Path(self.logdir))
        return True

    def step(self) -> dict[str, Any]:
        deadline = time.monotonic() + _STEP_SECONDS
        while not self._worker.is_done and time.monotonic() < deadline:
            self._worker.work()
        return {"done": self._worker.is_done}


class _ActorClient:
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
