import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from groksweep.analysis.inference import sequential
from groksweep.analysis.inference.sequential import SignFlips, looks_for, nominal_errors, spent
from groksweep.analysis.survival.until_decided import Pairs, standing_of


def test_the_looks_and_the_flips_never_change():
    """Stored studies would otherwise be decided differently."""
    assert looks_for(40, 4) == (12, 17, 22, 27, 33, 40)
    assert looks_for(60, 4) == (12, 17, 22, 27, 33, 41, 51, 60)
    assert looks_for(40, 4, least=20) == (20, 25, 31, 40)
    assert looks_for(10, 1) == (10,)
    assert SignFlips(np.sin(np.arange(30.0) ** 2), 1).look(30) == 1608 / 8192


def test_a_first_look_is_scipys_exact_test():
    differences = np.random.default_rng(0).normal(0.6, 1, 20)
    exact = stats.permutation_test([differences[:12]], np.mean, permutation_type="samples")
    assert SignFlips(differences, 1).look(12) == pytest.approx(exact.pvalue)


@pytest.mark.parametrize("sizes", [np.arange(1.0, 21) ** 2, np.arange(20.0) % 3])
def test_of_all_equally_likely_signs_no_more_than_the_error_are_rejected(sizes, monkeypatch):
    monkeypatch.setattr(sequential, "_FEWEST_FLIPS", 512)

    def is_rejected(differences):
        test = SignFlips(differences, 1)
        for seeds in (10, 15, 20):
            if test.look(seeds) <= (error := 0.05 * spent(seeds, 20)):
                return True
            test.spend(error)
        return False

    assert 0.02 < np.mean([is_rejected(row * sizes) for row in sequential._group(9, 20)]) <= 0.05


def test_the_intervals_of_all_looks_hold_together():
    looks = (12, 17, 22, 40)
    bounds = stats.norm.isf(np.array(nominal_errors(looks, 0.05)) / 2) * np.sqrt(looks)
    sums = stats.multivariate_normal(cov=np.minimum.outer(looks, looks), seed=0)
    assert sums.cdf(bounds, lower_limit=-bounds) == pytest.approx(0.95, abs=3e-4)
    assert nominal_errors((20,), 0.05) == pytest.approx([0.05])


def standing(times, finished=40):
    arms = {str(n): Pairs("0", own, times[0], 1e4, finished) for n, own in enumerate(times) if n}
    return standing_of(arms, looks_for(40, len(arms)))


@given(st.integers(0, 1000), st.integers(0, 40))
def test_no_later_run_changes_a_decision(seed, finished):
    rng = np.random.default_rng(seed)
    times = np.exp(rng.normal([[4], [4], [4.3], [3.8]], 0.3, (4, 40)))
    whole, early = standing(times), standing(times, finished)
    assert early.decisions == {a: d for a, d in whole.decisions.items() if d.seeds <= finished}
    for place, own in enumerate(times):
        own[whole.seeds_of(str(place)) :] = 1
    assert standing(times) == whole


def test_each_verdict_stops_its_arm_and_the_control_goes_on_with_the_last():
    control = 100 * np.exp(0.2 * np.sin(np.arange(40.0)))
    noise = np.exp(0.05 * np.cos(np.arange(40.0) ** 2))
    arms = [control * noise / 2, control * noise, np.full(40, 1e4), control * noise**30]
    found = standing(np.array([control, *arms]))
    verdicts = [(found.decisions[arm].verdict, found.seeds_of(arm)) for arm in "123"]
    assert verdicts == [("sooner", 12), ("same timing", 12), ("later", 12)]
    assert found.seeds_of("0") == found.seeds_of("4") > 12


def test_arms_that_mostly_do_not_grok_are_not_the_same():
    times = np.full((2, 40), 1e4)
    times[0, ::4], times[1, 1::4] = 9_900, 9_950
    assert standing(times).decisions["1"].verdict != "same timing"
