from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from groksweep.sweeps.intervention import STUDY
from groksweep.trainables.loop.training import Run
from groksweep.trainables.packs.packs import Packs
from groksweep.trainables.record.progress import Stop
from groksweep.trainables.regularizers.intervention import Intervention, edited, turned
from tests.tiny import TINY
from tests.trainables.packs.test_pack import EXACT, assert_as_if_alone, finish, key_of

SHAPES = st.tuples(st.integers(3, 20), st.integers(3, 20))
SEEDS = st.integers(0, 1000)


def random_matrix(shape, seed):
    return np.random.default_rng(seed).normal(size=shape)


def edit(matrix, how, kappa):
    return edited(torch.from_numpy(matrix), how, kappa).numpy()


def singular_values(matrix):
    return np.linalg.svd(matrix, compute_uv=False)


@given(SHAPES, SEEDS, st.sampled_from(["raise_tail", "shrink_smallest", "rescale_spectrum"]))
def test_an_edit_sets_kappa_and_keeps_the_vectors_and_the_norm(shape, seed, how):
    before = random_matrix(shape, seed)
    kappa = np.linalg.cond(before) ** 0.5 if how == "raise_tail" else 1e5
    after = edit(before, how, kappa)
    left, _, right = np.linalg.svd(before, full_matrices=False)
    assert np.linalg.cond(after) == pytest.approx(kappa)
    assert np.linalg.norm(after) == pytest.approx(np.linalg.norm(before))
    assert left.T @ after @ right.T == pytest.approx(np.diag(singular_values(after)), abs=1e-9)


@pytest.mark.parametrize(
    ("how", "kappa", "expected"),
    [
        ("raise_tail", 10, [100, 50, 10, 10]),
        ("raise_tail", 1000, [100, 50, 4, 1]),
        ("shrink_smallest", 1e5, [100, 50, 4, 0.001]),
        ("shrink_smallest", 10, [100, 50, 4, 1]),
        ("rescale_spectrum", 1, [100, 100, 100, 100]),
        ("rescale_spectrum", 1e4, [100, 25, 0.16, 0.01]),
    ],
)
def test_edits_by_hand(how, kappa, expected):
    sigma = singular_values(edit(np.diag([100.0, 50, 4, 1]), how, kappa))
    assert 100 * sigma / sigma[0] == pytest.approx(expected)


@given(SHAPES, SEEDS, st.floats(0, 1.4))
def test_a_control_moves_as_far_and_keeps_the_norm(shape, seed, share):
    before, toward = (torch.from_numpy(random_matrix(shape, seed + i)) for i in range(2))
    distance = share * float(before.norm())
    after = turned(before, toward, distance)
    assert float((after - before).norm()) == pytest.approx(distance, abs=1e-9)
    assert float(after.norm()) == pytest.approx(float(before.norm()))


def trained(regularizer, epochs, resume=None):
    run = Run(replace(TINY, regularizer=regularizer), seed=0, resume=resume)
    run.advance(Stop(epochs))
    return run


@pytest.mark.parametrize("name", ["tail_10", "tail_1e5", "spectrum_1", "spectrum_1e5"])
def test_the_arms_part_at_the_landmark_where_an_edit_and_its_control_are_equally_far(name):
    arms = {arm.name: arm.settings(TINY).regularizer for arm in STUDY.arms}
    untouched, own, control = (trained(arms[n], 10) for n in ("untouched", name, f"{name}_control"))
    assert untouched.trail.rows[:10] == own.trail.rows[:10] == control.trail.rows[:10]
    assert untouched.trail.rows == trained(TINY.regularizer, 10).trail.rows
    for matrix in TINY.matrices:
        before, after, random = (run.learner.weights[matrix] for run in (untouched, own, control))
        kappa = arms[name].target_kappa
        if name == "tail_10":
            kappa = min(kappa, untouched.trail.rows[10][f"matrix_kappa/{matrix}"])
        assert own.trail.rows[10][f"matrix_kappa/{matrix}"] == pytest.approx(kappa, rel=0.01)
        distances = [float((moved - before).norm()) for moved in (after, random)]
        assert distances[0] == pytest.approx(distances[1], abs=1e-5)
    assert own.trail.rows[10]["kappa"] != pytest.approx(control.trail.rows[10]["kappa"], rel=0.01)


@pytest.mark.parametrize("cut", [1, 2, 3])
def test_it_is_made_once_wherever_the_run_is_cut(cut):
    control = Intervention(edit="rescale_spectrum", at_random=True, at_epoch=2)
    resumed = trained(control, 4, resume=trained(control, cut).checkpoint()[0])
    assert resumed.checkpoint()[0] == trained(control, 4).checkpoint()[0]


def test_kappa_is_followed_epoch_by_epoch_after_it():
    rows = trained(Intervention(), 36).trail.rows
    assert [row["epoch"] for row in rows if "kappa" in row] == [*range(31), 35]


def test_it_shares_a_pack_with_the_baseline_but_for_the_epoch_of_its_edit():
    edits = [Intervention(edit="raise_tail", at_epoch=2, at_random=r) for r in (False, True)]
    arms = [EXACT, *(replace(EXACT, regularizer=edit) for edit in edits)]
    assert len(set(map(key_of, arms))) == 1
    stops = {Run(settings, seed=1): Stop(4) for settings in arms}
    finish(Packs(width=3), stops)
    for run, stop in stops.items():
        assert run.pack_width == 3
        assert_as_if_alone(run, stop)
