"""`groksweep verify`, in place and on an export that is unzipped elsewhere."""

import json
import shutil
import zipfile
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from groksweep import Adam, Arm, Fork
from groksweep.cluster.planning import replaying
from groksweep.cluster.storage.history_file import Prefix
from groksweep.cluster.storage.run_folder import _with_checksum
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.cluster.storage.verified import verifications
from groksweep.sweeps.commands import export, verify
from groksweep.sweeps.design.catalog import find_study
from groksweep.sweeps.design.stored_study import stored_lineage
from groksweep.sweeps.reporting.writing import current_report
from groksweep.trainables.credentials import secrets_in
from groksweep.trainables.own_code.imported_modules import modules_of
from tests.sweeping import swept
from tests.tiny import tiny_study

FIXTURES = Path(__file__).parents[2] / "fixtures"
FILES = {
    "studies/mine.py": """
from pathlib import Path
import numpy as np, torch
from groksweep import Below, Steps, Study, grid
from shapes.layers import layer

SHIFT = float(Path(__file__).with_name("shift.txt").read_text())

def train(run, lr=0.1, scale=1.0):
    import objective
    x = SHIFT + scale * torch.tensor(np.load(Path(__file__).parent / "x.npy"))
    model = layer()
    optimizer = torch.optim.SGD(model.parameters(), lr=lr)
    for _ in run.steps(model=model, optimizer=optimizer):
        optimizer.zero_grad()
        (loss := objective.loss(model(x), x)).backward()
        optimizer.step()
        run.log(loss=loss)

STUDY = Study(name="mine", train=train, arms=grid(lr=[0.1, 0.2]), seeds=range(2),
              horizon=Steps(40), events={"fit": Below("loss", -1)}, kappa=False)
""",
    "studies/objective.py": "def loss(a, b):\n    return (a - b).square().mean()\n",
    "studies/shapes/__init__.py": "",
    "studies/shapes/sizes.py": "WIDTH = 4\n",
    "studies/shapes/layers.py": (
        "import torch\nfrom . import sizes\n\n"
        "def layer():\n    return torch.nn.Linear(sizes.WIDTH, 4)\n"
    ),
    "studies/unrelated.py": "PRIVATE = 1\n",
}


@pytest.fixture(autouse=True)
def without_reports(request):
    """They take seconds."""
    if "report" in request.node.name:
        yield
        return
    with mock.patch.object(verify, "current_report"), mock.patch.object(export, "current_report"):
        yield


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.fixture
def folder(cli):
    write(FILES)
    Path("studies/shift.txt").write_text("0.5")
    np.save("studies/x.npy", np.eye(4, dtype="float32"))
    return swept(Path("results"), "studies/mine.py", set={"scale": 2.0}).folder


@pytest.fixture
def exported(cli, folder, tmp_path_factory, monkeypatch):
    """Unzipped in a folder that has the data, and none of the code."""
    cli("export", "mine")
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    zipfile.ZipFile("mine-export.zip").extractall(elsewhere)
    (elsewhere / "studies").mkdir()
    for data in ("x.npy", "shift.txt"):
        shutil.move(f"studies/{data}", elsewhere / "studies")
    shutil.rmtree("studies")
    monkeypatch.chdir(elsewhere)
    return StudyFolder(Path("mine-export"), "mine")


def verified(capsys, folder, runs=None):
    capsys.readouterr()
    status = verify.verify_study(folder.name, folder.results, runs)
    return status, capsys.readouterr().out.splitlines()


def test_the_stored_code_is_run_whatever_has_become_of_the_files(capsys, folder):
    Path("studies/objective.py").write_text("raise SystemExit")
    Path("studies/mine.py").unlink()
    status, lines = verified(capsys, folder)
    assert status == 0
    assert lines[:-1] == [
        f"lr={lr} seed 0: the same to the bit, as far as step 40" for lr in (0.1, 0.2)
    ]
    assert len(verified(capsys, folder, runs=3)[1]) == 4


def test_an_export_has_the_modules_the_versions_and_the_names_of_the_data(capsys, exported):
    (copies,) = exported.path.glob("sources/*/")
    found = {file.relative_to(copies).as_posix() for file in copies.rglob("*.*")}
    used = {name.removeprefix("studies/") for name in FILES} - {"unrelated.py"}
    assert found == used | {"constraints.txt"}
    assert f"numpy=={np.__version__}" in (copies / "constraints.txt").read_text().splitlines()
    assert (exported.path / "sources/inputs.txt").read_text().splitlines() == [
        f"{sha256(Path('studies', name).read_bytes()).hexdigest()[:16]}  {name}"
        for name in ("shift.txt", "x.npy")
    ]
    assert verified(capsys, exported)[0] == 0


def test_without_its_data_an_export_names_the_file(capsys, exported):
    Path("studies/x.npy").unlink()
    status, lines = verified(capsys, exported)
    assert status == 1
    assert "cannot be trained here" in lines[0]
    assert "It read x.npy" in lines[0]


@pytest.mark.parametrize(
    ("line", "finding"), [("abs()", "different from step 1"), ("square() ", "")]
)
def test_an_altered_module_does_not_verify(capsys, exported, line, finding):
    (file,) = exported.path.rglob("objective.py")
    file.write_text(file.read_text().replace("square()", line))
    status, lines = verified(capsys, exported)
    assert status == 1
    assert finding in lines[0]
    assert "objective.py is not as it was stored" in lines[0]


@pytest.mark.parametrize("mends_the_checksum", [False, True])
def test_an_altered_number_does_not_verify(capsys, exported, mends_the_checksum):
    """One that is merely altered is found in any run, and not only in those that are trained."""
    state = exported.states(exported.read())[0 if mends_the_checksum else 1]
    run = exported.run_folder(state.run)
    rows = list(run.history(state.commit))
    next(row for row in rows if row["step"] == 30)["loss"] *= 1.001
    run.history_file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    if mends_the_checksum:
        commit = replace(state.commit, history=Prefix().extended(run.history_file.read_bytes()))
        run.commit_files()[0].write_text(json.dumps(_with_checksum(commit)))
    status, lines = verified(capsys, exported)
    assert status == 1
    assert lines[0].startswith(f"{state.run.name}: different")
    assert ("from step 30" in lines[0]) == mends_the_checksum


def test_built_in_parts_need_no_file(capsys, tmp_path):
    arms = Arm("a", optimizer=Adam(), p=11), Arm("b", fork=Fork("a", epoch=2), method="svb")
    study = replace(tiny_study(*arms), _file=None)
    folder = swept(tmp_path, study, set={"betas": (0.8, 0.9)}).folder
    assert verified(capsys, folder, runs=4)[0] == 0


def test_a_script_that_runs_its_study_is_left_at_that_line(capsys, folder):
    script = FILES["studies/mine.py"].replace('STUDY = Study(name="mine"', 's = Study(name="b"')
    write({"studies/b.py": script})
    stored = swept(Path("results"), "studies/b.py").folder
    (copy,) = stored.path.rglob("b.py")
    copy.write_text(f"{script}\nimport groksweep\ngroksweep.run(s)\nraise SystemExit")
    assert "the same to the bit" in verified(capsys, stored)[1][0]


def test_results_of_the_first_format_verify_as_far_as_they_have_their_code(capsys, tmp_path):
    shutil.copytree(FIXTURES / "format_1", tmp_path, dirs_exist_ok=True)
    baseline, easy, own, _ = verified(capsys, StudyFolder(tmp_path, "tiny"))[1]
    assert "the same" in baseline
    assert "the same" in easy
    assert "Its code is in no stored file" in own


def test_a_module_in_another_folder_is_found_by_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write({"a/s.py": "import os, torch\ndef f():\n    from kit.deep import x", "b/kit/deep.py": ""})
    monkeypatch.syspath_prepend(tmp_path / "b")
    assert modules_of(tmp_path / "a/s.py") == {
        "s.py": tmp_path / "a/s.py",
        "kit/deep.py": tmp_path / "b/kit/deep.py",
    }


def test_the_report_shows_the_result_until_the_run_goes_on(capsys, folder):
    def said():
        document = current_report(folder, rebuild=False)[0]
        return [one for one in document["findings"] + document["cautions"] if "verify" in one]

    verified(capsys, folder, runs=1)
    assert said() == ["`groksweep verify` trained 1 run again, with the same result."]
    assert "the same to the bit, as far as step 40" in (folder.path / "report.html").read_text()
    swept(folder.results, "studies/mine.py", set={"scale": 2.0}, steps=50)
    assert verifications(folder, folder.states(folder.read())) == []


def test_what_a_loop_logs_after_its_end_is_compared_if_it_is_the_question(cli, capsys, monkeypatch):
    lines = 'run.log(loss=loss)\n    run.log(score=float(os.environ["SCORE"]), clock=time.time())\n'
    script = FILES["studies/mine.py"].replace("run.log(loss=loss)\n", lines)
    script = script.replace("kappa=False", 'compare=Final("score")')
    write(FILES | {"studies/mine.py": f"import os, time\nfrom groksweep import Final\n{script}"})
    Path("studies/shift.txt").write_text("0")
    np.save("studies/x.npy", np.eye(4, dtype="float32"))
    monkeypatch.setenv("SCORE", "0.9")
    monkeypatch.setattr(replaying, "as_in_a_worker", replaying.trying_on)
    stored = swept(Path("results"), "studies/mine.py", seeds=1).folder
    assert verified(capsys, stored)[0] == 0
    monkeypatch.setenv("SCORE", "0.1")
    assert "score was 0.9, and is 0.1" in verified(capsys, stored)[1][0]


SHELL_SCRIPT = "for n in 1 2 3; do echo step $n acc 0.$1$n; done\n"
SHELL_STUDY = """
import re
from groksweep import Above, Arm, Steps, Study
STUDY = Study(name="sh", command="sh run.sh {seed}", arms=[Arm("a")], seeds=[1], horizon=Steps(3),
              metrics=re.compile(r"step (?P<step>\\d+) acc (?P<acc>\\S+)"), kappa=False,
              events={"fit": Above("acc", 2)})
"""


def test_a_shell_script_above_the_study_is_exported_without_its_token(cli, capsys, monkeypatch):
    token = "hf_0a1b2c3d4e5f6g7h8i9j"
    script = f"export HF_TOKEN={token} KEY_FILE=$HOME\n{SHELL_SCRIPT}"
    write({"run.sh": script, "studies/sh.py": SHELL_STUDY})
    swept(Path("results"), "studies/sh.py")
    cli("export", "sh")
    zipfile.ZipFile("sh-export.zip").extractall("elsewhere")
    Path("run.sh").unlink()
    for file in filter(Path.is_file, Path().rglob("*")):
        assert token.encode() not in file.read_bytes(), file
    (copy,) = Path("elsewhere").rglob("run.sh")
    assert "KEY_FILE=$HOME" in copy.read_text()


def test_a_shell_script_above_the_study_verifies_from_an_export(
    cli, capsys, tmp_path_factory, monkeypatch
):
    write(
        {
            "run.sh": SHELL_SCRIPT,
            "studies/sh.py": SHELL_STUDY,
        }
    )
    swept(Path("results"), "studies/sh.py")
    cli("export", "sh")
    zipfile.ZipFile("sh-export.zip").extractall(elsewhere := tmp_path_factory.mktemp("elsewhere"))
    Path("run.sh").unlink()
    monkeypatch.chdir(elsewhere)
    assert verified(capsys, StudyFolder(Path("sh-export"), "sh"))[0] == 0


@pytest.mark.parametrize(
    ("line", "is_secret"),
    [
        ("  api_key: k-7f3a9c1d5e", True),
        ("api_key: ${oc.env:KEY}", False),
        ("password: null", False),
    ],
)
def test_a_credential_in_yaml_needs_no_quotes(line, is_secret):
    assert bool(secrets_in(f"lr: 0.1\n{line}  # ours\n")) == is_secret


def test_a_winner_of_a_search_is_found_by_the_arm_that_it_came_from(folder):
    record, study = folder.read(), find_study("studies/mine.py")
    arm, name = record.arms["lr=0.2"], "lr=0.1#1"
    search = SimpleNamespace(by_name={name: SimpleNamespace(arm="lr=0.1")})
    settings = study.arm_settings()["lr=0.2"].changed({"scale": 2.0})
    run = replace(record.runs[0], arm=name, run_id=settings.run_id(name, 0))
    tuned = replace(record, arms={name: arm}, tuned_by=search)
    assert stored_lineage(study, tuned, run).settings.flat()["lr"] == 0.2
