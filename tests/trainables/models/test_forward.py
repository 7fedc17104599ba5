from functools import partial
from itertools import product

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ks_2samp
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.stock_model import StockTransformer
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.models.deep_forward import deep_logits
from groksweep.trainables.models.fast_forward import fast_logits
from groksweep.trainables.models.folded_forward import folded_logits
from groksweep.trainables.models.transformer import Transformer
from groksweep.trainables.parts.interfaces import unchanged
from tests.plain_forward import plain_logits

P = 7
OPTIONS = [
    {"depth": depth, "activation": activation, "layer_norm": norm, "attention_bias": bias}
    for depth, activation, norm, bias in product(
        (1, 2, 3), ("relu", "gelu", "silu", "selu"), (True, False, "after"), (True, False)
    )
]


def small(**options):
    return Transformer(**{"width": 12, "heads": 3, "mlp_width": 20} | options)


def random_problem(model, seed, runs=(), p=P, batch=30):
    """Every weight is random, biases and gains too, so that none can be dropped unnoticed."""
    draws = torch.Generator().manual_seed(seed)
    weights = {
        name: (0.4 * torch.randn(*runs, *shape, generator=draws, dtype=torch.float64))
        for name, shape in model.shapes(p + 1).items()
    }
    operands = torch.randint(p, (*runs, batch, 2), generator=draws)
    return {name: weight.requires_grad_() for name, weight in weights.items()}, operands


def logits_and_gradients(forward, model, weights, operands, perturb=unchanged):
    logits = forward(model, weights, operands, perturb)
    loss = F.cross_entropy(logits.flatten(0, -2), operands[..., 0].flatten(), reduction="sum")
    gradients = torch.autograd.grad(loss, list(weights.values()))
    return {"logits": logits, **dict(zip(weights, gradients, strict=True))}


def assert_paths_agree(*problem):
    fast, plain = (logits_and_gradients(f, *problem) for f in (fast_logits, plain_logits))
    assert_close(fast, plain, rtol=0, atol=1e-9)


@pytest.mark.parametrize("options", OPTIONS, ids=lambda o: "-".join(map(str, o.values())))
def test_fast_path_has_the_plain_logits_and_gradients(options):
    model = small(**options)
    assert_paths_agree(model, *random_problem(model, seed=0))


@given(
    seed=st.integers(0, 1000),
    p=st.integers(2, 13),
    batch=st.integers(1, 9),
    heads=st.integers(1, 4),
    head_width=st.integers(2, 5),
    depth=st.integers(1, 2),
)
def test_paths_agree_at_any_size(seed, p, batch, heads, head_width, depth):
    model = small(width=heads * head_width, heads=heads, depth=depth)
    assert_paths_agree(model, *random_problem(model, seed, p=p, batch=batch))


@given(
    seed=st.integers(0, 1000),
    p=st.integers(2, 13),
    batch=st.integers(1, 40),
    heads=st.integers(1, 4),
    activation=st.sampled_from(["relu", "gelu", "silu", "selu"]),
    bias=st.booleans(),
    norm=st.booleans(),
)
def test_folded_path_has_the_plain_logits_and_gradients(
    seed, p, batch, heads, activation, bias, norm
):
    def folded(model, weights, operands, perturb):
        return folded_logits(model, weights, operands)

    model = small(heads=heads, activation=activation, layer_norm=norm, attention_bias=bias)
    problem = model, *random_problem(model, seed, p=p, batch=batch)
    if norm:  # only an evaluation folds through it
        ours, plain = folded_logits(*problem), plain_logits(*problem)
    else:
        ours, plain = (logits_and_gradients(f, *problem) for f in (folded, plain_logits))
    assert_close(ours, plain, rtol=0, atol=1e-9)


@given(
    seed=st.integers(0, 1000),
    p=st.integers(2, 13),
    batch=st.integers(1, 40),
    heads=st.integers(1, 4),
    options=st.sampled_from([one for one in OPTIONS if one["depth"] > 1]),
)
def test_deep_path_has_the_plain_logits_and_gradients(seed, p, batch, heads, options):
    def deep(model, weights, operands, perturb):
        return deep_logits(model, weights, operands)

    model = small(heads=heads, **options)
    problem = model, *random_problem(model, seed, p=p, batch=batch)
    assert_close(
        *(logits_and_gradients(f, *problem) for f in (deep, plain_logits)), rtol=0, atol=1e-9
    )


@pytest.mark.parametrize(("p", "batch", "most"), [(7, 300, 0.7), (300, 7, 1)])
def test_a_deep_model_saves_products_and_never_tabulates_more_than_it_reads(p, batch, most):
    def operations(forward):
        with FlopCounterMode(display=False) as counter:
            forward(*random_problem(model, seed=0, p=p, batch=batch))
        return counter.get_total_flops()

    model = small(depth=3)
    assert operations(model.logits) <= most * operations(partial(fast_logits, model))


@pytest.mark.parametrize("depth", [1, 2])
def test_a_model_with_a_short_cut_still_perturbs_its_sublayers(depth):
    model = small(layer_norm=False, depth=depth)
    weights, operands = random_problem(model, seed=1)
    silenced = model.logits(weights, operands, lambda output, sublayer: 0 * output)
    assert_close(silenced, silenced[:1].expand_as(silenced))


@pytest.mark.parametrize("depth", [1, 2])
def test_paths_perturb_the_same_sublayers(depth):
    def perturb(output, sublayer):
        return torch.tanh(output) * (len(sublayer) + int(sublayer[0]))

    model = small(depth=depth)
    assert_paths_agree(model, *random_problem(model, seed=1), perturb)


@pytest.mark.parametrize("forward", [fast_logits, plain_logits])
@pytest.mark.parametrize(
    "options", [{}, {"depth": 2}, {"layer_norm": False, "attention_bias": False}]
)
def test_a_leading_axis_of_runs_equals_each_run_alone(forward, options):
    model = small(**options)
    weights, operands = random_problem(model, seed=2, runs=(3,))
    together = logits_and_gradients(forward, model, weights, operands)
    for run in range(3):
        own = {name: weight[run] for name, weight in weights.items()}
        alone = logits_and_gradients(forward, model, own, operands[run])
        assert_close(
            {name: value[run] for name, value in together.items()}, alone, rtol=0, atol=1e-9
        )


@pytest.mark.parametrize("layer_norm", [True, "after"])
@pytest.mark.parametrize(("depth", "activation"), [(1, "relu"), (2, "gelu")])
def test_every_path_equals_torchs_own_encoder_layer(depth, activation, layer_norm):
    model = small(depth=depth, activation=activation, layer_norm=layer_norm, precision="float64")
    weights, operands = random_problem(model, seed=3)
    with torch.no_grad():
        expected = StockTransformer(model, weights)(operands)
        tapped, _ = model.as_module(weights).run_with_cache(operands)
        evaluated = model.logits(weights, operands)
    for logits in (plain_logits(model, weights, operands), evaluated, tapped[:, -1]):
        assert_close(logits, expected, rtol=0, atol=1e-9)


def test_without_init_std_the_weights_are_distributed_as_torchs_own():
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(128, 4, 512)
    theirs = {
        "embed": torch.nn.Embedding(98, 128).weight,
        "position": torch.nn.Embedding(3, 128).weight,
        "unembed": torch.nn.Linear(128, 98).weight,
        "0.attention_out": layer.self_attn.out_proj.weight,
        "0.attention_out_bias": layer.self_attn.out_proj.bias,
    }
    for name in ("query", "key", "value"):
        theirs[f"0.{name}"] = layer.self_attn.in_proj_weight
        theirs[f"0.{name}_bias"] = layer.self_attn.in_proj_bias
    for name, linear in (("mlp_in", layer.linear1), ("mlp_out", layer.linear2)):
        theirs |= {f"0.{name}": linear.weight, f"0.{name}_bias": linear.bias}
    ours = Transformer(init_std=None, layer_norm=False).initial_weights(98, seed=0)
    assert ours.keys() == theirs.keys()
    for name, weight in ours.items():
        assert ks_2samp(weight.flatten(), theirs[name].detach().flatten()).pvalue > 1e-3, name


@pytest.mark.parametrize(
    ("given", "meant"), [("false", False), (0, False), ("yes", True), ("after", "after")]
)
def test_layer_norm_is_read_as_it_is_meant(given, meant):
    assert Settings().changed({"layer_norm": given}).run_id("a", 0) == Settings(
        model=Transformer(layer_norm=meant)
    ).run_id("a", 0)


def test_default_model_has_the_expected_size():
    embeddings = 2 * 98 * 128 + 3 * 128
    attention, mlp, norms = 4 * (128 * 128 + 128), 2 * 128 * 512 + 512 + 128, 3 * 2 * 128
    assert Settings().parameter_count == embeddings + attention + mlp + norms == 224_000


def test_initial_weights_have_the_stated_spread_and_are_shared_across_depths():
    shallow = Transformer().initial_weights(98, seed=4)
    deep = Transformer(depth=2).initial_weights(98, seed=4)
    assert shallow["0.mlp_in"].std() == pytest.approx(0.02, rel=0.02)
    assert all(torch.equal(weight, deep[name]) for name, weight in shallow.items())
    assert not torch.equal(shallow["0.query"], shallow["0.key"])
    assert not torch.equal(shallow["embed"], Transformer().initial_weights(98, seed=5)["embed"])
