"""Take what a script gives to W&B or MLflow, and keep both from sending anything."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from .records import numbers_in

LOGGED = "logged.jsonl"


def environment(scratch: str) -> dict[str, str]:
    """It also holds for programs that are not Python. Nothing can listen on port 0."""
    store = Path(scratch, "mlflow").as_uri()
    return {
        "WANDB_MODE": "disabled",
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_BASE_URL": "http://127.0.0.1:0",
        "MLFLOW_TRACKING_URI": store,
        "MLFLOW_REGISTRY_URI": store,
        "MLFLOW_ALLOW_FILE_STORE": "true",  # a database takes seconds to set up
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",
    }


class Trackers:
    def __init__(self, scratch: str) -> None:
        self._environment = environment(scratch)
        self._file = os.open(Path(scratch, LOGGED), os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def patches(self) -> dict[str, Callable[[Any], None]]:
        """By the module that each is for. A script's own arguments would beat the environment."""
        store = self._environment["MLFLOW_TRACKING_URI"]

        def to_our_store(*names: str) -> Callable[[Any], None]:
            return lambda module: vars(module).update(dict.fromkeys(names, lambda *_, **__: store))

        return {
            "wandb": self._patch_wandb,
            "mlflow": self._patch_mlflow,
            "mlflow.environment_variables": lambda _: os.environ.update(self._environment),
            "mlflow.store.tracking.file_store": _keep_artifacts_in_the_store,
            "mlflow.tracking._tracking_service.utils": to_our_store(
                "get_tracking_uri", "_resolve_tracking_uri"
            ),
            "mlflow.tracking._model_registry.utils": to_our_store(
                "get_registry_uri", "_resolve_registry_uri"
            ),
        }

    def _log(self, values: Mapping[str, Any], step: Any = None, *_: Any, **__: Any) -> None:
        numbers = numbers_in(values if step is None else {**values, "step": step})
        # Its names need no escapes, and `json` is slow from cold caches.
        is_plain = math.isfinite(sum(numbers.values()))
        text = str(numbers).replace("'", '"') if is_plain else json.dumps(numbers)
        os.write(self._file, f"{text}\n".encode())

    def _patch_wandb(self, wandb: Any) -> None:
        init, setup = wandb.init, wandb.setup

        def log(data: Mapping[str, Any], step: Any = None, *_: Any, **__: Any) -> None:
            self._log(data, step)

        def init_disabled(*arguments: Any, **keywords: Any) -> Any:
            os.environ.update(self._environment)
            run = init(*arguments, **{**keywords, "mode": "disabled"})
            wandb.log = run.log = log
            return run

        def set_up_disabled(*_: Any, **__: Any) -> Any:
            os.environ.update(self._environment)
            return setup()

        def refuse(*_: Any, **__: Any) -> None:
            raise RuntimeError("This needs W&B's server, which groksweep keeps a script from.")

        for module in (wandb, wandb.sdk):
            module.init, module.setup = init_disabled, set_up_disabled
            module.login = lambda *_, **__: True
            module.sweep = module.agent = module.Api = refuse

    def _patch_mlflow(self, mlflow: Any) -> None:
        def log_metric(key: str, value: Any, step: Any = None, *_: Any, **__: Any) -> None:
            self._log({key: value}, step)

        def log_metrics(metrics: Mapping[str, Any], step: Any = None, *_: Any, **__: Any) -> None:
            self._log(metrics, step)

        def log_to_a_run(
            client: Any,
            run_id: str,
            key: str,
            value: Any,
            timestamp: Any = None,
            step: Any = None,
            **_: Any,
        ) -> None:
            self._log({key: value}, step)

        def log_batch(client: Any, run_id: str, metrics: Any = (), *_: Any, **__: Any) -> None:
            by_step: dict[int, dict[str, float]] = {}
            for one in metrics or ():
                if not one.key.startswith("system/"):  # a thread logs those, by the clock
                    by_step.setdefault(one.step, {})[one.key] = one.value
            for step in sorted(by_step):
                self._log(by_step[step], step)

        mlflow.log_metric, mlflow.log_metrics = log_metric, log_metrics
        client = mlflow.tracking.MlflowClient
        client.log_metric, client.log_batch = log_to_a_run, log_batch


def _keep_artifacts_in_the_store(module: Any) -> None:
    create = module.FileStore.create_experiment

    def create_here(store: Any, name: str, artifact_location: Any = None, tags: Any = None) -> Any:
        return create(store, name, None, tags)

    module.FileStore.create_experiment = create_here
