import json
import sys
import zipfile
from functools import partial

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import groksweep
from groksweep import Arm, InputError, Section
from groksweep.analysis.report import build
from groksweep.analysis.report.blocks import document as ours
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.sweeps.commands.export import export_study
from groksweep.sweeps.design.analyses import own_functions
from groksweep.sweeps.design.catalog import find_study
from groksweep.sweeps.design.horizon import Epochs
from groksweep.sweeps.reporting.writing import current_report, write_own_sections
from tests.tiny import SIZES, contents, tiny_study, train

MARKUP = "<script>alert(1)</script>"
FILE = f"""
from dataclasses import dataclass
from groksweep import Arm, Epochs, Regularizer, Section, Settings, Study

@dataclass(frozen=True, kw_only=True)
class Shrink(Regularizer):
    def penalty(self, weight, context):
        return weight.square().sum()

def count(results):
    return len(results.runs)

def mine(results):
    section = Section("Mine")
    section.finding(str(count(results)))
    return section

STUDY = Study(
    name="mine", base=Settings().changed({SIZES}), arms=[Arm("a", regularizer=Shrink())],
    seeds=range(2), horizon=Epochs(2), analyses=[mine],
)
"""


@pytest.fixture(autouse=True)
def without_standard_sections(monkeypatch):
    """Their figures take seconds."""
    for name in ("overview_sections", "_grokking_sections"):
        monkeypatch.setattr(build, name, lambda results: [])


def accuracies(results):
    section = Section(MARKUP)
    section.text(MARKUP)
    means = results.runs.groupby("arm")["val_accuracy"].mean()
    section.table("../Means", means.to_frame().assign(n=12345, formula="=1+1", code="007"))
    figure = Figure()
    figure.subplots().semilogy([1, 1000])
    section.figure(figure, MARKUP)
    section.finding(f"{results.runs['epochs_trained'].sum()} epochs")
    return section


def reported(results, *analyses, **options):
    """Do as `run` does, and return the folder with the mistakes."""
    study = tiny_study(Arm("baseline"), analyses=analyses)
    folder = train(results, study, **options)
    mistakes = write_own_sections(folder, own_functions(study.analyses), {})
    current_report(folder, rebuild=False)
    return folder, mistakes


def rebuilt(folder):
    """Do as `report` does, which has no code."""
    return current_report(StudyFolder(folder.results, folder.name), rebuild=True)[0]


def cautions_on(name, document):
    return [caution for caution in document["cautions"] if name in caution]


def test_a_section_is_in_every_file_and_outlives_its_code(tmp_path):
    folder, mistakes = reported(tmp_path / "results", accuracies)
    first = json.loads((folder.path / "report.json").read_bytes())
    assert mistakes == []
    assert first["findings"][1] == "8 epochs"
    assert rebuilt(folder) == first

    page = (folder.path / "report.html").read_text()
    assert page.count("<script") == 4  # the data, Bokeh's two, and ours
    assert "&lt;script" in page
    row = pd.read_csv(folder.path / "tables/means.csv", dtype={"code": str}).iloc[0].to_dict()
    mean = pd.read_csv(folder.path / "runs.csv")["val_accuracy"].mean()
    expected = {"arm": "baseline", "n": 12345, "formula": "'=1+1", "code": "007"}
    assert row == expected | {"val_accuracy": pytest.approx(mean, rel=1e-12)}

    export_study("tiny", folder.results, tmp_path)
    zipfile.ZipFile(tmp_path / "tiny-export.zip").extractall(tmp_path)
    copy, figure = StudyFolder(tmp_path / "tiny-export", "tiny"), "figures/own_accuracies_1.png"
    assert rebuilt(copy)["sections"] == first["sections"]
    assert (copy.path / figure).read_bytes() == (folder.path / figure).read_bytes()


@pytest.mark.parametrize("change", ["seeds", "horizon", "deleted", "damaged"])
def test_a_section_that_no_longer_holds_gives_way_to_a_caution(tmp_path, change):
    folder, _ = reported(tmp_path, accuracies)
    more = {"seeds": {"seeds": 3}, "horizon": {"horizon": Epochs(6)}}.get(change, {})
    train(tmp_path, tiny_study(Arm("baseline"), analyses=[accuracies]), **more)
    if change == "deleted":
        (folder.path / "sections.json").unlink()
    if change == "damaged":
        (folder.path / "sections.json").write_text('{"made": []}')

    document, _ = current_report(StudyFolder(tmp_path, "tiny"), rebuild=False)
    assert len(document["findings"]) == len(cautions_on("accuracies", document)) == 1
    assert not list(folder.path.glob("*/means.*")) + list(folder.path.glob("figures/own*"))

    document = rebuilt(reported(tmp_path, accuracies, **more)[0])
    assert document["findings"][1] == f"{12 if more else 8} epochs"
    assert cautions_on("accuracies", document) == []


def test_a_section_that_the_study_drops_leaves_nothing(tmp_path):
    reported(tmp_path, accuracies)
    folder, _ = reported(tmp_path)
    files = [file for file in folder.path.glob("*.*") if file.is_file()]
    assert [file.name for file in files if b"accuracies" in file.read_bytes()] == []


def test_each_mistake_names_its_line_and_spares_the_other_sections(tmp_path):
    wrong = [
        lambda results: results.runs["no_such_column"],
        lambda results: None,
        lambda results: sys.exit(3),
        lambda results: Section("a").figure("plot.png"),
        lambda results: Section("a").finding(0.5),
        lambda results: Section("a").table(results.runs, "the wrong way round"),
        lambda results: Section("a").table("large", pd.Series(np.zeros(100_001))),
        lambda results: results.runs.drop(columns="arm", inplace=True),
    ]
    folder, mistakes = reported(tmp_path, *wrong, accuracies)
    for function, mistake in zip(wrong, mistakes, strict=True):
        assert f"test_own_sections.py, line {function.__code__.co_firstlineno}:" in mistake
    document = rebuilt(folder)
    assert cautions_on("<lambda>", document) == mistakes
    assert document["findings"][1:] == ["8 epochs"]


def test_sections_come_in_the_order_of_the_study(tmp_path):
    def titled(titles, results):
        sections = [Section(title) for title in titles]
        for section in sections:
            section.figure(Figure(figsize=(1, 1)).subplots())
        return sections

    folder, _ = reported(tmp_path, partial(titled, "ba"), partial(titled, "c"))
    assert [section["title"] for section in rebuilt(folder)["sections"]][:3] == ["b", "a", "c"]
    assert len(list(folder.path.glob("figures/own*.png"))) == 3


RUNS = pd.DataFrame({"arm": ["a", "a", "b"], "seed": [0, 1, 0], "time": [10, 30, np.nan]})


@pytest.mark.parametrize(
    ("table", "shown"),
    [
        (RUNS[RUNS["seed"] == 1], [["arm", "seed", "time"], ["a", "1", "30"]]),
        (RUNS.groupby("seed")["time"].max(), [["seed", "time"], ["0", "10"], ["1", "30"]]),
        (RUNS[["time"]].agg(["mean"]), [["", "time"], ["mean", "20"]]),
        (
            RUNS.groupby("arm").agg({"time": ["count", "max"]}),
            [["arm", "time, count", "time, max"], ["a", "2", "30"], ["b", "0", "–"]],
        ),
        (RUNS.set_index(["arm", "seed"]).iloc[:0], [["arm", "seed", "time"]]),
    ],
)
def test_tables_as_pandas_makes_them(table, shown):
    section = Section("title")
    section.table("title", table)
    assert section.blocks[0].shown() == shown


@pytest.mark.parametrize("analysis", ["mediaton", lambda: None, Section("called too soon")])
def test_what_cannot_be_an_analysis_is_refused_before_training(analysis):
    with pytest.raises(InputError):
        tiny_study(analyses=[analysis])


def test_editing_a_section_trains_nothing_and_rebuilds_the_report(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    file = tmp_path / "study.py"
    file.write_text(FILE)
    folder = train(tmp_path, find_study(str(file)))
    trained = contents(folder)

    file.write_text(FILE.replace("len(results.runs)", "1 / 0"))
    with pytest.raises(RuntimeError):
        groksweep.run(file, dir=tmp_path)
    assert "study.py, line 11: ZeroDivisionError" in (folder.path / "report.html").read_text()

    file.write_text(FILE.replace("len(results.runs)", "21 * len(results.runs)"))
    groksweep.run(file, dir=tmp_path)
    assert json.loads((folder.path / "report.json").read_bytes())["findings"][1] == "42"
    assert contents(folder) == trained


def test_after_an_edit_only_that_section_is_made_again(tmp_path, monkeypatch):
    def standard(results):
        calls.append(results)
        return [ours.Section("Ours", [ours.Table("Means", ["a"], [[1]])], ["Ours."])]

    def edited(results):
        section = accuracies(results)
        section.finding("Edited.")
        return section

    def files():
        return {file: file.read_bytes() for file in folder.path.rglob("*.*") if file.is_file()}

    calls, edited.__name__ = [], accuracies.__name__
    monkeypatch.setattr(build, "overview_sections", standard)
    reported(tmp_path, accuracies)
    folder, _ = reported(tmp_path, edited)
    assert len(calls) == 1
    assert "Edited." in (folder.path / "report.html").read_text()
    patched = files()
    current_report(folder, rebuild=True)
    assert (len(calls), files()) == (2, patched)
