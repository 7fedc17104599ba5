import random
from collections import deque
from dataclasses import dataclass, make_dataclass, replace
from functools import cached_property

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from groksweep import Dropout, InputError, LinearSRIP, Model, Optimizer, Settings, Task
from groksweep.trainables.loop.training import Run
from groksweep.trainables.numerics.random_streams import generator
from groksweep.trainables.probe.first_step import first_step
from groksweep.trainables.record.progress import Stop
from tests.plain_forward import plain_logits
from tests.tiny import TINY

CPU = torch.device("cpu")


@dataclass(frozen=True, kw_only=True)
class Parity(Task):
    bits: int = 5

    def examples(self):
        inputs = np.random.randint(2, size=(40, self.bits))
        return inputs.astype("float32"), inputs.sum(axis=1) % 2


@dataclass(frozen=True, kw_only=True)
class Plain(Model):
    def build(self, task):
        layers = nn.Embedding(task.vocabulary, 6), nn.Flatten(), nn.Linear(12, 9), nn.Tanh()
        return nn.Sequential(*layers, nn.Linear(9, task.vocabulary))


class Awkward(nn.Module):
    """Has tied and frozen weights, running statistics, a buffer that is replaced, and draws."""

    def __init__(self, vocabulary):
        super().__init__()
        self.embed, self.out = nn.Embedding(vocabulary, 6), nn.Linear(6, vocabulary)
        self.out.weight = self.embed.weight
        self.frozen = nn.Parameter(torch.randn(6, 6), requires_grad=False)
        self.attn, self.norm = nn.GRU(6, 6, batch_first=True), nn.BatchNorm1d(6)
        self.register_buffer("average", None)

    def forward(self, tokens):
        hidden = self.norm(self.attn(self.embed(tokens))[0][:, -1] @ self.frozen)
        if self.training:
            mean = hidden.mean(dim=0).detach()
            self.average = mean if self.average is None else 0.5 * (self.average + mean)
            hidden = (
                F.dropout(hidden, 0.2) + self.average + 0.01 * (random.random() + np.random.rand())
            )
        return self.out(hidden)


@dataclass(frozen=True, kw_only=True)
class AwkwardModel(Model):
    layers: int = 1
    sizes: tuple = (1, 2)

    @cached_property
    def kind(self):
        return Awkward

    def build(self, task):
        return self.kind(task.vocabulary)


class Homemade(torch.optim.Optimizer):
    """Keeps what `state_dict` would lose or round, and assigns to `.data`."""

    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr})
        self.calls = 0

    def step(self):
        self.calls += 1
        self.state["k"] = k = (self.state["k"] or 0) + 1
        for p in (p for p in self.param_groups[0]["params"] if p.grad is not None):
            recent = self.state[p].setdefault("recent", deque(maxlen=2))
            recent.append(p.grad.double() / 3)
            p.data = p.data - (self.param_groups[0]["lr"] / self.calls / k * sum(recent)).float()


@dataclass(frozen=True, kw_only=True)
class Chosen(Optimizer):
    kind: str = "SGD"

    def build(self, model, settings):
        cls = Homemade if self.kind == "homemade" else getattr(torch.optim, self.kind)
        return cls(model.parameters(), lr=settings.lr)


def sharpness(model, train, val):
    F.cross_entropy(model(train.inputs), train.targets).backward()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.zero_()  # careless, and harmless
    return {"noise": torch.rand(()), "val": len(val.targets)}


def until(settings, epoch, resume=None):
    run = Run(settings, seed=1, resume=resume)
    run.advance(Stop(epoch))
    return run


@pytest.mark.parametrize("model", [TINY.model, AwkwardModel()], ids=["built-in", "own"])
@pytest.mark.parametrize("kind", [None, "Adam", "NAdam", "Adafactor", "homemade"])
def test_own_parts_resume_to_the_bit(model, kind):
    optimizer = kind and Chosen(kind=kind)
    settings = replace(TINY, model=model, optimizer=optimizer, measures=[sharpness], lr=0.01)
    whole, trail = until(settings, 4).checkpoint()
    half, first = until(settings, 2).checkpoint()
    random.random(), np.random.rand(), torch.rand(1)
    end, last = until(settings, 4, half).checkpoint()
    assert (end, first.rows + last.rows) == (whole, trail.rows)
    assert half.summary.weights_sha256 != whole.summary.weights_sha256
    assert end.summary.unsaved is None


def test_an_own_module_and_optimizer_train_as_in_a_plain_loop():
    regularizer = LinearSRIP(strength=0.1, layers=("mlp",))
    parts = {"model": Plain(), "optimizer": Chosen(kind="RMSprop"), "regularizer": regularizer}
    settings = replace(TINY, **parts, schedule="cosine")
    start, run = Run(settings, seed=1), until(settings, 3)
    assert settings.matrices == {"0.weight": "embed", "2.weight": "mlp", "4.weight": "unembed"}

    module = Plain().build(settings.task)
    module.load_state_dict(start.learner.weights)
    optimizer = torch.optim.RMSprop(module.parameters(), lr=1e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=9)
    for epoch in (1, 2, 3):
        for rows in torch.randperm(24, generator=generator(1, "order", epoch)).split(10):
            penalty = (module[2].weight @ module[2].weight.T - torch.eye(9)).square().sum()
            loss = F.cross_entropy(module(run.train.inputs[rows]), run.train.targets[rows])
            optimizer.zero_grad()
            (loss + 0.1 * penalty).backward()
            optimizer.step()
            schedule.step()
    assert_close(run.learner.weights, dict(module.state_dict()))


def test_a_measure_is_logged_and_leaves_the_training_alone():
    measured, plain = until(replace(TINY, measures=[sharpness]), 3), until(TINY, 3)
    assert torch.equal(measured.learner.parameters, plain.learner.parameters)
    assert [row["sharpness/val"] for row in measured.trail.rows] == [25] * 4


def test_a_built_in_model_as_a_module_computes_the_same_and_takes_torch_func():
    learner = until(TINY, 2).learner
    module, inputs = learner.network.as_module(learner.weights), TINY.task.examples().inputs
    assert dict(module.named_parameters()).keys() == learner.weights.keys()
    assert_close(module(inputs), plain_logits(TINY.model, learner.weights, inputs))
    silenced = torch.func.functional_call(module, {"unembed": 0 * module.unembed}, (inputs,))
    assert not silenced.any()


def test_an_own_task_is_the_same_every_time_and_may_have_any_inputs():
    @dataclass(frozen=True, kw_only=True)
    class Linear(Model):
        def build(self, task):
            return nn.Linear(task.bits, 2)

        def loss(self, logits, targets):
            return (logits - F.one_hot(targets, 2)).square().mean()

    assert Parity().examples_sha256 == Parity(train_fraction=0.2).examples_sha256
    run = until(Settings(task=Parity(), model=Linear()), 2)
    weights, val = run.learner.weights, run.val
    squared = (
        F.linear(val.inputs, weights["weight"], weights["bias"]) - F.one_hot(val.targets)
    ) ** 2
    assert run.trail.rows[-1]["val_loss"] == pytest.approx(float(squared.mean()))


def test_own_parts_are_named_among_the_settings_and_in_the_run_id():
    settings = TINY.changed({"model": Plain(), "optimizer": Chosen(), "kind": "Adam"})
    assert {
        "model": "plain",
        "optimizer": "chosen",
        "kind": "Adam",
    }.items() <= settings.flat().items()
    others = [TINY, replace(TINY, model=Plain()), replace(TINY, model=AwkwardModel()), settings]
    assert len({one.run_id("arm", 0) for one in others}) == 4


def model_of(module):
    class Given(Model):
        def build(self, task):
            return module

    return Given()


def task_of(*examples):
    class Given(Task):
        def examples(self):
            return examples

    return Given()


def with_field(base, name):
    methods = {"examples": lambda self: None, "build": lambda self, model, settings: None}
    return make_dataclass("Mine", [(name, int, 3)], bases=(base,), namespace=methods, frozen=True)()


def kappa(model, train, val):
    return 1


def several(model, train, val):
    return torch.ones(3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            lambda: {"model": type("Empty", (Model,), {})()},
            r"Empty must define build\(self, task\)",
        ),
        (lambda: {"model": model_of(None)}, r"line \d+: Given.build must return an nn.Module"),
        (lambda: {"model": model_of(nn.ReLU())}, "must give parameters to train"),
        (lambda: {"model": model_of(nn.LazyLinear(8))}, "lazy layers"),
        (lambda: {"model": model_of(nn.Embedding(8, 8))}, r"returns shape \(10, 2, 8\)"),
        (lambda: {"model": Plain(), "regularizer": Dropout()}, "would do nothing to Plain"),
        (lambda: {"task": Parity()}, "a Model of your own"),
        (lambda: {"task": task_of([[1, 2]] * 4, [1, 2])}, r"inputs \(4, 2\) and targets \(2,\)"),
        (lambda: {"task": task_of([[1, 2]] * 2, [-1, 1])}, "whole numbers from 0 up"),
        (lambda: {"task": task_of("ab")}, "must return two tensors"),
        (lambda: {"optimizer": torch.optim.SGD}, "must be an instance of Optimizer"),
        (lambda: {"measures": [lambda *_: 1]}, "Write it as def name"),
        (lambda: {"task": with_field(Task, "size")}, "Mine.size is the number of examples"),
        (lambda: {"optimizer": with_field(Optimizer, "lr")}, "take it from `settings`"),
        (lambda: {"measures": [kappa]}, "Another measure is called kappa"),
        (lambda: {"measures": [several]}, "several must return a number or a dict"),
    ],
)
def test_a_mistake_is_named(changes, message):
    with pytest.raises(InputError, match=message):
        first_step(replace(TINY, **changes()), CPU)
