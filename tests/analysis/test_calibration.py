"""Short seeded forms of the simulations in `benchmarks/`. Limits allow for simulation error."""

import numpy as np
import pytest

from benchmarks import calibration, until_decided
from groksweep.analysis.inference.permutation import seeds_for, visible_ratio
from groksweep.analysis.survival.verdicts import log_ratios


@pytest.mark.slow
def test_the_mediation_covers_and_has_the_right_sign_beside_arms_that_never_grok():
    case = calibration.Case("", calibration.all_or_nothing(), target=(0.9, 1))
    row, is_met = calibration.measure(case, 100, np.random.default_rng(1))
    assert is_met
    assert 3 * float(row["True indirect"]) < float(row["Mean estimate"]) < 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["1, no effect", "1, all on the edge", "4, a mixture"])
def test_the_rule_seldom_gives_a_false_verdict(name):
    world = until_decided.worlds()[name]
    wrong, covered = until_decided.errors(world, 400, np.random.default_rng(1))
    assert wrong <= 0.07
    assert covered >= 0.92


@pytest.mark.slow
def test_the_rule_saves_runs_on_the_comparison():
    world, _ = until_decided.like_the_comparison()
    runs, (ours, fixed) = until_decided.savings(world, 60, np.random.default_rng(1))
    assert runs <= 140
    assert (fixed - ours).max() <= 0.15


@pytest.mark.slow
def test_the_seeds_that_are_advised_see_the_ratio_about_four_times_in_five(monkeypatch):
    world, rng = (
        until_decided.with_ratios([0.7], spread=0.4, censored=0.05),
        np.random.default_rng(1),
    )
    monkeypatch.setattr(until_decided, "SEEDS", 20_000)
    control, arm = world.simulate(rng)
    seeds = seeds_for(0.7, log_ratios(arm, control).std(), comparisons=1)
    monkeypatch.setattr(until_decided, "SEEDS", seeds)
    verdicts = [until_decided.fixed(world.simulate(rng), world.tau) for _ in range(200)]
    assert 0.72 <= verdicts.count(["sooner"]) / 200 <= 0.92


def test_the_power_is_that_of_the_paired_t_test():
    """R's power.t.test(delta = 0.5, power = 0.8, type = "paired") gives n = 33.37."""
    ratio = float(np.exp(0.5))
    assert seeds_for(ratio, 1, comparisons=1) == seeds_for(1 / ratio, 1, comparisons=1) == 34
    assert visible_ratio(34, 1, comparisons=1) < ratio < visible_ratio(33, 1, comparisons=1)
    assert seeds_for(0.01, 0.01, comparisons=4) == 8  # the permutation test's own limit
    assert seeds_for(1.0001, 1, comparisons=1) is visible_ratio(5, 1, comparisons=1) is None
