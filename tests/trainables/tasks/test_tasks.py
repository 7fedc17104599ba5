import pytest
from hypothesis import given
from hypothesis import strategies as st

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
