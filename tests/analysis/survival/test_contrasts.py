import numpy as np
import pandas as pd
import pytest
from lifelines.statistics import multivariate_logrank_test
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar

from groksweep.analysis.errors import Assumed, DataError
from groksweep.analysis.inference.verdicts import UNDECIDED
from groksweep.analysis.survival.contrasts import compare_column, compare_times

pytestmark = pytest.mark.filterwarnings("error")

FIVE = np.array([40.0, 55, 32, 74, 61])
TWENTY = np.linspace(30, 80, 20)


def study(horizon=300, **times):
    rows = [
        {"arm": arm, "seed": seed, "time": min(time, horizon), "event": float(time <= horizon)}
        for arm, values in times.items()
        for seed, time in enumerate(values)
    ]
    return pd.DataFrame(rows)


def contrast(base, other, **options):
    return compare_times(study(base=base, other=other, **options), control="base").arms["other"]


def test_paired_difference_is_the_paired_t_test_whatever_the_row_order():
    other = np.array([35.0, 41, 33, 400, 50])
    runs = study(base=FIVE, other=other).sample(frac=1, random_state=0)
    result = compare_times(runs, control="base").arms["other"]
    capped = np.minimum(other, 300)
    expected = stats.ttest_rel(capped, FIVE)
    ours = result.rmst_difference
    assert (ours.low, ours.high, ours.p) == pytest.approx(
        (*expected.confidence_interval(), expected.pvalue)
    )
    assert result.time_ratio.value == pytest.approx(np.median(capped / FIVE))
    assert result.mann_whitney_p == pytest.approx(stats.mannwhitneyu(capped, FIVE).pvalue)


def test_five_seeds_never_confirm_and_have_no_interval():
    result = compare_times(study(base=FIVE, other=FIVE / 4 + 1), control="base")
    other = result.arms["other"]
    assert other.logrank.p < 0.01
    assert (other.verdict, other.effect.low, other.effect.high) == (UNDECIDED, 0, np.inf)
    assert "at least 6 in each arm" in str(result.warnings[0])


@pytest.mark.parametrize(
    ("other", "verdict"),
    [
        (TWENTY / 2 + 1, "sooner"),
        (TWENTY + 1000, "later"),
        (TWENTY + np.tile([1, -1], 10), "same timing"),
        (TWENTY * np.tile([0.2, 1.8], 10), "not enough evidence"),
    ],
)
def test_verdicts_with_twenty_seeds(other, verdict):
    assert contrast(TWENTY, other).verdict == verdict


def test_arms_that_mostly_never_grok_do_not_have_the_same_timing():
    result = contrast([290, *[999] * 9], [*[999] * 9, 280])
    assert result.verdict == UNDECIDED
    assert np.isnan(result.effect.value)


def test_censoring_leaves_only_a_bound_and_failures_have_mcnemars_test():
    other = np.where(np.arange(20) < 3, 10, 999)
    result = contrast(TWENTY, other)
    assert (result.verdict, result.bound, result.effect.high) == ("later", "at least", np.inf)
    assert result.effect.value == pytest.approx(np.median(np.minimum(other, 300) / TWENTY))
    assert result.failures.p == pytest.approx(mcnemar([[3, 17], [0, 0]]).pvalue)
    assert result.failures.verdict == "more often"
    assert (contrast(other, TWENTY).bound, contrast(other, TWENTY).effect.low) == ("at most", 0)


def test_the_same_timing_comes_with_the_failure_rate_that_is_still_possible():
    result = contrast(TWENTY, TWENTY + np.tile([1, -1], 10))
    assert result.failures.highest_rate == pytest.approx(1 - 0.025 ** (1 / 20))


def test_a_run_that_stopped_early_is_later_only_than_what_came_before():
    runs = study(base=[50] * 8 + [999], other=[20] * 4 + [60] * 4 + [999])
    runs.loc[runs["arm"] == "other", "event"] = 0
    test = compare_times(runs, control="base").arms["other"].permutation
    assert (test.lower, test.higher) == (0, 4)


def test_times_that_their_evaluations_cannot_order_are_ties():
    runs = study(base=TWENTY, other=np.ceil(TWENTY / 25) * 25)
    assert compare_times(runs, control="base").arms["other"].permutation.higher == 20
    runs["earliest_time"] = runs["time"] - 24.9 * (runs["arm"] == "other")
    result = compare_times(runs, control="base").arms["other"]
    assert (result.permutation.higher, result.effect.value, result.p) == (0, 1, 1)


def test_unpaired_runs_count_as_the_mean_of_all_pairings():
    other = TWENTY[:12] * 0.7 + 0.01
    runs = study(base=TWENTY, other=other).drop(columns="seed")
    result = compare_times(runs, control="base").arms["other"]
    later = stats.mannwhitneyu(other, TWENTY).statistic / 20
    assert (result.permutation.lower, result.permutation.higher) == pytest.approx(
        (12 - later, later)
    )
    assert result.p == pytest.approx(2 * stats.beta.cdf(0.5, 12 - later, later + 1))
    assert result.effect.value == pytest.approx(np.median(other[:, None] / TWENTY))
    assert result.verdict == "sooner"
    shuffled = compare_times(runs.sample(frac=1, random_state=0), control="base").arms["other"]
    assert (shuffled.effect, shuffled.p) == (result.effect, result.p)


def test_seeds_with_an_earlier_seeds_weights_count_once():
    runs = study(base=np.tile(FIVE, 4), other=np.tile(FIVE, 4) / 2)
    first = runs["arm"] + (runs["seed"] % 5).astype(str)
    runs = runs.assign(run_id=runs["arm"] + runs["seed"].astype(str), weights_sha256=first)
    result = compare_times(runs.assign(same_as=first.where(runs["seed"] >= 5)), control="base")
    assert (result.arms["other"].pairs, result.arms["other"].verdict) == (5, UNDECIDED)


def test_tied_times_give_no_interval_and_no_test():
    result = contrast([100] * 5, [100] * 5)
    assert (result.rmst_difference.low, result.logrank, result.mann_whitney_p) == (None,) * 3
    assert (result.verdict, result.permutation.p) == ("not enough evidence", 1)


def test_logrank_agrees_with_lifelines():
    runs = study(horizon=60, a=FIVE, b=FIVE[::-1] + 6, c=FIVE * 9)
    expected = multivariate_logrank_test(runs["time"], runs["arm"], runs["event"])
    ours = compare_times(runs, control="a").logrank
    assert (ours.chi2, ours.df, ours.p) == pytest.approx(
        (expected.test_statistic, 2, expected.p_value)
    )


def test_a_seed_without_a_partner_is_left_out_and_named():
    result = compare_times(study(base=FIVE, other=FIVE[:4] + 3), control="base")
    assert result.arms["other"].pairs == 4
    assert result.arms["other"].rmst_difference.value == pytest.approx(3)
    assert result.warnings[0].subjects == ("other",)
    assert "base seed 4" in str(result.warnings[0])


def test_a_repeated_seed_counts_once():
    runs = study(base=FIVE, other=FIVE * 2)
    once = compare_times(runs, control="base")
    twice = compare_times(pd.concat([runs, runs]), control="base")
    assert twice.arms["other"].rmst_difference == once.arms["other"].rmst_difference
    assert [type(w) for w in twice.warnings if w not in once.warnings] == [Assumed]


def test_arms_with_seeds_of_their_own_are_compared_unpaired():
    result = compare_times(study(base=FIVE, other=FIVE * 2).assign(seed=range(10)), control="base")
    assert result.arms["other"].pairs == 0
    assert isinstance(result.warnings[0], Assumed)


def test_pairing_keeps_the_kaplan_meier_area_when_runs_stop_early():
    runs = study(base=[1, 2, 3, 4], other=[1, 2, 3, 4]).assign(event=[1, 1, 1, 1, 1, 0, 1, 0])
    result = compare_times(runs, control="base").arms["other"]
    assert (result.pairs, result.rmst_difference.value) == (4, pytest.approx(23 / 8 - 10 / 4))


def test_column_contrast_leaves_out_infinite_values_and_corrects_for_its_arms():
    runs = study(base=FIVE, low=FIVE, high=FIVE)
    runs["kappa"] = [2, 2.1, 2.2, 2.3, 2.4, 1, 1.2, 1, 1.2, 1, 3, 4, 5, 6, np.inf]
    result = compare_column(runs, column="kappa", control="base")
    expected = stats.ttest_rel(runs["kappa"][5:10], runs["kappa"][:5])
    assert result.arms["low"].difference.p == pytest.approx(expected.pvalue)
    assert result.arms["low"].permutation.holm_p == pytest.approx(2 / 16)
    assert result.warnings[0].subjects == ("high seed 4",)


def test_one_arm_is_nothing_to_compare():
    with pytest.raises(DataError, match="only one arm"):
        compare_times(study(base=FIVE), control="base")
