import pytest
import torch

from groksweep.trainables.config.settings import Settings
from groksweep.trainables.loop.training import Run
from groksweep.trainables.models.mlp import MLP
from groksweep.trainables.numerics.counted_draws import counted
from groksweep.trainables.optimizers.built_in import SGD, Adam, Muon
from groksweep.trainables.packs.pack import OTHER_WIDTH
from groksweep.trainables.packs.packs import Packs, bytes_per_run, usable_bytes
from groksweep.trainables.record.progress import Stop
from groksweep.trainables.regularizers.built_in import REGULARIZERS
from groksweep.trainables.regularizers.intervention import Intervention
from tests.gpu.comparing import EXACT, SMALL, assert_matches_alone_and_resumes, is_captured, trained

every_method = pytest.mark.parametrize("method", REGULARIZERS)
DRAWING = ("dropout", "weight_noise", "power_srip")
"""A GPU draws other numbers than a CPU."""


@every_method
def test_a_captured_pack_matches_a_run_alone_on_a_cpu_and_resumes(gpu, method):
    settings, alone_on = EXACT.changed({"method": method}), gpu if method in DRAWING else "cpu"
    packs = assert_matches_alone_and_resumes(settings, gpu, alone_on=alone_on, epochs=4)
    assert (is_captured(packs), packs.notices) == (True, [])


@pytest.mark.parametrize(
    "changes",
    [
        *({"optimizer": optimizer(), "eps": 1e-4} for optimizer in (SGD, Adam, Muon)),
        {"model": MLP(width=8, precision="float64"), "loss": "mse", "snapshot_every": 3},
        {"depth": 2, "schedule": "cosine", "label_noise": 0.1},
        {"regularizer": Intervention(edit="raise_tail", at_random=True, at_epoch=3)},
        {"micro_batch_size": 5, "method": "dropout"},
    ],
    ids=lambda changes: str(next(iter(changes.values())))[:12],
)
def test_so_do_the_other_parts(gpu, changes):
    assert_matches_alone_and_resumes(EXACT.changed(changes), gpu)


@pytest.mark.parametrize("changes", [{"tf32": True}, {"precision": "bfloat16"}], ids=str)
def test_a_rounded_pack_is_near_float32_resumes_to_the_bit_and_can_move_to_a_cpu(gpu, changes):
    def ended(settings, epochs, resume=None):
        trained([run := Run(settings, 0, device=gpu, resume=resume)], epochs)
        return run.checkpoint()

    settings, precision = SMALL.changed(changes), torch.backends.cuda.matmul.fp32_precision
    (whole, trail), half = ended(settings, 5), ended(settings, 2)[0]
    assert ended(settings, 5, half)[0] == whole
    exact = ended(SMALL, 5)[1].rows[-1]["val_loss"]
    assert trail.rows[-1]["val_loss"] == pytest.approx(exact, rel=0.02)
    assert torch.backends.cuda.matmul.fp32_precision == precision
    on_cpu = Run(settings, 0, resume=half)
    on_cpu.advance(Stop(3))
    assert on_cpu.progress.epoch == 3


def test_packs_side_by_side_give_the_bits_of_one_after_another(gpu):
    def runs():
        arms = [SMALL.changed({"method": m}) for m in ("baseline", "weight_noise", "linear_srip")]
        return [[Run(settings, seed, device=gpu) for seed in range(2)] for settings in arms]

    together, apart = [run for arm in runs() for run in arm], runs()
    assert len(trained(together, 5).live) == 3
    for arm in apart:
        trained(arm, 5)
    in_turn = [run for arm in apart for run in arm]
    assert [run.checkpoint() for run in together] == [run.checkpoint() for run in in_turn]


@pytest.mark.parametrize(("left", "room", "width"), [(3, 8, 5), (1, 8, 1), (3, 4, 3)])
def test_a_resumed_pack_has_the_width_of_its_checkpoints_or_says_so(gpu, left, room, width):
    trained(runs := [Run(SMALL, seed, device=gpu) for seed in range(5)], 1)
    resumed = [Run(SMALL, r.seed, device=gpu, resume=r.checkpoint()[0]) for r in runs[:left]]
    (packs := Packs(room)).advance(dict.fromkeys(resumed, Stop(2)))
    assert {run.pack_width for run in resumed} == {width}
    assert packs.notices == ([] if width == 5 else [OTHER_WIDTH])


def counts_of(counting, method, width):
    """An epoch has the comparison's ten steps, and its matrices their proportions."""
    sizes = {"p": 13, "width": 16, "mlp_width": 64, "batch_size": 9, "method": method}
    runs = [Run(SMALL.changed(sizes), n, device="cuda", is_for_a_pack=True) for n in range(width)]
    counting.graphs.clear()
    packs = trained(runs, 4)
    counting.counts.clear()
    packs.advance(dict.fromkeys(runs, Stop(5)))
    assert "kappa" in runs[0].trail.rows[-1]
    return len(counting.graphs[0].operations), counting.counts["launches"]


@pytest.mark.slow
@every_method
def test_a_step_and_an_epoch_take_few_operations_however_wide_the_pack(counting, method):
    in_a_step, in_an_epoch = wide = counts_of(counting, method, 20)
    most = 450 if method == "power_srip" else 300  # it draws, and has no closed form
    assert 100 < in_a_step <= most
    assert 10 < in_an_epoch <= 60
    if method in (*DRAWING, "grokfast"):
        assert counts_of(counting, method, 2) == wide


def test_the_draws_are_those_of_splitmix64(gpu):
    """The first outputs for the seed 1234567, as its reference code gives them."""
    known = [6457827717110365317, 3203168211198807973, 9817491932198370423, 4593380528125082431]
    start, like = torch.tensor(1234567, device=gpu), torch.empty(2, device=gpu)
    found = [*counted("uniform_", start, 0, like), *counted("uniform_", start, 2, like)]
    assert [float(one) for one in found] == [((x >> 40) / 2**24 + 0.5) % 1 for x in known]
    normal = counted("normal_", start, 0, torch.empty(100_000, device=gpu)).double()
    moments = [float(normal.pow(power).mean()) for power in (1, 2, 4)]
    assert moments == pytest.approx([0, 1, 3], abs=0.06)


def test_the_estimate_covers_a_packs_memory(real_gpu):
    assert usable_bytes(real_gpu, sharers=4) < usable_bytes(real_gpu)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    trained(runs := [Run(Settings(), seed, device=real_gpu) for seed in range(16)], 5)
    assert torch.cuda.max_memory_allocated() - before < 16 * bytes_per_run(runs[0])


def test_a_pack_that_really_runs_out_of_memory_goes_on_narrower(real_gpu):
    runs, packs = [Run(Settings(), seed, device=real_gpu) for seed in range(64)], Packs(64)
    usable_bytes(real_gpu)  # frees what earlier tests left
    allowed = torch.cuda.memory_reserved() + 8 * bytes_per_run(runs[0])
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        packs.advance(dict.fromkeys(runs, Stop(5)))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert (packs.width < 64, runs[0].progress.epoch) == (True, 5)


@every_method
def test_a_run_alone_resumes_to_the_bit(gpu, method):
    def ended(epochs, resume=None):
        run = Run(SMALL.changed({"method": method}), 0, device=gpu, resume=resume)
        run.advance(Stop(epochs))
        return run.checkpoint()[0]

    assert ended(2, ended(1)) == ended(2)
