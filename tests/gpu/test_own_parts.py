"""Code that a pack could get wrong. It must take the way named, and match its runs alone."""

import random
from dataclasses import dataclass

import pytest
import torch
from torch import nn

from groksweep.trainables.loop.training import Run
from groksweep.trainables.models.own_model import Model
from groksweep.trainables.optimizers.own_optimizer import Optimizer
from groksweep.trainables.packs.packs import Packs
from groksweep.trainables.packs.trial import way_of
from groksweep.trainables.progress import Stop
from groksweep.trainables.regularizers.hooks import Regularizer
from tests.gpu.comparing import EXACT, assert_matches_alone_and_resumes

part = dataclass(frozen=True, kw_only=True)


class Counting(nn.Module):
    calls = 0

    def forward(self, rows):
        self.calls += self.training
        return rows * (1 + 0.1 * self.calls)


LAYERS = {"dropout": nn.Dropout, "norm": lambda: nn.BatchNorm1d(8), "counting": Counting}
LAYERS["none"] = nn.Identity


@part
class Network(Model):
    layer: str

    def build(self, task):
        first = nn.Embedding(task.vocabulary, 4), nn.Flatten()
        return nn.Sequential(*first, LAYERS[self.layer](), nn.Linear(8, task.vocabulary))


@part
class Adafactor(Optimizer):
    def build(self, model, settings):
        return torch.optim.Adafactor(model.parameters(), settings.lr)


@part
class SignMomentum(Optimizer):
    def update(self, weight, gradient, context):
        kept = context.state["kept"] = 0.9 * context.state.get("kept", gradient) + gradient
        return weight - context.lr * torch.tanh(100 * kept)


@part
class Ramp(Regularizer):
    def penalty(self, weight, context):
        return 1e-3 * context.step * weight.square().sum()


@part
class Late(Regularizer):
    """A trial ends before step 9, and so cannot see it act."""

    def penalty(self, weight, context):
        return weight.square().sum() * (0.1 if context.step >= 9 else 0)


@part
class Once(Regularizer):
    def project(self, weight, context):
        return weight / 2 if context.step in {9} else weight


@part
class Noisy(Regularizer):
    def perturb_weight(self, weight, context):
        return weight + 0.1 * context.normal(weight)


@part
class Jittery(Regularizer):
    def transform_gradient(self, gradient, context):
        return gradient * (1 + random.random())


@part
class Talkative(Regularizer):
    def penalty(self, weight, context):
        print(context.name)
        return weight.square().sum()


def top_two(outputs, targets):
    return (outputs.topk(2).indices == targets[:, None]).any(dim=1)


def by_numpy(outputs, targets):
    return torch.as_tensor(outputs.cpu().numpy().argmax(1) == targets.cpu().numpy())


def smoothed(outputs, targets):
    return nn.functional.cross_entropy(outputs, targets, label_smoothing=0.1)


CASES = {
    "BatchNorm": ({"model": Network(layer="norm"), "batch_size": 12}, "step", ""),
    "dropout": ({"model": Network(layer="dropout")}, "nothing", "global generator"),
    "a module's own state": ({"model": Network(layer="counting")}, "nothing", ""),
    "Adafactor": ({"optimizer": Adafactor(), "model": Network(layer="none")}, "pass", "builds a"),
    "an update": ({"optimizer": SignMomentum()}, "step", ""),
    "arithmetic on the step": ({"regularizer": Ramp()}, "step", ""),
    "a branch on the step": ({"regularizer": Late()}, "pass", "branches on"),
    "a set of steps": ({"regularizer": Once()}, "pass", "in a set"),
    "the context's draws": ({"regularizer": Noisy()}, "step", ""),
    "Python's draws": ({"regularizer": Jittery()}, "pass", "global generator"),
    "printing": ({"regularizer": Talkative()}, "pass", "prints"),
    "a loss and an accuracy": ({"loss": smoothed, "accuracy": top_two}, "step", ""),
    "an accuracy in NumPy": ({"accuracy": by_numpy}, "step", "storage"),
}


RARER = ("a set of steps", "Python's draws", "printing", "an update", "a loss and an accuracy")


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=[pytest.mark.long] * (case in RARER)) for case in CASES]
)
def test_it_gives_the_results_of_runs_alone(gpu, in_float64, case):
    changes, shares, reason = CASES[case]
    way = way_of(settings := EXACT.changed(changes | {"eps": 1e-4}), gpu)
    assert (way.shares, reason in way.reason) == (shares, True), way.reason
    assert_matches_alone_and_resumes(settings, gpu)


@pytest.mark.parametrize("case", ["BatchNorm", "the context's draws", "Adafactor"])
def test_so_it_does_in_a_pack_on_a_cpu(in_float64, case):
    settings = EXACT.changed(CASES[case][0] | {"eps": 1e-4})
    assert assert_matches_alone_and_resumes(settings, "cpu").live


def test_a_measure_that_fails_takes_only_its_own_run_out_of_the_pack(gpu):
    def touchy(model, train, val):
        return 1 / (int(train.targets[:4].sum()) != unlucky)

    unlucky = int(EXACT.data_of(1)[0].targets[:4].sum())
    settings = EXACT.changed({"measures": [touchy]})
    runs = [Run(settings, seed, device=gpu, is_for_a_pack=True) for seed in range(3)]
    (packs := Packs(3)).advance(dict.fromkeys(runs, Stop(2)))
    assert {run.seed: type(error) for run, error in packs.failures.items()} == {
        1: ZeroDivisionError
    }
    packs.failures.clear()
    packs.advance(dict.fromkeys(runs[::2], Stop(2)))
    assert [run.progress.epoch for run in runs] == [2, 0, 2]
