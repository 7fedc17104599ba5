"""The real command, on real Ray and MLflow, from a folder of the user's."""

import csv
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import pytest

from groksweep.cluster.machines import local_head
from groksweep.cluster.machines.child_process import dependent_process
from groksweep.cluster.machines.offline import head_environment
from groksweep.cluster.machines.slots import Machines
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.cluster.tracking.client import sqlite_uri
from groksweep.sweeps.design.catalog import find_study
from groksweep.sweeps.design.horizon import Epochs
from tests.processes import Command, run
from tests.tiny import SIZES, contents, mlflow_contents, train

STUDY_FILE = f"""
import os
from dataclasses import dataclass
from pathlib import Path

from groksweep import Arm, Epochs, Regularizer, Settings, Study, main
from neighbour import shrunk

@dataclass(frozen=True, kw_only=True)
class Shrink(Regularizer):
    strength: float = 0.01

    def project(self, weight, context):
        if context.step == 4 and (fault := os.environ.get("FAULT")):
            assert Path.home() == Path(os.environ["USERS_HOME"])
            if fault == "exit":
                os._exit(1)
            raise ValueError("a bug in the hook")
        return shrunk(weight, self.strength)

STUDY = Study(
    name="étude 1",
    base=Settings().changed({SIZES}),
    arms=[
        Arm("baseline"),
        Arm("easy", p=11, batch_size=20, grok_accuracy=0.01),
        Arm("nan", lr=1e30),
        Arm("own", regularizer=Shrink()),
    ],
    seeds=range(2),
    horizon=Epochs(6),
)
if __name__ == "__main__":
    main(STUDY)
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "my prøject"
    folder.mkdir()
    (folder / "study.py").write_text(STUDY_FILE)
    (folder / "neighbour.py").write_text("def shrunk(weight, by):\n    return weight * (1 - by)\n")
    for name in ("analysis", "cluster", "sweeps", "trainables"):
        (folder / f"{name}.py").write_text("raise SystemExit('this file shadowed our package')\n")
    monkeypatch.setattr(sys, "path", list(sys.path))
    return folder


def results(project):
    return StudyFolder(project / "results", "étude 1")


def table(project):
    with (results(project).path / "runs.csv").open() as file:
        return {f"{row['arm']} {row['seed']}": row for row in csv.DictReader(file)}


def undisturbed(project, **options):
    return contents(
        train(project / "undisturbed", find_study(str(project / "study.py")), **options)
    )


def epochs_stored(project):
    folder = results(project)
    return sum(s.progress.epoch for s in folder.states(folder.read())) if folder.exists() else 0


@pytest.mark.slow
def test_a_study_crashes_recovers_is_extended_and_then_rests(project, tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    user = {
        "cwd": project,
        "HOME": str(home),
        "USERS_HOME": str(home),
        "MPLCONFIGDIR": str(tmp_path),
    }

    first = run(
        "--epochs", 3, program=(sys.executable, "study.py"), status=1, FAULT="raise", **user
    )
    assert [row["outcome"] for row in table(project).values()] == [
        outcome for outcome in ("censored", "grokked", "diverged", "crashed") for _ in range(2)
    ]
    crash = (
        results(project).path / "runs" / table(project)["own 0"]["run_id"] / "crash.txt"
    ).read_text()
    assert re.search(
        r'study\.py", line \d+, in project.*ValueError: a bug in the hook', crash, re.S
    )
    assert "2 runs did not finish, of which 2 crashed" in first.stderr
    assert "because they crashed: 2 runs" in first.stdout

    second = run("run", "study.py", "--workers", 1, **user)
    assert second.stderr.startswith("Training 6 of 8 runs, 1 at a time on the ")
    for line in second.stderr.splitlines()[1:]:
        assert re.match(
            r"\d/8 done, \d running, \d waiting.* \| grokked: (baseline 0/2|\d/8$)", line
        )
    if "on the CPU" in second.stderr:
        assert contents(results(project)) == undisturbed(project)

    row = table(project)["baseline 0"]
    assert (row["outcome"], row["time"], row["event"], row["grok_epoch"]) == (
        "censored",
        "6",
        "0",
        "",
    )
    tracked = mlflow_contents(sqlite_uri(project / "results/mlflow.db"), "étude 1")
    assert [run["status"] for run in tracked.values()] == ["FINISHED"] * 8
    assert tracked["baseline seed 0"]["tags"]["outcome"] == "censored"
    assert "grok_epoch" not in tracked["baseline seed 0"]["latest"]
    assert [step for step, _ in tracked["own seed 1"]["points"]["val_loss"]] == list(range(7))
    assert (
        "4 censored (not grokked by epoch 6)" in (results(project).path / "report.html").read_text()
    )

    watch = "import atexit, sys, groksweep; atexit.register(lambda: print('ray' in sys.modules))"
    program = (sys.executable, "-c", f"{watch}; groksweep.main()")
    third = run("run", "study.py", "--seeds", 1, program=program, **user)
    assert third.stderr.startswith("Nothing to train")
    assert third.stdout == second.stdout + "False\n"

    (project / "neighbour.py").write_text("def shrunk(weight, by):\n    return weight / (1 + by)\n")
    assert "+    return weight / (1 + by)" in run("run", "study.py", status=2, **user).stderr
    assert list(home.iterdir()) == []
    assert {path.name for path in project.iterdir() if path.is_dir()} <= {
        "results",
        "undisturbed",
        "__pycache__",
    }


@pytest.mark.parametrize(
    "number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.long)]
)
def test_a_signal_to_the_whole_group_saves_the_running_runs(project, number, cli):
    arguments = ("run", "study.py", "--arms", "own", "--epochs", 100_000, "--device", "cpu")
    # With no commit on a timer, whatever is stored was saved because of the signal.
    with Command(*arguments, cwd=project, GROKSWEEP_SAVE_EVERY="1000s") as command:
        command.wait_until(lambda: list(results(project).path.glob("runs/*/settings.json")))
        assert "is being run by process" in run(*arguments, cwd=project, status=2).stderr
        assert command.family("raylet")
        assert not command.family("monitor.py") + command.family("dashboard.py")
        os.killpg(command.process.pid, number)
        command.wait(130)
    assert "Traceback" not in command.stderr
    assert command.stderr.endswith("Run the same command again to go on.\n")
    saved = epochs_stored(project)
    assert saved > 0
    tracked = mlflow_contents(sqlite_uri(project / "results/mlflow.db"), "étude 1")
    assert {run["status"] for run in tracked.values()} == {"KILLED"}
    assert "Provisional: 2 of 2 runs" in cli("report", "étude 1", "--dir", project / "results").out


@pytest.mark.slow
def test_a_worker_that_keeps_dying_crashes_its_run_alone(project):
    arguments = ("run", "study.py", "--seeds", 1, "--arms", "baseline,own")
    run(*arguments, cwd=project, status=1, FAULT="exit", USERS_HOME=os.environ["HOME"])
    assert [row["outcome"] for row in table(project).values()] == ["censored", "crashed"]
    (log,) = results(project).path.glob("runs/*/failures.log")
    assert log.read_text().count("The worker process died") == 3


HASTY = """
import groksweep, groksweep.cluster.tracking.tracker as tracker
tracker._SERVER_SECONDS = 1
groksweep.main()
"""


@pytest.mark.slow
def test_a_running_ray_is_joined_and_left_running_while_mlflow_hangs(project, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", "a-token-for-this-test")
    scratch = Path(tempfile.mkdtemp(prefix="groksweep-", dir="/tmp"))
    with (
        dependent_process(local_head.__name__, ["1"], scratch, head_environment(scratch)) as head,
        socket.create_server(("127.0.0.1", 0)) as mute,
    ):
        address = head.stdout.readline().decode().strip()
        arguments = ("run", "study.py", "--device", "cpu")
        user = {"cwd": project, "program": (sys.executable, "-P", "-c", HASTY)}
        user["MLFLOW_TRACKING_URI"] = f"http://127.0.0.1:{mute.getsockname()[1]}"
        refused = run(*arguments, "--workers", 2, "--address", address, status=2, **user)
        assert f"the cluster at {address} may use 1" in refused.stderr
        joined = run(*arguments, RAY_ADDRESS=address, **user)
        Machines(address).check()
    assert "1 at a time" in joined.stderr
    assert joined.stderr.count("Warning") == 1
    assert contents(results(project)) == undisturbed(project)


@pytest.fixture
def small_disk(project):
    disk = project / "results"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a small file system")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.slow
def test_a_full_or_read_only_disk_is_an_error_and_nothing_is_lost(project, small_disk):
    arguments = ("run", "study.py", "--arms=own", "--device=cpu", "--workers=1", "--epochs")
    with Command(*arguments, 100_000, cwd=project, GROKSWEEP_SAVE_EVERY="0.1s") as command:
        command.wait_until(lambda: epochs_stored(project))
        stored = epochs_stored(project)
        with (small_disk / "ballast").open("wb", buffering=0) as ballast:
            while command.process.poll() is None:  # takes up whatever is freed, too
                subprocess.run(
                    ["head", "-c", "9m", "/dev/zero"], stdout=ballast, stderr=subprocess.DEVNULL
                )
                time.sleep(0.5)
        command.wait(1)
    assert "No space left on device. What was stored is whole" in command.stderr
    assert "Traceback" not in command.stderr
    assert epochs_stored(project) >= stored
    (small_disk / "ballast").unlink()

    subprocess.run(["mount", "-o", "remount,ro", small_disk], check=True)
    horizon = epochs_stored(project) + 5
    assert "Read-only file system" in run(*arguments, horizon, cwd=project, status=2).stderr
    assert "unfinished" in run("status", cwd=project).stdout
    subprocess.run(["mount", "-o", "remount,rw,size=64m", small_disk], check=True)
    assert "damaged" not in run(*arguments, horizon, cwd=project).stderr
    assert contents(results(project)) == undisturbed(project, arms=["own"], horizon=Epochs(horizon))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_local_mode_and_the_ui_use_loopback_alone(project, tmp_path):
    def traced(log):
        calls = "trace=connect,bind,sendto,sendmsg,sendmmsg"
        return (
            "strace",
            "-f",
            "-qq",
            "--seccomp-bpf",
            "-e",
            calls,
            "-o",
            tmp_path / log,
            sys.executable,
        )

    launch = ("-c", "import groksweep; groksweep.main()")
    run("run", "study.py", "--workers=1", cwd=project, program=(*traced("run.log"), *launch))
    (project / "results/mlflow.db").unlink()
    with Command("ui", cwd=project, program=(*traced("ui.log"), *launch)) as ui:
        ui.wait_until(lambda: "http://" in ui.stdout)
        base, token, experiment = re.search(
            r"(http://\S+)/\?token=(\w+)#/experiments/(\d+)/.*byarm", ui.stdout
        ).groups()
        search = urllib.request.Request(
            f"{base}/api/2.0/mlflow/runs/search",
            json.dumps(
                {"experiment_ids": [experiment], "filter": "tags.outcome = 'censored'"}
            ).encode(),
            {"Content-Type": "application/json", "Authorization": f"Bearer {token}"},
        )
        assert len(json.load(urllib.request.urlopen(search))["runs"]) == 4
        (driver,) = (p for p in ui.family("groksweep.main()") if p.pid != ui.process.pid)
        driver.send_signal(signal.SIGINT)
        ui.wait()

    for log in ("run.log", "ui.log"):
        text = (tmp_path / log).read_text()
        addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', text))
        assert addresses
        assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
