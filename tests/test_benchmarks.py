"""Each benchmark still runs. Nothing here looks at how long anything takes."""

import json
import runpy
import sys

import pytest

from groksweep.sweeps.commands.run import make_sweep
from groksweep.sweeps.design.options import Options
from tests.clusters import ROOT
from tests.processes import run

pytestmark = pytest.mark.slow

LAST_WORDS = {
    "coherence": "for the geometry and a snapshot",
    "daily": "a bare Ray Tune script",
    "factors": "The lowest coverage",
    "language_model": "× the memory",
    "own_loop": "without κ",
    "packs": "one after another",
    "scale": "driver's peak memory",
    "sharing": "the same, but shorter",
    "spectral": "nuclear_norm",
    "step": "validation alone",
    "sweep": "accuracies differ by 0.00",
}


def printed_by(name, *options):
    return run(*options, program=(sys.executable, "-m", f"benchmarks.{name}"), cwd=ROOT).stdout


def test_none_is_left_out():
    programs = {
        path.stem for path in ROOT.glob("benchmarks/*.py") if "__main__" in path.read_text()
    }
    assert programs == {*LAST_WORDS, "calibration", "driver", "gpu", "stock_sweep", "until_decided"}


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.long] * (name == "daily")) for name in LAST_WORDS],
)
def test_its_tiny_form_runs_to_its_end(name):
    assert LAST_WORDS[name] in printed_by(name, "--tiny").splitlines()[-1]


def test_the_calibration_prints_its_table():
    assert "| 2 × 20 |" in printed_by("calibration", "--studies=1", "--only=2 × 20")


def test_the_study_of_bfloat16_is_sound(tmp_path):
    study = runpy.run_path(ROOT / "benchmarks/bfloat16.py")["STUDY"]
    assert len(make_sweep(study, Options(dir=tmp_path)).asked.runs) == 40


def test_the_gpu_benchmark_writes_its_figures(tmp_path):
    printed_by("gpu", "--tiny", "--device=cpu", "--out", file := tmp_path / "figures.json")
    figures = json.loads(file.read_text())
    assert len(figures["the comparison"]["ms per run and epoch"]) == 6
    assert figures["the language model"]["a step"]["tokens a second"] > 0


@pytest.mark.parametrize(
    ("workers", "width", "epochs"), [(1, 4, 10), pytest.param(4, 16, 20, marks=pytest.mark.long)]
)
def test_the_drivers_runs_all_reach_the_store_and_mlflow(workers, width, epochs):
    sizes = f"--workers={workers}", f"--width={width}", f"--epochs={epochs}"
    figures = json.loads(printed_by("driver", "--json", *sizes))
    assert figures["runs at once"] == workers * width
    assert figures["runs finished"] == figures["runs finished in MLflow"] == 2 * workers * width
    assert figures["store, CPU ms per run"] > 0 < figures["driver, CPU ms per run"]
