"""One matrix, and a pack of one, against numpy's SVD, in float32 and at training's sizes."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from groksweep.trainables.regularizers.built_in import SRIP, SVB, NuclearNorm, SpectralNorm
from groksweep.trainables.regularizers.hooks import Context

SPECTRA = {
    "initial": lambda draws, n: 0.45 * draws.random(n),
    "crowded at the top": lambda draws, n: 1.5 + 0.02 * draws.standard_normal(n),
    "a few strong directions": lambda draws, n: np.r_[
        1.5 + 0.1 * draws.random(8), draws.random(n - 8)
    ],
    "nearly low rank": lambda draws, n: 3 * 10 ** (-5 * draws.random(n)),
    "tied on both sides of 1": lambda draws, n: np.sqrt(1 + 0.5 * draws.choice([-1, 1], n)),
    "far beyond the bound": lambda draws, n: 6 * draws.random(n),
}
CONTEXT = Context("matrix", 0, {}, 0, "stream")


@st.composite
def matrices(draw):
    rows, columns = draw(st.sampled_from([(128, 128), (512, 128), (128, 512), (98, 128)]))
    draws, n = np.random.default_rng(draw(st.integers(0, 999))), min(rows, columns)
    left, right = (np.linalg.qr(draws.standard_normal((size, n)))[0] for size in (rows, columns))
    sigma = SPECTRA[draw(st.sampled_from(list(SPECTRA)))](draws, n)
    weight = torch.tensor(left * sigma @ right.T, dtype=torch.float32)
    return weight[None] if draw(st.booleans()) else weight, left, sigma, right


def tolerance(weight, iterated):
    """Alone on a CPU, only rounding is left."""
    return iterated if weight.dim() == 3 else 1e-5


def distance(ours, expected):
    return np.linalg.norm(ours.squeeze(0).numpy() - expected, ord=2)


@given(matrices())
def test_spectral_norm_leaves_the_largest_singular_value_within_a_thousandth_of_one(case):
    assert distance(SpectralNorm().project(case[0], CONTEXT), 0) == pytest.approx(
        1, abs=tolerance(case[0], 1e-3)
    )


@given(matrices())
def test_srip_finds_the_value_farthest_from_one_and_pulls_along_it(case):
    weight, left, sigma, right = case
    penalty = SRIP(strength=1).penalty(weight.requires_grad_(), CONTEXT)
    deviation = np.abs(sigma**2 - 1)
    assert penalty.item() == pytest.approx(deviation.max(), rel=tolerance(weight, 1e-4))
    # The exact gradient is 2σ uvᵀ of that one value. Values all but tied with it may share it.
    pulls = np.diag(left.T @ torch.autograd.grad(penalty, weight)[0].squeeze(0).numpy() @ right)
    shares = pulls * np.sign(sigma - 1) / (2 * sigma)
    if sigma.min() > 1e-3:
        assert shares[deviation > (1 - 5e-4) * deviation.max()].sum() == pytest.approx(1, abs=0.01)


@given(matrices())
def test_the_nuclear_norm_and_its_gradient_are_exact_but_for_the_smallest_values(case):
    weight, left, sigma, right = case
    penalty = NuclearNorm(strength=1).penalty(weight.requires_grad_(), CONTEXT)
    assert penalty.item() == pytest.approx(sigma.sum(), rel=1e-4)
    gradient, resolved = (
        torch.autograd.grad(penalty, weight)[0],
        sigma > 1e-4 * np.linalg.norm(sigma),
    )
    on_resolved = left[:, resolved].T @ gradient.squeeze(0).numpy() @ right[:, resolved]
    assert np.abs(on_resolved - np.eye(resolved.sum())).max() < 5e-3
    assert distance(gradient, 0) < 1 + 1e-3


@given(matrices())
def test_svb_clips_to_within_a_thousandth_of_the_largest_value(case):
    weight, left, sigma, right = case
    clipped = SVB().project(weight, CONTEXT)
    assert (
        distance(clipped, left * sigma.clip(max=1.5) @ right.T)
        <= tolerance(weight, 1e-3) * sigma.max()
    )


def test_svb_raises_even_a_nearly_singular_matrix_to_its_lower_bound_in_two_steps():
    weight = torch.diag(torch.logspace(-6, 0, 64))
    for _ in range(2):
        weight = SVB(lower=0.5).project(weight, CONTEXT)
    assert torch.allclose(weight, torch.diag(torch.logspace(-6, 0, 64).clamp(min=0.5)), atol=1e-3)


@given(matrices())
def test_svb_changes_no_bit_of_a_matrix_within_its_bound(case):
    weight, _, sigma, _ = case
    assert torch.equal(SVB(upper=1.02 * sigma.max()).project(weight, CONTEXT), weight)
