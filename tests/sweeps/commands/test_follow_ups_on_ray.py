"""GCS as dependent tasks, through the real command."""

import csv
import json
import signal

import pytest

from groksweep.cluster.tracking.client import sqlite_uri
from tests.processes import Command, run
from tests.tiny import SIZES, mlflow_contents

STUDY_FILE = f"""
import os, time
from dataclasses import dataclass
from pathlib import Path

from groksweep import Arm, Epochs, Regularizer, Settings, Study

@dataclass(frozen=True, kw_only=True)
class Waits(Regularizer):
    def transform_gradient(self, gradient, context):
        while context.step == 5 and not Path(os.environ["AWAITED"]).exists():
            time.sleep(0.1)
        return gradient

STUDY = Study(
    name="own",
    base=Settings().changed({SIZES | {"width": 16, "snapshot_every": 2}}),
    arms=[Arm("first"), Arm("last", regularizer=Waits())],
    seeds=[0],
    horizon=Epochs(15),
)
"""
RUN = ("run", "study.py", "--set", "gcs=true", "--device", "cpu")


@pytest.fixture
def project(tmp_path):
    (tmp_path / "study.py").write_text(STUDY_FILE)
    return tmp_path


def rows(file):
    return list(csv.DictReader(file.read_text().splitlines()))


def results_files(project):
    return {f: f.stat().st_mtime_ns for f in project.glob("results/own/runs/*/follow_ups/gcs/*/0*")}


@pytest.mark.slow
def test_the_first_runs_gcs_is_stored_while_the_last_run_holds_the_only_slot(project):
    table = project / "results/own/gcs.csv"
    # The last run cannot end before the table exists, so a starved follow-up would never return.
    run(*RUN, "--workers", 1, cwd=project, AWAITED=str(table))
    scores = rows(table)
    steps = [*range(0, 45, 2), 45]
    assert [(row["arm"], int(row["step"])) for row in scores[::3]] == [
        (arm, step) for arm in ("first", "last") for step in steps
    ]
    tracked = mlflow_contents(sqlite_uri(project / "results/mlflow.db"), "own")
    assert tracked["last seed 0"]["points"]["gcs/layer_1/attention"] == [
        (int(row["step"]), row["gcs"])
        for row in scores
        if (row["arm"], row["flow"]) == ("last", "attention")
    ]
    report = json.loads((project / "results/own/report.json").read_text())
    assert any("GCS" in section["title"] for section in report["sections"])


@pytest.mark.long
def test_after_a_kill_or_a_failure_only_what_is_missing_is_done(project):
    user = {"cwd": project, "AWAITED": str(project)}
    arguments = (*RUN, "--arms", "first", "--workers", 1, "--epochs", 100)
    with Command(*arguments, **user) as killed:
        killed.wait_until(lambda: results_files(project))
        killed.process.send_signal(signal.SIGKILL)
        killed.wait(-signal.SIGKILL)
    kept = results_files(project)
    assert 0 < len(kept) < 8

    (snapshot,) = project.glob("results/own/runs/*/snapshots/000000298.*")
    whole = snapshot.read_bytes()
    snapshot.write_bytes(whole[:100])
    failed = run(*arguments, status=1, **user)
    assert "gcs of first seed 0 failed: The stored weights of step 298" in failed.stderr
    assert "gcs of first seed 0 failed" in run("status", "own", **user).stdout
    assert rows(project / "results/own/runs.csv")[0]["outcome"] == "censored"
    assert len(results_files(project)) == 7
    assert kept.items() < results_files(project).items()

    kept = results_files(project)
    snapshot.write_bytes(whole)
    assert run(*arguments, **user).stderr.startswith("Nothing to train")
    assert kept.items() < results_files(project).items()
    default = rows(project / "results/own/gcs.csv")
    assert len(default) == 151 * 3

    (project / "study.py").unlink()
    run("gcs", "own", "--samples", 30, "--neighbours", 6, "--dims", 2, **user)
    assert rows(project / "results/own/gcs.csv") == default
    other = rows(project / "results/own/gcs_n30_k6_d2.csv")
    assert [row["step"] for row in other] == [row["step"] for row in default]
    assert all(0 < float(row["gcs"]) < 29 for row in other)
