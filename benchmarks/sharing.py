"""What looking for runs to take over adds, beside 100 studies with 10,000 runs in all.

They are copies of one study, so that every one of them has to be considered.

    python -m benchmarks.sharing
"""

import os
import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from benchmarks.options import parser_for
from groksweep import Epochs, Study, grid
from groksweep.sweeps.commands.run import make_sweep
from groksweep.sweeps.design.options import Options
from tests.tiny import tiny_study, train

LEARNING_RATES = [1e-3, 2e-3, 3e-3, 4e-3, 5e-3]


def look_ahead(results: Path, study: Study) -> tuple[float, int]:
    sweep, started = make_sweep(study, Options(dir=results, name="new")), time.perf_counter()
    taken = len(sweep.plan.takeovers)
    return time.perf_counter() - started, taken


def main(*, tiny: bool) -> None:
    studies, seeds = (2, 1) if tiny else (100, 20)
    stored = tiny_study(*grid(lr=LEARNING_RATES), seeds=range(seeds), horizon=Epochs(4))
    asked = {
        "other settings": replace(stored, arms=grid(weight_decay=[0.1, 0.2, 0.3, 0.4, 0.5])),
        "the same runs": stored,
        "the same, but longer": replace(stored, horizon=Epochs(8)),
        "the same, but shorter": replace(stored, horizon=Epochs(2)),
    }
    with tempfile.TemporaryDirectory() as scratch:
        empty, full = Path(scratch, "empty"), Path(scratch, "full")
        original = train(Path(scratch), stored).path
        for number in range(studies):
            shutil.copytree(original, full / f"study_{number}", copy_function=os.link)
        print(f"Deciding on {len(stored.arms) * seeds} runs, alone and beside the others")
        for name, study in asked.items():
            (alone, _), (beside, taken) = (look_ahead(results, study) for results in (empty, full))
            print(f"  {name:24}{alone:6.2f} s{beside:6.2f} s   {taken} taken over")


if __name__ == "__main__":
    main(**vars(parser_for(__doc__).parse_args()))
