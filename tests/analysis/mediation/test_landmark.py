import math
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from statsmodels.formula.api import ols

from groksweep.analysis.errors import DataError
from groksweep.analysis.mediation.equal_slopes import equal_slopes
from groksweep.analysis.mediation.landmark import _sample, landmark_mediation
from groksweep.analysis.survival.contrasts import compare_times

pytestmark = pytest.mark.filterwarnings("error")

mediate = partial(landmark_mediation, mediator="kappa", control="0", landmark=10, tau=5000)


def simulate(seeds, arms=2):
    """With two arms, the indirect effect is −1052 epochs and the direct effect −482."""
    rng = np.random.default_rng(3)
    seed, arm = np.indices((seeds, arms)).reshape(2, -1)
    x, (e1, e2) = arm > 0, rng.normal(size=(2, len(arm)))
    kappa = 2 - 0.6 * x + 0.3 * e1
    time = 1500 * np.exp(
        -0.2 * x + 0.8 * (kappa - 2) + 0.3 * rng.normal(size=seeds)[seed] + 0.4 * e2
    )
    event = (rng.random(len(arm)) < expit(0.4 * x - 1.5 * (kappa - 2))) & (time <= 5000)
    columns = {"time": np.where(event, time, 5000), "event": event * 1.0, "kappa": kappa}
    return pd.DataFrame(columns).assign(arm=arm.astype(str), seed=seed)


def noiseless(shifts=(0, -1, -0.5), seeds=5):
    """Every run groks, at a time that doubles with each unit of the mediator."""
    seed, arm = np.indices((seeds, len(shifts))).reshape(2, -1)
    kappa = 2 + np.array(shifts)[arm] + 0.3 * np.sin(1 + seed * (arm + 1))
    time = (50 + 5 * seed) * 2**kappa * np.where(arm > 0, 0.9, 1)
    return pd.DataFrame(
        {"arm": arm.astype(str), "seed": seed, "kappa": kappa, "time": time, "event": 1.0}
    )


def says(result, words):
    return any(words in str(warning) for warning in result.warnings)


def test_a_large_study_recovers_the_known_answer():
    result = mediate(simulate(10_000), resamples=0)
    assert result.overall.indirect.value == pytest.approx(-1052, abs=120)
    assert result.overall.direct.value == pytest.approx(-482, abs=120)
    assert result.overall.a.value == pytest.approx(-0.6, abs=0.02)


def test_effects_by_hand():
    runs = noiseless()
    result, base = mediate(runs), runs.loc[runs["arm"] == "0", "time"]
    assert result.arms["1"].direct.value == pytest.approx(-0.1 * base.mean())
    assert result.b_time_ratio.value == pytest.approx(2)
    assert result.b_log_odds is None
    assert says(result, "covers only timing")


def test_total_and_its_jackknife_interval_are_the_paired_rmst_difference():
    runs = simulate(8, arms=3)
    result, contrasts = mediate(runs), compare_times(runs, control="0", tau=5000)
    assert result.intervals == "jackknife"
    for arm, effects in result.arms.items():
        assert vars(effects.total) == pytest.approx(vars(contrasts.arms[arm].rmst_difference))
        assert effects.direct.value + effects.indirect.value == pytest.approx(effects.total.value)


def test_jackknife_is_a_refit_without_each_seed():
    runs = simulate(6, arms=8)
    refits = [mediate(runs[runs["seed"] != seed]).b_log_odds.value for seed in range(6)]
    slope = mediate(runs).b_log_odds
    reach = stats.t.ppf(0.975, 5) * math.sqrt(5 * np.var(refits))
    assert slope.high - slope.value == pytest.approx(reach, rel=1e-3)


def test_twenty_seeds_get_a_repeatable_bootstrap_and_two_get_no_interval():
    runs = simulate(20)
    result = mediate(runs)
    assert result.intervals == "bootstrap"
    assert result == mediate(runs)
    assert result.overall.indirect.low != mediate(runs, random_seed=1).overall.indirect.low
    two = mediate(noiseless(seeds=2))
    assert (two.intervals, two.overall.total.low, two.overall.proportion_mediated) == (
        "none",
        None,
        None,
    )


def test_methods_and_overall_average_their_arms():
    runs = simulate(5, arms=5)
    result = mediate(runs.assign(method=runs["arm"].map({"1": "l2", "2": "l2", "3": "svb"})))
    indirect = [effects.indirect.value for effects in result.arms.values()]
    assert list(result.methods) == ["l2", "svb"]
    assert result.methods["l2"].indirect.value == pytest.approx(np.mean(indirect[:2]))
    assert result.overall.indirect.value == pytest.approx(np.mean(indirect))
    assert says(result, "none or several: 4")


def test_the_share_has_fiellers_interval_which_is_open_unless_the_total_effect_is_clear():
    arms = mediate(simulate(10, arms=12)).arms.values()
    assert {(e.total.excludes(0), np.isfinite(e.proportion_mediated.low)) for e in arms} == {
        (True, True),
        (False, False),
    }


def test_adjustment_removes_an_effect_that_belongs_to_another_column():
    runs = noiseless()
    runs["norm"] = runs["kappa"]
    runs["kappa"] += 0.1 * np.cos(np.arange(len(runs)) ** 2)
    assert mediate(runs).overall.indirect.value < -20
    assert mediate(runs, adjust=["norm"]).overall.indirect.value == pytest.approx(0, abs=1e-4)


def test_an_extrapolation_needs_a_clear_slope_to_exclude_zero():
    runs = simulate(5, arms=6)
    runs["kappa"] = 4 * (runs["arm"] != "0") + 0.02 * np.sin(np.arange(len(runs)) ** 2)
    result = mediate(runs)
    assert all(e.extrapolates and not e.indirect.excludes(0) for e in result.arms.values())
    assert says(result, "extrapolation for 5 arms")
    assert says(result, "barely varies")


def sloped(slopes, rng, seeds=12):
    """Each arm has its slope, and the arms differ tenfold in the spread of their times."""
    seed, arm = np.indices((seeds, len(slopes))).reshape(2, -1)
    kappa, noise, norm = rng.normal(size=(3, len(arm)))
    noise *= np.geomspace(0.04, 0.4, len(slopes))[arm]
    time = 200 * np.exp(np.array(slopes)[arm] * kappa + 0.3 * rng.normal(size=seeds)[seed] + noise)
    columns = {"seed": seed, "kappa": kappa, "norm": norm, "time": time, "event": 1.0}
    return pd.DataFrame(columns).assign(arm=arm.astype(str))


def test_the_statistic_of_equal_slopes_is_that_of_statsmodels():
    runs = sloped([0.1, 0.1, 0.6, -0.3], np.random.default_rng(0), seeds=20)
    runs.loc[[3, 9, 22], ["time", "event"]] = 5000, 0
    formula, grokked = "np.log(time) ~ arm + C(seed) + norm + kappa", runs[runs["event"] == 1]
    common, own = (ols(formula + more, grokked).fit() for more in ("", " + arm:kappa"))
    f, _, df = own.compare_f_test(common)
    result = mediate(runs, adjust=["norm"])
    found = result.equal_slopes
    assert (found.f, found.df, found.residual_df) == pytest.approx((f, df, own.df_resid))
    assert says(result, "differs between the arms")


def test_equal_slopes_are_seldom_rejected_however_the_arms_differ_in_spread():
    rng = np.random.default_rng(0)
    studies = (sloped([0.2] * 12, rng) for _ in range(200))
    samples = (_sample(runs, list(runs["arm"].unique()), ["kappa"], 5000, True) for runs in studies)
    assert 0.01 < np.mean([equal_slopes(one, 99, 0).p <= 0.05 for one in samples]) < 0.09


def test_slopes_are_not_compared_without_residuals_to_judge_them_by():
    assert mediate(noiseless()).equal_slopes is None
    assert mediate(sloped([0, 0.3], np.random.default_rng(0), seeds=3)).equal_slopes is None


def test_one_early_run_in_ten_is_left_out_and_two_refuse_the_arm():
    runs = noiseless(seeds=10)
    runs.loc[[1, 2, 5], "time"] = 8
    result = mediate(runs)
    assert (list(result.arms), list(result.refused), result.n) == (["1"], ["2"], 19)
    assert says(result, "1 run that had grokked by the landmark: 1 seed 0")


def test_an_arm_that_never_groks_is_not_split_and_moves_no_other_figure():
    runs = noiseless()
    runs.loc[runs["arm"] == "2", ["time", "event"]] = 5000, 0
    result = mediate(runs)
    assert list(result.refused) == ["2"]
    assert says(result, "2 (no run grokked by τ")
    assert result.overall == mediate(runs[runs["arm"] != "2"]).overall


def test_without_seeds_runs_are_resampled():
    result = mediate(simulate(30).drop(columns="seed"))
    assert (result.paired, result.seeds, result.intervals) == (False, 60, "bootstrap")
    assert result.overall.a.excludes(0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kappa": 2.0}, "does not vary"),
        ({"kappa": lambda runs: runs["arm"].astype(float) + runs["seed"]}, "does not vary"),
        ({"kappa": np.inf}, "finite value for kappa"),
        ({"seed": 0}, "only one seed"),
        ({"time": 5.0}, "control arm '0', 5 of 5 runs had grokked"),
        ({"time": 5000.0, "event": 0.0}, "No usable run grokked"),
        ({"event": [0.0] + [1.0] * 14}, "Lower τ"),
    ],
)
def test_what_cannot_be_estimated_is_refused(change, message):
    with pytest.raises(DataError, match=message):
        mediate(noiseless().assign(**change))
