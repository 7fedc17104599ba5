"""Studies of a user's own loop, from the file to the report."""

import json
import random
import re
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import groksweep
from groksweep import Arm, Below, FollowUp, Settings, Steps, Study, grid
from groksweep.cluster.follow_ups.definition import check_follow_up
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.cluster.tracking.client import sqlite_uri
from groksweep.sweeps.design.catalog import find_study
from groksweep.trainables.record.progress import Outcome
from tests.cluster.execution.test_worker import finish, histories, worker_on
from tests.manual import ROOT
from tests.processes import Command, run
from tests.sweeping import swept
from tests.tiny import contents, mlflow_contents, open_store, train, work

EXAMPLE, LANGUAGE = ROOT / "docs/examples/own_loop.py", ROOT / "tests/fixtures/language_loop.py"


def printed_alone(script, seed, steps):
    """Undo the three changes, as their comments say, and run what is left."""
    source, changes = script.read_text(), 0
    for pattern, original in (
        (r"\(run, (.*)  # was: .*", r"(\1"),
        (r"run\.steps.*  # was: .*", f"range(1, {steps + 1}):"),
        (r"run\.log.*  # was: ", ""),
    ):
        source, count = re.subn(pattern, original, source)
        changes += count
    assert changes == 3
    lines = []
    names = {
        "print": lambda *values: lines.append(
            [torch.as_tensor(v, dtype=float).item() for v in values]
        )
    }
    exec(source.partition("STUDY =")[0], names)
    torch.manual_seed(seed), np.random.seed(seed), random.seed(seed)
    names["train"]()
    return lines


@pytest.mark.parametrize(("script", "can_resume"), [(EXAMPLE, True), (LANGUAGE, False)])
def test_a_script_gives_what_it_gives_alone_also_when_stopped_and_extended(
    cli, tmp_path, script, can_resume
):
    study = find_study(str(script))
    study = replace(study, arms=study.arms[:1], seeds=[4])
    whole = train(tmp_path / "whole", study, horizon=Steps(15))
    (rows,) = histories(whole).values()
    logged = [[v for k, v in row.items() if "kappa" not in k and "/" not in k] for row in rows]
    assert [row for row in logged if len(row) > 1] == printed_alone(script, 4, 15)

    with open_store(tmp_path / "cut", study, horizon=Steps(8)) as (store, _, record):
        work(store, record.runs[0], epochs=3)
    train(tmp_path / "cut", study, horizon=Steps(8))
    with open_store(tmp_path / "cut", study, horizon=Steps(15)) as (store, folder, record):
        finish(worker_on(store, record))
        notices = store.news(False).notices
    assert contents(folder) == contents(whole)
    assert [("starts again" in notice) for notice in notices] == [True] * (not can_resume)


def descent(run, lr=0.1, schedule="cosine", method="plain", model="linear", snapshot_every=None):
    """Its keywords have names that built-in settings have too."""
    net, x = nn.Linear(3, 3), torch.randn(30, 3)
    optimizer = torch.optim.SGD(net.parameters(), lr=lr)
    for step in run.steps(model=net, optimizer=optimizer, val=x):
        optimizer.zero_grad()
        (loss := (net(x) - x).square().mean()).backward()
        optimizer.step()
        print("at", step)
        run.log({"val_loss": loss, "opt/lr": lr, "epoch": step / 10})
    run.log(last=loss)


DESCENT = Study(
    name="descent",
    train=descent,
    base=Settings(snapshot_every=50),
    arms=grid(lr=[0.1, 0.3, 0.001]),
    seeds=range(3),
    horizon=Steps(120),
    events={"fit": Below("val_loss", 1e-3)},
    analyses=("mediation",),
)


def test_the_report_counts_in_steps_and_a_snapshot_is_the_loops_model(cli):
    folder = train(Path("results"), DESCENT)
    out = cli("report", "descent", "--full").out
    assert "Time to “fit”, in steps" in out
    assert "epoch" not in re.sub(r"epochs_after_grok|own/epoch", "", out)
    results = groksweep.load(DESCENT)
    runs, curves = results.runs, results.histories()
    assert list(runs["outcome"]) == ["grokked"] * 6 + ["censored"] * 3
    reached = curves[curves["val_loss"] <= 1e-3].groupby("run_id")["step"].min()
    assert dict(reached) == dict(runs[runs["event"] == 1].set_index("run_id")["time"])
    assert curves["last"].count() == 9

    snapshot = results.snapshot("lr=0.001", seed=2, step=50)
    loss = (snapshot.model(snapshot.val) - snapshot.val).square().mean().item()
    own = curves[(curves["arm"] == "lr=0.001") & (curves["seed"] == 2)].set_index("step")
    assert loss == own.loc[51, "val_loss"]
    assert torch.linalg.cond(snapshot.model.weight).item() == pytest.approx(own.loc[50, "kappa"])
    with pytest.raises(groksweep.InputError, match=r"run.steps\(train="):
        _ = snapshot.train
    with pytest.raises(groksweep.InputError, match="results hold no code"):
        groksweep.load("descent").snapshot("lr=0.1", 0)
    assert (folder.path / "figures/own_measures.png").exists()


def test_a_worker_keeps_the_output_and_commits_when_it_is_told_to_stop(tmp_path, capsys):
    study = replace(DESCENT, arms=[Arm("slow", lr=0.001)], seeds=[0])
    with open_store(tmp_path / "cut", study) as (store, folder, record), capsys.disabled():
        worker, heartbeat = worker_on(store, record), store.heartbeat

        def stopping(beats):
            store.news(stop=all(beat.progress.age >= 7 for beat in beats))
            return heartbeat(beats)

        worker._store.unwanted = stopping
        finish(worker)
    assert folder.states(record)[0].progress.age == 7
    log = folder.run_folder(record.runs[0]).path / "output.log"
    assert log.read_text() == "".join(f"at {step}\n" for step in range(1, 8))
    assert contents(train(tmp_path / "cut", study)) == contents(train(tmp_path / "whole", study))


FILE = """
import torch
from groksweep import *
def train(run, lr=0.1):
    {before}
    weight = torch.randn(2, 2)
    for step in run.steps(model=weight):
        {within}
STUDY = Study(name="mine", train=train, arms=[Arm("a")], seeds=[0], horizon=Steps(20),
              events=dict(fit=Below("val_loss", 0.1)))
"""


def write(before="", within="run.log(val_loss=lr * 5)"):
    Path("mine.py").write_text(FILE.format(before=before, within=within))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ({"within": "pass"}, "logs nothing"),
        ({"within": "run.log(val_los=1)"}, "Did you mean 'val_los'"),
        ({"within": "run.log(val_loss=1); break"}, "returned after step 1"),
        ({"within": "1 / 0"}, "mine.py, line 8: ZeroDivisionError"),
        ({"before": "torch.manual_seed(42)"}, "seeds torch with a constant"),
    ],
)
def test_a_mistake_is_named_before_anything_is_started(cli, lines, message):
    write(**lines)
    assert message in cli("run", "mine.py", status=2).err
    assert not Path("results").exists()


def test_a_generator_without_a_seed_is_warned_of(cli):
    write(before="import os; torch.manual_seed(int.from_bytes(os.urandom(4)))")
    assert "called again with the same seed" in cli("plan", "mine.py").err


def test_a_mistake_after_the_loop_is_named_and_costs_no_training(tmp_path):
    def saving(run):
        for _ in run.steps():
            run.log(val_loss=1)
        open(tmp_path / "absent/model.pt", "w").close()  # noqa: PTH123

    done = swept(tmp_path, replace(DESCENT, train=saving, arms=[Arm("a")], base=Settings()))
    assert {outcome for outcome, *_ in contents(done.folder).values()} == {Outcome.CENSORED}
    assert ["FileNotFoundError" in notice for notice in done.notices] == [True]


def test_a_script_without_a_study_is_not_run_and_is_shown_what_to_change(cli):
    Path("script.py").write_text("# We study grokking.\nopen('ran', 'w').close()\n")
    assert "-- python script.py" in cli("run", "script.py", status=2).err
    assert not Path("ran").exists()


def test_runs_that_return_early_or_lack_the_measure_have_no_time(cli):
    def erratic(run):
        for step in run.steps():
            run.log({"val_loss" if run.seed else "loss": 1})
            if (run.seed, step) == (1, 9):
                return

    study = replace(DESCENT, train=erratic, arms=[Arm("a")], base=Settings(), horizon=Steps(20))
    with open_store(Path("results"), study) as (store, folder, record):
        finish(worker_on(store, record, commit_seconds=60))
    runs = groksweep.load(study).runs
    assert list(runs["outcome"]) == [Outcome.COMPLETED, Outcome.CRASHED, Outcome.CENSORED]
    assert list(runs["time"].notna()) == list(runs["fit_time"].notna()) == [False, False, True]
    failures = (folder.run_folder(record.runs[1]).path / "failures.log").read_text()
    assert failures.count("failed at") == 1
    cli("report", "descent")
    cautions = json.loads((folder.path / "report.json").read_text())["cautions"]
    assert "a seed 0. The loop never logs val_loss" in cautions[0]


def test_changed_code_or_keywords_are_refused_and_debug_trains_what_run_would(cli):
    write()
    ((_, weights, *_),) = contents(train(Path("results"), find_study("mine.py"))).values()
    assert weights in cli("debug", "mine.py").out
    assert "1 done" in cli("plan", "mine.py").out
    assert "lr: stored 0.1, now 0.2" in cli("plan", "mine.py", "--set=lr=0.2", status=2).err
    write(within="run.log(val_loss=lr * 6)")
    assert "lr * 6" in cli("plan", "mine.py", status=2).err


@dataclass(frozen=True, kw_only=True)
class Size(FollowUp):
    def measure(self, snapshot, reference):
        return {"norm": snapshot.model.weight.norm()}


def test_a_follow_up_needs_the_model():
    study = replace(DESCENT, train=lambda run, lr=1: run.steps())
    with pytest.raises(groksweep.InputError, match="has no model"):
        check_follow_up(Size(), study.base_settings)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "word"),
    [(EXAMPLE, "resuming 1"), pytest.param(LANGUAGE, "starting 1", marks=pytest.mark.long)],
)
def test_a_killed_sweep_ends_with_the_same_bits(cli, tmp_path, script, word):
    study = find_study(str(script))
    # The first command is held back, or a fast machine would finish before the kill.
    delay = "time.sleep(float(os.environ.get('DELAY', 0)))\n            run.log"
    Path("mine.py").write_text("import os, time\n" + script.read_text().replace("run.log", delay))
    folder, arms = StudyFolder(tmp_path / "results", study.name), [study.control_arm]
    command = "run", "mine.py", "--seeds=1", "--steps=60", f"--arms={arms[0]}"
    with Command(*command, cwd=tmp_path, GROKSWEEP_SAVE_EVERY="0.05s", DELAY="1") as first:
        first.wait_until(lambda: folder.exists() and folder.states(folder.read())[0].commit)
        first.process.kill()
        first.assert_all_gone()
    assert word in run(*command, cwd=tmp_path).stderr
    whole = train(tmp_path / "whole", find_study("mine.py"), seeds=1, horizon=Steps(60), arms=arms)
    assert contents(folder) == contents(whole)
    (tracked,) = mlflow_contents(sqlite_uri(folder.results / "mlflow.db"), study.name).values()
    (rows,) = histories(whole).values()
    measure = study.events[next(iter(study.events))].measure
    points = [(row["step"], repr(row[measure])) for row in rows if measure in row]
    assert tracked["points"][measure] == points


NOTEBOOK = [
    """
import torch, groksweep
from dataclasses import dataclass

def train(run, lr=0.01):
    model = torch.nn.Linear(2, 2)
    for step in run.steps(model=model):
        model.weight.data *= 1 - lr
        run.log(val_loss=model.weight.norm())
""",
    """
@dataclass(frozen=True, kw_only=True)
class Size(groksweep.FollowUp):
    def measure(self, snapshot, reference):
        return {"norm": snapshot.model.weight.norm()}

study = groksweep.Study(
    name="cells", train=train, arms=[groksweep.Arm("a")], seeds=[0], horizon=groksweep.Steps(40),
    events={"fit": groksweep.Below("val_loss", 0.1)}, follow_ups=(Size(),),
)
results = groksweep.run(study, set={"snapshot_every": 20})
logged = results.histories().set_index("step")["val_loss"]
print("same:", list(results.follow_up("size")["norm"][1:]) == [logged[20], logged[40]])
""",
]


@pytest.mark.slow
def test_a_loop_without_a_file_runs_with_a_follow_up(tmp_path):
    session = f"for cell in {NOTEBOOK!r}: exec(compile(cell, '<cell>', 'exec'))"
    assert "same: True" in run("-c", session, program=(sys.executable,), cwd=tmp_path).stdout
