"""Hand packs of runs to Ray Tune."""

import threading
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.search import Searcher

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
        config: dict[str, Any] | None,
        slots: Slots,
        at_once: int | None,
        scratch: Path,
        searcher: Searcher | None = None,
    ) -> None:
        """Without a `config` there is nothing to train."""
        super().__init__(name="tune", daemon=True)
        self.errors: dict[str, str] = {}
        self.failure: BaseException | None = None
        self._stopper = _Switch()
        self._has_packs = config is not None
        self._tuner = tune.Tuner(
            tune.with_resources(PackTrainable, slots.resources),
            param_space=config,
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                num_samples=1 if searcher is None else -1,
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
        if not self._has_packs:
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


class _Switch(tune.Stopper):
    is_on = False

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.is_on
