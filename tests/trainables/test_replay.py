"""A run is trained again, and compared with its history."""

import os
import time
from dataclasses import replace

import pytest
import torch

from groksweep.trainables.own_loop.settings import LoopSettings
from groksweep.trainables.record.progress import Stop
from groksweep.trainables.replay import Likeness, replay
from groksweep.trainables.replay.likeness import WEIGHTS
from groksweep.trainables.runs import Lineage, train_through
from tests.tiny import TINY, Restless

STOP = Stop(60, min_epochs=60)


def line(run, is_seeded=True, has_a_clock=False):
    model, x = torch.nn.Linear(4, 4), torch.randn(64, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    noise = torch.Generator().manual_seed(0 if is_seeded else time.time_ns())
    for step in run.steps(model=model, optimizer=optimizer):
        scale = float(os.environ.get("SCALE", 1)) if step >= int(os.environ.get("FROM", 0)) else 1
        optimizer.zero_grad()
        y = scale * x + 0.01 * torch.randn(64, 4, generator=noise)
        (loss := (model(x) - y).square().mean()).backward()
        optimizer.step()
        run.log(loss=loss, **({"time": time.time()} if has_a_clock else {}))


def loop(**given):
    return Lineage(LoopSettings(train=line, given=given))


def stored(lineage, stop=STOP):
    """Return the rows and the last checkpoint."""
    rows, ends = [], []

    def goes_on(run):
        checkpoint, trail = run.checkpoint()
        rows.extend(trail.rows)
        ends.append(checkpoint)
        return True

    train_through(lineage, 0, stop, "cpu", 100, goes_on)
    return rows, ends[-1]


def replayed(lineage, rows, checkpoint, **options):
    return replay(lineage, 0, STOP, rows, checkpoint.summary, **options)


def elsewhere(checkpoint, processor):
    conditions = checkpoint.summary.conditions | {"processor": processor}
    return replace(checkpoint, summary=replace(checkpoint.summary, conditions=conditions))


PARTS = Lineage(replace(TINY, regularizer=Restless()))
FORK = Lineage(replace(PARTS.settings, lr=0.01), PARTS, age=30)


@pytest.mark.parametrize("lineage", [loop(), PARTS, FORK], ids=["loop", "parts", "fork"])
def test_unchanged_run_is_the_same_to_the_bit(lineage):
    rows, checkpoint = stored(lineage)
    first, whole = (replayed(lineage, rows, checkpoint, is_whole=one) for one in (False, True))
    assert (first.likeness, whole.likeness) == (Likeness.IDENTICAL, Likeness.IDENTICAL)
    assert first.age <= 20
    assert whole.age == 60


@pytest.mark.parametrize("has_a_clock", [False, True])
def test_change_is_found_at_its_first_step(monkeypatch, has_a_clock):
    lineage = loop(has_a_clock=has_a_clock)
    rows, checkpoint = stored(lineage)
    assert replayed(lineage, rows, checkpoint, is_whole=True).likeness is Likeness.IDENTICAL
    monkeypatch.setenv("SCALE", "1.001")
    found = replayed(lineage, rows, checkpoint)
    assert (found.likeness, found.age, found.measure) == (Likeness.DIFFERENT, 1, "loss")
    assert (found.stored, found.repeats) == (rows[1]["loss"], True)
    monkeypatch.setenv("FROM", "45")
    assert replayed(lineage, rows, checkpoint).is_same
    assert replayed(lineage, rows, checkpoint, is_whole=True).age == 45


def test_one_altered_bit_or_other_weights_are_found():
    rows, checkpoint = stored(loop())
    other = replace(checkpoint, summary=replace(checkpoint.summary, weights_sha256="0"))
    assert replayed(loop(), rows, other, is_whole=True).measure == WEIGHTS
    rows[60]["loss"] *= 1 + 1e-15
    found = replayed(loop(), rows, checkpoint, is_whole=True)
    assert (found.likeness, found.age) == (Likeness.DIFFERENT, 60)


def test_another_processor_may_round_otherwise_and_a_gpu_may_draw_otherwise(monkeypatch):
    rows, checkpoint = stored(loop())
    on_arm, on_a_gpu = elsewhere(checkpoint, "aarch64 SVE"), elsewhere(checkpoint, "NVIDIA H100")
    monkeypatch.setenv("SCALE", "1.0001")
    assert replayed(loop(), rows, checkpoint).likeness is Likeness.DIFFERENT
    assert replayed(loop(), rows, on_arm, is_whole=True).likeness is Likeness.CLOSE
    monkeypatch.setenv("SCALE", "1.1")
    assert replayed(loop(), rows, on_arm).likeness is Likeness.DIFFERENT
    assert replayed(loop(), rows, on_a_gpu).likeness is Likeness.UNKNOWN


def test_code_that_does_not_repeat_is_held_to_its_scatter(monkeypatch):
    lineage = loop(is_seeded=False, has_a_clock=True)
    rows, checkpoint = stored(lineage)
    found = replayed(lineage, rows, checkpoint, is_whole=True)
    assert (found.likeness, found.repeats) == (Likeness.CLOSE, False)
    monkeypatch.setenv("SCALE", "2")
    assert replayed(lineage, rows, checkpoint).likeness is Likeness.DIFFERENT


def test_replay_can_begin_at_a_checkpoint(monkeypatch):
    rows, checkpoint = stored(loop())
    _, middle = stored(loop(), replace(STOP, pause=30))
    assert replayed(loop(), rows, checkpoint, resume=middle, is_whole=True).age == 60
    monkeypatch.setenv("SCALE", "2")
    assert replayed(loop(), rows, checkpoint, resume=middle).age == 31


def test_history_without_values_proves_nothing():
    _, checkpoint = stored(loop())
    assert replayed(loop(), [{"step": 0}], checkpoint).likeness is Likeness.UNKNOWN
