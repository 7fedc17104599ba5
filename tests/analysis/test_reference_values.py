"""Agreement with R's survival package, which shares no code with ours or with lifelines."""

import json
import math

import pandas as pd
import pytest
from scipy import stats

from groksweep.analysis.mediation.baron_kenny import baron_kenny
from groksweep.analysis.summary import analyze_table
from groksweep.analysis.survival.contrasts import compare_column, compare_times
from groksweep.analysis.survival.cox import cox
from groksweep.analysis.survival.kaplan_meier import survival_by_arm

ROSSI_TERMS = ["fin", "age", "race", "wexp", "mar", "paro", "prio"]


def close(value):
    return pytest.approx(value, rel=1e-6, abs=1e-9)


@pytest.fixture
def folder(shared):
    return shared / "reference" / "statistics"


@pytest.fixture
def r(folder):
    return json.loads((folder / "expected.json").read_text())


@pytest.fixture
def gehan(folder):
    return pd.read_csv(folder / "gehan.csv")


@pytest.fixture
def rossi(folder):
    return pd.read_csv(folder / "rossi.csv").rename(columns={"week": "time", "arrest": "event"})


@pytest.fixture
def tal_or(folder):
    return pd.read_csv(folder / "tal_or.csv", dtype={"cond": str}).assign(event=1.0)


@pytest.mark.parametrize("name", ["6-MP", "control"])
def test_curve_median_and_restricted_mean(gehan, r, name):
    arm, expected = survival_by_arm(gehan, tau=23).arms[name], r["gehan"]["km"][name]
    assert (arm.n, arm.events) == (expected["n"], expected["events"])
    assert (arm.rmst.value, arm.rmst_se) == close((expected["rmst"], expected["rmst_se"]))
    assert (arm.median.value, arm.median.low, arm.median.high) == (
        expected["median"],
        expected["median_lower"],
        expected["median_upper"],
    )
    for step in expected["curve"]:
        i = arm.curve.time.index(step["time"])
        assert arm.curve.at_risk[i] == step["at_risk"]
        assert arm.curve.survival[i] == close(step["survival"])
        assert (arm.curve.low[i], arm.curve.high[i]) == close(
            (step["lower"] or 0, step["upper"] or 0)
        )


def test_rmst_difference_and_logrank(gehan, r):
    result = compare_times(gehan, control="control", tau=23)
    ours, expected = result.arms["6-MP"].rmst_difference, r["gehan"]["rmst_difference"]
    assert [ours.value, ours.low, ours.high, ours.p] == close(
        [expected[key] for key in ("estimate", "lower", "upper", "p")]
    )
    for test in (result.logrank, result.arms["6-MP"].logrank):
        assert [test.chi2, test.df, test.p] == close(
            [r["gehan"]["logrank"][key] for key in ("chisq", "df", "p")]
        )


def assert_same_fit(model, expected):
    assert model.terms.keys() == expected["terms"].keys()
    assert model.concordance == close(expected["concordance"])
    for name, term in model.terms.items():
        ratio = term.hazard_ratio
        assert [ratio.value, ratio.low, ratio.high, ratio.p, term.se] == close(
            [expected["terms"][name][key] for key in ("hr", "hr_lower", "hr_upper", "p", "se")]
        )


def test_cox_with_efron_ties(gehan, rossi, r):
    assert_same_fit(cox(gehan, covariates=["treated"]), r["gehan"]["cox_efron"])
    assert_same_fit(cox(rossi, covariates=ROSSI_TERMS), r["rossi"]["cox_efron"])


def test_stratified_cox(rossi, r):
    terms = [term for term in ROSSI_TERMS if term != "wexp"]
    assert_same_fit(cox(rossi, covariates=terms, strata="wexp"), r["rossi"]["cox_stratified"])


def test_clustered_cox_on_many_clusters_has_errors_a_little_above_rs_sandwich(rossi, r):
    model = cox(rossi, covariates=ROSSI_TERMS, cluster="group")
    assert model.clusters == 36
    for name, expected in r["rossi"]["cox_cluster"]["terms"].items():
        term = model.terms[name]
        assert math.sqrt(36 / 35) < term.se / expected["se"] < 1.07
        assert term.hazard_ratio.p == close(2 * stats.t.sf(abs(expected["coef"]) / term.se, 35))


def test_proportional_hazards_check_is_the_exact_score_test(rossi, r):
    model = cox(rossi, covariates=ROSSI_TERMS)
    ours = {name: term.proportional_hazards for name, term in model.terms.items()}
    ours["GLOBAL"] = model.proportional_hazards
    for name, expected in r["rossi"]["zph_km"].items():
        assert [ours[name].chi2, ours[name].p] == close([expected["chisq"], expected["p"]])
    assert any("not proportional" in str(warning) for warning in model.warnings)


def test_baron_kenny_and_sobel(tal_or, r):
    runs = tal_or.rename(columns={"cond": "arm", "reaction": "time"})
    result, expected = baron_kenny(runs, mediator="pmi", control="0"), r["tal_or"]
    for path in ("a", "b", "c", "c_prime"):
        ours = getattr(result, path)
        assert [ours.value, ours.p] == close([expected[path]["estimate"], expected[path]["p"]])
    assert [result.sobel.value, result.sobel.p] == close([expected["ab"], expected["sobel"]["p"]])
    bootstrap = expected["bootstrap_percentile"]
    assert [result.indirect.low, result.indirect.high] == pytest.approx(
        [bootstrap["lower"], bootstrap["upper"]], abs=0.02
    )


@pytest.mark.parametrize("column", ["final_ppl", "mean_kappa", "best_ppl"])
def test_unpaired_column_contrast_is_welch(folder, r, column):
    runs = pd.read_csv(folder / "paper_nlp_seeds.csv").drop(columns="seed")
    runs = runs.rename(columns={"condition": "arm"})
    result = compare_column(runs, column=column, control="linear_srip_strong")
    ours, expected = result.arms["baseline"].difference, r["paper_nlp_seeds"][column]["welch"]
    assert [ours.low, ours.high, ours.p] == close([expected[k] for k in ("lower", "upper", "p")])


def test_whole_tables_give_the_same_values(gehan, rossi, tal_or, r):
    outcome = {"time": "time", "event": "event"}
    trial = analyze_table(gehan, **outcome, arm="arm", tau=23).as_json()
    assert trial["contrasts"]["6-MP"]["p"] == close(r["gehan"]["rmst_difference"]["p"])
    assert trial["cox"]["terms"]["arm"]["hazard_ratio"] == close(
        r["gehan"]["cox_efron"]["terms"]["treated"]["hr"]
    )
    no_arms = analyze_table(rossi, **outcome, covariates=ROSSI_TERMS).as_json()
    assert (no_arms["n"], no_arms["events"], no_arms["tau"]) == (432, 114, 52)
    assert no_arms["cox"]["concordance"] == close(r["rossi"]["cox_efron"]["concordance"])
    paths = analyze_table(tal_or, time="reaction", event="event", arm="cond", mediator="pmi")
    assert paths.as_json()["mediation"]["baron_kenny"]["indirect"] == close(r["tal_or"]["ab"])
