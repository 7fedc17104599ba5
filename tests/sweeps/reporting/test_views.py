"""The other ways to see results: `plot`, figures, a notebook, several studies, and a table."""

import base64
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import groksweep
from groksweep import Arm, Epochs, InputError
from groksweep.analysis.errors import DataError
from groksweep.analysis.report.page.explorer import _fewer, _packed
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.sweeps.reporting.writing import report_on, report_on_several
from tests.manual import ROOT
from tests.tiny import TINY, tiny_study, train

STUDY = tiny_study(
    Arm("baseline"),
    Arm("$<b>", lr=0.05),
    base=replace(TINY, grok_accuracy=0.15),
    seeds=range(4),
    horizon=Epochs(8),
)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    train(folder, STUDY)
    train(folder, STUDY, name="wide", changes={"width": 12})
    train(folder, STUDY, name="strict", changes={"grok_accuracy": 1})
    return folder


@pytest.fixture(autouse=True)
def _unrendered(monkeypatch):
    monkeypatch.setattr(Figure, "savefig", lambda *arguments, **options: None)


def test_plot_draws_each_arms_median_of_each_measure(results):
    studies = [groksweep.load(name, dir=results) for name in ("strict", "wide")]
    ax = Figure().subplots()
    figure = groksweep.plot(studies, ["val_loss", "train_loss"], x="step", log_y=True, ax=ax)
    assert (figure, ax.get_yscale(), len(ax.lines)) == (ax.figure, "log", 8)
    labels = [text.get_text() for text in ax.get_legend().texts]
    assert labels[:3] == ["strict/baseline", r"strict/\$<b>", "wide/baseline"]
    medians = studies[0].histories().query("arm == 'baseline'").groupby("step")["val_loss"].median()
    assert ax.lines[0].get_xydata() == pytest.approx(medians.reset_index().to_numpy())
    with pytest.raises(InputError, match="val_loss"):
        groksweep.plot(studies[0], "val_los")


def test_the_reports_figures_can_be_had_and_a_notebook_shows_names_as_text(results):
    study = groksweep.load("tiny", dir=results)
    figures = study.figures()
    assert {"val_accuracy", "val_loss", "weight_norm", "kappa", "kaplan_meier"} <= figures.keys()
    assert {line.get_linestyle() for line in figures["val_loss"].axes[0].lines} == {"-", ":"}
    assert "$&lt;b&gt;" in study._repr_html_()
    assert "Of 8 runs" in study._repr_html_()


def test_several_studies_are_compared_and_their_differences_named(results):
    tiny, wide, strict = (StudyFolder(results, name) for name in ("tiny", "wide", "strict"))
    report_on_several([tiny, wide], full=False)
    document = json.loads((tiny.path / "against/wide/report.json").read_text())
    assert "differ in width (8 against 12)." in document["findings"][1]
    compared = document["numbers"]["time_contrasts"]["arms"]
    assert list(compared) == ["tiny/$<b>", "wide/baseline", "wide/$<b>"]
    assert {one["pairs"] for one in compared.values()} == {4}
    with pytest.raises(DataError, match="different events"):
        report_on_several([tiny, strict], full=False)


def test_the_terminal_gets_one_screen_unless_all_is_asked_for(results, capsys):
    report_on(StudyFolder(results, "tiny"), rebuild=True)
    assert len((screen := capsys.readouterr().out).splitlines()) <= 24
    assert screen.count("───\n") == 1
    report_on(StudyFolder(results, "tiny"), rebuild=False, full=True)
    assert capsys.readouterr().out.count("───\n") > 3


def test_without_an_event_one_sentence_stands_for_the_timing(results):
    report_on(folder := StudyFolder(results, "strict"), rebuild=True)
    document = json.loads((folder.path / "report.json").read_text())
    timing = next(one for one in document["sections"] if one["title"].startswith("Time to grok"))
    assert timing["blocks"][0]["text"].startswith("No run grokked by epoch 8")
    assert "figures/kaplan_meier.png" not in document["files"]
    assert "learning rate 0.001" not in (
        methods := (folder.path / "tables/methods.tex").read_text()
    )
    assert "addition mod 7" in methods
    assert "noise" not in methods


def test_analyze_writes_a_report_but_over_no_file_of_the_users(tmp_path):
    table, options = ROOT / "docs/results/comparison.csv", {"arm": "arm", "seed": "seed"}
    for _ in range(2):
        found = groksweep.analyze(table, report=tmp_path / "out", **options)
    document = json.loads((tmp_path / "out/report.json").read_text())
    assert document["numbers"]["contrasts"] == found["contrasts"]
    assert "spectral_norm groks sooner than baseline" in document["findings"][1]
    assert (tmp_path / "out/figures/kaplan_meier.pdf").exists()
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(InputError, match="not from a report"):
        groksweep.analyze(table, report=tmp_path, **options)


def test_a_curve_that_is_cut_down_for_the_page_keeps_its_spikes_and_ends():
    y = np.linspace(1, 2, 5000)
    y[[1234, 4000]] = 50, -50
    packed = _packed(_fewer(pd.DataFrame({"run": 0, "x": np.arange(5000), "y": y}), 100))
    kept = np.frombuffer(base64.b64decode(packed["x"]), "<f4")
    assert packed["sizes"] == [len(kept)]
    assert len(kept) <= 100
    assert {0, 1234, 4000, 4999} <= set(kept)
