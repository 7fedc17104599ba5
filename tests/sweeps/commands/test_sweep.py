import re
from pathlib import Path

import pytest

from groksweep import Above, Below, InputError, Steps
from groksweep.sweeps.commands.cli import cli
from groksweep.sweeps.commands.sweep import write_study
from groksweep.sweeps.design.catalog import find_study
from groksweep.sweeps.design.options import Options

COMMAND = ["python", "train.py", "--epochs", "{steps}", "--note", 'it\'s "a b" \\ $x']


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train.py").write_text("LR = 1\n")


def written(name, *options):
    given = cli.commands["sweep"].make_context("sweep", [name, *options, "--", *COMMAND]).params
    own = [given.pop(name) for name in ("study", "command", "grid", "event", "compare", "metrics")]
    return write_study(*own, Options(**given))


def test_the_file_holds_the_study_that_was_typed():
    file = written(
        "mine",
        *("--grid", "lr=1e-3,0.01", "--grid", "model.norm=none,it's", "--set", "sizes=[1,2]"),
        *("--event", "val/acc>=0.99", "--event", "loss<=1e-3, held=2", "--seeds=8", "--steps=20"),
        *("--metrics", pattern := r"'(?P<loss>\S+)\""),
    )
    study = find_study(str(file))
    assert (file.name, study.seeds, study.horizon) == ("mine.py", tuple(range(8)), Steps(20))
    assert study.base_settings.program.words == COMMAND
    assert study.metrics == re.compile(pattern)
    assert list(study.events.values()) == [Above("val/acc", 0.99), Below("loss", 1e-3, held=2)]
    assert [dict(arm.changes) for arm in study.arms] == [
        {"lr": lr, "model.norm": norm, "sizes": [1, 2]}
        for lr in (0.001, 0.01)
        for norm in ("none", "it's")
    ]


@pytest.mark.parametrize("question", ["Final(val/acc)", "At(loss, 5, better=higher, margin=0.1)"])
def test_the_file_holds_the_question_that_was_typed(question):
    file = written("mine", "--steps=9", "--grid=lr=1,2", "--compare", question)
    assert str(find_study(str(file)).compare) == question


def test_a_setting_that_looks_like_code_stays_as_it_was_typed():
    (arm,) = find_study(str(written("mine", "--steps=5", "--set=note=f(a, )]"))).arms
    assert arm.changes == {"note": "f(a, )]"}


def test_it_replaces_only_a_file_that_it_has_written_and_nobody_has_edited():
    assert written("train", "--steps=5").name == "train_study.py"
    assert written("random", "--steps=5").name == "random_study.py"
    file = written("train", "--steps=9", "--set=lr=2")
    assert find_study(str(file)).horizon == Steps(9)
    file.write_text(edited := file.read_text().replace("9", "7"))
    with pytest.raises(InputError, match=r"groksweep run train_study\.py"):
        written("train", "--steps=9")
    assert (file.read_text(), Path("train.py").read_text()) == (edited, "LR = 1\n")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["mine"], "--steps 2000"),
        (["mine", "--steps=5", "--grid=lr"], "KEY=A,B"),
        (["mine", "--steps=5", "--grid=lr=1", "--grid=lr=2"], "twice"),
        (["mine", "--steps=5", "--event=acc>1"], "is no event"),
        (["mine", "--steps=5", "--metrics=(?P<acc>"], "no regular expression"),
        (["../mine", "--steps=5"], "name"),
    ],
)
def test_a_mistake_writes_nothing(options, message):
    with pytest.raises(InputError, match=message):
        written(*options)
    assert [file.name for file in Path().iterdir()] == ["train.py"]
