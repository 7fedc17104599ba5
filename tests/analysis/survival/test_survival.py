import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from groksweep.analysis.errors import DataError, NotGiven
from groksweep.analysis.survival.kaplan_meier import (
    restricted_times,
    rmst_variance,
    survival_by_arm,
)

pytestmark = pytest.mark.filterwarnings("error")


def runs(time, event, arm="a"):
    return pd.DataFrame({"time": time, "event": event, "arm": arm})


def test_curve_and_restricted_mean_by_hand():
    arm = survival_by_arm(runs([1, 2, 3, 4], [1, 0, 1, 0])).arms["a"]
    assert arm.curve.time == (0, 1, 2, 3, 4)
    assert arm.curve.survival == pytest.approx((1, 3 / 4, 3 / 4, 3 / 8, 3 / 8))
    assert arm.rmst.value == pytest.approx(1 + 2 * 3 / 4 + 3 / 8)
    assert arm.rmst_se**2 == pytest.approx((15 / 8) ** 2 / 12 + (3 / 8) ** 2 / 2)
    assert arm.grok_rate.value == pytest.approx(5 / 8)
    assert arm.median.value == 3


@given(st.lists(st.tuples(st.integers(0, 12), st.booleans()), min_size=1, max_size=20))
def test_pseudo_values_give_the_area_and_greenwoods_variance(outcomes):
    time, event = map(np.array, zip(*outcomes, strict=True))
    tau = time.max()
    at_risk = np.array([(time >= t).sum() for t in range(tau)])
    events = np.array([event[time == t].sum() for t in range(tau)])
    area_after = np.cumprod(1 - events / at_risk)[::-1].cumsum()[::-1]
    greenwood = (area_after**2 * events / (at_risk * (at_risk - events))).sum()
    values = restricted_times(runs(time, event), tau)
    assert values.mean() == pytest.approx(area_after[0] if tau else 0)
    assert rmst_variance(values) == pytest.approx(greenwood)


def test_median_is_the_middle_of_a_flat_stretch_at_one_half():
    assert survival_by_arm(runs([10, 20, 40, 50], 1)).arms["a"].median.value == 30


def test_an_arm_that_never_groks_has_an_exact_rate_and_no_false_precision():
    result = survival_by_arm(runs([300] * 5, 0))
    arm = result.arms["a"]
    assert (arm.median, arm.rmst.value, arm.rmst.low, arm.rmst_se) == (None, 300, None, None)
    assert (arm.grok_rate.low, arm.grok_rate.high) == pytest.approx((0, 1 - 0.025 ** (1 / 5)))
    assert [type(warning) for warning in result.warnings] == [NotGiven]


def test_crashed_runs_are_named_and_not_taken_as_censored():
    table = runs([10, 20, np.nan, np.nan], [1, 1, np.nan, np.nan], [*"aaab"]).assign(seed=range(4))
    result = survival_by_arm(table)
    arm = result.arms["a"]
    assert (arm.n, arm.n_unfinished, arm.grok_rate.value) == (2, 1, 1)
    assert [w.subjects for w in result.warnings[:2]] == [("a seed 2", "b seed 3"), ("b",)]
    assert all(words in str(result.warnings[0]) for words in ("2 runs", "a seed 2, b seed 3"))


def test_tau_never_passes_the_shortest_horizon():
    table = runs([50, 100, 60, 300, 20, 30], [1, 0, 1, 0, 1, 1], [*"aabbcc"])
    result = survival_by_arm(table)
    assert result.tau == 100
    assert "100 to 300" in str(result.warnings[0])
    with pytest.raises(DataError, match="'a' was followed only to 100"):
        survival_by_arm(table, tau=300)


@pytest.mark.parametrize(
    ("time", "event", "message"),
    [(-1, 1, "not negative"), (np.inf, 0, "finite"), (5, 2, "1 or 0"), (np.nan, np.nan, "No run")],
)
def test_impossible_outcomes_are_refused(time, event, message):
    with pytest.raises(DataError, match=message):
        survival_by_arm(runs([time], [event]))


@pytest.mark.parametrize(("runs", "has_limits"), [(3, False), (5, False), (6, True)])
def test_a_median_is_shown_with_an_interval_only_if_its_runs_can_give_one(runs, has_limits):
    """All of five runs lie on one side of the median in 6% of the studies."""
    table = pd.DataFrame({"arm": "a", "time": range(10, 10 + runs), "event": 1})
    arm = survival_by_arm(table).arms["a"]
    assert (arm.shown_median.value, arm.shown_median.low is not None) == (
        arm.median.value,
        has_limits,
    )
