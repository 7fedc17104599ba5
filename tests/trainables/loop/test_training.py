import math
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from benchmarks.stock_model import StockTransformer
from groksweep.trainables.loop.training import Run
from groksweep.trainables.numerics.random_streams import generator
from groksweep.trainables.optimizers.adamw import AdamW
from groksweep.trainables.record.progress import Stop
from groksweep.trainables.regularizers.built_in import LinearSRIP
from tests.tiny import EASY, TINY


def finish(settings, stop, seed=0, **options):
    run = Run(settings, seed, **options)
    run.advance(stop)
    checkpoint, trail = run.checkpoint()
    return checkpoint, trail.rows


def test_adamw_equals_torchs_with_a_step_count_for_each_run():
    options = {"weight_decay": 0.7, "betas": (0.8, 0.95)}
    draws = torch.randn(12, 2, 9, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    ours = AdamW(draws[0].clone(), {"weight": (9,)}, **options)
    theirs = [draws[0, run].clone().requires_grad_() for run in range(2)]
    optimizers = [torch.optim.AdamW([parameter], lr=0.01, **options) for parameter in theirs]
    for step, gradient in enumerate(draws[1:]):
        if step == 5:  # a new run takes the second place
            ours.mean[1], ours.square[1], ours.steps[1] = 0, 0, 0
            optimizers[1] = torch.optim.AdamW([theirs[1]], lr=0.01, **options)
        ours.step(gradient, lr=0.01)
        for parameter, optimizer, own in zip(theirs, optimizers, gradient, strict=True):
            parameter.grad = own
            optimizer.step()
    assert_close(ours.parameters, torch.stack(theirs).detach(), rtol=0, atol=1e-12)


def test_history_equals_that_of_a_plain_pytorch_loop():
    settings = replace(TINY, regularizer=LinearSRIP(strength=0.05, layers=("mlp",)), lr=0.01)
    _, rows = finish(settings, Stop(5), seed=3)

    model = StockTransformer(settings.model, settings.model.initial_weights(8, seed=3))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, weight_decay=1)
    train, val = settings.task.data_of(3)
    for epoch in range(1, 6):
        for batch in torch.randperm(24, generator=generator(3, "order", epoch)).split(10):
            tall = model.blocks[0].linear1.weight, model.blocks[0].linear2.weight.T
            penalty = sum((w.T @ w - torch.eye(8)).square().sum() for w in tall)
            loss = F.cross_entropy(model(train.inputs[batch]), train.targets[batch])
            optimizer.zero_grad()
            (loss + 0.05 * penalty).backward()
            optimizer.step()
        for name, split in (("train", train), ("val", val)):
            logits = model(split.inputs).detach()
            accuracy = (logits.argmax(-1) == split.targets).float().mean()
            loss = F.cross_entropy(logits, split.targets)
            assert rows[epoch][f"{name}_loss"] == pytest.approx(loss.item(), rel=1e-4)
            assert rows[epoch][f"{name}_accuracy"] == pytest.approx(accuracy.item())
        assert rows[epoch]["step"] == 3 * epoch


@given(st.sets(st.integers(1, 13), max_size=4))
def test_where_a_run_is_cut_changes_nothing(cuts):
    settings = TINY.changed({"method": "dropout", "batch_size": 24})
    checkpoint, rows = None, []
    for horizon in [*sorted(cuts), 14]:
        checkpoint, more = finish(settings, Stop(horizon), resume=checkpoint)
        rows += more
    assert (checkpoint, rows) == finish(settings, Stop(14))


def test_kappa_measured_because_a_run_stopped_stays_out_of_the_history():
    checkpoint, rows = finish(TINY, Stop(13))
    assert [row["epoch"] for row in rows if "kappa" in row] == list(range(11))
    assert checkpoint.summary.kappa["kappa"] not in [row.get("kappa") for row in rows]
    assert checkpoint.summary.progress.kappa_landmark == rows[10]["kappa"]


def test_a_run_that_groks_stops_at_its_least_age():
    progress = finish(TINY.changed(EASY), Stop(50, min_epochs=4))[0].summary.progress
    assert (progress.grok_epoch, progress.epoch) == (1, 4)


def test_arms_share_a_seeds_start_and_seeds_do_not():
    def start(method, seed):
        return Run(TINY.changed({"method": method}), seed).checkpoint()[1]

    assert start("baseline", 1) == start("svb", 1) != start("svb", 2)


def test_the_callers_generator_and_threads_are_left_alone():
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    finish(TINY.changed({"method": "weight_noise"}), Stop(1))
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.get_num_threads() == threads


def test_trainables_needs_only_torch_numpy_and_safetensors():
    script = """
import importlib, pkgutil, sys
import numpy.random, safetensors.torch, torch
before = set(sys.modules)
from groksweep import trainables
for module in pkgutil.walk_packages(trainables.__path__, "groksweep.trainables."):
    if not module.name.endswith("code_copy"):  # it is imported only for a user's own parts
        importlib.import_module(module.name)
print(*{name.split(".")[0] for name in set(sys.modules) - before} - set(sys.stdlib_module_names))
"""
    found = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    public = {name for name in found.stdout.split() if not name.startswith("_")}
    assert public - {"torch", "numpy", "safetensors"} == {"groksweep"}


def test_evaluating_less_often_changes_neither_the_training_nor_the_rows_that_stay():
    settings = TINY.changed({"batch_size": 24, "layer_norm": False, "loss_precision": "float64"})
    sparse = replace(settings, evaluate_every=25)
    every, all_rows = finish(settings, Stop(133))
    half, first_rows = finish(sparse, Stop(111))
    end, last_rows = finish(sparse, Stop(133), resume=half)
    assert (end, first_rows + last_rows) == finish(sparse, Stop(133))
    assert end.summary == every.summary
    assert [row["epoch"] for row in last_rows] == [120, 125]  # κ is due at 120
    mean = sum(row["objective"] for row in all_rows[101:121]) / 20
    assert last_rows[0] == all_rows[120] | {"objective": pytest.approx(mean)}


def test_a_float64_loss_keeps_the_gradient_of_an_answer_that_float32_rounds_to_certain():
    def gradient(precision):
        model = replace(TINY.model, loss_precision=precision)
        weights = model.initial_weights(8, seed=0)
        weights["final_norm_gain"] *= 0
        weights["final_norm_bias"] += 1
        weights["unembed"] = torch.zeros(8, 8).index_fill(0, torch.tensor(0), 2.5).requires_grad_()
        model.loss(weights, TINY.task.examples().take(slice(1))).backward()  # 0 + 0 = 0
        return float(weights["unembed"].grad[0, 0])

    assert gradient("float32") == 0
    assert gradient("float64") == pytest.approx(-7 * math.exp(-20), rel=1e-4)
