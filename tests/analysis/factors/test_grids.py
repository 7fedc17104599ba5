"""Grids whose truth is known, through `Results`, the report and `plot`."""

import json
import math
import re
import warnings
from dataclasses import replace
from itertools import product
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot
from matplotlib.figure import Figure

import groksweep
from groksweep import InputError
from groksweep.analysis.factors.outcomes import label
from groksweep.analysis.report.assembly import numbers_of
from groksweep.analysis.report.factors import factor_sections
from groksweep.trainables.record.questions import Final
from tests.made_up import MadeUp, arm_with, report_of, results_of

DECAYS = [0.25, 0.5, 1, 2]


class Source(MadeUp):
    def values(self, question):
        return [(rows[-1][question.measure], 0) for rows in self.histories.values()]

    def follow_up_points(self, names):
        return [point for point in self.points if point[3].partition("/")[0] in names]


def grid_results(time_of, seeds=6, horizon=2_000, **factors):
    """A run's time is `time_of` its levels, times a factor of its seed and one of its own."""
    rng = np.random.default_rng(3)
    of_seeds, arms, rows, histories = rng.normal(0, 0.2, seeds), {}, [], {}
    for cell in product(*factors.values()):
        levels = dict(zip(factors, cell, strict=True))
        labels = {name: label(level) for name, level in levels.items()}
        arm = " ".join(f"{name}={text}" for name, text in labels.items())
        arms[arm] = arm_with(levels | {"method": "baseline", "grok_accuracy": 0.99}, factors=labels)
        for seed in range(seeds):
            luck = rng.normal(0, 0.1)
            time = round(time_of(**levels) * math.exp(of_seeds[seed] + luck))
            grok, end = (time, time) if time <= horizon else (None, horizon)
            row = {"run_id": f"{arm}-{seed}", "arm": arm, "seed": seed, "horizon": horizon}
            row |= {"outcome": "grokked" if grok else "censored", "time": end, "grok_epoch": grok}
            row |= {"event": int(bool(grok)), "epochs_trained": end, "val_accuracy": end / time}
            row |= dict.fromkeys(["diverged_at", "memorized_epoch", "grok_delay", "lost_grok"])
            rows.append(row | levels | {"method": "baseline", "kappa": None})
            histories[row["run_id"]] = [
                {"epoch": age, "step": 10 * age, "val_accuracy": age / time, "val_loss": time / 99}
                | {"omen": luck + of_seeds[seed], "noise": rng.normal()}
                for age in (0, 10, 20, end)
            ]
    results = results_of(arms, rows, Source(histories), seeds=seeds, control=next(iter(arms)))
    return replace(results, has_kappa=False)


def law(decay, width=64):
    return 1_000 * decay**-0.75 * (0.5 * decay**-0.4 if width == 128 else 1)


@pytest.fixture(scope="module")
def two_factors():
    return grid_results(law, width=[64, 128], decay=DECAYS)


@pytest.fixture
def report(monkeypatch):
    monkeypatch.setattr(Figure, "savefig", lambda *arguments, **options: None)

    def made(results):
        files = report_of(results).files()
        return json.loads(files["report.json"]) | {"methods": files["tables/methods.tex"].decode()}

    return made


def test_effects_find_the_exponent_and_the_interaction_beside_censored_runs(two_factors):
    assert not two_factors.runs["event"].all()
    found = two_factors.effects("log(decay) * C(width)")
    assert list(found.columns) == ["estimate", "low", "high", "p"]
    assert list(found["estimate"]) == pytest.approx([-0.75, math.log(0.5), -0.4], abs=0.1)
    assert found.loc["log(decay)", "low"] < -0.75 < found.loc["log(decay)", "high"]


def test_effects_take_a_question_or_a_function_and_a_diverged_run_is_the_worst():
    results = grid_results(law, decay=DECAYS)
    asked = results.effects("log(decay)", of=Final("val_loss"))
    assert asked.equals(results.effects("log(decay)", of=lambda rows: rows["val_loss"].iloc[-1]))
    assert asked["estimate"].item() == pytest.approx(-0.75, abs=0.08)
    results.source.histories["decay=2-0"][-1]["val_loss"] = math.inf
    diverged = results.effects("log(decay)", of="Final(val_loss)")
    assert diverged["estimate"].item() > asked["estimate"].item() + 0.05


@pytest.mark.parametrize(
    ("ask", "cause"),
    [
        (lambda results: results.effects("log(dekay)"), "may use width, decay"),
        (lambda results: results.effects("time ~ decay"), "right of ~"),
        (lambda results: results.effects("decay", of="val_loss"), "write Final"),
        (lambda results: results.effects("decay", of="outcome"), "gives classes"),
        (lambda results: results.threshold("dekay"), "Did you mean 'decay'"),
        (lambda results: results.threshold("decay", width=32), "64, 128"),
        (lambda results: results.predictors(at=5_000), "No run was still waiting"),
        (lambda results: results.classify(lambda rows: rows), "a name or a number"),
        (lambda results: groksweep.plot(results, "omen", hue="dekay"), "Did you mean 'decay'"),
        (lambda results: groksweep.plot(results, "omen", arms=["wide"]), "Unknown arm"),
        (lambda results: groksweep.plot(results, "omen", align="fit"), "Unknown event"),
    ],
)
def test_a_wrong_question_is_told_the_way_out(two_factors, ask, cause):
    with pytest.raises(InputError, match=cause):
        ask(two_factors)


def test_a_level_without_a_logarithm_is_left_out_with_a_word(report):
    results = grid_results(lambda decay: law(decay or 1e-3), decay=[0, *DECAYS])
    with pytest.warns(UserWarning, match="not finite in decay=0"):
        assert results.effects("log(decay)")["estimate"].item() == pytest.approx(-0.75, abs=0.1)
    assert sum("leave out decay=0" in text for text in report(results)["findings"]) == 1


def test_the_threshold_is_where_the_median_time_meets_the_horizon():
    results = grid_results(law, seeds=10, horizon=1_200, width=[64, 128], decay=DECAYS)
    value, low, high = results.threshold("decay", width=64)
    assert 0.4 < low < 1.2 ** (-1 / 0.75) < high < 1.5
    assert low < value < high
    with pytest.warns(UserWarning, match="At least half"):
        found = grid_results(law, horizon=9_000, decay=DECAYS).threshold("decay")
    assert (math.isnan(found["value"]), found["high"]) == (True, math.inf)


def test_predictors_rank_the_measures_of_that_age(two_factors):
    found = two_factors.predictors(at=10)
    assert found.index[-1] == "noise"
    assert found.loc["omen", "p"] < 0.05 < found.loc["noise", "p"]
    assert found.loc["omen", "correlation"] > 0.8 > -0.8 > found.loc["val_accuracy", "correlation"]


def test_a_grids_first_screen_is_about_its_factors(two_factors, report):
    document = report(two_factors)
    said = " ".join(document["findings"])
    doubling = document["numbers"]["factors"]["effects"]["doubling decay"]
    assert doubling["low"] < 2**-0.95 < doubling["high"]
    assert f"Doubling decay multiplies the time by {doubling['value']:.3g} [" in said
    assert "Taking width=128 in place of 64 multiplies the time" in said
    assert "The factors interact: doubling decay" in said
    assert "Half of the runs grok by epoch 2,000 at decay" in said
    assert "not enough evidence" not in said + str(document["summary"])
    assert "does not fit" not in said
    assert r"width (64, 128) $\times$ decay (0.25, 0.5, 1, 2)" in document["methods"]


@pytest.mark.parametrize("at_two", [900, 9_000])
def test_a_power_law_that_does_not_fit_gives_no_exponent(report, at_two):
    results = grid_results(lambda decay: at_two if decay == 2 else law(decay) / 2, decay=DECAYS)
    said = " ".join(report(results)["findings"])
    assert "A power law does not fit decay" in said
    assert "exponent" not in said


def test_a_level_that_never_groks_leaves_the_others_their_effects(report):
    results = grid_results(
        lambda rule, decay: law(decay) / 2 if rule == "a" else 1e6, rule=["a", "b"], decay=DECAYS
    )
    document = report(results)
    assert document["numbers"]["factors"]["effects"]["doubling decay"]["value"] == pytest.approx(
        2**-0.75, abs=0.03
    )
    assert "at no decay with rule=b" in " ".join(document["findings"])


def test_a_studys_own_question_is_what_its_grid_is_asked(two_factors, report):
    results = replace(two_factors, record=replace(two_factors.record, compare="Final(val_loss)"))
    said = " ".join(report(results)["findings"])
    assert "Doubling decay multiplies the final val_loss by" in said
    assert "Half of the runs" not in said


def test_a_phase_diagram_divides_each_cell_among_its_classes(two_factors):
    def phase(history):
        return "grokked" if history["val_accuracy"].max() >= 0.99 else "memorized"

    assert list(two_factors.classify(phase) == "grokked") == list(two_factors.runs["event"] == 1)
    (plot,) = groksweep.phase_diagram(two_factors, phase).axes
    grokked = sum(bar.get_width() for bar in plot.patches[::2]) / 0.94
    assert grokked == pytest.approx(two_factors.runs["event"].sum() / 6)
    (plot,) = groksweep.phase_diagram(two_factors, Final("val_loss")).axes
    finals = two_factors.values(Final("val_loss")).groupby("arm")["value"].median()
    assert plot.images[0].get_array()[3, 0] == pytest.approx(finals["width=64 decay=2"])


def test_plot_lays_runs_out_by_factor_and_aligns_them_on_their_event(two_factors):
    figure = groksweep.plot(two_factors, "val_accuracy", hue="decay", col="width", align="event")
    pyplot.close(figure)
    assert [plot.get_title() for plot in figure.axes] == ["width=64", "width=128"]
    assert [text.get_text() for text in figure.legends[0].texts] == ["0.25", "0.5", "1", "2"]
    runs = [run for plot in figure.axes for thin in plot.collections for run in thin.get_segments()]
    assert len(runs) == two_factors.runs["event"].sum()
    medians = [line.get_xydata() for plot in figure.axes for line in plot.lines]
    assert {tuple(line[-1]) for line in (*runs, *medians)} == {(0, 1)}


def test_plot_draws_a_follow_ups_values_of_the_chosen_arms():
    results = grid_results(law, decay=DECAYS)
    results.source.points = [
        (run.run_id, run.arm, step, "probe/score", run.seed)
        for run in results.record.runs
        for step in (0, 50)
    ]
    ax = Figure().subplots()
    groksweep.plot(results, "probe/score", arms=["decay=1"], ax=ax)
    assert [line.get_xydata().tolist() for line in ax.lines] == [[[0, 2.5], [5, 2.5]]]


def test_the_legend_of_many_long_names_fits_and_leaves_the_curves_their_room():
    levels = {"a_long_name_of_a_factor": [0.125, 0.25, 0.375, 0.5, 0.625], "another": range(1, 9)}
    figure = groksweep.plot(grid_results(lambda **_: 99, seeds=1, **levels), "val_accuracy")
    pyplot.close(figure)
    figure.draw_without_rendering()
    legend, plot = figure.legends[0].get_window_extent(), figure.axes[0].get_window_extent()
    assert all(figure.bbox.contains(*corner) for corner in legend.corners())
    assert not legend.overlaps(plot)
    assert plot.height > 2 * figure.dpi
    assert len({text.get_text() for text in figure.legends[0].texts}) == 40


def test_a_covariate_that_only_tells_arms_apart_foretells_nothing_within_them():
    runs = grid_results(law, seeds=20, decay=[0.5, 2]).runs
    margin = runs["decay"] + np.random.default_rng(0).normal(0, 0.05, len(runs))
    table = pd.DataFrame({**runs[["arm", "seed", "time", "event"]], "margin": margin})
    found = groksweep.analyze(table, arm="arm", seed="seed", covariates=["margin"])
    pooled, within = (found[key]["terms"]["margin"]["p"] for key in ("cox", "cox_within_arms"))
    assert pooled < 0.05 < 0.1 < min(within, found["predictors"]["margin"]["p"])


LEVELS = [[1, 2], [0, 1, 2], [0, 0.5, 1, 4], [-1, 0, 3], ["a", "b", "c"], [True, False], [7]]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from(LEVELS), min_size=1, max_size=3),
    st.integers(1, 4),
    st.sampled_from([1, 150, 400, 9_000]),
    st.randoms(use_true_random=False),
)
def test_any_grid_gets_a_report_with_no_stray_number(levels, seeds, horizon, random):
    factors = dict(zip(("lr", "strength", "a name"), levels, strict=False))
    results = grid_results(lambda **_: random.choice([99, 200, 900]), seeds, horizon, **factors)
    crashed = results.runs.index % 7 == random.randrange(14)
    results.runs.loc[crashed, ["outcome", "time", "event"]] = "crashed", np.nan, np.nan
    with mock.patch.object(Figure, "savefig"), warnings.catch_warnings(action="error"):
        sections = factor_sections(results)
    json.dumps([numbers_of(sections), *(one.as_json() for one in sections)], allow_nan=False)
    assert not re.search(r"\bnan\b|\binf\b|∞|–", str([one.findings for one in sections]))
