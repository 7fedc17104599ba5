import numpy as np
import pandas as pd
import pytest
from lifelines import CoxPHFitter

from groksweep.analysis.errors import DataError, Doubtful, NotGiven
from groksweep.analysis.survival.cox import cox

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def runs():
    rng = np.random.default_rng(1)
    x, z = rng.normal(size=(2, 120))
    time = rng.exponential(10 * np.exp(0.7 * x))
    columns = {"time": np.minimum(time, 20), "event": time < 20, "x": x, "z": z}
    return pd.DataFrame(columns).assign(seed=np.arange(120) // 12, arm=[*"abc"] * 40)


@pytest.mark.parametrize("strata", [None, "arm"])
def test_tied_times_agree_with_lifelines(runs, strata):
    runs["time"] = np.ceil(runs["time"])
    expected = CoxPHFitter().fit(runs, "time", "event", formula="x + z", strata=strata)
    for name, term in cox(runs, covariates=["x", "z"], strata=strata).terms.items():
        assert term.hazard_ratio.value == pytest.approx(expected.hazard_ratios_[name], rel=1e-4)
        assert term.se == pytest.approx(expected.standard_errors_[name], rel=1e-4)


def test_clustered_error_is_the_jackknife_of_lifelines_fits(runs):
    whole = CoxPHFitter().fit(runs, "time", "event", formula="x")
    refits = [
        CoxPHFitter().fit(runs[runs["seed"] != seed], "time", "event", formula="x").params_["x"]
        for seed in range(10)
    ]
    jackknife = np.sqrt(9 * np.mean((np.array(refits) - whole.params_["x"]) ** 2))
    model = cox(runs, covariates=["x"], cluster="seed")
    assert model.terms["x"].se == pytest.approx(jackknife, rel=0.03)
    assert model.concordance == pytest.approx(whole.concordance_index_)


def five_seeds(rng, effect):
    """Four arms. A seed gives its runs a pace, and apart from that a skewed covariate."""
    seed = np.tile(np.arange(5), 4)
    x = rng.lognormal(size=5)[seed] + rng.normal(0, 0.3, 20)
    time = np.exp(rng.normal(0, 0.7, 5)[seed] + rng.normal(0, 0.5, 20) + effect * x)
    columns = {"time": time, "event": 1, "x": x, "seed": seed, "arm": np.repeat([*"abcd"], 5)}
    return pd.DataFrame(columns)


def share_significant(studies, effect, strata):
    rng = np.random.default_rng(0)
    tables = (five_seeds(rng, effect) for _ in range(studies))
    fits = (cox(one, covariates=["x"], strata=strata, cluster="seed") for one in tables)
    return np.mean([(fit.terms["x"].p or 1) < 0.05 for fit in fits])


@pytest.mark.parametrize("strata", [None, "arm"])
def test_five_seeds_seldom_show_an_effect_that_is_not_there(strata):
    # The limit allows for the error of so few studies. The sandwich gives twice as much.
    assert share_significant(200, effect=0, strata=strata) <= 0.065


def test_five_seeds_can_show_a_strong_effect():
    assert share_significant(30, effect=2, strata=None) >= 0.25


def test_a_term_that_one_seed_decides_has_no_interval(runs):
    runs["rare"] = runs["z"].where(runs["seed"] == 3, 0)
    model = cox(runs, covariates=["x", "rare"], cluster="seed")
    assert (model.terms["rare"].p, model.terms["rare"].hazard_ratio.low) == (None, None)
    assert model.terms["x"].p < 0.01
    assert "One seed decides rare" in str(model.warnings[0])


def test_many_seeds_give_the_same_error_as_numbers_and_as_text(runs):
    runs["seed"] = np.arange(120)
    as_text = runs.astype({"seed": str})[::-1]
    first, second = (cox(one, covariates=["x"], cluster="seed") for one in (runs, as_text))
    assert first.clusters == 120
    assert first.terms["x"].se == pytest.approx(second.terms["x"].se)


def test_units_do_not_change_the_test(runs):
    small, large = (cox(runs.assign(x=runs["x"] * k + k), covariates=["x"]) for k in (1, 1e12))
    assert large.terms["x"].hazard_ratio.p == pytest.approx(small.terms["x"].hazard_ratio.p)


def test_an_arm_that_never_groks_is_separation_and_spares_the_other_terms(runs):
    runs.loc[runs["arm"] == "c", ["time", "event"]] = 20.0, False
    model = cox(runs, covariates=["arm", "x"])
    without = cox(runs[runs["arm"] != "c"], covariates=["arm", "x"])
    assert model.terms["arm=c"].hazard_ratio is None
    assert model.terms["x"].hazard_ratio.p == pytest.approx(without.terms["x"].hazard_ratio.p, 1e-4)
    assert isinstance(model.warnings[0], NotGiven)
    assert "arm=c" in str(model.warnings[0])


def test_a_covariate_that_orders_the_times_perfectly_is_separation(runs):
    model = cox(runs.assign(x=runs["time"]), covariates=["x"])
    assert (model.terms["x"].hazard_ratio, model.concordance) == (None, 1)


def test_redundant_terms_are_left_out_and_named(runs):
    model = cox(runs.assign(double=2 * runs["x"], flat=0.1), covariates=["x", "double", "flat"])
    assert list(model.terms) == ["x"]
    assert model.warnings[0].subjects == ("double", "flat")


def test_few_events_and_a_single_seed_are_pointed_out(runs):
    model = cox(runs[:9], covariates=["x"], cluster="seed")
    assert model.clusters is None
    assert [type(warning) for warning in model.warnings[:2]] == [Doubtful, Doubtful]
    assert "one seed" in str(model.warnings[0])
    assert "unreliable" in str(model.warnings[1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"event": 0}, "No run grokked"),
        ({"time": 100, "event": 1}, "no order"),
        ({"x": 3.0}, "no variation in x"),
        ({"x": np.nan}, "finite value for x"),
        ({"x": [f"run {i}" for i in range(120)]}, "120 different values"),
    ],
)
def test_what_cannot_be_fitted_is_refused(runs, change, message):
    with pytest.raises(DataError, match=message):
        cox(runs.assign(**change), covariates=["x"])
