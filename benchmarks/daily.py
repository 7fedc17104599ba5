"""The waiting in a day's work, each beside what it cannot do without, in alternating rounds.

python -m benchmarks.daily
"""

import os
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

from benchmarks.options import parser_for
from benchmarks.sweep import seconds_of
from groksweep.cluster.machines.offline import head_environment

STUDY = """
from groksweep import Epochs, Section, Settings, Study, grid, main

def mine(results):
    section = Section("Mine")
    section.text("Edition {edition}")
    return section

sizes = dict(p=7, width=8, heads=2, mlp_width=16)
base, arms = Settings(lr={lr}).changed(sizes), grid(weight_decay=[0.5, 1])
main(Study(name="daily", base=base, arms=arms, seeds=range(3), horizon=Epochs(20), analyses=[mine]))
"""
BARE_TUNE = """
import sys
import ray
from ray import tune

def trial(config):
    import torch
    tune.report({"sum": float(torch.ones(3).sum())})

ray.init(address="local", include_dashboard=False, _temp_dir=sys.argv[1])
tune.Tuner(trial, run_config=tune.RunConfig(storage_path=sys.argv[1], verbose=0)).fit()
"""


def main(rounds: int, scratch: Path) -> None:
    file, times = scratch / "study.py", defaultdict(list)
    offline = head_environment(scratch)

    def ours(number: int, edition: int) -> float:
        """Each round trains other runs into the one folder of results, whose database stays."""
        file.write_text(STUDY.format(lr=0.001 * (1 + number), edition=edition))
        options = "--dir", scratch / "results", "--name", f"round{number}", "--address", "local"
        return seconds_of(file, *options, "--device", "cpu", environment=dict(os.environ))

    for number in range(rounds):
        times["tune"].append(seconds_of("-c", BARE_TUNE, scratch, environment=offline))
        times["six tiny runs"].append(ours(number, edition=1))
        times["torch"].append(seconds_of("-c", "import torch", environment=dict(os.environ)))
        times["a finished study"].append(ours(number, edition=1))
        times["after an edit to a section"].append(ours(number, edition=2))
    for name, floor, words in (
        ("a finished study", "torch", "importing torch"),
        ("after an edit to a section", "torch", "importing torch"),
        ("six tiny runs", "tune", "a bare Ray Tune script with one trial"),
    ):
        own, theirs = median(times[name]), median(times[floor])
        print(f"{name:<27} {own:5.1f} s: {own / theirs:.2f}× {words} ({theirs:.1f} s)")


if __name__ == "__main__":
    options = parser_for(__doc__).parse_args()
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # Ray's sockets need a short path
        main(1 if options.tiny else 3, Path(folder))
