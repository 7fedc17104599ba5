import math

import numpy as np
import pytest
from scipy import stats

from groksweep.analysis.errors import DataError
from groksweep.analysis.inference.estimate import (
    Estimate,
    exponentiate,
    geometric_mean,
    median_of,
    wald,
)


def test_five_values_give_a_median_but_no_interval():
    assert median_of([5, 1, 4, 2, 3, np.nan]) == Estimate(3)


@pytest.mark.parametrize("n", [6, 9, 20, 101])
def test_median_interval_is_the_narrowest_that_covers(n):
    rank = median_of(np.arange(1, n + 1)).low
    assert 2 * stats.binom.cdf(rank - 1, n, 0.5) <= 0.05 < 2 * stats.binom.cdf(rank, n, 0.5)


def test_an_infinite_value_keeps_its_rank_and_opens_the_interval():
    assert median_of([1, 2, 3, 4, 5, math.inf]) == Estimate(3.5, 1, None)


def test_geometric_mean_has_a_t_interval_on_the_log_scale():
    result, factor = geometric_mean([1, 10, 100]), 10 ** (stats.t.ppf(0.975, 2) / math.sqrt(3))
    assert (result.value, result.low, result.high) == pytest.approx((10, 10 / factor, 10 * factor))


@pytest.mark.parametrize("values", [[], [np.nan], [1, 0], [1, math.inf]])
def test_geometric_mean_refuses_values_without_a_finite_logarithm(values):
    with pytest.raises(DataError):
        geometric_mean(values)


def test_values_that_agree_give_no_interval():
    assert wald(3.0, 1e-16) == Estimate(3.0)
    assert geometric_mean([0.1] * 7).low is None
    assert median_of([2] * 9) == Estimate(2)


def test_a_limit_that_overflows_is_left_open():
    assert exponentiate(Estimate(0, -1, 1e4)) == Estimate(1, math.exp(-1), None)
