"""These need a GPU, and of this project only `trainables`."""

import pytest
import safetensors.torch
import torch
from torch.testing import assert_close

from groksweep.trainables.config.settings import Settings
from groksweep.trainables.loop.training import Run
from groksweep.trainables.packs.cuda_graph import Replayed
from groksweep.trainables.packs.fused import Fused
from groksweep.trainables.packs.pack import Pack, bytes_per_run, fitting_width
from groksweep.trainables.progress import Stop
from groksweep.trainables.regularizers.built_in import REGULARIZERS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
every_method = pytest.mark.parametrize("method", REGULARIZERS)

GPU = torch.device("cuda")
SMALL = Settings().changed(
    {"p": 13, "width": 16, "mlp_width": 32, "batch_size": 32, "init_std": 0.3}
)


def packed(settings, epochs, checkpoints=(None,) * 3):
    runs = [Run(settings, seed, device=GPU, resume=c) for seed, c in enumerate(checkpoints)]
    pack = Pack(width=len(runs))
    pack.advance(dict.fromkeys(runs, Stop(epochs)))
    return pack, [run.checkpoint()[0] for run in runs]


@every_method
def test_the_step_is_captured_and_matches_a_cpu_in_float64(method):
    settings = SMALL.changed({"method": method, "precision": "float64"})
    pack, checkpoints = packed(settings, 6)
    assert pack.fused.is_captured
    assert not pack.notices
    # A GPU's generator draws other numbers than a CPU's.
    alone = Run(settings, 2, device=GPU if method in ("dropout", "weight_noise") else "cpu")
    alone.advance(Stop(6))
    tensors = (safetensors.torch.load(c.tensors) for c in (checkpoints[2], alone.checkpoint()[0]))
    assert_close(*tensors, rtol=0, atol=1e-9)


@every_method
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_pack_resumes_to_the_bit_at_its_width_and_can_move_to_a_cpu(method, precision):
    settings = SMALL.changed({"method": method, "precision": precision})
    halves = packed(settings, 5)[1]
    assert packed(settings, 10, halves)[1] == packed(settings, 10)[1]
    on_cpu = Run(settings, 0, resume=halves[0])
    on_cpu.advance(Stop(6))
    assert on_cpu.progress.epoch == 6


@every_method
def test_no_step_of_an_epoch_waits_for_the_device(method, monkeypatch):
    pack = Pack(width=2)
    runs = [Run(SMALL.changed({"method": method}), seed, device=GPU) for seed in range(2)]
    pack.advance(dict.fromkeys(runs, Stop(5)))
    step = Fused.step

    def watched(*arguments):
        torch.cuda.set_sync_debug_mode("error")
        try:
            return step(*arguments)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(Fused, "step", watched)
    pack.advance(dict.fromkeys(runs, Stop(7)))
    assert runs[0].progress.epoch == 7


def test_work_that_cannot_be_captured_runs_eagerly_with_one_warning():
    total, warnings = torch.zeros((), device=GPU), []
    replayed = Replayed(lambda: total.add_(1 + 0 * float(total)), GPU, warnings.append)
    assert [float(replayed()) for _ in range(6)] == [1, 2, 3, 4, 5, 6]
    assert (replayed.is_captured, len(warnings)) == (False, 1)


def test_the_estimate_covers_a_packs_memory():
    fitting_width(Settings(), GPU)  # frees what earlier tests left
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    packed(Settings(), 5, checkpoints=(None,) * 16)
    assert torch.cuda.max_memory_allocated() - before < 16 * bytes_per_run(Settings())
    assert fitting_width(Settings(), GPU, sharers=4) < fitting_width(Settings(), GPU)


def test_a_pack_that_really_runs_out_of_memory_goes_on_narrower():
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 8 * bytes_per_run(Settings())
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        pack, checkpoints = packed(Settings(), 5, checkpoints=(None,) * 64)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert pack.width < 64
    assert checkpoints[0].summary.progress.epoch == 5
