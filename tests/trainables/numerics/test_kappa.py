import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from groksweep.trainables.numerics.kappa import measure_kappa, spectrum
from groksweep.trainables.record.kinds import CLASSIFICATION


def diagonal(*values):
    return torch.tensor(values, dtype=torch.float64).diag()


@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 999))
def test_kappa_equals_numpys_condition_number(rows, columns, seed):
    matrix = np.random.default_rng(seed).normal(size=(rows, columns))
    measured = spectrum(torch.from_numpy(matrix))
    assert 10**measured.log10_kappa == pytest.approx(np.linalg.cond(matrix), rel=1e-9)
    assert measured.norm == pytest.approx(np.linalg.norm(matrix))


def test_tiny_singular_values_are_dropped_and_counted():
    assert spectrum(diagonal(100, 1, 1e-13, 0))[:2] == (2, 2)


def test_a_zero_matrix_has_infinite_kappa_and_a_diverged_one_none():
    assert spectrum(torch.zeros(3, 2)) == (math.inf, 2, 0)
    assert math.isnan(spectrum(diagonal(1, math.nan)).log10_kappa)


def test_means_over_matrices_and_groups():
    weights = {"a": diagonal(10, 1), "b": diagonal(1000, 1), "c": diagonal(100, 1, 0)}
    measures = measure_kappa(weights, {"a": "attn", "b": "attn", "c": "mlp"})
    expected = {"kappa": 100, "kappa_arithmetic": 370, "kappa_attn": 100, "kappa_dropped": 1}
    assert {name: measures[name] for name in expected} == pytest.approx(expected)
    assert measures["matrix_kappa/b"] == pytest.approx(1000)


def test_schedule():
    due = [epoch for epoch in range(1500) if CLASSIFICATION.has_kappa(epoch)]
    assert due == [*range(11), *range(15, 101, 5), *range(120, 1001, 20), 1200, 1400]
