"""The eliminated factors against the same models written out with dummy columns."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit

from groksweep.analysis.inference.fixed_effects import Design, Factor, LeastSquares, firth_logistic


def layout(arms, seeds):
    rng = np.random.default_rng(2)
    arm, seed = np.indices((arms, seeds)).reshape(2, -1)[:, 1:]
    columns = rng.normal(size=(2, len(arm)))
    return Design(Factor(arm), Factor(seed), columns), rng


def dummies(arm, seed, columns):
    return np.column_stack(
        [*columns, arm[:, None] == np.unique(arm), seed[:, None] == np.unique(seed)[1:]]
    )


@pytest.mark.parametrize("shape", [(3, 8), (8, 3)])
def test_weighted_least_squares_and_leverage(shape):
    design, rng = layout(*shape)
    x = dummies(design.arm.codes, design.seed.codes, design.columns)
    y, weights = rng.normal(size=len(x)), rng.uniform(0.5, 2, size=len(x))
    inverse = np.linalg.inv(x.T * weights @ x)
    beta = inverse @ (x.T * weights) @ y
    projection = LeastSquares(design, weights[None])
    assert projection.fit(y).slopes[0] == pytest.approx(beta[:2], abs=1e-6)
    assert projection.fit(y).predictor[0] == pytest.approx(x @ beta, abs=1e-6)
    assert projection.leverage()[0] == pytest.approx(np.diag(x @ inverse @ x.T), abs=1e-6)


@pytest.mark.parametrize(
    ("shape", "drawn"),
    [((4, 9), [1] * 9), ((4, 9), [2, 0, 1, 3, 0, 1, 1, 1, 0]), ((9, 4), [1, 2, 0, 1])],
)
def test_firth_maximizes_the_penalized_likelihood_of_the_resample(shape, drawn):
    design, rng = layout(*shape)
    arm, seed = design.arm.codes, design.seed.codes
    y = (rng.random(len(arm)) < 0.6) * (arm != 1) * 1.0
    picks = [np.flatnonzero(seed == s) for s in np.repeat(np.arange(len(drawn)), drawn)]
    rows, copy = np.concatenate(picks), np.repeat(np.arange(len(picks)), [len(p) for p in picks])
    x = dummies(arm[rows], copy, design.columns[:, rows])

    def loss(beta):
        p = expit(x @ beta)
        likelihood = np.log(np.where(y[rows], p, 1 - p)).sum()
        return -likelihood - np.linalg.slogdet(x.T * p * (1 - p) @ x)[1] / 2

    beta = minimize(loss, np.zeros(x.shape[1])).x
    fit, _ = firth_logistic(design, y, np.array(drawn, dtype=float)[seed][None])
    assert fit.slopes[0] == pytest.approx(beta[:2], abs=1e-4)
    assert fit.predictor[0, rows] == pytest.approx(x @ beta, abs=1e-3)
