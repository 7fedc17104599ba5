import json
from dataclasses import asdict
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lifelines import CoxPHFitter

import groksweep
from groksweep.analysis.errors import Assumed, DataError, NotGiven
from groksweep.analysis.mediation.landmark import landmark_mediation
from groksweep.analysis.summary import analyze_table
from groksweep.analysis.survival.contrasts import compare_times

pytestmark = pytest.mark.filterwarnings("error")

analyze = partial(analyze_table, time="epoch", event="grokked")
in_full = partial(analyze, arm="group", seed="rep", mediator="κ", log10=["κ"], landmark=10)


def make_table():
    rng = np.random.default_rng(4)
    kappa = 10 ** rng.normal(np.tile([1, 2, 1.5], 8), 0.3)
    epoch = np.ceil(20 * kappa**0.3 * rng.lognormal(0, 0.2, size=24))
    columns = {
        "group": ["svb", "Baseline", "l2"] * 8,
        "rep": np.repeat(np.arange(8), 3).astype(str),
        "epoch": np.minimum(epoch, 80),
        "grokked": (epoch <= 80) * 1.0,
        "κ": kappa,
    }
    return pd.DataFrame(columns, index=range(2, 26))


@pytest.fixture
def table():
    return make_table()


def test_json_has_the_documented_keys_and_the_table_is_untouched(table):
    result = in_full(table).as_json()
    assert json.loads(json.dumps(result, allow_nan=False)) == result
    assert result["arms"]["svb"].keys() >= {"n", "events", "median", "rmst", "rmst_se"}
    assert result["contrasts"]["l2"].keys() >= {"rmst_difference", "low", "high", "p"}
    assert result["logrank"].keys() >= {"chi2", "p"}
    assert result["cox"]["terms"]["κ"].keys() >= {"hazard_ratio", "low", "high", "p"}
    paths = result["mediation"]["baron_kenny"]
    assert paths.keys() >= {"a", "b", "c", "c_prime", "indirect", "sobel_p"}
    assert result["mediation"]["landmark"]["overall"]["total"]["high"] < 0
    assert (result["n"], result["tau"], result["cox"]["clusters"]) == (24, 80, 8)
    pd.testing.assert_frame_equal(table, make_table())


def test_cox_takes_the_covariates_else_the_mediator_else_the_arm(table):
    def terms(**options):
        return list(analyze(table, arm="group", **options).cox.terms)

    assert terms() == ["group=svb", "group=l2"]
    assert terms(mediator="κ") == ["κ"]
    assert terms(mediator="κ", covariates=["group", "κ"]) == ["group=svb", "group=l2", "κ"]


def test_a_column_may_be_named_like_another_role(table):
    renamed = table.rename(columns={"group": "method", "κ": "time"})
    result = analyze(renamed, arm="method", covariates=["time"])
    expected = analyze(table, arm="group", covariates=["κ"])
    assert result.cox.terms == {"time": expected.cox.terms["κ"]}


def test_the_control_is_chosen_aloud_and_a_misspelt_one_is_refused(table):
    assert any(
        "'Baseline'" in str(w)
        for w in analyze(table, arm="group").warnings
        if isinstance(w, Assumed)
    )
    with pytest.raises(DataError, match="nearest arm is 'Baseline'"):
        analyze(table, arm="group", control="basline")


def test_what_is_left_out_is_named_by_row_and_once(table):
    table.loc[3, ["epoch", "grokked"]] = np.nan
    table.loc[[5, 7], "κ"] = 0, np.inf
    text = "\n".join(in_full(table).as_json()["warnings"])
    assert text.count("(as if crashed or pending): row 3.") == 1
    assert text.count("κ is 0 or negative in row 5.") == 1
    assert text.count("with infinite κ: row 7.") == 1


@pytest.mark.parametrize(
    ("change", "missing", "words"),
    [
        ({"grokked": 0.0, "epoch": 80.0}, "cox", "No run grokked"),
        ({"grokked": 1.0, "epoch": 80.0}, "baron_kenny", "same time"),
        ({"group": "a"}, "contrasts", "only one arm"),
        ({"rep": "0"}, "landmark", "only one seed"),
        ({"κ": 5.0}, "landmark", "does not vary"),
        ({"κ": np.nan}, "baron_kenny", "finite value for κ"),
    ],
)
def test_a_part_that_cannot_be_estimated_becomes_a_sentence(table, change, missing, words):
    result = in_full(table.assign(**change))
    assert getattr(result, missing) is None
    assert any(isinstance(w, NotGiven) and words in str(w) for w in result.warnings)


def test_an_identifier_is_not_taken_for_the_arm(table):
    runs = pd.concat([table] * 10, ignore_index=True).assign(group=lambda t: t.index.astype(str))
    with pytest.raises(DataError, match="240 different values"):
        analyze(runs, arm="group")


def test_a_run_without_an_arm_is_refused_unless_it_is_unfinished(table):
    table.loc[3, "group"] = None
    with pytest.raises(DataError, match="'group' is empty in row 3"):
        analyze(table, arm="group")
    table.loc[3, ["epoch", "grokked"]] = np.nan
    assert analyze(table, arm="group").survival.n == 23


def test_a_tiny_covariate_keeps_its_p(table):
    table["lr"] = np.log10(table["κ"])
    expected = CoxPHFitter().fit(table, "epoch", "grokked", formula="lr").summary["p"]["lr"]
    result = analyze(table.assign(lr=table["lr"] * 1e-5), covariates=["lr"]).as_json()
    term = result["cox"]["terms"]["lr"]
    assert (term["hazard_ratio"], term["p"]) == (None, pytest.approx(expected, rel=1e-3))
    assert any("--log10 lr" in warning for warning in result["warnings"])


def intervals(node):
    if isinstance(node, dict):
        if node.get("low") is not None and node.get("high") is not None:
            yield node["low"], node["high"]
        for child in node.values():
            yield from intervals(child)


ROW = st.tuples(
    st.sampled_from(["a", "b", "c", "a", "b"]),
    st.sampled_from(["0", "1", "2", "3", None]),
    st.sampled_from(
        [(20, 1), (35, 1), (36, 1), (50, 1), (80, 1), (80, 0), (80, 0), (40, 0), (0, 1)]
    ),
    st.floats(0.5, 1e3) | st.sampled_from([1.0, 1.0, 0.0, 1e15, np.nan, np.inf]),
)


@settings(max_examples=100)
@given(st.lists(ROW, min_size=1, max_size=30), st.sampled_from([None, "rep"]), st.booleans())
def test_any_table_gives_strict_json_with_honest_intervals(rows, seed, logarithm):
    rows = [("a", "0", (30, 1), 2.0), *rows]
    table = pd.DataFrame(
        [(arm, rep, *map(float, outcome), kappa) for arm, rep, outcome, kappa in rows],
        columns=["group", "rep", "epoch", "grokked", "κ"],
    )
    result = in_full(table, seed=seed, log10=["κ"] if logarithm else []).as_json()
    assert json.loads(json.dumps(result, allow_nan=False)) == result
    assert all(low < high for low, high in intervals(result))


def test_a_table_gets_the_draws_of_the_study_that_wrote_it():
    """A study's seeds are numbers and a table's are text, in which 10 would sort before 2."""
    rng = np.random.default_rng(0)
    runs = pd.DataFrame({"arm": np.repeat(["a", "b"], 20), "seed": [*range(20)] * 2, "event": 1})
    runs = runs.assign(time=rng.integers(20, 90, 40), kappa=rng.normal(size=40))
    asked = {"control": "a", "mediator": "kappa", "landmark": 10}
    found = groksweep.analyze(runs, arm="arm", seed="seed", **asked)
    indirect = landmark_mediation(runs, **asked).overall.indirect
    assert found["mediation"]["landmark"]["overall"]["indirect"] == pytest.approx(asdict(indirect))
    test = compare_times(runs, control="a").arms["b"].permutation
    assert found["contrasts"]["b"]["permutation"]["p"] == test.p
