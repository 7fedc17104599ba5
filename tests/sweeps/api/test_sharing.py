"""What leaves the tool: DataFrames, models, table files, and the archive for a co-author."""

import csv
import json
import re
import zipfile
from pathlib import Path

import pandas as pd
import pytest
import torch

import groksweep
from groksweep import Arm, InputError
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.cluster.tracking.own_database import local_store
from groksweep.cluster.tracking.tracker import Tracker
from groksweep.sweeps.reporting.writing import report_on
from tests.tiny import EASY, TINY, history, mlflow_contents, tiny_study, train
from tests.trainables.own_code.test_own_parts import AwkwardModel

NAMES = ["<script>", "=1+1", "a_b%'$", r"[x]\input{y}"]


def size(model, train, val):
    return sum(parameter.numel() for parameter in model.parameters())


STUDY = tiny_study(
    Arm(NAMES[0]),
    Arm(NAMES[1], **EASY, batch_size=20),
    Arm(NAMES[2], method="svb", measures=[size]),
    Arm(NAMES[3], model=AwkwardModel()),
    base=TINY.changed({"snapshot_every": 5}),
    seeds=range(3),
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = train(tmp_path_factory.mktemp("results"), STUDY)
    report_on(folder, rebuild=True)
    return folder


def tracked(folder):
    Tracker(folder, folder.read(), None, pytest.fail).close(in_a_hurry=False)
    return mlflow_contents(local_store(folder.results), folder.name)


def test_runs_and_histories_load_as_they_are_stored(folder):
    results = groksweep.load("tiny", dir=folder.results)
    stored = pd.read_csv(folder.path / "runs.csv", dtype={"run_id": str})
    assert list(results.runs["arm"].unique()) == NAMES
    columns = ["run_id", "seed", "time", "event", "kappa", "kappa_at_100", "p"]
    pd.testing.assert_frame_equal(results.runs[columns], stored[columns])
    state, histories = folder.states(folder.read())[6], results.histories()
    own = histories[(histories["arm"] == NAMES[2]) & (histories["seed"] == 0)]
    assert own["val_loss"].tolist() == [row["val_loss"] for row in history(folder, state)]
    assert set(own["size"]) == {TINY.parameter_count}


@pytest.mark.parametrize(("arm", "step"), [(0, None), (0, 0), (1, None), (3, None), (3, 0)])
def test_a_loaded_model_scores_on_its_split_what_its_history_says(folder, arm, step):
    results = groksweep.load(STUDY, dir=folder.results)
    snapshot = results.snapshot(NAMES[arm], seed=2, step=step)
    histories = results.histories().set_index(["arm", "seed", "step"])
    for name in ("train", "val"):
        inputs, targets = getattr(snapshot, name)
        loss = torch.nn.functional.cross_entropy(snapshot.model(inputs), targets).item()
        assert loss == pytest.approx(histories.loc[(NAMES[arm], 2, snapshot.step), f"{name}_loss"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("script", 0), "Did you mean '<script>'"),
        ((NAMES[0], 7), "Unknown seed 7"),
        ((NAMES[0], 0, 4), "0, 5, 10 as its nearest, and its last, 12"),
        ((NAMES[3], 0), "give groksweep.load the study"),
    ],
)
def test_weights_that_are_not_there_are_explained(folder, arguments, message):
    with pytest.raises(InputError, match=message):
        groksweep.load("tiny", dir=folder.results).snapshot(*arguments)


def test_run_takes_settings(tmp_path):
    train(tmp_path, tiny_study(), changes={"activation": "gelu"})
    results = groksweep.run(tiny_study(), dir=tmp_path, set={"activation": "gelu"})
    assert list(results.runs["outcome"]) == ["censored"] * 4


def test_the_statistics_on_a_frame_are_those_of_the_command(folder, cli):
    runs = groksweep.load("tiny", dir=folder.results).runs
    runs = runs[runs["arm"] != "=1+1"].assign(time=[1, 2, 4, 2, 3, 3, 4, 4, 1], event=[1, 1, 0] * 3)
    runs.to_csv("runs.csv")
    options = {"time": "time", "event": "event", "arm": "arm", "seed": "seed", "control": NAMES[0]}
    words = [word for key, value in options.items() for word in (f"--{key}", value)]
    printed = json.loads(cli("analyze", "runs.csv", "--json", *words).out)
    ours = json.loads(json.dumps(groksweep.analyze(runs, **options)))
    assert ours | {"warnings": []} == printed | {"warnings": []}
    with pytest.raises(InputError, match="nope"):
        groksweep.analyze(runs, arm="nope")


def test_awkward_names_stay_text_everywhere(folder):
    assert (page := (folder.path / "report.html").read_text()).count("<script>") == 3  # its own
    assert "&lt;script&gt;" in page
    for file in [folder.path / "runs.csv", *folder.path.glob("tables/*.csv")]:
        cells = {cell for row in csv.reader(file.read_text().splitlines()) for cell in row}
        assert "'=1+1" in cells
        assert not [cell for cell in cells if re.match("[=+@]", cell)]
    for file in folder.path.glob("tables/*.tex"):
        text = file.read_text().removeprefix("% Needs")
        assert not re.search(r"(?<!\\)%|a_b|\\input|<|^\[", text, re.M)
    assert {run["params"]["arm"] for run in tracked(folder).values()} == set(NAMES)


def test_the_methods_paragraph_states_the_settings_versions_and_only_the_statistics_used(folder):
    text = (folder.path / "tables/methods.tex").read_text()
    for fact in (
        "12 runs: 4 arms on 3 seeds",
        "learning rate 0.001",
        f"torch {torch.__version__[:4]}",
        "sign tests",
    ):
        assert fact in text
    assert "Mediation" not in text


def test_an_export_has_no_weights_and_gives_the_same_report_and_mlflow_runs(folder, cli):
    assert "groksweep ui --dir tiny-export" in cli("export", "tiny", "--dir", folder.results).out
    with zipfile.ZipFile("tiny-export.zip") as archive:
        assert not [name for name in archive.namelist() if "safetensors" in name]
        archive.extractall()
    theirs = StudyFolder(Path("tiny-export"), "tiny")
    (theirs.path / "report.html").unlink()
    cli("report", "tiny", "--dir", "tiny-export")
    for name in ("report.html", "runs.csv"):
        assert (theirs.path / name).read_bytes() == (folder.path / name).read_bytes()
    assert tracked(theirs) == tracked(folder)
    with pytest.raises(InputError, match="An export holds no weights"):
        groksweep.load("tiny", dir="tiny-export").snapshot(NAMES[0], 0)


def test_an_export_replaces_only_an_earlier_one(folder, cli):
    Path("thesis.zip").write_text("mine")
    command = "export", "tiny", "--dir", folder.results
    assert "Choose another --output" in cli(*command, "--output", "thesis.zip", status=2).err
    assert "Cannot write" in cli(*command, "--output", "no/such.zip", status=2).err
    assert cli(*command).out == cli(*command).out
    assert Path("thesis.zip").read_text() == "mine"
