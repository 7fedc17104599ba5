"""The trial of a GPU against the CPU: it catches faults that are planted, and raises no alarms."""

import pytest
import torch

from groksweep.trainables.errors import MachineError
from groksweep.trainables.loop.learner import Learner
from groksweep.trainables.loop.training import Run
from groksweep.trainables.own_code.working_folder import throwaway
from groksweep.trainables.own_loop.settings import LoopSettings
from groksweep.trainables.packs import agreement, fused
from groksweep.trainables.packs.trial import TRUST_GPU, check_gpu, fusion_mode_of
from groksweep.trainables.record.progress import Stop
from groksweep.trainables.regularizers.built_in import L2, REGULARIZERS, Grokfast
from groksweep.trainables.regularizers.intervention import Intervention
from tests.gpu import stand_in
from tests.gpu.comparing import EXACT, SMALL, assert_matches_alone_and_resumes, trained
from tests.gpu.own_code import Diarist, Network, OnlyOnAGpu, Recurrent, Whitened

pytestmark = pytest.mark.usefixtures("untried")
CUDA = torch.device("cuda")


def spoil(monkeypatch, names, change):
    """Change what these kernels of the stand-in return."""
    real = stand_in.StandIn.run

    def run(gpu, operator, args, kwargs):
        result = real(gpu, operator, args, kwargs)
        return change(result) if operator.overloadpacket.__name__ in names else result

    monkeypatch.setattr(stand_in.StandIn, "run", run)


def no_kernel(result):
    raise RuntimeError("CUDA error: no kernel image is available for execution on the device")


def a_frozen_learning_rate(monkeypatch):
    """A number of the host, which a graph keeps from its capture."""
    real = fused.Fused._begin_step

    def begin_step(self, rows):
        batch, rates = real(self, rows), self.rates.pop(0)
        for place, rate in enumerate(self._padded(rates)):
            self._hooks.facts.lr[place].fill_(rate)
        return batch

    def begin_epoch(self, batches, rates, real=fused.Fused.begin_epoch):
        self.rates = list(zip(*rates, strict=True))
        real(self, batches, rates)

    monkeypatch.setattr(fused.Fused, "_begin_step", begin_step)
    monkeypatch.setattr(fused.Fused, "begin_epoch", begin_epoch)


def state_that_is_bound_anew(monkeypatch):
    real = fused.AdamW.step

    def step(self, gradient, lr):
        if self.mean.dim() == 2:
            self.mean = self.mean.clone()
        real(self, gradient, lr)

    monkeypatch.setattr(fused.AdamW, "step", step)


def a_replay_that_does_nothing(monkeypatch):
    monkeypatch.setattr(stand_in.Graph, "replay", lambda graph: None)


def an_evaluation_that_stays_as_it_was_first_replayed(monkeypatch):
    real = stand_in.Graph.replay

    def replay(graph):
        is_a_step = any("backward" in str(operator) for operator, *_ in graph.operations)
        if is_a_step or not hasattr(graph, "was_replayed"):
            real(graph)
        graph.was_replayed = True

    monkeypatch.setattr(stand_in.Graph, "replay", replay)


@pytest.mark.parametrize(
    "plant",
    [
        a_frozen_learning_rate,
        state_that_is_bound_anew,
        a_replay_that_does_nothing,
        an_evaluation_that_stays_as_it_was_first_replayed,
    ],
)
def test_a_fault_of_graphs_leaves_a_pack_eager_and_right(counting, monkeypatch, plant):
    plant(monkeypatch)
    notice = check_gpu(EXACT, CUDA)
    assert "fused, without CUDA graphs: in a trial, the" in notice
    counting.graphs.clear()
    packs = assert_matches_alone_and_resumes(EXACT, CUDA, alone_on="cpu", epochs=4)
    assert (len(packs.live), counting.graphs) == (1, [])


def test_a_built_in_hook_that_mixes_the_runs_up_is_taken_out_of_the_pack(counting, monkeypatch):
    real = fused.FusedHooks.call

    def call(hooks, *arguments):
        return ((name, result.flip(0)) for name, result in real(hooks, *arguments))

    monkeypatch.setattr(fused.FusedHooks, "call", call)
    settings = EXACT.changed({"regularizer": Grokfast()})
    assert "fused up to the gradient: in a trial, the" in check_gpu(settings, CUDA)
    assert_matches_alone_and_resumes(settings, CUDA, alone_on="cpu", epochs=3)


def test_if_no_pack_agrees_the_runs_train_alone(counting, monkeypatch):
    real = fused.measure_kappas
    monkeypatch.setattr(fused, "measure_kappas", lambda *given: real(*given)[::-1])
    assert "alone: in a trial, κ differed from the CPU's" in check_gpu(SMALL, CUDA)
    assert not trained([Run(SMALL, 0, device=CUDA)], 1).live


@pytest.mark.parametrize(
    ("kernels", "change", "said"),
    [
        ({"mm", "bmm", "addmm"}, lambda product: product.mul_(1.01), "the loss differed"),
        ({"mm", "bmm", "addmm"}, lambda product: product.bfloat16().float(), "differed"),
        ({"threshold_backward"}, torch.zeros_like, "differed"),
        ({"_log_softmax"}, lambda logs: logs.fill_(torch.nan), "by a relative inf"),
        ({"eq"}, torch.ones_like, "the accuracy differed"),
        ({"bmm"}, lambda gram: gram.add_(1e-4 * (gram.dtype == torch.float64)), "κ differed"),
        ({"mm", "bmm", "addmm"}, no_kernel, "no kernel image"),
    ],
    ids=["products", "rounding", "gradients", "NaN", "accuracy", "κ", "no kernel"],
)
def test_a_wrong_kernel_stops_the_study(counting, monkeypatch, kernels, change, said):
    spoil(monkeypatch, kernels, change)
    with pytest.raises(MachineError, match=f"{said}.*Use --device cpu"):
        fusion_mode_of(SMALL, CUDA)


def test_so_it_does_for_a_language_model_a_loop_and_a_model_that_draws(
    counting, monkeypatch, language
):
    spoil(monkeypatch, {"mm", "bmm", "addmm"}, lambda product: product.mul_(2))
    drawing = SMALL.changed({"model": Network(layer="dropout")})
    for settings in (language, LoopSettings(train=lambda run: None), drawing):
        with pytest.raises(MachineError, match="differed from the CPU's"):
            check_gpu(settings, CUDA)


def test_a_built_in_part_that_is_wrong_on_a_gpu_stops_it_unless_that_is_trusted(gpu, monkeypatch):
    real = L2.penalty
    monkeypatch.setattr(
        L2, "penalty", lambda self, weight, context: real(self, weight, context) * weight.is_cpu
    )
    with pytest.raises(MachineError, match=f"differed from the CPU's.*{TRUST_GPU}=1"):
        fusion_mode_of(settings := SMALL.changed({"method": "l2"}), gpu)
    monkeypatch.setenv(TRUST_GPU, "1")
    assert str(fusion_mode_of(settings, gpu)) == "fused"


def test_a_kind_of_run_is_tried_once(counting):
    fusion_mode_of(SMALL, CUDA)
    counting.counts.clear()
    fusion_mode_of(SMALL.changed({"lr": 1e30, "weight_decay": 0}), CUDA)
    assert not counting.counts


def round_otherwise(monkeypatch, size):
    """By so much of a product's typical entry, as another order of its sums would."""
    draws = torch.Generator().manual_seed(0)

    def rounded(product):
        if product.dtype == torch.float64:
            return product
        noise = torch.randn(product.shape, generator=draws, dtype=product.dtype)
        return product.add_(noise * size * product.abs().mean(dim=(-2, -1), keepdim=True))

    spoil(monkeypatch, {"mm", "bmm", "addmm", "baddbmm"}, rounded)


@pytest.mark.parametrize(
    ("changes", "rounding"),
    [
        *(
            pytest.param({"method": method}, 1e-6, marks=[pytest.mark.long], id=method)
            for method in REGULARIZERS
        ),
        ({"method": "dropout", "init_scale": 10}, 1e-6),
        ({"regularizer": Intervention(edit="raise_tail", at_random=True, at_epoch=1)}, 1e-6),
        ({"tf32": True}, 5e-4),
        ({"precision": "bfloat16"}, 2e-3),
    ],
    ids=lambda value: str(next(iter(value.values())))[:12] if isinstance(value, dict) else "",
)
def test_rounding_is_no_fault(counting, monkeypatch, changes, rounding):
    round_otherwise(monkeypatch, rounding)
    assert check_gpu(SMALL.changed(changes), CUDA) is None


def test_nor_is_a_gpus_iteration_where_a_cpu_is_exact(gpu):
    assert check_gpu(SMALL.changed({"method": "svb", "init_scale": 100}), gpu) is None


def test_nor_is_rounding_that_the_code_magnifies(counting, monkeypatch):
    round_otherwise(monkeypatch, 1e-6)
    settings = SMALL.changed({"optimizer": Whitened(), "batch_size": 2})
    assert fusion_mode_of(settings, CUDA).not_compared == ""
    monkeypatch.setattr(agreement, "_SPREADS", 0)
    with pytest.raises(MachineError, match="differed"):
        fusion_mode_of(settings.changed({"betas": (0.5, 0.5)}), CUDA)


def test_nor_are_other_draws_or_bfloat16_in_a_language_model(gpu, language):
    assert check_gpu(language, gpu) is None
    notice = check_gpu(SMALL.changed({"model": Network(layer="dropout")}), gpu)
    assert "alone: " in notice
    assert "draws from torch's global generator" in notice


def test_code_that_needs_a_gpu_trains_and_is_said_to_be_unchecked(gpu):
    settings = SMALL.changed({"model": OnlyOnAGpu()})
    assert "unchecked, as they fail on the CPU" in check_gpu(settings, gpu)
    trained([run := Run(settings, 0, device=gpu)], 2)
    assert run.progress.epoch == 2


def test_what_a_trial_writes_is_not_among_the_runs_files(gpu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with throwaway() as of_the_run:
        assert "writes a file" in check_gpu(SMALL.changed({"regularizer": Diarist()}), gpu)
        assert of_the_run.collect() == ({}, {})


RECURRENT = SMALL.changed({"model": Recurrent(), "p": 17, "train_fraction": 0.9}).changed(
    {"batch_size": 512, "lr": 0.03, "grok_accuracy": 0.6}
)


@pytest.mark.slow
def test_a_recurrent_model_groks_as_on_a_cpu(gpu, in_float64):
    def grok_epoch(device):
        run = Run(RECURRENT, 0, device=device)
        run.advance(Stop(400))
        assert run.trail.rows[40]["train_accuracy"] > 0.9 > 0.2 > run.trail.rows[40]["val_accuracy"]
        return run.progress.grok_epoch

    assert fusion_mode_of(RECURRENT, gpu).not_compared == ""
    assert grok_epoch(gpu) == pytest.approx(on_a_cpu := grok_epoch("cpu"), rel=0.1)
    assert 40 < on_a_cpu < 400


def test_weights_that_cudnn_has_moved_away_from_the_training_stop_the_study(counting, monkeypatch):
    def build(learner, settings, seed, device, real=Learner.__init__):
        real(learner, settings, seed, device)
        if device.type == "cuda":
            torch._cudnn_rnn_flatten_weight(list(learner.weights.values()))

    monkeypatch.setattr(Learner, "__init__", build)
    with pytest.raises(MachineError, match="differed from the CPU's"):
        fusion_mode_of(RECURRENT, CUDA)
