"""A user's own parts, from a folder of theirs: mistakes before Ray starts, and real sweeps."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import groksweep
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.cluster.tracking.client import sqlite_uri
from groksweep.sweeps.design.catalog import find_study
from tests.processes import Command, run
from tests.tiny import SIZES, contents, mlflow_contents, train

EXAMPLES = Path(__file__).parents[3] / "docs/examples"


@pytest.mark.parametrize(
    ("example", "old", "new", "message"),
    [
        ("stay_close", "(weight - start)", "(weight - strat)", "line 14: NameError"),
        ("stay_close", ".square().sum()", ".square()", "line 12: StayClose.penalty returned shape"),
        (
            "own_parts",
            "2 * self.width, 4",
            "self.width, 4",
            "line 28: MLP.build: RuntimeError: mat1",
        ),
        ("own_parts", "settings.betas", "settings.beta", "line 42: AttributeError"),
        ("own_parts", "(val.inputs)", "(val)", "line 46: TypeError"),
        ("own_parts", "a[i] for", "a[i + 1] for", "line 20: IndexError"),
        ("fourier", "[reference].sum()", "[reference]", "line 33: KeyFrequencies.measure must"),
        ("fourier", '{"share": power', '{"step": power', "returned the column 'step'"),
        ("fourier", "model.embed", "model.W_E", "line 12: AttributeError"),
        ("fourier", "(Spectrum(), ", "(KeyFrequencies(count=2), ", "is listed 2 times"),
    ],
)
def test_a_mistake_is_reported_with_its_line_and_nothing_is_started(
    cli, example, old, new, message
):
    source = (EXAMPLES / f"{example}.py").read_text()
    assert source.count(old) == 1
    Path("mine.py").write_text(source.replace(old, new))
    assert message in cli("run", "mine.py", status=2).err
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [("nn.GELU()", "nn.ReLU()", "nn.ReLU"), ("best - second", "best", "return best.mean()")],
)
def test_changed_code_of_any_own_part_is_refused(cli, old, new, line):
    file = Path(shutil.copy(EXAMPLES / "own_parts.py", "mine.py"))
    train(Path("results"), find_study("mine.py"), seeds=1, horizon=groksweep.Epochs(1))
    file.write_text(file.read_text().replace(old, new))
    refusal = cli("run", "mine.py", status=2).err
    assert "its own parts' code" in refusal
    assert line in refusal
    results = groksweep.load(file)
    if old.startswith("nn."):
        with pytest.raises(groksweep.InputError, match="have changed since"):
            results.snapshot("adamw", 0)
    else:
        assert results.snapshot("adamw", 0).step == 1


@pytest.mark.long
def test_an_own_module_and_optimizer_resume_to_the_bit_after_a_kill(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    source = (EXAMPLES / "own_parts.py").read_text()
    noisy = source.replace("nn.GELU(),", "nn.BatchNorm1d(4 * self.width), nn.Dropout(), nn.GELU(),")
    # Ray warns of an actor whose arguments pass 100 kB.
    noisy = noisy.replace(
        "second).mean()", "second).mean() + LARGE.sum()\nLARGE = torch.zeros(40_000)"
    )
    # The first command is held back, or a fast machine would finish before the kill.
    delay = "time.sleep(float(os.environ.get('DELAY', 0)))\n    best, second ="
    (tmp_path / "mine.py").write_text("import os, time\n" + noisy.replace("best, second =", delay))
    folder = StudyFolder(tmp_path / "results", "own_parts")
    command = "run", "mine.py", "--seeds", 1, "--epochs", 80, "--set", "width=8"

    def has_begun_the_own_optimizer():
        return folder.exists() and folder.states(folder.read())[1].progress.epoch > 0

    with Command(*command, cwd=tmp_path, GROKSWEEP_SAVE_EVERY="0.05s", DELAY="0.1") as first:
        first.wait_until(has_begun_the_own_optimizer)
        first.process.kill()
        first.assert_all_gone()
    assert not folder.states(folder.read())[1].outcome.finished
    resumed = run(*command, cwd=tmp_path).stderr
    assert "from a checkpoint" in resumed
    assert "actor restart" not in resumed
    study = find_study(str(tmp_path / "mine.py"))
    options = {"seeds": 1, "horizon": groksweep.Epochs(80), "changes": {"width": 8}}
    assert contents(folder) == contents(train(tmp_path / "undisturbed", study, **options))
    tracked = mlflow_contents(sqlite_uri(folder.results / "mlflow.db"), "own_parts")["nadam seed 0"]
    assert tracked["params"]["optimizer"] == "n_adam"
    assert len(tracked["points"]["margin"]) == len(tracked["points"]["val_loss"])


SESSION = f"""
import json
from dataclasses import dataclass, replace
import groksweep
import analysis
from fourier import STUDY

@dataclass(frozen=True, kw_only=True)
class Shrink(groksweep.Regularizer):
    def project(self, weight, context):
        return analysis.report(weight)

@dataclass(frozen=True, kw_only=True)
class Scaled(groksweep.FollowUp):
    by: float = 1
    def measure(self, snapshot, reference):
        return {{"steps": self.by * snapshot.step}}

arms = [groksweep.Arm("own", regularizer=Shrink()), *groksweep.grid(lr=[0.01, 0.02])]
options = dict(seeds=2, epochs=3, set={SIZES} | dict(p=13, snapshot_every=9), pack_width=2)
for by in (1, 2):
    study = replace(STUDY, arms=arms, follow_ups=(*STUDY.follow_ups, Scaled(by=by)))
    results = groksweep.run(study, **options)
    tables = {{name: results.follow_up(name).to_dict("list") for name in ("scaled", "spectrum")}}
    json.dump(tables, open(f"tables_{{by}}.json", "w"))
"""


@pytest.mark.slow
def test_classes_without_a_file_run_twice_in_one_process_beside_an_own_analysis_module(tmp_path):
    shutil.copy(EXAMPLES / "fourier.py", tmp_path)
    (tmp_path / "analysis.py").write_text("def report(weight):\n    return 0.9 * weight\n")
    (tmp_path / "cluster.py").write_text("raise SystemExit('this file shadowed our package')\n")
    done = run("-c", SESSION, program=(sys.executable,), cwd=tmp_path)
    assert done.stderr.count("Training 6 of 6 runs, in packs") == 1

    first, second = (json.loads((tmp_path / f"tables_{by}.json").read_text()) for by in (1, 2))
    assert second["scaled"]["steps"] == [0, 18, 36, 54] * 6 != first["scaled"]["steps"]
    assert first["spectrum"] == second["spectrum"]
    assert sum(first["spectrum"]["share"]) == pytest.approx(6 * 4)
    folder = StudyFolder(tmp_path / "results", "fourier")
    widths = [s.commit.summary.conditions.get("pack_width") for s in folder.states(folder.read())]
    assert [width is not None for width in widths] == [True] * 6
    for tracked in mlflow_contents(sqlite_uri(folder.results / "mlflow.db"), "fourier").values():
        assert tracked["points"]["scaled/steps"] == [(s, repr(2.0 * s)) for s in (0, 9, 18, 27)]
    assert (folder.path / "figures/own_measures.png").exists()
