from collections import Counter

import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from groksweep.trainables.loop.training import Run
from groksweep.trainables.packs.fused import Fused
from groksweep.trainables.packs.fusion_modes import pack_key
from groksweep.trainables.packs.packs import Packs
from groksweep.trainables.packs.trial import fusion_mode_of
from groksweep.trainables.record.progress import Stop
from groksweep.trainables.regularizers.built_in import REGULARIZERS, SVB
from tests.tiny import TINY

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
        assert not pack.failures
    assert not [notice for notice in pack.notices if "run by run" in notice]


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
    finish(Packs(width=3), {diverging: Stop(6)} | stops)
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
    finish(Packs(width=2), stops)
    for run, stop in stops.items():
        assert_as_if_alone(run, stop)


def test_each_run_has_its_own_grok_epoch_and_rows():
    base = EXACT.changed({"batch_size": 24, "snapshot_every": None})
    settings = [base.changed({"evaluate_every": 7}), base.changed({"grok_accuracy": 0.01})]
    stops = {Run(own, seed=1): Stop(110, min_epochs=4) for own in settings}
    finish(Packs(width=2), stops)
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
            Packs(width).advance(others | {run: Stop(epoch)})
        checkpoint, trail = run.checkpoint()
        rows += trail.rows
        assert checkpoint.summary.conditions.get("pack_width") == (width and str(width))
    assert_as_if_alone(Run(settings, seed=3, resume=checkpoint), Stop(3), rows)


def test_a_pack_narrows_once_most_of_its_runs_have_ended():
    stops = {Run(EXACT, seed): Stop(1 if seed else 3) for seed in range(4)}
    finish(Packs(width=4), stops)
    assert [run.pack_width for run in stops] == [1, 4, 4, 4]


@pytest.mark.parametrize("where", ["step", "scores"])
def test_running_out_of_memory_halves_the_pack_and_loses_nothing(where, monkeypatch):
    real, calls = getattr(Fused, where), Counter()

    def on_a_small_device(fused, *arguments):
        calls[fused.size] += 1
        if fused.size > 2 and calls[fused.size] > 1:
            raise torch.OutOfMemoryError
        return real(fused, *arguments)

    monkeypatch.setattr(Fused, where, on_a_small_device)
    pack, stops = Packs(width=8), {Run(variant("l2", n), n): Stop(4) for n in range(8)}
    finish(pack, stops)
    assert (pack.width, len(pack.notices)) == (2, 2)
    for run, stop in stops.items():
        assert_as_if_alone(run, stop)


def test_a_single_run_that_does_not_fit_is_an_error(monkeypatch):
    def full(*arguments):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Fused, "step", full)
    monkeypatch.setattr(Run, "step", full)
    packs, runs = Packs(width=2), [Run(EXACT, seed) for seed in range(2)]
    packs.advance(dict.fromkeys(runs, Stop(1)))
    assert isinstance(packs.failures[runs[0]], torch.OutOfMemoryError)


def key_of(settings):
    return pack_key(settings, fusion_mode_of(settings))


def test_only_runs_of_one_shape_precision_and_method_share_a_pack():
    assert len({key_of(variant("svb", n)) for n in range(4)}) == 1
    others = [{}, {"p": 11}, {"width": 4}, {"precision": "bfloat16"}, {"batch_size": 5}]
    others += [{"method": "l2"}, {"lower": 0.1}, {"layers": "mlp"}, {"betas": (0.5, 0.5)}]
    assert len({key_of(variant("svb", 0).changed(change)) for change in others}) == len(others)
