import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.multitest import multipletests

from groksweep.analysis.inference.permutation import (
    PermutationTest,
    holm,
    holm_correction,
    paired_test,
    seeds_needed,
    unpaired_test,
)


def rng():
    return np.random.default_rng(0)


def test_five_seeds_cannot_give_less_than_one_in_sixteen():
    assert paired_test(np.arange(1.0, 6), rng()) == PermutationTest(1 / 16, 1 / 16, 1 / 16, True)


@given(st.lists(st.integers(-9, 9), min_size=2, max_size=8))
def test_paired_test_agrees_with_scipy(differences):
    values = np.array(differences, dtype=float)
    expected = stats.permutation_test((values,), np.sum, permutation_type="samples").pvalue
    assert paired_test(values / 10, rng()).p == pytest.approx(expected)


def test_unpaired_test_counts_every_deal():
    result = unpaired_test(np.array([1.0, 2, 3]), np.array([4.0, 5, 6]), rng())
    assert (result.p, result.smallest_p, result.exact) == (0.1, 0.1, True)


@pytest.mark.parametrize("n", [100, 1000])
def test_large_samples_approach_the_t_test(n):
    first, second = rng().normal(size=(2, n))
    first = first - first.mean() + second.mean() + 2 / np.sqrt(n)
    paired, unpaired = paired_test(first - second, rng()), unpaired_test(first, second, rng())
    assert paired.p == pytest.approx(stats.ttest_rel(first, second).pvalue, abs=0.015)
    assert unpaired.p == pytest.approx(stats.ttest_ind(first, second).pvalue, abs=0.015)
    assert not paired.exact


def test_holm_by_hand():
    tests = [PermutationTest(p, p, 0.001, True) for p in (0.04, 0.01, 0.03)]
    assert [test.holm_p for test in holm(tests)] == pytest.approx([0.06, 0.03, 0.06])


def test_holm_agrees_with_statsmodels():
    tied_and_capped = [0.3, 0.01, 0.04, 0.01, 0.9, 0.45]
    assert holm_correction(tied_and_capped) == list(
        multipletests(tied_and_capped, method="holm")[1]
    )
    assert holm_correction([]) == []


@pytest.mark.parametrize("comparisons", [1, 2, 4, 24])
def test_the_seeds_needed_are_the_fewest_that_can_pass_holms_correction(comparisons):
    def best_p(seeds):
        test = paired_test(np.arange(1.0, seeds + 1), np.random.default_rng(0))
        return holm([test] * comparisons)[0].holm_p

    assert best_p(seeds_needed(comparisons)) <= 0.05 < best_p(seeds_needed(comparisons) - 1)
