"""A 20-run comparison from the command to its end, beside a stock Ray Tune script, on all cores.

groksweep's time includes its report. The stock script ends with a CSV file.

    python -m benchmarks.sweep [--epochs 20]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from groksweep.cluster.machines.offline import MLFLOW, head_environment
from groksweep.cluster.machines.slots import usable_cores

SEEDS = 4
ROOT = Path(__file__).parents[1]
TIMED_COMPARISON = """
import sys, time
from groksweep.trainables import runs
from groksweep.sweeps.comparison import STUDY, main

LOG = sys.argv.pop(1)

class TimedRun(runs.Run):
    def advance(self, *arguments):
        started = time.time()
        super().advance(*arguments)
        with open(LOG, "a") as log:
            print(started, time.time(), file=log)

runs.Lineage.start = lambda self, seed, **keywords: TimedRun(self.settings, seed, **keywords)
main(STUDY)
"""


def seconds_of(*arguments: object, environment: dict[str, str]) -> float:
    started = time.time()
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.time() - started


def main(epochs: int, scratch: Path) -> None:
    log, began = scratch / "training", time.time()
    options = "--dir", scratch, "--seeds", SEEDS, "--epochs", epochs, "--address", "local"
    ours = seconds_of(
        "-c", TIMED_COMPARISON, log, *options, "--device", "cpu", environment=dict(os.environ)
    )
    spans = pd.read_csv(log, sep=" ", names=["start", "end"]) - began
    first, last = spans["start"].min(), spans["end"].max()
    busy = (spans["end"] - spans["start"]).sum() / (usable_cores() * (last - first))
    print(
        f"{5 * SEEDS} runs of {epochs} epochs on {usable_cores()} cores\n"
        f"  groksweep     {ours:5.0f} s: {first:.0f} to start, {last - first:.0f} with the workers "
        f"training {busy:.0%} of the time, {ours - last:.0f} for MLflow and the report",
        flush=True,
    )

    environment = head_environment(scratch) | MLFLOW | {"PYTHONPATH": str(ROOT)}
    theirs = seconds_of(
        "-m", "benchmarks.stock_sweep", scratch / "s", SEEDS, epochs, environment=environment
    )
    print(f"  stock script  {theirs:5.0f} s: {theirs / ours:.2f}× as long")
    tables = (pd.read_csv(scratch / name / "runs.csv") for name in ("comparison", "s"))
    accuracies = pd.concat(
        [table.groupby("arm")["val_accuracy"].mean() for table in tables], axis=1
    )
    gap = accuracies.diff(axis=1).abs().max().max()
    print(f"  The arms' mean validation accuracies differ by {gap:.3f} at most.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=20, help="at most 100")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # Ray's sockets need a short path
        main(min(parser.parse_args().epochs, 100), Path(folder))
