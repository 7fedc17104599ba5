"""What trains outside packs: the language model, and a loop of the user's."""

import math
import warnings

import pytest
import torch
from torch import nn

from groksweep.trainables.loop.training import Run
from groksweep.trainables.numerics.attention import make_strict
from groksweep.trainables.numerics.determinism import conditions, repeatable
from groksweep.trainables.own_loop.settings import LoopSettings
from groksweep.trainables.own_loop.training import LoopRun
from groksweep.trainables.record.events import Below
from groksweep.trainables.record.progress import Stop
from tests.gpu.own_code import drawing_loop
from tests.gpu.test_examples import study_in


def test_a_language_model_learns_as_on_a_cpu_and_resumes_to_the_bit(gpu, language):
    def trained(device, until=8, resume=None):
        run = Run(language, 7, resume=resume, device=device)
        run.advance(Stop(8, pause=until))
        return run.checkpoint()

    whole, trail = trained(gpu)
    assert trained(gpu, resume=trained(gpu, until=3)[0])[0] == whole
    ours, on_cpu = ([row["val_loss"] for row in t.rows] for t in (trail, trained("cpu")[1]))
    assert ours[-1] < 0.8 * ours[0]
    assert ours == pytest.approx(on_cpu, rel=0.05)
    assert ours != pytest.approx(on_cpu, rel=1e-6), "a GPU multiplies in bfloat16"


def test_a_loop_that_draws_on_the_gpu_resumes_to_the_bit(gpu):
    settings = LoopSettings(train=drawing_loop).watching(
        {"fit": Below("loss", 1e-9)}, has_kappa=True
    )

    def trained(until, resume=None):
        run = LoopRun(settings, 3, device=gpu, resume=resume)
        run.train_to(Stop(8, pause=until), math.inf, lambda: True)
        return run.checkpoint()

    (whole, trail), (cut, first) = trained(8), trained(3)
    resumed, rest = trained(8, cut)
    assert resumed.summary.weights_sha256 == whole.summary.weights_sha256
    assert first.rows + rest.rows == trail.rows
    assert trail.rows[-1]["is_on_the_gpu"] == 1


@pytest.mark.parametrize("hands_over", [True, False])
@pytest.mark.parametrize("uses_it", [True, False])
def test_a_loop_is_recorded_under_the_device_that_it_used(gpu, hands_over, uses_it):
    def train(run):
        model = nn.Linear(2, 2).to(run.device if uses_it else "cpu")
        for _ in run.steps(model=model) if hands_over else range(3):
            run.log(loss=model.weight.sum())

    run = LoopRun(LoopSettings(train=train), 0, device=gpu)
    run.train_to(Stop(2), math.inf, lambda: True)
    used = gpu if uses_it else torch.device("cpu")
    assert run.checkpoint()[0].summary.conditions == conditions(used)


@pytest.mark.parametrize("example", ["short_loop", "own_loop"])
def test_the_shipped_loops_train_on_the_gpu(gpu, example):
    settings = LoopSettings(train=study_in(f"docs/examples/{example}.py").train)
    run = LoopRun(settings, 0, device=gpu)
    run.train_to(Stop(5), math.inf, lambda: True)
    assert run.checkpoint()[0].summary.conditions == conditions(gpu)


def test_the_backward_pass_of_attention_is_strict_where_determinism_only_warns():
    """With the CPU's kernel in the place of CUDA's, under one that notes the mode."""
    name, modes = "_scaled_dot_product_flash_attention_for_cpu_backward", []
    kernel = torch.library.get_kernel(f"aten::{name}", "CPU")

    def noting(*arguments, **keywords):
        modes.append(torch.get_deterministic_debug_mode())
        return kernel.call_boxed(*arguments, **keywords)

    def gradient():
        heads = torch.arange(24.0).sin().view(1, 2, 3, 4).requires_grad_()
        mixed = nn.functional.scaled_dot_product_attention(heads, heads, heads, scale=0.3)
        return torch.autograd.grad(mixed.square().sum(), heads)[0]

    plain, spy = gradient(), torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings(action="ignore"):
        spy.impl(name, noting, "CPU", with_keyset=True)
    strict = make_strict.__wrapped__(name, "CPU")
    try:
        with repeatable(torch.device("cuda")):
            assert gradient().equal(plain)
            assert torch.is_deterministic_algorithms_warn_only_enabled()
            assert not torch.backends.cuda.cudnn_sdp_enabled()
        gradient()
    finally:
        strict._destroy(), spy._destroy()
    assert modes == [2, 0]


def test_attention_repeats_to_the_bit(real_gpu):
    def gradient(dtype):
        heads = torch.arange(2.0**19, device=real_gpu).sin().to(dtype).view(1, 2, -1, 64)
        mixed = nn.functional.scaled_dot_product_attention(*[heads.requires_grad_()] * 3)
        return torch.autograd.grad(mixed.square().sum(), heads)[0]

    with repeatable(real_gpu):
        for dtype in (torch.float32, torch.float16):
            assert all(gradient(dtype).equal(gradient(dtype)) for _ in range(5))
