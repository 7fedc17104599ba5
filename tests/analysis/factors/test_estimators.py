"""The estimators of a grid, against lifelines, statsmodels and SciPy."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from lifelines import LogNormalAFTFitter
from scipy import optimize, special, stats
from statsmodels.formula.api import ols

from benchmarks import factors as simulation
from groksweep.analysis.errors import DataError
from groksweep.analysis.factors import threshold
from groksweep.analysis.factors.predictors import ranked
from groksweep.analysis.factors.regression import lack_of_fit, regress
from groksweep.analysis.factors.threshold import half_way


def grid_runs(seeds=4, horizon=np.inf, random_seed=0):
    runs = simulation.grid_study("normal", seeds, np.random.default_rng(random_seed))
    runs = runs.join(simulation.GRID, on="arm").assign(side=1 * (runs["y"] > horizon))
    return runs.assign(y=runs["y"].clip(upper=horizon), d=np.log(runs["decay"]))


def test_the_slopes_and_their_jackknife_are_those_of_lifelines():
    runs = grid_runs(horizon=0.2)
    table = runs.assign(time=np.exp(runs["y"]), event=1 - runs["side"])

    def slopes(rows):
        fit = LogNormalAFTFitter().fit(rows, "time", "event", formula="d + width")
        return fit.params_["mu_"][["d", "width"]].to_numpy()

    whole = slopes(table)
    others = np.array([slopes(table[table["seed"] != seed]) for seed in range(4)])
    events = table.groupby("seed")["event"].sum()
    df = events.sum() ** 2 / (events**2).sum() - 1
    reach = stats.t.isf(0.025, df) * np.sqrt(3 / 4 * ((others - whole) ** 2).sum(axis=0))
    reach *= 1 + 0.2 * runs["side"].mean()
    found = regress(runs[["d", "width"]], runs).terms.values()
    assert [one.value for one in found] == pytest.approx(whole, rel=1e-3)
    assert [one.high - one.value for one in found] == pytest.approx(reach, rel=1e-2)


def test_without_censoring_it_is_the_t_test_of_each_seeds_own_slope():
    runs = grid_runs(seeds=6)
    test = stats.ttest_1samp(
        [stats.linregress(r["d"], r["y"]).slope for _, r in runs.groupby("seed")], 0
    )
    found = regress(runs[["d"]], runs).terms["d"]
    assert (found.low, found.high, found.p) == pytest.approx(
        (*test.confidence_interval(), test.pvalue), rel=1e-4
    )


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.floats(1e-6, 1e6), st.floats(1e-3, 1e3))
def test_neither_units_nor_the_side_of_the_censoring_matter(random_seed, unit, scale):
    runs = grid_runs(horizon=0.3, random_seed=random_seed)
    plain = regress(runs[["d"]], runs).terms["d"]
    flipped = runs.assign(y=-scale * runs["y"], side=-runs["side"])
    found = regress(runs[["d"]] * unit, flipped).terms["d"]
    assert -found.low * unit / scale == pytest.approx(plain.high, rel=1e-3)


def test_what_the_runs_cannot_tell_is_withheld_with_the_reason():
    runs = grid_runs()
    runs["side"] = 1 * (runs["width"] == 128)
    model = regress(runs[["d", "width"]], runs)
    assert model.terms["width"] is None
    assert model.terms["d"].excludes(0)
    runs.loc[runs["seed"] == 0, "side"] = 0
    assert regress(runs[["d", "width"]], runs).withheld == {"width": "it rests on one seed"}
    copies = grid_runs().assign(y=lambda runs: runs["d"] ** 2)
    assert regress(copies[["d"]], copies).withheld == {"d": "all seeds give the same"}
    few = grid_runs(seeds=2)
    assert regress(few[["d"]], few).withheld == {"d": "there are fewer than 3 seeds"}


def test_runs_that_are_stuck_for_good_get_a_share_and_leave_the_slope_alone():
    runs = grid_runs(seeds=20, horizon=1)
    sound = regress(runs[["d"]], runs, is_time=True)
    runs.loc[::5, ["y", "side"]] = 1, 1
    plain, mixed = (regress(runs[["d"]], runs, is_time=is_time) for is_time in (False, True))
    assert (sound.never, plain.never, mixed.never) == pytest.approx((0, 0, 0.2), abs=0.03)
    assert mixed.terms["d"].value == pytest.approx(sound.terms["d"].value, abs=0.03)
    assert abs(plain.terms["d"].value - sound.terms["d"].value) > 0.05

    def misfit(guess):
        *line, log_sd, odds = guess
        normal, stuck = stats.norm(np.polyval(line, runs["d"]), np.exp(log_sd)), special.expit(odds)
        chances = (1 - stuck) * normal.pdf(runs["y"]), stuck + (1 - stuck) * normal.sf(runs["y"])
        return -np.log(np.choose(runs["side"], chances)).sum()

    best = optimize.minimize(misfit, [-0.5, 0, -1, -1]).x
    assert mixed.terms["d"].value == pytest.approx(best[0], rel=1e-3)


def test_the_lack_of_fit_is_the_f_test_of_statsmodels():
    runs = grid_runs()
    plain, bent = (ols(f"y ~ C(seed) + {terms}", runs).fit() for terms in ("d", "C(d)"))
    bends = np.column_stack([runs["d"] ** 2, runs["d"] ** 3])
    p, most = lack_of_fit(runs[["d"]].to_numpy(), bends, runs)
    assert p == pytest.approx(bent.compare_f_test(plain)[1], rel=1e-4)
    assert most == pytest.approx((bent.fittedvalues - plain.fittedvalues).abs().max(), rel=1e-4)


def dosed(counts, seeds, *, shuffle=False):
    """So many of the seeds grok at the levels 0, 1, 2 and so on."""
    rows = [
        (float(level), (seed + shuffle * 7 * level) % seeds, int(seed < count))
        for level, count in enumerate(counts)
        for seed in range(seeds)
    ]
    return pd.DataFrame(rows, columns=["level", "seed", "event"])


def test_a_symmetric_threshold_has_the_profile_limits_of_statsmodels(monkeypatch):
    monkeypatch.setattr(threshold, "_SKEWS", np.ones(1))
    runs = dosed([1, 4, 8, 16, 19], 20, shuffle=True)
    whole = sm.Logit(runs["event"], sm.add_constant(runs["level"])).fit(disp=False)
    point = -whole.params["const"] / whole.params["level"]

    def excess(level):
        through = sm.Logit(runs["event"], runs["level"] - level).fit(disp=False)
        return 2 * (whole.llf - through.llf) - stats.t.isf(0.025, 19) ** 2

    found = half_way(runs)
    limits = optimize.brentq(excess, 1, point), optimize.brentq(excess, point, 3)
    assert (found.value, found.low, found.high) == pytest.approx((point, *limits), abs=0.015)


def test_seeds_that_have_their_own_thresholds_widen_the_interval():
    shared, apart = (half_way(dosed([1, 4, 8, 16, 19], 20, shuffle=s)) for s in (False, True))
    assert shared.high - shared.low > 1.2 * (apart.high - apart.low)


@pytest.mark.parametrize("counts", [[0, 0, 10, 10], [10, 10, 0, 0]])
def test_a_clean_edge_lies_anywhere_between_its_two_levels(counts):
    found = half_way(dosed(counts, 10))
    assert (found.low, found.value, found.high) == pytest.approx((1, 1.5, 2), abs=0.02)


def test_a_limit_that_the_levels_leave_open_is_infinite():
    found = half_way(dosed([0, 0, 2, 5], 8))
    assert 1 < found.low < found.value < 3 < found.high == np.inf


@pytest.mark.parametrize(
    ("counts", "cause"),
    [([6, 8, 8], "At least half"), ([0, 1, 3], "At most half"), ([0, 8, 8, 0], "more than once")],
)
def test_without_one_crossing_there_is_no_threshold(counts, cause):
    with pytest.raises(DataError, match=cause):
        half_way(dosed(counts, 8))


def test_one_arms_correlation_is_spearmans_with_its_exact_p():
    time, measure = np.array([3.0, 1, 4, 9, 5, 7]), np.array([2.0, 1, 5, 6, 3, 4])
    runs = pd.DataFrame({"arm": "a", "seed": range(6), "time": time, "event": 1})
    exact = stats.permutation_test(
        [measure], lambda x: stats.spearmanr(x, time).statistic, permutation_type="pairings"
    )
    found = ranked(runs, pd.DataFrame({"m": measure})).loc["m"]
    assert (found["correlation"], found["p"]) == pytest.approx((exact.statistic, exact.pvalue))


def test_what_only_tells_arms_apart_foretells_nothing():
    runs, noise = grid_runs(seeds=10), np.random.default_rng(1).normal(size=(2, 80))
    runs = runs.assign(time=runs["y"].clip(upper=0.3), event=1 * (runs["y"] < 0.3))
    measures = {
        "of the arm": runs["d"] + noise[0] / 99,
        "fixed": 1,
        "sign": noise[1] / 9 - runs["y"],
    }
    found = ranked(runs, pd.DataFrame(measures))
    assert list(found.index) == ["sign", "of the arm"]
    assert found["correlation"]["sign"] < -0.6
    assert found["p"]["sign"] < 0.01 < 0.2 < found["p"]["of the arm"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "score",
    [
        lambda: simulation.effects("skewed", 0.5, 5),
        lambda: simulation.thresholds("each seed has its own threshold", 5),
        lambda: simulation.thresholds("skewed, and one run in ten never groks", 20),
        lambda: simulation.predictors(5),
    ],
)
def test_the_intervals_cover(score):
    """The limit allows for the error of so short a simulation."""
    assert simulation.measure(score(), 300, 1).filter(regex="^[^(]").min() >= 0.91
