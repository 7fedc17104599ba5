"""Studies on real clusters of several nodes, which share no folder."""

import csv
import inspect
import json
import math
import shutil
import sys
from collections import Counter
from contextlib import chdir
from itertools import pairwise
from unittest import mock

import pytest

from benchmarks.stand_in import spells_by_worker
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.sweeps.design.catalog import find_study
from groksweep.sweeps.design.horizon import Steps
from groksweep.sweeps.language_model import STUDY as LANGUAGE_STUDY
from tests.clusters import BIN, ROOT, Cluster, free_port, users_folder
from tests.sweeping import swept
from tests.sweeps.design.test_forks import descent
from tests.tiny import SIZES, contents, train
from tests.tiny_corpus import TINY_LANGUAGE, set_options, write_corpus

pytestmark = pytest.mark.slow

STUDY_FILE = """
import os, time
from dataclasses import dataclass
from pathlib import Path

from groksweep import Arm, Epochs, Regularizer, Settings, Study, main
from neighbour import shrunk

@dataclass(frozen=True, kw_only=True)
class Shrink(Regularizer):
    def project(self, weight, context):
        if node := os.environ.get("NODE"):
            signs = Path({signs!r})
            with (signs / node).open("a") as steps:
                print(context.step, file=steps)
            while context.step == 20 and not (signs / "go").exists():
                (signs / f"{{node}} waits").touch()
                time.sleep(0.1)
        return shrunk(weight)

STUDY = Study(
    name="own",
    base=Settings().changed({sizes}),
    arms=[Arm("own", regularizer=Shrink())],
    seeds=range(2),
    horizon=Epochs(12),
)
if __name__ == "__main__":
    main(STUDY)
"""

LOOP_FILE = """
import torch
from torch import nn
from groksweep import *

{function}

def noted(run, **settings):
    with open("notes.txt", "a") as notes:
        notes.write(" and " + open("data/word.txt").read())
    descent(run, **settings)

AT = Fork("parent", step=3)
FORKS = Arm("same", fork=AT), Arm("fork", fork=AT, lr=0.2, decay=0)
STUDY = Study(
    name="loop",
    train=noted,
    arms=[Arm("parent"), *FORKS, Arm("alone", switch_at=4)],
    seeds=[0],
    horizon=Steps(10),
    events=dict(fit=Below("val_loss", 1e-9)),
)
"""

SCRIPT = """
import os, torch
from sizes import WIDTH
LR = 0.1
open("node.txt", "w").write(os.environ.get("NODE", "") + open("data/word.txt").read())
model = torch.nn.Linear(WIDTH, WIDTH)
optimizer = torch.optim.SGD(model.parameters(), lr=LR)
for step in range(1, 99):
    (loss := model(torch.randn(4, WIDTH)).square().mean()).backward()
    optimizer.step()
    print("step", step, "loss", loss.item())
"""

WITH_STAND_INS = """
import sys
from pathlib import Path
from benchmarks.stand_in import stand_in_sweep
from groksweep.sweeps.terminal.study_progress import Display

workers, log, *arguments = sys.argv[1:]
with Display() as display:
    stand_in_sweep(arguments, epoch_seconds=0.1, workers=int(workers), log=Path(log)).run(display)
"""


def finished(command, status=0):
    assert command.process.wait(timeout=600) == status, command.stdout + command.stderr
    return command


class TestAHeadAndWorkers:
    """One cluster for all: each test leaves it with the one worker that it had."""

    @pytest.fixture(scope="class")
    @staticmethod
    def cluster():
        with Cluster() as cluster:
            cluster.dashboard_port = free_port()
            # The job server reaches this agent by a port that it has to be told.
            agent = f"--dashboard-agent-listen-port={free_port()}"
            cluster.start_head(f"--dashboard-port={cluster.dashboard_port}", agent)
            cluster.add_node("steady", "--num-cpus=1")
            yield cluster

    def test_one_node_is_killed_and_another_joins(self, cluster, tmp_path, monkeypatch):
        monkeypatch.setattr(sys, "path", list(sys.path))
        project, signs = users_folder(cluster.home / "project"), tmp_path / "signs"
        signs.mkdir()
        sizes = SIZES | {"width": 16, "snapshot_every": 12}
        (project / "study.py").write_text(STUDY_FILE.format(signs=str(signs), sizes=sizes))
        (project / "neighbour.py").write_text("def shrunk(weight):\n    return weight * 0.99\n")
        doomed = cluster.add_node("doomed", "--num-cpus=1")

        study = cluster.command(
            *("study.py", "--set", "gcs=true"),
            program=(sys.executable,),
            cwd=project,
            GROKSWEEP_SAVE_EVERY="0.001s",
        )
        study.wait_until(lambda: len(list(signs.glob("* waits"))) == 2)
        doomed.__exit__()
        with cluster.add_node("late", "--num-cpus=1"):
            # The other worker is held, so only the new node can take the lost run over.
            study.wait_until((signs / "late waits").exists)
            (signs / "go").touch()
            finished(study)

        assert "Training 2 of 2 runs, 2 at a time on the CPU" in study.stderr
        steps = list(map(int, (signs / "late").read_text().split()))  # the proof's come first
        starts = [now for before, now in pairwise([math.inf, *steps]) if now < before]
        assert starts[-1] > 0, "it began again, and not at a checkpoint"
        folder = StudyFolder(project / "results", "own")
        (log,) = folder.path.glob("runs/*/failures.log")
        assert log.read_text().count("lost its node") == 1
        assert contents(folder) == contents(train(tmp_path, find_study(str(project / "study.py"))))
        scores = list(csv.DictReader((folder.path / "gcs.csv").read_text().splitlines()))
        assert Counter((row["seed"], int(row["step"])) for row in scores if row["gcs"]) == {
            (seed, step): 3 for seed in "01" for step in (0, 12, 24, 36)
        }

    def test_an_own_loop_and_its_forks_give_what_they_give_at_home(self, cluster, tmp_path):
        project = users_folder(cluster.home / "loop")
        (project / "loop.py").write_text(LOOP_FILE.format(function=inspect.getsource(descent)))
        (project / "notes.txt").write_text("mine")
        (project / "data").mkdir()
        (project / "data/word.txt").write_text("theirs")
        finished(cluster.command("run", "loop.py", cwd=project))
        kept = [file.read_text() for file in project.glob("results/loop/runs/*/files/notes.txt")]
        assert (kept, (project / "notes.txt").read_text()) == (["mine and theirs"] * 4, "mine")
        found = contents(StudyFolder(project / "results", "loop"))
        with mock.patch.object(sys, "path", list(sys.path)), chdir(project):
            assert found == contents(swept(tmp_path, str(project / "loop.py")).folder)
        weights = {name.removesuffix(" seed 0"): one[1] for name, one in found.items()}
        assert weights["same"] == weights["parent"] != weights["fork"] == weights["alone"]

    def test_a_command_gives_what_it_gives_at_home(self, cluster, tmp_path):
        project = users_folder(cluster.home / "command")
        (project / "data").mkdir()
        files = {"train.py": SCRIPT, "sizes.py": "WIDTH = 4", "data/word.txt": " node"}
        for name, text in files.items():
            (project / name).write_text(text)
        options = "--grid=lr=0.01", "--seeds=1", "--steps=10", "--event=loss<=0"
        command = (
            r"--metrics=step (?P<step>\d+) loss (?P<loss>\S+)",
            "--",
            sys.executable,
            "train.py",
        )
        finished(cluster.command("sweep", "mine", *options, *command, cwd=project))
        (kept,) = project.glob("results/mine/runs/*/files/node.txt")
        assert kept.read_text() == "steady node"
        found = contents(StudyFolder(project / "results", "mine"))
        with mock.patch.object(sys, "path", list(sys.path)), chdir(project):
            assert found == contents(swept(tmp_path, str(project / "mine.py")).folder)
        assert all(weights for _, weights, _, _ in found.values())

    def test_a_job_brings_its_corpus_along_and_keeps_its_results(self, cluster, tmp_path, cache):
        """The one worker starts with an empty cache, so its tokens must come from the driver."""
        project = users_folder(tmp_path / "project")
        shutil.copy(ROOT / "sweeps/language_model.py", project)
        corpus = write_corpus(cluster.home / "text")
        options = ("--arms", "baseline", "--seeds", 1, "--steps", 10, *set_options(data=corpus))
        job = cluster.command(
            *("job", "submit", f"--address=http://127.0.0.1:{cluster.dashboard_port}"),
            *("--working-dir", ".", "--", "python", "language_model.py", *options),
            program=(BIN / "ray",),
            cwd=project,
        )
        folder = StudyFolder(cluster.home / "results", "language_model")
        assert f"in {folder.path}. From your own machine" in finished(job).stdout
        changes = TINY_LANGUAGE | {"data": str(corpus)}
        options = {"arms": ["baseline"], "seeds": 1, "horizon": Steps(10), "changes": changes}
        assert contents(folder) == contents(train(tmp_path, LANGUAGE_STUDY, **options))

    @pytest.mark.parametrize("theirs", ["code", "an older one, or none"])
    def test_a_node_with_another_groksweep_is_named(self, cluster, tmp_path, theirs):
        other = tmp_path / "other"
        package = shutil.copytree(ROOT / "src/groksweep", other / "groksweep")
        if theirs == "code":
            (package / "trainables/newer.py").write_text("VERSION = 2\n")
        else:
            (package / "__init__.py").write_text("raise ModuleNotFoundError('groksweep')\n")
        with cluster.add_node("odd", "--num-cpus=1", PYTHONPATH=str(other)):
            study = cluster.command("run", "comparison", "--address", cluster.address)
            error = finished(study, status=1).stderr.splitlines()[-1]
        assert error.startswith("Error: Different groksweep versions: the driver has")
        assert f"(127.0.0.1) has {theirs}" in error
        assert not list(cluster.home.glob("results/comparison/runs/*"))


@pytest.mark.long
def test_gpus_are_asked_for_and_runs_are_spread_evenly_over_them(tmp_path):
    """Ray's own autoscaler starts the nodes, as processes, with GPUs that are only declared."""
    provider = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
    head_id = "fffffffffffffffffffffffffffffffffffffffffffffffffff00000"
    port = free_port()
    gpu_node = {"CPU": 4, "GPU": 2, "object_store_memory": 10**8}
    commands = ("initialization", "setup", "head_setup", "worker_setup", "worker_start_ray")
    config = {
        "cluster_name": "test",
        "max_workers": 2,
        "idle_timeout_minutes": 60,
        "provider": {
            "type": "external",
            "module": provider,
            "gcs_address": f"127.0.0.1:{port}",  # or its nodes would look for a head at 6379
            "head_node_id": head_id,
            **dict.fromkeys(("disable_node_updaters", "disable_launch_config_check"), True),
            **dict.fromkeys(("use_node_id_as_ip", "launch_multiple"), True),
        },
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 1}, "node_config": {}},
            "gpu": {"resources": gpu_node, "node_config": {}},
        },
        **{f"{name}_commands": [] for name in (*commands, "head_start_ray")},
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
    }
    (tmp_path / "config.json").write_text(json.dumps(config))

    with Cluster() as cluster:
        cluster.start_head(
            *("--num-cpus=1", "--include-dashboard=false", f"--port={port}"),
            f"--autoscaling-config={tmp_path}/config.json",
            AUTOSCALER_UPDATE_INTERVAL_S="1",
            RAY_FAKE_CLUSTER="1",
            RAY_enable_autoscaler_v2="1",
            RAY_CLOUD_INSTANCE_ID=head_id,
            RAY_enable_worker_prestart="0",
        )

        def place(name, workers, *options):
            """Return the command, and how many workers and runs each GPU had."""
            study = ("comparison", "--dir", name, "--arms=baseline", "--seeds=8", "--epochs=2")
            command = cluster.command(
                *(WITH_STAND_INS, workers, tmp_path / name, *study, *options),
                program=(sys.executable, "-c"),
                PYTHONPATH=str(ROOT),
            )
            finished(command)
            spells = [own[0] for own in spells_by_worker(tmp_path / name)]
            assert {spell["device"] for spell in spells} == {"cuda"}
            places = Counter((spell["node"], spell["gpus"]) for spell in spells)
            assert sorted(gpus for _, gpus in places) == ["0", "0", "1", "1"]
            assert sorted(seed for spell in spells for seed in spell["seeds"]) == list(range(8))
            return command, set(places.values()), {len(spell["seeds"]) for spell in spells}

        first, workers_per_gpu, runs_per_worker = place("packs", 4)
        assert "as nodes come up, on the GPU" in first.stderr
        assert "Waiting for a GPU: no node that is up offers one" in first.stderr
        assert (workers_per_gpu, runs_per_worker) == ({1}, {2})

        _, *shares = place("shared", 8, "--runs-per-gpu=2", "--pack-width=1")
        assert shares == [{2}, {1}]
