"""Whether a study ten times as large costs more per run, or more memory in the driver.

Each size goes from the command to the report, with MLflow, on runs that take milliseconds. Time
per run is given for the whole command, and for the stretch in which runs finish, since the fixed
start and report would otherwise flatter the larger study.

    python -m benchmarks.scale
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.options import TINY, parser_for

ARMS = 25


def measure(seeds: int) -> dict[str, float]:
    runs = ARMS * seeds
    with tempfile.TemporaryDirectory() as results:
        command = [sys.executable, "-c", "import groksweep; groksweep.main()", "run", "mediation"]
        command += ["--dir", results, "--seeds", str(seeds), "--epochs", "3"]
        command += [f"--set={name}={value}" for name, value in TINY.items()]
        started, peak = time.perf_counter(), 0
        driver = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while driver.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, driver.memory_info().rss)
            time.sleep(0.2)
        seconds = time.perf_counter() - started
        ends = [commit.stat().st_mtime for commit in Path(results).glob("*/runs/*/*/*3.json")]
    if driver.returncode or len(ends) != runs:
        sys.exit(f"The study ended with status {driver.returncode} and {len(ends)} of {runs} runs.")
    return {
        "ms per run, whole command": 1000 * seconds / runs,
        "ms per run, first to last result": 1000 * (max(ends) - min(ends)) / (runs - 1),
        "driver's peak memory, MB": peak / 1e6,
    }


if __name__ == "__main__":
    seeds = (1,) if parser_for(__doc__).parse_args().tiny else (5, 50)
    figures = list(map(measure, seeds))
    small, large = figures[0], figures[-1]
    print(f"{'':34}{ARMS * seeds[0]:>6} runs{ARMS * seeds[-1]:>6} runs   ratio")
    for name in small:
        print(f"{name:34}{small[name]:11.0f}{large[name]:11.0f}{large[name] / small[name]:8.2f}")
