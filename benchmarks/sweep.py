"""A 20-run comparison from the command to its end, beside a stock Ray Tune script, on all cores.

groksweep's time includes its report. The stock script ends with a CSV file.

    python -m benchmarks.sweep [--epochs 20]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from benchmarks.options import parser_for
from groksweep.cluster.machines.offline import MLFLOW, head_environment
from groksweep.cluster.machines.slots import usable_cores

ROOT = Path(__file__).parents[1]
TIMED_COMPARISON = """
import sys, time
from functools import partial
import cloudpickle
from groksweep.cluster import driver
from groksweep.sweeps.comparison import STUDY, main

LOG = sys.argv.pop(1)

def timed_start(start, seed, **keywords):
    run = cloudpickle.loads(start)(seed, **keywords)
    advance = run.advance

    def timed(*arguments):
        started = time.time()
        advance(*arguments)
        with open(LOG, "a") as log:
            print(started, time.time(), file=log)

    run.advance = timed
    return run

def timed_recipes(sweep, recipes=driver.Sweep.recipes):
    from dataclasses import replace
    return {
        arm: replace(one, pickled_start=cloudpickle.dumps(partial(timed_start, one.pickled_start)))
        for arm, one in recipes(sweep).items()
    }

driver.Sweep.recipes = timed_recipes
main(STUDY)
"""


def seconds_of(*arguments: object, environment: dict[str, str]) -> float:
    started = time.time()
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.time() - started


def main(seeds: int, epochs: int, scratch: Path) -> None:
    log, began = scratch / "training", time.time()
    options = "--dir", scratch, "--seeds", seeds, "--epochs", epochs, "--address", "local"
    ours = seconds_of(
        "-c", TIMED_COMPARISON, log, *options, "--device", "cpu", environment=dict(os.environ)
    )
    spans = pd.read_csv(log, sep=" ", names=["start", "end"]) - began
    first, last = spans["start"].min(), spans["end"].max()
    busy = (spans["end"] - spans["start"]).sum() / (usable_cores() * (last - first))
    print(
        f"{5 * seeds} runs of {epochs} epochs on {usable_cores()} cores\n"
        f"  groksweep     {ours:5.0f} s: {first:.0f} to start, {last - first:.0f} with the workers "
        f"training {busy:.0%} of the time, {ours - last:.0f} for MLflow and the report",
        flush=True,
    )

    environment = head_environment(scratch) | MLFLOW | {"PYTHONPATH": str(ROOT)}
    theirs = seconds_of(
        "-m", "benchmarks.stock_sweep", scratch / "s", seeds, epochs, environment=environment
    )
    print(f"  stock script  {theirs:5.0f} s: {theirs / ours:.2f}× as long")
    tables = (pd.read_csv(scratch / name / "runs.csv") for name in ("comparison", "s"))
    accuracies = pd.concat(
        [table.groupby("arm")["val_accuracy"].mean() for table in tables], axis=1
    )
    gap = accuracies.diff(axis=1).abs().max().max()
    print(f"  The arms' mean validation accuracies differ by {gap:.3f} at most.")


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--epochs", type=int, default=20, help="at most 100")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # Ray's sockets need a short path
        main(*((1, 1) if options.tiny else (4, min(options.epochs, 100))), Path(folder))
