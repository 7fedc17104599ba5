"""Short seeded forms of the simulations in `benchmarks/`. Limits allow for simulation error."""

from functools import partial

import numpy as np
import pytest

from benchmarks import calibration, until_decided
from groksweep.analysis.inference.design import Looks
from groksweep.analysis.inference.signs import seeds_for


@pytest.mark.slow
def test_the_mediation_covers_and_has_the_right_sign_beside_arms_that_never_grok():
    case = calibration.Case("", calibration.all_or_nothing(), target=(0.9, 1))
    row, is_met = calibration.measure(case, 100, np.random.default_rng(1))
    assert is_met
    assert 3 * float(row["True indirect"]) < float(row["Mean estimate"]) < 0


@pytest.mark.slow
@pytest.mark.parametrize("design", ["20 seeds", "10, 20, 40, 80", "Until decided", "20, unpaired"])
def test_the_rule_seldom_gives_a_false_verdict(design):
    worlds = until_decided.worlds()
    for name in ("A mixture of 4 arms", "Skewed, no effect", "Evaluated every 50, no effect"):
        found = until_decided.rates(worlds[name], until_decided.DESIGNS[design], 400, seed=1)
        assert found.false <= 0.07
        assert found.covered >= 0.93


@pytest.mark.slow
def test_the_rule_saves_runs_on_the_comparison():
    world = until_decided.with_effects()["The comparison's 4 arms, by seed"]
    ours, fixed = (
        until_decided.rates(world, until_decided.DESIGNS[design], 100)
        for design in ("Until decided", "40 seeds")
    )
    assert ours.runs <= 0.7 * fixed.runs
    assert ours.true >= fixed.true - 0.1


@pytest.mark.slow
def test_the_seeds_that_are_advised_see_the_ratio_about_four_times_in_five():
    world = until_decided.log_normal([0.7])
    control, arm = world.draw(np.random.default_rng(1), 20_000)
    seeds = seeds_for(0.7, np.log(arm / control).std(), comparisons=1)
    found = until_decided.rates(world, partial(until_decided.once, Looks(fixed=(seeds,))), 400)
    assert 0.75 <= found.true <= 0.9
