import math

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


def test_clustered_error_agrees_with_lifelines_when_no_times_are_tied(runs):
    expected = CoxPHFitter().fit(runs, "time", "event", formula="x", cluster_col="seed")
    model = cox(runs, covariates=["x"], cluster="seed")
    corrected = expected.standard_errors_["x"] * math.sqrt(10 / 9)
    assert model.terms["x"].se == pytest.approx(corrected, rel=1e-4)
    assert model.concordance == pytest.approx(expected.concordance_index_)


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
