from itertools import product

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

from groksweep.analysis.errors import DataError
from groksweep.analysis.inference.design import Looks, comparisons_of
from groksweep.analysis.inference.estimate import holm_correction
from groksweep.analysis.inference.signs import (
    DECISIVE_P,
    FIRST_SHARE,
    one_sided_p,
    seeds_for,
    seeds_needed,
    tail,
    visible_ratio,
)


def test_the_looks_never_change():
    """Stored studies would otherwise be decided differently."""
    assert [look.seeds for look in Looks(most=(40,))] == [10, 15, 20, 25, 31, 40]
    assert [look.seeds for look in Looks((5, 20), (30, 50))] == [5, 20, 25, 30, 37, 46, 50]
    assert [look.seeds for look in Looks(most=(10,))] == [10]


@pytest.mark.parametrize("looks", [Looks((10, 20)), Looks((), (40,)), Looks((5,), (20, 60))])
def test_looks_are_read_back_from_their_text(looks):
    assert Looks.parsed(str(looks)) == looks


@pytest.mark.parametrize("text", ["20 then 10", "up to 20 then 30", "soon", "up to 99999999"])
def test_looks_that_no_study_has_are_refused(text):
    with pytest.raises(DataError, match="no study wrote"):
        Looks.parsed(text)


def test_a_fork_is_compared_with_its_parent_even_if_it_is_the_control():
    assert comparisons_of("abc", "a", {"c": "b"}) == {"b": "a", "c": "b"}
    assert comparisons_of("abc", "c", {"c": "b"}) == {"a": "c", "c": "b"}


def test_one_look_is_scipys_test():
    for wins in range(13):
        expected = stats.binomtest(wins, 12, alternative="greater").pvalue
        assert one_sided_p(wins, [12], list(Looks((12,))), 0.025) == pytest.approx(expected)


@pytest.mark.parametrize("stages", [Looks((6, 9, 12, 16)), Looks(most=(16,)), Looks((6,), (16,))])
@pytest.mark.parametrize("error", [0.025, 0.006])
def test_of_all_ways_that_a_coin_can_fall_no_more_than_the_error_ever_pass(stages, error):
    looks, walks = list(stages), np.array(list(product((0, 1), repeat=16))).cumsum(axis=1)
    has_passed = np.zeros(len(walks), dtype=bool)
    for taken in range(1, len(looks) + 1):
        trials = [look.seeds for look in looks[:taken]]
        p = np.array([one_sided_p(n, trials, looks[:taken], error) for n in range(trials[-1] + 1)])
        has_passed |= p[walks[:, trials[-1] - 1]] <= FIRST_SHARE * error
    assert error / 4 < has_passed.mean() <= error


def test_a_pilot_that_could_give_no_verdict_costs_nothing():
    assert one_sided_p(15, [5, 20], list(Looks((5, 20))), 0.025) == pytest.approx(tail(15, 20))


@pytest.mark.parametrize(("comparisons", "seeds"), [(1, 6), (2, 7), (3, 7), (4, 8), (24, 10)])
def test_the_seeds_needed_are_the_fewest_that_can_pass(comparisons, seeds):
    assert seeds_needed(comparisons) == seeds
    best = [comparisons * stats.binomtest(n, n).pvalue for n in (seeds, seeds - 1)]
    assert best[0] <= DECISIVE_P < best[1]


def test_the_power_is_that_of_the_binomial():
    """Twenty seeds take 15 wins."""
    ratio = visible_ratio(20, 0.5, comparisons=1)
    assert stats.binom.sf(14, 20, stats.norm.cdf(np.log(ratio) / 0.5)) == pytest.approx(0.8)
    assert seeds_for(ratio * 1.001, 0.5, 1) == seeds_for(0.999 / ratio, 0.5, 1) == 20
    assert seeds_for(0.01, 0.01, comparisons=4) == 8
    assert seeds_for(1.0001, 1, comparisons=1) is visible_ratio(5, 1, comparisons=1) is None


def test_holm_agrees_with_statsmodels():
    tied_and_capped = [0.3, 0.01, 0.04, 0.01, 0.9, 0.45]
    expected = multipletests(tied_and_capped, method="holm")[1]
    assert holm_correction(tied_and_capped) == list(expected)
    assert holm_correction([]) == []
