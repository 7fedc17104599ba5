"""A user's code and a stored study: edits are noticed, and keys and home paths stay at home."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest
import safetensors.torch
import torch

import groksweep
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.sweeps.design.catalog import find_study
from tests.tiny import SIZES, train

KEY = "k3y-0f-th3-lab"
SOURCE = f"""
import functools, os
from dataclasses import dataclass
from pathlib import Path
import safetensors.torch, torch
from groksweep import *
from common import POWER

HERE = Path(__file__).parent
LOGIN = {{"key": os.environ["LAB_LOGIN"]}}
TEACHER = HERE / "teacher.safetensors"
SOFT = torch.nn.Softplus(beta=2)

def twice(function):
    @functools.wraps(function)
    def wrapper(weight):
        return 2 * function(weight)
    return wrapper

@twice
def size(weight):
    return SOFT(weight).pow(POWER).sum()

@dataclass(frozen=True, kw_only=True)
class Pull(Regularizer):
    account: str = os.environ["LAB_TOKEN"]

    def penalty(self, weight, context):
        with open(HERE / "steps.log", "a") as log:
            print(len(LOGIN), file=log)
        late = float((HERE / "late.txt").read_text()) if context.step > 4 else 1
        return late * size(weight) * safetensors.torch.load_file(TEACHER)["gain"]

class Made(Optimizer):
    def build(self, model, settings):
        return torch.optim.AdamW(model.parameters(), settings.lr)

class Noted(FollowUp):
    def measure(self, snapshot, reference):
        return {{"value": float((HERE / "noted.txt").read_text())}}

STUDY = Study(
    name="mine",
    base=Settings(snapshot_every=3).changed({SIZES}),
    arms=[Arm("pull", regularizer=Pull(), optimizer=Made())],
    seeds=[0],
    horizon=Epochs(2),
)
"""


@pytest.fixture
def project(cli, monkeypatch):
    monkeypatch.setenv("LAB_LOGIN", KEY)
    monkeypatch.setenv("LAB_TOKEN", KEY[::-1])
    folder = Path("project")
    folder.mkdir()
    files = {"mine.py": SOURCE, "common.py": "POWER = 2", "late.txt": "0.5", "noted.txt": "1"}
    for name, text in files.items():
        (folder / name).write_text(text)
    write_teacher(folder, 0.1)
    return folder


def write_teacher(project, gain):
    safetensors.torch.save_file({"gain": torch.tensor(gain)}, project / "teacher.safetensors")


def trained(project):
    return train(Path("results"), find_study(str(project / "mine.py")))


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_every_edit_is_refused_by_name_also_after_the_project_has_moved(cli, project, monkeypatch):
    trained(project)
    edits = {
        "3 * function": lambda at: edit(at / "mine.py", "2 * function", "3 * function"),
        "SOFT": lambda at: edit(at / "mine.py", "beta=2", "beta=3"),
        "POWER = ": lambda at: edit(at / "common.py", "2", "4"),
        "late.txt": lambda at: edit(at / "late.txt", "0.5", "0.6"),
        "teacher.safetensors": lambda at: write_teacher(at, 0.2),
    }
    for place, (named, change) in enumerate(edits.items()):
        moved = shutil.copytree(project, Path(f"moved{place}"))
        (moved / "steps.log").write_text("what the code writes is no input")
        assert "0 to train" in cli("plan", moved / "mine.py").out
        change(moved)
        assert named in cli("plan", moved / "mine.py", status=2).err


def test_a_key_is_in_no_file_and_no_message(cli, project, monkeypatch):
    folder = trained(project)
    trace = f'File "{Path.home()}/lab/mine.py", line 3\nOSError: /home/ada/x?key={KEY[::-1]}'
    folder.run_folder(folder.read().runs[0]).log_failure(trace, gave_up=True)
    cli("export", "mine")
    with zipfile.ZipFile("mine-export.zip") as archive:
        shared = b"".join(map(archive.read, archive.namelist())).decode(errors="replace")
    assert 'File "mine.py", line 3\nOSError: ~/x?key=<#' in shared
    texts = [shared, (folder.path / "study.json").read_text()]
    for variable, named in (("LAB_LOGIN", "LOGIN['key']"), ("LAB_TOKEN", "account")):
        monkeypatch.setenv(variable, KEY.upper())
        texts.append(cli("plan", project / "mine.py", status=2).err)
        assert named in texts[-1]
    for secret in (KEY, KEY.upper(), KEY[::-1], str(project.absolute())):
        assert not [text for text in texts if secret in text]


def test_a_key_that_format_3_stored_is_taken_out_and_the_code_still_passes(cli, project):
    folder = trained(project)
    content = json.loads((file := folder.path / "study.json").read_text())
    arm = content["arms"]["pull"]
    arm["settings"] |= arm.pop("unused")
    (line,) = (line for line in arm["code"].split("\n") if line.startswith("LOGIN"))
    arm["code"] = arm["code"].replace(line, f"LOGIN['key'] = {KEY!r}")
    del arm["details"]
    file.write_text(json.dumps(content | {"format_version": 3}))
    assert "0 to train" in cli("plan", project / "mine.py").out
    cli("export", "mine")
    assert KEY not in file.read_text()
    assert "0 to train" in cli("plan", project / "mine.py").out


def test_the_results_give_the_weight_decay_that_the_optimizer_has(cli, project):
    assert "has weight_decay 0.01" in cli("plan", project / "mine.py").err
    folder = trained(project)
    cli("report", "mine")
    assert "weight_decay=0.01" in (folder.path / "report.html").read_text()


def test_arms_that_differ_only_in_what_their_optimizer_ignores_are_refused(cli, project):
    twin = 'Arm("twin", regularizer=Pull(), optimizer=Made(), weight_decay=2), '
    edit(project / "mine.py", "arms=[", f"arms=[{twin}")
    assert "differ only in weight_decay" in cli("plan", project / "mine.py", status=2).err


def test_a_follow_up_is_another_once_a_file_that_it_reads_has_changed(project):
    edit(project / "mine.py", "seeds=[0],", "seeds=[0], follow_ups=(Noted(),),")
    before = trained(project).read().follow_ups
    assert trained(project).read().follow_ups == before
    edit(project / "noted.txt", "1", "2")
    assert trained(project).read().follow_ups != before


def test_a_follow_up_that_depends_on_earlier_snapshots_is_refused(cli, project):
    edit(project / "mine.py", "seeds=[0],", "seeds=[0], follow_ups=(Noted(),),")
    counting = 'LOGIN[snapshot.step] = 0\n        return {"n": len(LOGIN), '
    edit(project / "mine.py", 'return {"value"', f'{counting}"value"')
    assert "measured before" in cli("plan", project / "mine.py", status=2).err


def test_two_study_files_in_one_process_each_get_their_own_neighbour(project, monkeypatch):
    other = shutil.copytree(project, Path("other"))
    edit(other / "common.py", "2", "4")
    monkeypatch.syspath_prepend(project)
    studies = [find_study(str(folder / "mine.py")) for folder in (project, other, project)]
    ends = [
        StudyFolder(train(Path(f"results{place}"), study).results, "mine").read().arms["pull"]
        for place, study in enumerate(studies)
    ]
    assert ends[0] == ends[2] != ends[1]
    hashes = [groksweep.load("mine", dir=f"results{n}").runs["weights_sha256"][0] for n in range(3)]
    assert hashes[0] == hashes[2] != hashes[1]


@pytest.mark.parametrize("old", ["HERE = ", "late = "])
def test_sys_exit_is_an_error_with_its_line(cli, project, old):
    edit(project / "mine.py", old, f"__import__('sys').exit(); {old}")
    line = 1 + SOURCE[: SOURCE.index(old)].count("\n")
    assert f"mine.py, line {line}: sys.exit()" in cli("run", project / "mine.py", status=2).err


def test_a_loaded_model_has_its_parameters_in_the_order_of_training(project):
    settings = (study := find_study(str(project / "mine.py"))).arms[0].settings(study.base)
    trained(project)
    results = groksweep.load("mine")
    orders = {
        tuple(dict(results.snapshot("pull", 0, step).model.named_parameters()))
        for step in (0, 3, 6, 6)
    }
    initial = settings.model.initial_weights(settings.task.vocabulary, 0)
    assert orders == {tuple(dict(settings.model.as_module(initial).named_parameters()))}
