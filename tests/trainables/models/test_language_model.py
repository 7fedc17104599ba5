import math
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.stats import gmean

from benchmarks.stock_language_model import copy_weights, stock_model
from groksweep.sweeps.language_model import STUDY
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.errors import InputError
from groksweep.trainables.loop.learner import Learner
from groksweep.trainables.loop.snapshots import serialized
from groksweep.trainables.loop.training import Run
from groksweep.trainables.models.language_model import LanguageModel
from groksweep.trainables.parts.interfaces import Examples
from groksweep.trainables.record.progress import Stop
from groksweep.trainables.regularizers.built_in import REGULARIZERS
from groksweep.trainables.tasks.corpus import GPT2_VOCABULARY, PADDING, Corpus
from tests.tiny_corpus import TRAIN, VALID, VOCABULARY, WORDS, language_settings, token_ids

CPU = torch.device("cpu")


def lively_weights(model, vocabulary, std):
    """Biases and gains away from 0 and 1, so that a mix-up among them shows."""
    draws = torch.Generator().manual_seed(0)
    return {
        name: std * torch.randn(shape, generator=draws) + name.endswith("_gain")
        for name, shape in model.shapes(vocabulary).items()
    }


def trained(settings, steps, *, until=None, resume=None, device="cpu"):
    run = Run(settings, 7, resume=resume, device=device)
    while run.progress.step < (until or steps) and run.progress.diverged_at is None:
        run.advance(Stop(steps), seconds=0)
    return run.checkpoint()


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (STUDY.base.model, (1, 256)),
        (LanguageModel(depth=2, width=24, heads=3, mlp_width=20, rotary_fraction=1), (3, 11)),
    ],
)
def test_logits_and_loss_agree_with_gpt_neox(model, shape):
    weights, stock = lively_weights(model, 300, std=0.08), stock_model(model, 300).eval()
    copy_weights(model, weights, stock)
    tokens = torch.randint(300, shape, generator=torch.Generator().manual_seed(1))
    with torch.no_grad():
        expected = stock(input_ids=tokens, labels=tokens)
    logits = model.hidden(weights, tokens) @ weights["unembed"].T
    torch.testing.assert_close(logits, expected.logits.flatten(0, 1), rtol=0, atol=1e-4)
    loss = model.loss(weights, Examples(tokens[:, :-1], tokens[:, 1:]))
    torch.testing.assert_close(loss, expected.loss, rtol=0, atol=1e-4)


def test_the_papers_model_has_29_million_parameters_as_gpt_neox_does():
    with torch.device("meta"):
        stock = stock_model(STUDY.base.model, GPT2_VOCABULARY)
    assert STUDY.base.parameter_count == sum(p.numel() for p in stock.parameters())
    assert STUDY.base.parameter_count == pytest.approx(29e6, rel=0.02)


def test_the_schedule_is_that_of_transformers():
    from transformers import get_cosine_schedule_with_warmup

    settings = STUDY.base
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    (share,) = get_cosine_schedule_with_warmup(optimizer, 10_000, 500_000).lr_lambdas
    for step in (10_000, 10_001, 123_456, 255_000, 499_999):
        assert settings.lr_at(step, 500_000) == pytest.approx(3e-4 * share(step))
    # Theirs wastes the first step on a rate of 0, so our warm-up is one step ahead.
    for step in (0, 1, 5_000, 9_999):
        assert settings.lr_at(step, 500_000) == pytest.approx(3e-4 * share(step + 1))


def test_kappa_takes_the_block_matrices_one_by_one():
    model = LanguageModel(depth=2, width=16, heads=2, mlp_width=24)
    weights = lively_weights(model, 30, std=1)
    kinds = {"attn": ("query", "key", "value", "attention_out"), "mlp": ("mlp_in", "mlp_out")}

    def conditions(layers, names):
        return [np.linalg.cond(weights[f"{i}.{name}"].double()) for i in layers for name in names]

    every = conditions((0, 1), kinds["attn"] + kinds["mlp"])
    stacks = [torch.cat([weights[f"{i}.{n}"] for n in kinds["attn"][:3]]).double() for i in (0, 1)]
    expected = {
        "kappa": gmean(every),
        "kappa_arithmetic": np.mean(every),
        "layer_kappa/1": gmean(every[6:]),
        "layer_kappa_arithmetic/0": np.mean(every[:6]),
        "kappa_fused_qkv": gmean([np.linalg.cond(stack) for stack in stacks]),
    }
    for kind, names in kinds.items():
        expected[f"kappa_{kind}"] = gmean(conditions((0, 1), names))
        expected[f"kappa_arithmetic_{kind}"] = np.mean(conditions((0, 1), names))
    measured = model.kappa(weights)
    assert {name: measured[name] for name in expected} == pytest.approx(expected)


def test_the_penalty_leaves_the_embeddings_out(corpus):
    settings = language_settings(corpus)
    batch = settings.task.data_of(0)[0].take(slice(4))
    plain = Learner(settings, 0, CPU)
    expected = sum(
        np.square(np.linalg.svdvals(weight.double().numpy()) ** 2 - 1).sum()
        for name, weight in plain.weights.items()
        if weight.dim() == 2 and "embed" not in name
    )
    penalized = Learner(settings.changed({"method": "linear_srip", "strength": 0.5}), 0, CPU)
    extra = penalized.step(batch, 0.01) - plain.step(batch, 0.01)
    assert float(extra) == pytest.approx(0.5 * expected, rel=1e-5)


@pytest.mark.parametrize("method", ["baseline", "linear_srip", "weight_noise"])
def test_a_batch_in_parts_has_the_gradient_of_the_whole(corpus, method):
    settings = language_settings(corpus).changed({"method": method})
    batch = settings.task.data_of(0)[0].take(slice(7))
    found = []
    for size in (None, 3):
        learner = Learner(replace(settings, micro_batch_size=size), 0, CPU)
        objective = learner.step(batch, 0.01)
        means = {name: t for name, t in learner.state()[0].items() if name.startswith("adamw/mean")}
        found.append((objective, means))  # after one step, a tenth of the gradient
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-8)


def test_training_windows_predict_the_next_token(corpus):
    task = language_settings(corpus, context=7).task
    train, tokens = task.data_of(0)[0], token_ids(TRAIN)
    assert train.size == task.train_size == 57
    assert train.inputs.flatten().tolist() == tokens[:399]
    assert train.targets.flatten().tolist() == tokens[1:400]


@pytest.mark.parametrize("context", [8, 149])
def test_validation_covers_every_token_once(corpus, context):
    settings = language_settings(corpus, context=context)
    model, val, tokens = settings.model, settings.task.data_of(0)[1], torch.tensor(token_ids(VALID))
    assert val.targets[val.targets != PADDING].tolist() == tokens[1:].tolist()

    weights = lively_weights(model, VOCABULARY, std=0.5)
    hidden = torch.cat([model.hidden(weights, part[None]) for part in tokens[:-1].split(context)])
    logits = hidden @ weights["unembed"].T
    accuracy = (logits.argmax(dim=-1) == tokens[1:]).double().mean()
    expected = (float(F.cross_entropy(logits, tokens[1:])), float(accuracy))
    assert model.evaluate(weights, val) == pytest.approx(expected, rel=1e-5)


def test_a_reduced_corpus_keeps_its_start_and_its_most_frequent_tokens(corpus):
    task = language_settings(corpus, train_tokens=81, val_tokens=17, top_tokens=4).task
    train, val = task.data_of(0)
    start = token_ids(TRAIN)[:81]
    kept = sorted(range(len(WORDS)), key=lambda token: -start.count(token))[:3]
    for examples, tokens in ((train, start), (val, token_ids(VALID)[:17])):
        expected = [kept.index(token) if token in kept else 3 for token in tokens[1:]]
        assert examples.targets.flatten().tolist() == expected
    assert task.vocabulary == 4


def test_it_learns(corpus):
    checkpoint, trail = trained(language_settings(corpus, evaluate_every=25), 60)
    assert [row["step"] for row in trail.rows] == [0, 25, 50, 60]
    assert trail.rows[0]["val_perplexity"] == pytest.approx(VOCABULARY, rel=0.05)
    assert checkpoint.summary.progress.perplexity == math.exp(trail.rows[-1]["val_loss"]) < 6


@pytest.mark.parametrize("method", sorted(REGULARIZERS))
def test_a_run_resumed_in_mid_epoch_ends_with_the_same_bits(corpus, method):
    plain = language_settings(corpus, micro_batch_size=4, depth=1)
    settings = plain.changed({"method": method})
    assert settings.steps_per_epoch == 9
    whole, rows = trained(settings, 11)
    cut, before = trained(settings, 11, until=7)
    resumed, after = trained(settings, 11, resume=cut)
    assert resumed == whole
    assert before.rows + after.rows == rows.rows


def test_tensors_that_overlap_are_saved_like_their_copies():
    flat = torch.arange(6.0)
    for tensors in ({"a": flat[:3], "b": flat[3:]}, {"a": flat[:4], "b": flat[2:], "c": flat}):
        assert serialized(tensors) == serialized({k: t.clone() for k, t in tensors.items()})


def test_dropout_reaches_both_kinds_of_sublayer(corpus):
    settings = language_settings(corpus)
    arms = [{}, *({"method": "dropout", "layers": kind} for kind in ("attn", "mlp"))]
    ends = {trained(settings.changed(arm), 1)[0].summary.weights_sha256 for arm in arms}
    assert len(ends) == 3


def test_a_horizon_between_two_rows_still_has_its_own_perplexity(corpus):
    constant = language_settings(corpus, schedule="constant", warmup_fraction=0)
    checkpoint, trail = trained(constant, 7)
    assert [row["step"] for row in trail.rows] == [0, 5]
    row = trained(replace(constant, evaluate_every=7), 7)[1].rows[-1]
    assert checkpoint.summary.progress.perplexity == row["val_perplexity"]
    assert trained(constant, 10, resume=checkpoint)[0] == trained(constant, 10)[0]


def test_divergence_is_a_result(corpus):
    progress = trained(language_settings(corpus, lr=1e20), 40)[0].summary.progress
    assert progress.diverged_at == 5
    assert progress.best_step == 0
    assert Corpus().derived({"val_loss": 1e4}) == {"val_perplexity": math.inf}


def test_under_autocast_the_stream_and_the_gradients_stay_float32():
    model = LanguageModel(depth=1, width=16, heads=2, mlp_width=16)
    weights, tokens = lively_weights(model, 9, std=0.2), torch.arange(9)[None]
    seen = []
    with torch.autocast("cpu", torch.bfloat16):
        hidden = model.hidden(weights, tokens, lambda out, _: seen.append(out.dtype) or out)
    assert seen == [torch.float32] * 2
    assert 0 < (hidden - model.hidden(weights, tokens)).abs().max() < 0.05


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"heads": 3}, "cannot be shared among heads"),
        ({"heads": 64}, "less than the two that carry a position"),
        ({"train_tokens": 256}, "must be above context"),
        ({"grok_accuracy": 0.5}, "no grok epoch"),
        ({"method": "l2", "layers": "embed"}, "Choose among: attn, mlp"),
        ({"width": 1024}, "the limit is 50,000,000"),
        ({"task": Settings().task}, r"Use task=Corpus\(\)"),
        ({"model": Settings().model}, r"Use model=LanguageModel\(\)"),
    ],
)
def test_settings_that_cannot_work_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        STUDY.base.changed(changes)
