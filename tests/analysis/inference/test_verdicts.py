import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from groksweep.analysis.inference.design import Looks
from groksweep.analysis.inference.verdicts import TIMES, Pairs, Scale, Values, standing_of

pytestmark = pytest.mark.filterwarnings("error")


def exact(values):
    return Values(*[np.asarray(values, dtype=float)] * 3)


def standing(times, finished=40):
    arms = {
        str(n): Pairs("0", exact(own), exact(times[0]), np.arange(40), finished=finished)
        for n, own in enumerate(times)
        if n
    }
    return standing_of(arms, TIMES, Looks(most=(40,)))


def contrast(own, theirs, scale=TIMES):
    pairs = Pairs("other", exact(own), exact(theirs), np.arange(len(own)))
    return standing_of({"arm": pairs}, scale, Looks((len(own),))).decisions["arm"]


@given(st.integers(0, 1000), st.integers(6, 50))
def test_the_test_and_the_interval_are_scipys(seed, seeds):
    own, theirs = np.exp(np.random.default_rng(seed).normal([[0.3], [0]], 0.5, (2, seeds)))
    found, ratios = contrast(own, theirs), own / theirs
    assert found.p == pytest.approx(stats.binomtest(int((ratios > 1).sum()), seeds).pvalue)
    assert found.effect.value == pytest.approx(np.median(ratios))
    limits = stats.quantile_test(ratios, q=1).confidence_interval()
    assert (found.effect.low, found.effect.high) == pytest.approx(tuple(limits))


@given(st.integers(0, 1000))
def test_exchanging_the_arms_mirrors_the_verdict(seed):
    own, theirs = np.exp(np.random.default_rng(seed).normal([[seed / 2000], [0]], 0.2, (2, 15)))
    one, other = contrast(own, theirs), contrast(theirs, own)
    mirrored = {"sooner": "later", "later": "sooner"}.get(one.verdict, one.verdict)
    assert (other.verdict, other.p) == (mirrored, one.p)
    assert other.effect.low == pytest.approx(1 / one.effect.high)


@given(st.integers(0, 1000), st.integers(0, 40))
def test_no_later_run_changes_a_decision(seed, finished):
    times = np.exp(np.random.default_rng(seed).normal([[4], [4], [4.3], [3.8]], 0.3, (4, 40)))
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
    assert verdicts == [("sooner", 10), ("same timing", 10), ("later", 10)]
    assert found.seeds_of("0") == found.seeds_of("4") > 10


def test_added_seeds_need_more_evidence_than_a_single_look():
    own = np.array([2.0] * 5 + [0.5] * 15)
    pairs = {"arm": Pairs("other", exact(own), exact(np.ones(20)), np.arange(20))}
    verdicts = [
        standing_of(pairs, TIMES, Looks(fixed)).decisions["arm"].verdict
        for fixed in ((20,), (5, 20), (10, 20))
    ]
    assert verdicts == ["sooner", "sooner", "not enough evidence"]


def test_numbers_of_either_sign_have_differences_and_a_margin_of_their_size():
    theirs, scale = np.linspace(-10, -1, 10), Scale(margin=0.05)
    assert contrast(theirs * np.tile([0.99, 1.01], 5), theirs, scale).verdict == "same"
    found = contrast(theirs + 3, theirs, scale)
    assert (found.verdict, found.effect.value) == ("higher", pytest.approx(3))


@pytest.mark.parametrize("worst", [np.inf, -np.inf])
def test_two_diverged_runs_tie_and_are_not_the_same(worst):
    scale, diverged = Scale(margin=0.05, is_ratio=True), np.full(10, worst)
    assert contrast(diverged, diverged, scale).verdict == "not enough evidence"
    assert contrast(diverged, np.ones(10), scale).verdict == ("higher" if worst > 0 else "lower")
    assert contrast(np.ones(10), diverged, scale).verdict == ("lower" if worst > 0 else "higher")
