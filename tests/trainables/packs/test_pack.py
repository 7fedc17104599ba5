from collections import Counter
from dataclasses import replace

import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from groksweep.trainables.loop.training import Run
from groksweep.trainables.packs.fused import Fused, pack_key
from groksweep.trainables.packs.pack import Pack
from groksweep.trainables.progress import Stop
from groksweep.trainables.regularizers.built_in import REGULARIZERS, SVB
from tests.tiny import TINY, Restless

EXACT = TINY.changed({"precision": "float64", "snapshot_every": 4})
every_method = pytest.mark.parametrize("method", REGULARIZERS)


def variant(method, number, base=EXACT):
    """Differs from the others in all that a pack allows."""
    settings = base.changed({"method": method})
    scale = (1, 0.5, 2, 0.7)[number % 4]
    flat = settings.flat()
    changes = {name: scale * flat[name] for name in ("strength", "upper", "lr") if name in flat}
    return settings.changed(
        changes
        | {"weight_decay": scale, "operation": ("add", "multiply")[number % 2]}
        | {"schedule": ("constant", "cosine")[number == 2]}
    )


def finish(pack, stops):
    while not all(stop.reached(run.progress) for run, stop in stops.items()):
        pack.advance(stops)


def assert_as_if_alone(run, stop, earlier_rows=()):
    alone = Run(run.settings, run.seed)
    alone.advance(stop)
    (ours, our_trail), (theirs, their_trail) = run.checkpoint(), alone.checkpoint()

    def close(*files):
        assert_close(*map(safetensors.torch.load, files), rtol=0, atol=1e-9)

    close(ours.tensors, theirs.tensors)
    assert [*earlier_rows, *our_trail.rows] == [
        pytest.approx(row, rel=1e-7, abs=1e-9) for row in their_trail.rows
    ]
    assert ours.summary.progress.grok_epoch == theirs.summary.progress.grok_epoch
    if not earlier_rows:
        assert our_trail.snapshots.keys() == their_trail.snapshots.keys()
    for step, snapshot in our_trail.snapshots.items():
        close(snapshot, their_trail.snapshots[step])


@every_method
def test_each_run_of_a_pack_matches_itself_alone_while_others_diverge_leave_and_join(method):
    diverging = Run(variant(method, 0).changed({"lr": 1e200}), seed=9)
    stops = {Run(variant(method, n), seed=n): Stop((6, 3, 5, 4)[n]) for n in range(4)}
    finish(Pack(width=3), {diverging: Stop(6)} | stops)
    assert diverging.progress.diverged_at == 1
    for run, stop in stops.items():
        assert run.pack_width == 3
        assert_as_if_alone(run, stop)


@pytest.mark.parametrize(
    "changes",
    [
        {"depth": 2, "activation": "gelu", "method": "dropout"},
        {"layer_norm": False, "attention_bias": False, "batch_size": 1000},
        {"regularizer": SVB(lower=0.4, upper=1.0, layers=("mlp", "embed"))},
    ],
)
def test_other_architectures_and_bounds_match_too(changes):
    stops = {Run(EXACT.changed(changes), seed): Stop(3) for seed in range(2)}
    finish(Pack(width=2), stops)
    for run, stop in stops.items():
        assert_as_if_alone(run, stop)


def test_each_run_has_its_own_grok_epoch_and_rows():
    base = EXACT.changed({"batch_size": 24, "snapshot_every": None})
    settings = [base.changed({"evaluate_every": 7}), base.changed({"grok_accuracy": 0.01})]
    stops = {Run(own, seed=1): Stop(110, min_epochs=4) for own in settings}
    finish(Pack(width=2), stops)
    assert [run.progress.epoch for run in stops] == [110, 4]
    for run, stop in stops.items():
        assert_as_if_alone(run, stop)


@given(st.lists(st.sampled_from([None, 1, 2, 5]), min_size=3, max_size=3))
def test_a_checkpoint_resumes_alone_or_in_any_other_pack(widths):
    settings, checkpoint, rows = variant("weight_noise", 1), None, []
    for epoch, width in enumerate(widths, start=1):
        run = Run(settings, seed=3, resume=checkpoint)
        if width is None:
            run.advance(Stop(epoch))
        else:
            others = {Run(variant("weight_noise", n), n): Stop(9) for n in range(width - 1)}
            Pack(width).advance(others | {run: Stop(epoch)})
        checkpoint, trail = run.checkpoint()
        rows += trail.rows
        assert checkpoint.summary.conditions.get("pack_width") == (width and str(width))
    assert_as_if_alone(Run(settings, seed=3, resume=checkpoint), Stop(3), rows)


def test_a_pack_narrows_once_most_of_its_runs_have_ended():
    stops = {Run(EXACT, seed): Stop(1 if seed else 3) for seed in range(4)}
    finish(Pack(width=4), stops)
    assert [run.pack_width for run in stops] == [1, 4, 4, 4]


@pytest.mark.parametrize("where", ["step", "evaluate"])
def test_running_out_of_memory_halves_the_pack_and_loses_nothing(where, monkeypatch):
    real, calls = getattr(Fused, where), Counter()

    def on_a_small_device(fused, *arguments):
        calls[fused.size] += 1
        if fused.size > 2 and calls[fused.size] > 1:
            raise torch.OutOfMemoryError
        return real(fused, *arguments)

    monkeypatch.setattr(Fused, where, on_a_small_device)
    pack, stops = Pack(width=8), {Run(variant("l2", n), n): Stop(4) for n in range(8)}
    finish(pack, stops)
    assert (pack.width, len(pack.notices)) == (2, 2)
    for run, stop in stops.items():
        assert_as_if_alone(run, stop)


def test_a_single_run_that_does_not_fit_is_an_error(monkeypatch):
    def full(*arguments):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Fused, "step", full)
    with pytest.raises(torch.OutOfMemoryError):
        Pack(width=2).advance({Run(EXACT, seed): Stop(1) for seed in range(2)})


class Dispatched(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.counts[operation] += 1
        return operation(*args, **(kwargs or {}))


def operations_in_a_step(method, width):
    runs = [Run(variant(method, n, TINY), seed=n) for n in range(width)]
    for run in runs:
        run.advance(Stop(1))  # in which hooks make their state
    fused = Fused(runs[0], width, warn=pytest.fail)
    fused.seat(runs)
    batch, lr = fused.epoch([[1e-3] * 3] * width)[0]
    fused.step(batch, lr, 0)
    with Dispatched() as dispatched:
        fused.step(batch, lr, 1)
    return dispatched.counts


@every_method
def test_a_steps_operations_do_not_grow_with_the_pack_and_none_reads_back(method):
    narrow, wide = operations_in_a_step(method, 2), operations_in_a_step(method, 9)
    draws = {torch.ops.aten.normal_.default, torch.ops.aten.uniform_.default}
    assert {op for op in wide | narrow if wide[op] != narrow[op]} <= draws
    assert sum(wide.values()) > 100
    reading = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    # A decomposition reads its error code, and a fresh tensor comes from the host.
    waiting = ("linalg_svd", "linalg_eig", "cholesky", "check_errors", "lift_fresh")
    assert not [op for op in wide if reading & set(op.tags) or any(w in str(op) for w in waiting)]


def test_the_count_does_see_a_value_that_is_read_back():
    with Dispatched() as dispatched:
        bool(torch.ones(3).sum())
    assert any(torch.Tag.data_dependent_output in op.tags for op in dispatched.counts)


def test_only_runs_of_one_shape_precision_and_method_share_a_pack():
    assert len({pack_key(variant("svb", n)) for n in range(4)}) == 1
    others = [{}, {"p": 11}, {"width": 4}, {"precision": "bfloat16"}, {"batch_size": 5}]
    others += [{"method": "l2"}, {"lower": 0.1}, {"layers": "mlp"}, {"betas": (0.5, 0.5)}]
    assert len({pack_key(variant("svb", 0).changed(change)) for change in others}) == len(others)
    assert pack_key(replace(TINY, regularizer=Restless())) is None
