"""Ordinary own parts are read as they are meant."""

import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, make_dataclass, replace
from typing import Any

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from groksweep import Arm, InputError, Model, Optimizer, Regularizer, Settings, Study, Task
from groksweep.trainables.own_code import watchdog
from groksweep.trainables.own_code.user_code import described
from groksweep.trainables.parts.fields import Typed
from groksweep.trainables.probe import probe
from groksweep.trainables.probe.first_step import first_step
from tests.tiny import TINY
from tests.trainables.own_code.test_own_parts import CPU, until


class Side(Task):
    def examples(self):
        points = torch.randn(120, 3)
        return points, points[:, 1] > 0


LOSSES = {
    "logit": lambda out, y: F.binary_cross_entropy_with_logits(out, y, pos_weight=y.new_tensor(2)),
    "hinge": lambda out, y: (1 - (2 * y - 1) * out).relu().mean(),
    "signs": lambda out, y: F.mse_loss(out, 2 * y - 1),
    "probability": F.binary_cross_entropy,
    "classes": F.mse_loss,
}


@dataclass(frozen=True, kw_only=True)
class Single(Model):
    kind: str

    def build(self, task):
        return nn.Sequential(nn.Linear(3, 1), *[nn.Sigmoid()] * (self.kind == "probability"))

    def loss(self, logits, targets):
        return LOSSES[self.kind](logits.squeeze(), targets.float())


@pytest.mark.parametrize("kind", LOSSES)
def test_a_single_output_is_scored_at_the_threshold_that_its_loss_implies(kind):
    run = until(Settings(task=Side(), model=Single(kind=kind), lr=0.1, weight_decay=0), 80)
    outputs = run.learner.network.as_module(run.learner.weights)(run.val.inputs)[:, 0]
    threshold = 0.5 if kind in ("probability", "classes") else 0
    right = ((outputs > threshold) == run.val.targets).double().mean().item()
    assert run.progress.val_accuracy == pytest.approx(right)
    assert right > 0.85


def test_too_few_outputs_for_an_accuracy_are_refused():
    class Narrow(Model):
        def build(self, task):
            return nn.Sequential(nn.Embedding(task.vocabulary, 1), nn.Flatten())

        def loss(self, logits, targets):
            return logits.square().mean()

    with pytest.raises(InputError, match="2 outputs"):
        first_step(replace(TINY, model=Narrow()), CPU)


class Normed(Model):
    def build(self, task):
        layers = nn.Embedding(task.vocabulary, 2), nn.Flatten(), nn.BatchNorm1d(4)
        return nn.Sequential(*layers, nn.Linear(4, task.vocabulary))


@pytest.mark.parametrize(
    ("name", "size", "better"), [("batch_size", 23, 24), ("micro_batch_size", 3, 4)]
)
def test_a_last_batch_of_one_is_tried_and_the_size_that_is_offered_trains(name, size, better):
    settings = replace(TINY, model=Normed())
    with pytest.raises(InputError, match=f"{name}={size} .* Try {name}={better}"):
        first_step(replace(settings, **{name: size}), CPU)
    assert until(replace(settings, **{name: better}), 1).progress.epoch == 1


def optimizer_of(make):
    class Made(Optimizer):
        def build(self, model, settings):
            return make(list(model.parameters()), settings)

    return Made()


def warmed_up(parameters, settings):
    optimizer = torch.optim.AdamW(parameters, settings.lr, weight_decay=settings.weight_decay)
    torch.optim.lr_scheduler.LinearLR(optimizer, 0.1)
    return optimizer


def in_groups(parameters, settings):
    groups = [{"params": parameters[:1], "weight_decay": 0}, {"params": parameters[1:]}]
    return torch.optim.AdamW(groups, 0.5, (0.8, 0.9), weight_decay=settings.weight_decay)


def plain_sgd(parameters, settings):
    return torch.optim.SGD(parameters, settings.lr)


def stock_adamw(parameters, settings):
    return torch.optim.AdamW(parameters, settings.lr)


@pytest.mark.parametrize(
    ("make", "used"),
    [
        (stock_adamw, {"weight_decay": 0.01}),
        (plain_sgd, {"weight_decay": 0, "betas": None, "eps": None}),
        (in_groups, {"lr": 0.5, "betas": [0.8, 0.9]}),
        (warmed_up, {}),
    ],
)
def test_the_settings_that_an_optimizer_really_has_are_found(make, used):
    assert probe(replace(TINY, optimizer=optimizer_of(make))).optimizer_settings == used


class Averaging(torch.optim.SGD):
    """Has a schedule-free optimizer's two modes, and a way between them that rounds."""

    is_training = False

    def step(self):
        assert self.is_training
        super().step()

    def eval(self):
        self._move(0.3, is_training=False)

    def train(self):
        self._move(1 / 0.3, is_training=True)

    def _move(self, factor, is_training):
        if hasattr(self, "has_begun"):
            for parameter in self.param_groups[0]["params"]:
                parameter.data = parameter.data * factor
        self.is_training = self.has_begun = is_training


def test_an_optimizer_with_modes_is_measured_after_eval_and_trains_on_undisturbed():
    settings = replace(TINY, optimizer=optimizer_of(lambda ps, s: Averaging(ps, s.lr)))
    run, plain = until(settings, 4), until(replace(TINY, optimizer=optimizer_of(plain_sgd)), 4)
    assert torch.equal(run.learner.parameters, plain.learner.parameters)
    averaged = {name: 0.3 * weight for name, weight in plain.learner.weights.items()}
    assert_close(run.learner.weights, averaged)
    loss, _ = plain.learner.network.evaluate(averaged, plain.val)
    assert run.trail.rows[-1]["val_loss"] == pytest.approx(loss)
    assert (
        until(settings, 4, until(settings, 2).checkpoint()[0]).checkpoint()[0]
        == (run.checkpoint()[0])
    )


@pytest.mark.parametrize(
    ("hint", "text", "value"),
    [
        (int | float, "0.5", 0.5),
        (int | float, "2", 2),
        (None | float, "2", 2.0),
        (str | float, "1e-3", 0.001),
        (str | float, "auto", "auto"),
        (bool | float | None, "false", False),
        (float | tuple[float, float], "1,2", (1.0, 2.0)),
        (list[int], "1,2", [1, 2]),
        (Sequence[float], "1,2", (1.0, 2.0)),
        (tuple, "1,a", (1, "a")),
        (Any, "0.5", 0.5),
        (object, "relu", "relu"),
    ],
)
def test_text_from_the_command_line_becomes_what_the_field_holds(hint, text, value):
    cls = make_dataclass("Mine", [("knob", hint, None)], bases=(Side,), frozen=True, kw_only=True)
    assert repr(cls(knob=Typed(text)).knob) == repr(value)


@pytest.mark.parametrize("seeds", [np.arange(3), torch.arange(3), [np.int64(0), 1, 2], {0, 1, 2}])
def test_seeds_may_come_in_any_collection(seeds):
    assert repr(Study(name="s", arms=[Arm("a")], seeds=seeds).seeds) == "(0, 1, 2)"


def test_a_measure_may_name_its_values_after_the_parameters():
    def norms(model, train, val):
        return {name: weight.norm() for name, weight in model.named_parameters()}

    def odd(model, train, val):
        return {"a/../b": 1}

    run = until(replace(TINY, measures=[norms]), 1)
    assert run.trail.rows[-1]["norms/0.query"] == run.learner.weights["0.query"].norm()
    with pytest.raises(InputError, match=r"'a/\.\./b'"):
        until(replace(TINY, measures=[odd]), 1)


@dataclass(frozen=True, kw_only=True)
class Stopping(Regularizer):
    how: str

    def project(self, weight, context):
        if context.step == 4 and self.how == "exit":
            raise SystemExit(0)
        while context.step == 4:
            try:
                time.sleep(1000 * (self.how == "sleep"))
            except Exception:
                continue
        return weight


@pytest.mark.parametrize("how", ["exit", "sleep", "spin"])
def test_code_that_exits_or_never_returns_fails_with_its_line(how, monkeypatch):
    told = []
    monkeypatch.setenv(watchdog.PATIENCE, "0.02")
    monkeypatch.setattr(watchdog, "listeners", watchdog.Listeners(slow=told.append))
    with pytest.raises(InputError) as failure:
        until(replace(TINY, regularizer=Stopping(how=how)), 2)
    assert described(failure.value).startswith("test_own_readings.py, line ")
    assert isinstance(failure.value, watchdog.StuckError) == (how != "exit")
    assert told or how == "exit"


def test_a_hang_is_found_beside_an_idle_child_and_a_busy_child_counts_as_work(monkeypatch):
    monkeypatch.setenv(watchdog.PATIENCE, "1")
    busy = "import time\nwhile time.process_time() < 1.5: pass"
    with watchdog.watched():
        subprocess.run([sys.executable, "-c", busy], check=True)
    with subprocess.Popen(["sleep", "30"]) as idle:
        with pytest.raises(watchdog.StuckError), watchdog.watched():
            idle.wait()
        idle.kill()
