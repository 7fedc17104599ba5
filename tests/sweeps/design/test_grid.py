import csv
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from groksweep import SVB, Baseline, Epochs, InputError, LinearSRIP, Steps, grid, load
from groksweep.analysis.report.figures.canvas import shortened
from groksweep.sweeps.reporting.writing import report_on
from tests.tiny import TINY, tiny_study, train


@given(st.lists(st.integers(1, 9), min_size=1), st.lists(st.integers(1, 4), min_size=1))
def test_a_value_counts_once_however_often_and_in_whatever_form_it_is_given(tenths, decays):
    rates = [form for n in tenths for form in (n / 10, 0.1 * n, np.float32(n / 10))]
    arms = grid(lr=rates, weight_decay=[*decays, *map(float, decays)], method="svb")
    cells = [(s.lr, s.weight_decay) for s in (arm.settings(TINY) for arm in arms)]
    assert sorted(cells) == sorted({(n / 10, decay) for n in tenths for decay in decays})
    assert {arm.settings(TINY).regularizer for arm in arms} == {SVB()}


def test_measures_are_no_factor():
    def margin(model, train, val):
        return 0

    assert [arm.name for arm in grid(lr=[1], measures=[margin])] == ["lr=1"]


def test_arms_are_named_by_their_levels():
    parts = [Baseline(), LinearSRIP(), LinearSRIP(strength=0.5), LinearSRIP(strength=0.01)]
    assert [arm.name for arm in grid(regularizer=parts, betas=[(0.9, 0.98)])] == [
        f"regularizer={name} betas=0.9+0.98"
        for name in ("baseline", "linear_srip", "linear_srip:strength=0.5")
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lr": 1}, "needs a list"),
        ({"lr": []}, "no value for lr"),
        ({"p": range(200), "width": range(200)}, "40,000 cells"),
    ],
)
def test_a_grid_that_cannot_be_meant_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        grid(**settings)


def test_two_factors_become_columns_and_a_phase_diagram_in_steps(tmp_path):
    arms = grid(train_fraction=[0.3, 0.8], grok_accuracy=[0.01, 1, 1.0])
    folder = train(tmp_path, tiny_study(*arms, horizon=Steps(24), base=TINY.changed({"p": 11})))
    report_on(folder, rebuild=True)
    runs = load("tiny", dir=tmp_path).runs
    assert runs.groupby(["train_fraction", "grok_accuracy"]).size().tolist() == [2] * 4

    with (folder.path / "tables/cell_by_cell.csv").open() as file:
        rows = list(csv.DictReader(file))
    for row, (_, own) in zip(rows, runs.groupby("arm", sort=False), strict=True):
        assert int(row["grokked by the horizon"]) == own["event"].sum()
        assert int(row["grokked by the horizon, of"]) == 2
        median = own["time_steps"].median() if own["event"].all() else None
        assert row["median grok step"] == (str(median) if median else "")
    assert "Reduced" not in (page := (folder.path / "report.html").read_text())
    assert "<h3>κ at step 12</h3>" in page  # the shortest run: three epochs of four steps
    assert {row["grokked by the horizon"] for row in rows} == {"0", "2"}
    assert (
        "figures/phase_diagram.png"
        in json.loads((folder.path / "report.json").read_text())["files"]
    )


def test_a_long_name_keeps_its_levels_in_a_figure():
    assert shortened("train_fraction=0.45 weight_decay=0.3") == "tf=0.45 wd=0.3"


def test_one_factor_draws_no_phase_diagram(tmp_path):
    folder = train(tmp_path, tiny_study(*grid(lr=[0.1, 0.2]), horizon=Epochs(1), seeds=[0]))
    report_on(folder, rebuild=True)
    assert not (folder.path / "figures/phase_diagram.png").exists()
