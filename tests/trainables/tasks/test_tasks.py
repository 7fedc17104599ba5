from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from groksweep import MLP, Permutations, Polynomial, Settings, SparseParity
from groksweep.trainables.errors import InputError
from groksweep.trainables.tasks.built_in import ModularArithmetic

HOLDS = {
    "add": lambda a, b, c: a + b - c,
    "subtract": lambda a, b, c: c + b - a,
    "multiply": lambda a, b, c: a * b - c,
    "divide": lambda a, b, c: c * b - a,
}


@given(st.sampled_from(list(HOLDS)), st.sampled_from([3, 5, 13, 31]), st.integers(0, 99))
def test_the_splits_hold_every_pair_once_with_its_answer(operation, p, seed):
    train, val = ModularArithmetic(operation=operation, p=p).data_of(seed)
    triples = [
        (a, b, c)
        for split in (train, val)
        for (a, b), c in zip(split.inputs.tolist(), split.targets.tolist(), strict=True)
    ]
    pairs = [(a, b) for a in range(p) for b in range(operation == "divide", p)]
    assert sorted((a, b) for a, b, _ in triples) == pairs
    assert all(0 <= c < p and HOLDS[operation](a, b, c) % p == 0 for a, b, c in triples)


@pytest.mark.parametrize(
    ("p", "fraction", "size"), [(97, 0.5, 4704), (113, 0.3, 3830), (10, 0.29, 29)]
)
def test_training_set_size(p, fraction, size):
    assert len(ModularArithmetic(p=p, train_fraction=fraction).data_of(0)[0].targets) == size


def test_division_needs_a_prime():
    with pytest.raises(InputError, match="Try p=97"):
        ModularArithmetic(operation="divide", p=91)


def test_no_split_may_be_empty():
    with pytest.raises(InputError, match="puts 0 of the 9 examples"):
        ModularArithmetic(p=3, train_fraction=0.1)


@pytest.mark.parametrize(
    ("expression", "function"),
    [
        ("x^2 + x*y + y^2", lambda x, y: x * x + x * y + y * y),
        ("-3x**3*y + 12 - y", lambda x, y: -3 * x**3 * y + 12 - y),
    ],
)
def test_a_polynomial_has_the_values_of_its_expression(expression, function):
    inputs, targets = Polynomial(expression=expression, p=11).examples()
    assert targets.tolist() == [function(x, y) % 11 for x, y in inputs.tolist()]
    assert len(targets) == 121


@pytest.mark.parametrize("expression", ["", "x+", "(x+y)^2", "z", "x*", "x^-1", "2*3"])
def test_an_expression_that_is_no_sum_of_terms_is_refused(expression):
    with pytest.raises(InputError, match="Cannot read"):
        Polynomial(expression=expression)


def test_permutations_are_composed():
    elements = list(permutations(range(4)))
    inputs, targets = Permutations(n=4).examples()
    composed = [tuple(elements[a][i] for i in elements[b]) for a, b in inputs.tolist()]
    assert [elements[target] for target in targets] == composed
    assert len(composed) == 24**2


def test_sparse_parity_draws_its_training_set_by_seed_and_keeps_its_test_set():
    (train, val), (other, same) = (SparseParity().data_of(seed) for seed in (0, 1))
    assert val.inputs.equal(same.inputs)
    assert not train.inputs.equal(other.inputs)
    assert train.targets.tolist() == [int(a * b * c == 1) for a, b, c, *_ in train.inputs.tolist()]
    assert "train_fraction" not in Settings(task=SparseParity(), model=MLP()).flat()


def test_label_noise_changes_that_share_of_the_training_labels_alone():
    clean, noisy = (Settings(label_noise=n).changed({"p": 20}).data_of(3) for n in (0, 0.25))
    assert int((clean[0].targets != noisy[0].targets).sum()) == 50
    assert int(noisy[0].targets.max()) < 20
    assert clean[1].targets.equal(noisy[1].targets)


def test_a_new_task_keeps_what_the_base_set_unless_it_is_given_another_value():
    base = Settings().changed({"p": 11, "train_fraction": 0.3, "width": 16})
    assert base.changed({"task": Polynomial()}).task == Polynomial(p=11, train_fraction=0.3)
    assert base.changed({"task": Polynomial(train_fraction=0.5)}).task == Polynomial(p=11)
    assert base.changed({"model": MLP()}).model == MLP()
