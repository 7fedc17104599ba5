import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from groksweep.analysis.inference.estimate import mean
from groksweep.analysis.inference.resampling import Resampling


def resampled_mean(values, resamples=499):
    plan = Resampling(len(values), resamples, random_seed=0)
    copies = np.concatenate(list(plan.copies(batch=7)))
    return plan.estimate(copies @ values / copies.sum(axis=1))


def test_jackknife_of_a_mean_is_students_interval():
    values = np.array([3.0, 1, 4, 1, 5])
    assert vars(resampled_mean(values)) == pytest.approx(vars(mean(values)))


def test_bootstrap_of_a_mean_approaches_students_interval():
    values = np.linspace(0, 1, 20)
    ours, student = resampled_mean(values, resamples=9_999), mean(values)
    assert (ours.low, ours.high) == pytest.approx((student.low, student.high), abs=0.005)


@given(st.floats(-0.3, 0.3))
def test_bootstrap_p_agrees_with_its_interval(shift):
    estimate = resampled_mean(np.linspace(-0.5, 0.5, 20) + shift)
    assert estimate.excludes(0) == (estimate.p <= 0.05)


def test_a_ratios_limits_are_where_the_t_test_of_their_difference_begins_to_reject():
    top, bottom = np.random.default_rng(0).normal([[1], [3]], 1, size=(2, 8))
    plan = Resampling(8, 0, 0)
    (copies,) = plan.copies(9)
    found = plan.ratio(*(copies @ x / copies.sum(axis=1) for x in (top, bottom)), seeds=8)
    tests = [stats.ttest_1samp(top - r * bottom, 0).pvalue for r in (found.low, found.high)]
    assert tests == pytest.approx([0.05, 0.05])
