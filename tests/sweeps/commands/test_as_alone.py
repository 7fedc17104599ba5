"""A user's code does in a sweep what it does alone: its files, its ordinary lines, its children."""

import argparse
import json
import logging
import os
import shutil
import sqlite3
import subprocess
import sys
import textwrap
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
import pytest
import safetensors.torch
import torch
from torch import nn

from groksweep import Arm, Below, FollowUp, Fork, InputError, Model, Steps, Study, grid
from groksweep.cluster.follow_ups.definition import files_read_by
from groksweep.cluster.storage import written_files
from groksweep.sweeps.design.catalog import find_study
from groksweep.trainables.errors import MachineError
from groksweep.trainables.own_code import folder_listing, working_folder
from groksweep.trainables.own_code.folder_listing import Listing
from groksweep.trainables.own_code.folder_mirror import Source
from groksweep.trainables.own_code.working_folder import WorkingFolder
from groksweep.trainables.record.progress import Outcome
from tests.processes import run as command
from tests.sweeping import swept, without_views
from tests.tiny import TINY

NEVER = {"fit": Below("loss", -1)}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """The command's folder, with data beside it and above it."""
    for name, text in {
        "project/scale.txt": "5",
        "project/notes.txt": "mine",
        "project/data/train/a.txt": "1",
        "project/data/train/b.txt": "2",
        "above/offset.txt": "100",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path / "project"


def study_of(train, **fields):
    usual = {"name": "mine", "arms": [Arm("only")], "seeds": [0], "horizon": Steps(4)}
    return Study(train=train, events=NEVER, kappa=False, **usual | fields)


def files_in(folder):
    found = (one for one in Path(folder).rglob("*") if one.is_file() and "results" not in one.parts)
    return {str(one.relative_to(folder)): one.read_bytes() for one in found}


def runs_of(folder):
    """By arm and seed: the run's state, its rows, and the files that it has kept."""
    found = {}
    for state in folder.states(folder.read()):
        run = folder.run_folder(state.run)
        rows = list(run.history(state.commit).rows()) if state.commit else []
        kept = (one for one in run.files.path.rglob("*") if one.is_file())
        files = {str(one.relative_to(run.files.path)): one.read_bytes() for one in kept}
        found[state.run.arm, state.run.seed] = state, rows, files
    return found


def reads_and_writes(run, lr=1):
    scale = float(Path("scale.txt").read_text()) if os.path.exists("scale.txt") else 0  # noqa: PTH110
    scale += sum(int(file.read_text()) for file in Path("data").rglob("*.txt"))
    scale += int(Path("../above/offset.txt").read_text())
    Path("out").mkdir()
    Path("out/config.txt").write_text(f"lr {lr}")
    with Path("out/log.txt").open("w") as log:
        log.write("step\n")
        for step in run.steps():
            log.write(f"{step} at {lr}\n")
            assert Path("notes.txt").read_text().count(" ") == step - 1
            with Path("notes.txt").open("a") as notes:
                notes.write(f" {run.seed}")
            run.log(loss=scale, noise=torch.rand(()))
    torch.save(torch.tensor(run.seed), "data/train/last.pt")
    Path("../above/summary.txt").write_text("done")


WRITING = study_of(reads_and_writes, seeds=[0, 1])


@pytest.mark.parametrize("copied_entries", [2_000, 0])
def test_a_run_reads_the_users_files_and_keeps_its_own(cli, project, monkeypatch, copied_entries):
    monkeypatch.setattr(folder_listing, "MAX_COPIED_ENTRIES", copied_entries)
    os.chdir(project)
    before = files_in(project.parent)
    runs = runs_of(swept(Path("results"), WRITING).folder)
    assert files_in(project.parent) == before
    for (_, seed), (_, rows, files) in runs.items():
        assert rows[-1]["loss"] == 108
        assert files.pop("data/train/last.pt")
        assert files == {
            "notes.txt": f"mine{f' {seed}' * 4}".encode(),
            "out/config.txt": b"lr 1",
            "out/log.txt": b"step\n1 at 1\n2 at 1\n3 at 1\n4 at 1\n",
            "__parent__/above/summary.txt": b"done",
        }
    Path("scale.txt").write_text("6")
    with pytest.raises(InputError, match=r"another .*scale\.txt"):
        swept(Path("results"), WRITING)


def test_an_extended_run_has_the_files_of_an_unbroken_one_and_another_study_takes_them_over():
    whole = runs_of(swept(Path("results/whole"), WRITING, steps=6).folder)
    swept(Path("results"), WRITING)
    extended = swept(Path("results"), WRITING, steps=6)
    taken = swept(Path("results"), replace(WRITING, name="other"), steps=6)
    assert (extended.trained, extended.notices, taken.trained) == (4, [], 0)
    for folder in (extended.folder, taken.folder):
        assert [run[1:] for run in runs_of(folder).values()] == [run[1:] for run in whole.values()]


def test_a_fork_goes_on_with_its_parents_files():
    arms = [Arm("parent"), Arm("child", fork=Fork("parent", step=2), lr=2)]
    runs = runs_of(swept(Path("results"), study_of(reads_and_writes, arms=arms)).folder)
    files = runs["child", 0][2]
    assert files["out/log.txt"] == b"step\n1 at 1\n2 at 1\n3 at 2\n4 at 2\n"
    assert files["out/config.txt"] == b"lr 2"
    assert runs["parent", 0][2]["out/log.txt"].endswith(b"4 at 1\n")


def test_a_run_whose_files_were_edited_starts_again_and_the_edit_is_kept():
    study = replace(WRITING, seeds=[0])
    folder = swept(Path("results"), study).folder
    (log,) = folder.path.glob("runs/*/files/out/log.txt")
    log.write_text("my own words")
    again = swept(Path("results"), study, steps=5)
    assert "files/out/log.txt is not as it was" in again.notices[0]
    assert log.read_text().endswith("4 at 1\n5 at 1\n")
    (earlier,) = folder.path.glob("runs/*/earlier/*/files/out/log.txt")
    assert earlier.read_text() == "my own words"


def test_a_kill_between_the_commit_and_its_files_loses_neither(monkeypatch):
    study = replace(WRITING, seeds=[0])
    with monkeypatch.context() as patch:
        patch.setattr(written_files.WrittenFiles, "settle", lambda *arguments: None)
        assert not runs_of(swept(Path("results"), study).folder)["only", 0][2]
    again = swept(Path("results"), study)
    assert again.trained == 0
    assert runs_of(again.folder)["only", 0][2]["out/config.txt"] == b"lr 1"


def test_the_trash_prune_and_export_deal_with_the_files(cli, project):
    os.chdir(project)

    def train(run, size=1):
        Path("small.txt").write_text(f"in {Path.home()}/work")
        Path("large.bin").write_bytes(bytes(2 * 10**6))
        for _ in run.steps():
            run.log(loss=torch.rand(()))

    study = study_of(train, arms=grid(size=[1, 2]))
    folder = swept(Path("results"), study).folder
    with without_views():
        cli("rm", "mine", "--arms", "size=2")
    assert len(list(folder.path.glob("trash/*/runs/*/files/*"))) == 2
    assert swept(Path("results"), study).trained == 0
    assert "leaves out 2 files" in cli("export", "mine").out
    with zipfile.ZipFile("mine-export.zip") as archive:
        exported = [archive.read(name) for name in archive.namelist() if "/files/" in name]
    assert exported == [b"in ~/work"] * 2
    assert "4.0 MB" in cli("prune", "mine", "--files", "--yes").out
    assert not list(folder.path.glob("runs/*/files"))
    assert swept(Path("results"), study).trained == 0


def test_a_run_that_writes_too_much_is_told_the_limit(monkeypatch):
    monkeypatch.setattr(working_folder, "MAX_WRITTEN_FILES", 3)
    done = swept(Path("results"), replace(WRITING, seeds=[0]))
    assert runs_of(done.folder)["only", 0][0].outcome is Outcome.CRASHED
    assert "A run keeps up to 3 files" in done.notices[0]


def overwritten_in_c():
    subprocess.run("echo theirs > notes.txt; echo new > data/new.txt", shell=True, check=True)


def written_through_links():
    torch.save(1, "scale.txt")
    safetensors.torch.save_file({"a": torch.ones(1)}, "data/model.safetensors")
    sqlite3.connect("data/train/runs.db").execute("create table runs (a)").connection.close()
    Path("notes.txt").rename("../above/moved.txt")
    Path("data/train/../train/a.txt").chmod(0o600)
    os.truncate("data/train/b.txt", 0)
    shutil.rmtree("data/train")
    os.chdir("../above")
    Path("offset.txt").write_text("0")


@pytest.mark.parametrize(
    ("write", "copied_entries"), [(overwritten_in_c, 2_000), (written_through_links, 0)]
)
def test_no_way_of_writing_reaches_the_users_files(project, monkeypatch, write, copied_entries):
    monkeypatch.setattr(folder_listing, "MAX_COPIED_ENTRIES", copied_entries)
    before, mode = files_in(project.parent), Path("data/train/a.txt").stat().st_mode
    with working_folder.throwaway() as folder:
        write()
        assert len(folder.collect()[0]) >= 2
    assert (files_in(project.parent), Path.cwd()) == (before, project)
    assert Path("data/train/a.txt").stat().st_mode == mode
    with working_folder.throwaway() as folder:
        assert (Path("notes.txt").read_text(), folder.collect()) == ("mine", ({}, {}))


def test_a_node_is_sent_the_small_files_and_never_passes_off_the_others_as_missing(project):
    Path(".large").mkdir()
    listing, contents = Listing.of(project), files_in(project)
    os.chdir(project.parent)
    shutil.rmtree(project)
    source = Source(listing, lambda file: contents[str(file.relative_to(project))])
    with WorkingFolder(source).entered():
        assert Path("data/train/b.txt").read_text() == "2"
        with pytest.raises(MachineError, match=r"project/\.large is not on this node"):
            Path(".large/shard.pt").exists()


def test_own_parts_have_the_working_folder_too(project):
    @dataclass(frozen=True, kw_only=True)
    class Scaled(Model):
        def build(self, task):
            Path("built").mkdir()
            width = int(Path("scale.txt").read_text())
            return nn.Sequential(nn.Embedding(task.vocabulary, width), nn.Flatten(), Head(task))

    def saved(model, train, val):
        with Path("notes.txt").open("a") as notes:
            notes.write(".")
        return 0.0

    base = replace(TINY, model=Scaled(), measures=(saved,))
    study = Study(name="parts", base=base, arms=[Arm("only")], seeds=[0, 1], horizon=Steps(2))
    before = files_in(project)
    swept(Path("results"), study)
    done = swept(Path("results"), study, steps=40)
    assert (files_in(project), done.notices) == (before, [])
    for _, rows, files in runs_of(done.folder).values():
        assert files == {"notes.txt": b"mine" + b"." * len(rows)}


class Head(nn.Module):
    def __init__(self, task):
        super().__init__()
        self.out = nn.Linear(5, task.vocabulary)

    def forward(self, x):
        return self.out(x[:, :5])


def test_a_follow_up_depends_on_the_files_that_it_reads_and_on_no_others(project):
    class Scaled(FollowUp):
        def measure(self, snapshot, reference):
            return {"scale": float(Path("scale.txt").read_text())}

    assert [Path(name).name for name in files_read_by(Scaled(), TINY)] == ["scale.txt"]


def scheduled(run):
    for step in run.steps():
        run.log(loss=1 - step / run.horizon + torch.rand(()) / 100)


def test_a_loop_that_has_read_the_horizon_starts_again_at_another():
    study = replace(study_of(scheduled, min_epochs=0), events={"fit": Below("loss", 0.6)})
    assert runs_of(swept(Path("results"), study).folder)["only", 0][0].time == 2
    extended = swept(Path("results"), study, steps=8)
    assert "starts again: it has read run.horizon, which was 4" in extended.notices[0]
    assert runs_of(extended.folder)["only", 0][0].time == 4
    for steps, trained in ((8, 0), (12, 5)):
        other = replace(study, name=f"to_{steps}", horizon=Steps(steps))
        assert swept(Path("results"), other).trained == trained


def test_each_run_sets_up_its_process_anew_and_its_children_end_with_it(tmp_path, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.root, "level", logging.root.level)

    def train(run, pids=tmp_path / "pids"):
        parser = argparse.ArgumentParser()
        parser.add_argument("--rate", default=3)
        logging.basicConfig(filename="train.log", level=logging.INFO, format="%(message)s")
        os.environ["CALLS"] = os.environ.get("CALLS", "") + "."
        logging.info("seed %s%s", run.seed, os.environ["CALLS"])
        subprocess.run(f"setsid sleep 600 & echo $! >> {pids}", shell=True, check=True)
        with pids.open("a") as file:
            print(subprocess.Popen(["sleep", "600"], env={}).pid, file=file)
        for _ in run.steps():
            run.log(loss=parser.parse_args().rate, noise=torch.rand(()))

    for (_, seed), (_, rows, files) in runs_of(
        swept(Path("results"), study_of(train, seeds=[0, 1])).folder
    ).items():
        assert (rows[-1]["loss"], files) == (3, {"train.log": f"seed {seed}.\n".encode()})
    pids = [int(pid) for pid in (tmp_path / "pids").read_text().split()]
    assert len(pids) > 4
    assert not alive(pids)


def alive(pids):
    found = [psutil.Process(pid) for pid in pids if psutil.pid_exists(pid)]
    return [one for one in psutil.wait_procs(found, 2)[1] if one.status() != psutil.STATUS_ZOMBIE]


ORDINARY = """
    import ctypes, subprocess, sys
    from pathlib import Path

    sys.path.insert(0, "vendor")
    import torch
    import vendored
    from shapes import Squares

    from groksweep import Arm, Below, FollowUp, Steps, Study

    class Net(torch.nn.Linear):
        pass

    def train(run, crashes=False):
        from shapes import UNUSED

        torch.backends.cudnn.deterministic = True
        model = Net(int(Path("scale.txt").read_text()), 1)
        loader = torch.utils.data.DataLoader(
            Squares(), num_workers=1, multiprocessing_context="spawn"
        )
        for step in run.steps(model=model):
            if crashes and step == 4:
                child = subprocess.Popen(["sleep", "600"], start_new_session=True)
                print("about to crash beside", child.pid)
                ctypes.string_at(0)
            total = sum(loader) if step == 4 else 0
            run.log(loss=vendored.VALUE + UNUSED, total=total)
        torch.save(model, "final.pt")

    class Width(FollowUp):
        def measure(self, snapshot, reference):
            Path("notes.txt").write_text("theirs")
            return {"width": snapshot.model.in_features}

    STUDY = Study(
        name="ordinary",
        train=train,
        arms=[Arm("sound"), Arm("crashing", crashes=True)],
        seeds=[0],
        horizon=Steps(4),
        events={"fit": Below("loss", -1)},
        follow_ups=[Width()],
    )
"""


@pytest.mark.slow
def test_ordinary_lines_work_on_ray_and_a_dead_worker_leaves_its_last_words(project):
    for name, text in {
        "ordinary.py": textwrap.dedent(ORDINARY),
        "shapes.py": "UNUSED = 1\nclass Squares:\n"
        "    def __len__(self): return 3\n    def __getitem__(self, n): return n * n\n",
        "vendor/vendored.py": "VALUE = 6\n",
        "vendor/vendored-1.0.dist-info/RECORD": "vendored.py,,\n",
    }.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    command("run", "ordinary.py", cwd=project, status=1)
    assert Path("notes.txt").read_text() == "mine"

    (crashed,) = (file.parent for file in Path("results").glob("ordinary/runs/*/crash.txt"))
    line = textwrap.dedent(ORDINARY).split("\n").index("            ctypes.string_at(0)") + 1
    cause = f"ordinary.py, line {line}: The worker process died: Segmentation fault (SIGSEGV)."
    assert (crashed / "crash.txt").read_text().splitlines()[-1] == cause
    assert (crashed / "output.log").read_text().count("about to crash") == 3

    (saved,) = Path("results").glob("ordinary/runs/*/files/final.pt")
    last = json.loads((saved.parents[1] / "history.jsonl").read_text().splitlines()[-1])
    assert (last["loss"], last["total"]) == (7, 5)
    assert Path("results/ordinary/width.csv").read_text().splitlines()[1].endswith(",5")
    load = f"import torch; print(torch.load({str(saved)!r}, weights_only=False))"
    printed = subprocess.run([sys.executable, "-c", load], capture_output=True, text=True)
    assert printed.stdout.startswith("Net(in_features=5"), printed.stderr


def test_plan_writes_none_of_the_users_files(cli, project):
    os.chdir(project)
    source = "from tests.sweeps.commands.test_as_alone import WRITING as STUDY"
    Path("study.py").write_text(source)
    before = files_in(project.parent)
    assert find_study("study.py").name == "mine"
    cli("plan", "study.py")
    assert files_in(project.parent) == before
