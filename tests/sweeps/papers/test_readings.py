from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from groksweep import MLP, InputError, KappaDefinitions, Settings, Snapshot, Transformer
from groksweep.sweeps import comparison
from groksweep.sweeps.readings import (
    CLAIMS,
    METHODS,
    READINGS,
    STUDY,
    TRAINING,
    arm_of,
    estimates,
    judged,
    specification_curve,
    verdict,
)
from tests.processes import run

BY_100, SAME_TIME, _, TENFOLD, LOWEST, _ = CLAIMS
DEFINITIONS = ("geometric", "arithmetic", "geometric_fused", "arithmetic_fused")


def made_up(seeds=8, time=lambda arm: 40, kappa=lambda arm, definition: 100):
    """A time of None is censored. Each value varies by 2% from seed to seed."""
    noise, rows = np.random.default_rng(0), []
    for arm in (arm.name for arm in STUDY.arms):
        for seed in range(seeds):
            epoch = 300 if time(arm) is None else time(arm) * noise.uniform(0.99, 1.01)
            kappas = {name: kappa(arm, name) * noise.uniform(0.99, 1.01) for name in DEFINITIONS}
            event = int(time(arm) is not None)
            rows.append({"arm": arm, "seed": seed, "time": epoch, "event": event, **kappas})
    return pd.DataFrame(rows)


def outcomes(runs, claim):
    return judged(pd.DataFrame(estimates(runs, claim)), claim)


def test_no_choice_is_confounded_with_another_or_with_a_pair():
    signs = 2 * pd.DataFrame(READINGS).astype(int) - 1
    terms = [*combinations(TRAINING, 1), *combinations(TRAINING, 2)]
    design = np.column_stack([signs[list(term)].prod(axis="columns") for term in terms])
    assert (design.T @ design == 16 * np.eye(15)).all()


def test_the_first_reading_is_the_comparison():
    ours = STUDY.arm_settings([arm_of(method, READINGS[0]).name for method in METHODS])
    assert ours == comparison.STUDY.arm_settings()


def test_no_two_arms_train_alike():
    assert len({one.run_id("", 0) for one in STUDY.arm_settings().values()}) == len(STUDY.arms)


def test_a_claim_that_turns_on_one_choice_names_it():
    runs = made_up(time=lambda arm: 80 if arm.startswith("linear_srip") else 40)
    assert verdict(outcomes(runs, SAME_TIME)) == "depends on every_100"
    assert verdict(outcomes(runs, BY_100)) == "holds under every reading tried"
    assert verdict(outcomes(runs, TENFOLD)) == "holds under none of the readings"


def test_a_claim_that_needs_two_choices_names_both():
    def kappa(arm, definition):
        is_low = "power_iteration" in arm and definition.endswith("fused")
        return 1 if is_low else 200 if arm.startswith("srip") else 100

    found = outcomes(made_up(kappa=kappa), LOWEST)
    assert verdict(found) == "depends on power_iteration, fused_qkv"
    assert (found == "holds").sum() == 16


def test_a_single_reading_blames_no_choice():
    index = pd.MultiIndex.from_frame(pd.DataFrame(READINGS))
    found = pd.Series(["holds", "fails", *["open"] * 14], index)
    assert verdict(found) == verdict(found.replace("open", "fails"))
    assert verdict(found) == "depends on many choices together"


def test_a_missing_run_widens_the_interval_and_leaves_the_median():
    runs = made_up(kappa=lambda arm, definition: 5 if arm.startswith("srip") else 100)
    first = next(estimates(runs.query("arm != 'srip' or seed < 2"), CLAIMS[-1]))
    assert (first["median"], first["high"]) == (pytest.approx(20, rel=0.03), np.inf)


def test_runs_that_never_grok_are_not_at_the_same_time():
    runs = made_up(time=lambda arm: None)
    assert set(outcomes(runs, SAME_TIME)) == {"open"}
    assert set(outcomes(runs, BY_100)) == {"fails"}


def test_few_seeds_and_missing_arms_decide_nothing():
    assert verdict(outcomes(made_up(seeds=5), TENFOLD)) == "not enough evidence"
    runs = made_up().query("not arm.str.contains('mlp_128')")
    rows = pd.DataFrame(estimates(runs, SAME_TIME))
    found = judged(rows, SAME_TIME)
    assert set(found.xs(True, level="mlp_128")) == {"open"}
    assert verdict(found) == "holds under 16 of 32 readings, and is open under the rest"
    above, _ = specification_curve(rows, found, SAME_TIME).axes
    assert [np.isfinite(line.get_ydata()).sum() for line in above.lines] == [16] * 4


@settings(max_examples=10)
@given(seed=st.integers(0, 99), depth=st.integers(1, 2))
def test_each_definition_of_kappa_agrees_with_numpy(seed, depth):
    model = Transformer(depth=depth, width=8, heads=2, mlp_width=12)
    weights = model.initial_weights(6, seed)
    apart = {name: weights[name].double().numpy() for name in model.matrices()}
    parts = ("query", "key", "value")
    fused = [one for name, one in apart.items() if not name.endswith(parts)]
    fused += [np.vstack([apart[f"{layer}.{part}"] for part in parts]) for layer in range(depth)]
    expected = []
    for matrices in (apart.values(), fused):
        kappas = [np.linalg.cond(matrix) for matrix in matrices]
        expected += [np.exp(np.log(kappas).mean()), np.mean(kappas)]
    row = KappaDefinitions().measure(Snapshot(Settings().task, model, seed, 0, weights), None)
    assert row == pytest.approx(dict(zip(DEFINITIONS, expected, strict=True)), rel=1e-6)


def test_the_definitions_refuse_a_model_without_attention():
    with pytest.raises(InputError, match="needs the Q, K and V"):
        KappaDefinitions()._check(Settings(model=MLP()))


@pytest.mark.slow
def test_the_study_measures_its_final_weights_and_draws_a_curve_for_each_claim(tmp_path):
    tiny = ("--set", "p=7", "--set", "width=8", "--epochs", 2, "--seeds", 1, "--workers", 1)
    run("run", "readings", "--quick", *tiny, cwd=tmp_path)
    folder = tmp_path / "results/readings-quick"
    runs, kappas = (pd.read_csv(folder / f"{name}.csv") for name in ("runs", "kappa_definitions"))
    assert list(kappas["geometric"]) == pytest.approx(list(runs["kappa"]), rel=1e-5)
    assert len(list(folder.glob("figures/own_claims_by_reading*.png"))) == len(CLAIMS)
