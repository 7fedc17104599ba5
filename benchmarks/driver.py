"""How many runs at once one driver serves, with its store and MLflow.

Stand-in runs of the default model wait instead of training, on a Ray that is told it has a core
for each worker. All start in the same moment, so that their commits collide. While every slot has
work, it measures how busy the slots are and the CPU time of each part that there is only one of.

    python -m benchmarks.driver                              # 64 workers, one run each
    python -m benchmarks.driver --workers 16 --width 64      # packs, as on GPUs

These are single measurements of 64 runs at once and 128 in all, on two cores that were shared with
other work. The last two columns have `--workers 4 --width 16`, and the last also `--epochs 1200`.

                                           64 workers, 30 s  4 packs, 30 s  4 packs, 120 s
    Slots busy                                          74%            82%             93%
    CPU time per run: the store                       71 ms          47 ms           92 ms
      the driver's loop and Tune                      15 ms           8 ms           23 ms
      MLflow                                         120 ms         114 ms          153 ms
    Runs at once that would fill the store              420            640           1,300
      the driver's loop and Tune                      1,900          4,000           5,200
      MLflow                                            250            260             780

The store is the limit, since no run waits for MLflow. Only CPU time is counted here, and the store
also waits for its disk. A run's first and last exchange with it cannot be put off, which is why
short runs leave slots idle.
"""

import argparse
import json
import os
import secrets
import sqlite3
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil

from benchmarks.stand_in import spells_by_worker, stand_in_sweep
from groksweep.cluster.machines.child_process import dependent_process
from groksweep.cluster.machines.offline import LOCAL_RAY, head_environment
from groksweep.sweeps.terminal.study_progress import Display

EPOCH_SECONDS = 0.1
"""About what an epoch of the default model takes on one core."""
THREADS = {"MainThread": "driver", "tune": "Tune", "mlflow": "MLflow"}
PROCESSES = {"ray::StoreActor": "store", "gcs_server": "Ray's GCS"}
ROUNDS = 2
"""Runs for each slot, so that the change from one to the next is measured."""


class CpuClock(threading.Thread):
    """Notes, twice a second, how many CPU seconds each part has used."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.readings: dict[str, list[tuple[float, float]]] = {}
        self._processes: dict[str, psutil.Process] = {}

    def run(self) -> None:
        while True:
            with suppress(psutil.Error):
                for part, seconds in self._read():
                    self.readings.setdefault(part, []).append((time.time(), seconds))
            time.sleep(0.5)

    def between(self, part: str, start: float, end: float) -> float:
        first, last = np.interp([start, end], *zip(*self.readings[part], strict=True))
        return float(last - first)

    def _read(self) -> Iterator[tuple[str, float]]:
        me = psutil.Process()
        names = {thread.native_id: thread.name for thread in threading.enumerate()}
        for thread in me.threads():
            if part := THREADS.get(names.get(thread.id, "")):
                yield part, thread.user_time + thread.system_time
        if len(self._processes) < len(PROCESSES):
            for child in me.children(recursive=True):
                if part := PROCESSES.get(child.name().split(".")[0]):
                    self._processes[part] = child
        for part, process in self._processes.items():
            yield part, sum(process.cpu_times()[:2])


@contextmanager
def ray_with(cores: int) -> Iterator[str]:
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    os.environ.update(LOCAL_RAY | token)
    scratch = Path(tempfile.mkdtemp(prefix="groksweep-", dir="/tmp"))
    environment = head_environment(scratch) | {"RAY_enable_worker_prestart": "0"}
    with dependent_process(
        "groksweep.cluster.machines.local_head", [str(cores), "0"], scratch, environment
    ) as head:
        yield head.stdout.readline().decode().strip()


def measure(workers: int, width: int, epochs: int, folder: Path) -> dict[str, float]:
    at_once, clock, log = workers * width, CpuClock(), folder / "log"
    with ray_with(workers) as address:
        arguments = f"comparison --arms baseline --seeds {ROUNDS * at_once} --epochs {epochs}"
        arguments += f" --device cpu --pack-width {width} --address {address}"
        sweep = stand_in_sweep(
            [*arguments.split(), "--dir", str(folder), "--tracking-uri", ""],
            epoch_seconds=EPOCH_SECONDS,
            workers=workers,
            log=log,
        )
        clock.start()
        with Display() as display:
            states = sweep.folder.states(sweep.run(display).record)
        caught_up = time.time()

    spells = spells_by_worker(log)
    start = max(own[0]["start"] for own in spells)
    end = min(own[-1]["end"] for own in spells)
    trained = sum(
        len(spell["seeds"]) * max(0, min(spell["end"], end) - max(spell["start"], start))
        for own in spells
        for spell in own
    )
    with closing(sqlite3.connect(folder / "mlflow.db")) as database:
        (points,) = database.execute("SELECT count(*) FROM metrics").fetchone()
        (tracked,) = database.execute(
            "SELECT count(*) FROM runs WHERE status = 'FINISHED'"
        ).fetchone()

    # Whole totals, with the last commits and with what MLflow catches up on after them.
    all_trained = len(states) * epochs * EPOCH_SECONDS
    used = {part: clock.between(part, start, caught_up) for part in clock.readings}
    return {
        "runs at once": at_once,
        "runs finished": sum(state.outcome.finished for state in states),
        "runs finished in MLflow": tracked,
        "slots busy, %": 100 * trained / (at_once * (end - start)),
        **{f"{part}, CPU ms per run": 1000 * cpu / len(states) for part, cpu in used.items()},
        "MLflow, points per run": points / len(states),
        "MLflow, points per CPU second": points / used["MLflow"],
        "MLflow, seconds behind at the end": caught_up - max(own[-1]["end"] for own in spells),
        "runs at once that fill the store's core": all_trained / used["store"],
        # The driver's threads share Python's lock, and so one core.
        "runs at once that fill the driver's core": all_trained / (used["driver"] + used["Tune"]),
        "runs at once that MLflow keeps up with": all_trained / used["MLflow"],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, default=64, help="each takes about 150 MB")
    parser.add_argument("--width", type=int, default=1, help="runs in each worker's pack")
    parser.add_argument("--epochs", type=int, default=300, help="of each run")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as results:
        figures = measure(options.workers, options.width, options.epochs, Path(results))
    lines = (f"{name:42}{value:10,.1f}" for name, value in figures.items())
    print(json.dumps(figures) if options.json else "\n".join(lines))
