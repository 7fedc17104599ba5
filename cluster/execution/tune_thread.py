"""Hand packs of runs to Ray Tune."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.search import Searcher

from groksweep.cluster.execution.scheduler import Scheduler
from groksweep.cluster.execution.store import Order
from groksweep.cluster.execution.trial import PackTrainable
from groksweep.cluster.machines.slots import Slots

MAX_WORKER_DEATHS = 100
"""Per trial, as spot instances may cost. The store gives up sooner on a run that is stuck."""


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
