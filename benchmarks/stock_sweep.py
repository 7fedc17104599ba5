"""The comparison as a stock Ray Tune script: reused actors, checkpoints and the MLflow callback.

python -m benchmarks.stock_sweep FOLDER SEEDS EPOCHS
"""

import os
import sys
from pathlib import Path

import ray
import torch
from ray import tune
from ray.air.integrations.mlflow import MLflowLoggerCallback

from benchmarks.stock_run import StockRun
from groksweep.sweeps.comparison import STUDY

ARMS = {arm.name: arm.settings(STUDY.base) for arm in STUDY.arms}
EPOCHS_PER_CHECKPOINT = 25  # about the 20 seconds that groksweep lets pass


class Trainable(tune.Trainable):
    def setup(self, config: dict) -> None:
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)
        self.reset_config(config)

    def reset_config(self, new_config: dict) -> bool:
        self.run = StockRun(ARMS[new_config["arm"]], new_config["seed"])
        return True

    def step(self) -> dict[str, float]:
        return self.run.train_one_epoch()

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        self.run.save(Path(checkpoint_dir, "state.pt"))


def main(folder: Path, seeds: int, epochs: int) -> None:
    # The caller has set the environment that keeps Ray and MLflow off the network.
    assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0", "run benchmarks.sweep"
    ray.init(address="local", include_dashboard=False, _temp_dir=str(folder))
    tracking = MLflowLoggerCallback(f"sqlite:///{folder}/mlflow.db", experiment_name="stock")
    results = tune.Tuner(
        tune.with_resources(Trainable, {"cpu": 1}),
        param_space={"arm": tune.grid_search(list(ARMS)), "seed": tune.grid_search(range(seeds))},
        tune_config=tune.TuneConfig(reuse_actors=True),
        run_config=tune.RunConfig(
            storage_path=str(folder),
            stop={"training_iteration": epochs},
            callbacks=[tracking],
            checkpoint_config=tune.CheckpointConfig(2, checkpoint_frequency=EPOCHS_PER_CHECKPOINT),
            verbose=0,
        ),
    ).fit()
    table = results.get_dataframe()
    assert not results.errors
    assert table["training_iteration"].tolist() == [epochs] * seeds * len(ARMS)
    table.rename(columns={"config/arm": "arm"}).to_csv(folder / "runs.csv")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
