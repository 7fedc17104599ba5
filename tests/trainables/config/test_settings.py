import hashlib
from dataclasses import astuple, dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from groksweep import MLP, SGD, Muon, Permutations, Polynomial, SparseParity
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.errors import InputError
from groksweep.trainables.regularizers.built_in import REGULARIZERS, LinearSRIP
from tests.tiny import Restless


def test_run_ids_are_those_of_the_first_release():
    def digest(text):
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    assert Settings().run_id("baseline", 0) == digest(
        '{"arm": "baseline", "method": "baseline", "seed": 0}'
    )
    changed = Settings().changed({"p": 31, "lr": 1, "regularizer": LinearSRIP(layers="mlp,attn")})
    assert changed.run_id("a", 2) == digest(
        '{"arm": "a", "lr": 1.0, "method": "linear_srip", '
        '"regularizer": {"layers": ["attn", "mlp"]}, "seed": 2, "task": {"p": 31}}'
    )


def test_defaults_are_those_of_the_first_release():
    """An id leaves the defaults out, so changing one would give old ids a new meaning."""
    assert Settings().flat() == {
        "method": "baseline",
        "layers": ["embed", "attn", "mlp", "unembed"],
        "lr": 1e-3,
        "weight_decay": 1,
        "betas": [0.9, 0.999],
        "batch_size": 512,
        "operation": "add",
        "p": 97,
        "train_fraction": 0.5,
        "grok_accuracy": 0.99,
        "depth": 1,
        "width": 128,
        "heads": 4,
        "mlp_width": 512,
        "activation": "relu",
        "layer_norm": True,
        "attention_bias": True,
        "init_std": 0.02,
        "loss_precision": "float32",
        "precision": "float32",
        "threads": 1,
        "schedule": "constant",
        "warmup_fraction": 0,
        "micro_batch_size": None,
        "evaluate_every": 1,
        "snapshot_every": None,
        "snapshots_per_decade": None,
        "loss": "cross_entropy",
        "accuracy": "auto",
        "label_noise": 0,
        "tf32": False,
        "seed_of_split": None,
        "seed_of_weights": None,
        "seed_of_batches": None,
        "init_scale": 1,
        "eps": 1e-8,
        "warmup_steps": 0,
        "penalty_reduction": "sum",
    }
    parts = (MLP, SGD, Muon, Polynomial, Permutations, SparseParity)
    assert [astuple(cls()) for cls in parts] == [
        (256, 1, "relu", True, True, None, "float32"),
        (0,),
        (0.95, 5),
        (0.5, "x^2 + x*y + y^2", 97),
        (0.5, 5),
        (0.5, 40, 3, 1000, 1000),
    ]
    own = {name: list(vars(cls()).values())[1:] for name, cls in REGULARIZERS.items()}
    assert own == {
        "baseline": [],
        "grokfast": [2, 0.98],
        "ortho_grad": [],
        "spectral_norm": [],
        "svb": [1.5, 0],
        "srip": [0.01],
        "power_srip": [0.01],
        "linear_srip": [0.01],
        "dropout": [0.1],
        "l2": [1e-3],
        "gradient_clipping": [1],
        "nuclear_norm": [1e-4],
        "weight_noise": [0.01],
    }


def test_a_setting_added_later_leaves_ids_alone_while_it_has_its_default():
    @dataclass(frozen=True, kw_only=True)
    class Later(Settings):
        warmup: int = 0

    assert Later().run_id("a", 0) == Settings().run_id("a", 0) != Later(warmup=1).run_id("a", 0)


@given(
    st.fixed_dictionaries(
        {},
        optional={
            "lr": st.floats(1e-6, 10),
            "p": st.integers(3, 200),
            "layer_norm": st.booleans(),
            "grok_accuracy": st.none() | st.floats(0.1, 1),
            "betas": st.tuples(st.floats(0, 0.9), st.floats(0, 0.999)),
            "activation": st.sampled_from(["relu", "gelu"]),
        },
    )
)
def test_a_value_typed_as_text_gives_the_same_run(changes):
    typed = Settings().changed({name: str(value) for name, value in changes.items()})
    assert typed == Settings().changed(changes)
    assert (typed.run_id("a", 0) == Settings().run_id("a", 0)) == (typed == Settings())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"wieght_decay": 1}, "Did you mean 'weight_decay'"),
        ({"activation": "gleu"}, "Did you mean 'gelu'"),
        ({"method": "dropuot"}, "Did you mean 'dropout'"),
        ({"method": "l2", "layers": "atn"}, "Did you mean 'attn'"),
        ({"layers": ""}, "layers is empty"),
        ({"lr": -1}, "lr is -1.0, but must be above 0"),
        ({"lr": "nan"}, "finite number"),
        ({"lr": True}, "finite number"),
        ({"p": 7.5}, "whole number"),
        ({"p": 5000}, "at most 1,009"),
        ({"heads": 3}, "Try width=129"),
        ({"width": 8192}, "limit is 50,000,000"),
        ({"betas": "0.9"}, "takes 2 values"),
        ({"layer_norm": "maybe"}, "true or false or 'after'"),
        ({"method": "dropout", "strength": 1}, "below 1"),
        ({"method": "svb", "lower": 2}, "at most upper"),
        ({"regularizer": LinearSRIP}, "instance of Regularizer"),
    ],
)
def test_impossible_values_are_named(changes, message):
    with pytest.raises(InputError, match=message):
        Settings().changed(changes)


def test_the_default_of_a_users_setting_is_part_of_the_id():
    def run_id(default):
        @dataclass(frozen=True, kw_only=True)
        class Mine(Restless):
            strength: float = default

        return Settings(regularizer=Mine()).run_id("a", 0)

    assert run_id(0.1) == run_id(0.1) != run_id(0.7)


def test_a_regularizers_setting_cannot_hide_another():
    @dataclass(frozen=True, kw_only=True)
    class Norm(Restless):
        p: float = 1.5

    flat = Settings(regularizer=Norm()).changed({"p": 11, "regularizer.p": "3"}).flat()
    assert (flat["p"], flat["regularizer.p"]) == (11, 3.0)


def test_a_setting_that_cannot_be_stored_is_refused():
    @dataclass(frozen=True, kw_only=True)
    class Holding(Restless):
        thing: object = object()

    with pytest.raises(InputError, match=r"thing is .* cannot be stored"):
        Settings(regularizer=Holding())
