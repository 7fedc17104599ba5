"""A user's code, apart from the tests: without cloudpickle, all its globals count as its state."""

import random
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from groksweep.trainables.models.own_model import Model
from groksweep.trainables.optimizers.own_optimizer import Optimizer
from groksweep.trainables.regularizers.hooks import Regularizer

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


@part
class Whitened(Optimizer):
    """Rounding decides the directions in which a gradient has no rank, and this steps in all."""

    def update(self, weight, gradient, context):
        if gradient.dim() == 2:
            left, _, right = torch.linalg.svd(gradient, full_matrices=False)
            gradient = left @ right
        return weight - context.lr * gradient.sign()


class _OnlyOnAGpu(nn.Linear):
    def forward(self, tokens):
        return super().forward(tokens.to("cuda", self.weight.dtype))


@part
class OnlyOnAGpu(Model):
    def build(self, task):
        return _OnlyOnAGpu(2, task.vocabulary)


@part
class Diarist(Regularizer):
    def project(self, weight, context):
        Path("diary.txt").write_text(str(context.step))
        return weight


class _Recurrent(nn.Module):
    def __init__(self, vocabulary):
        super().__init__()
        self.embed, self.unembed = nn.Embedding(vocabulary, 16), nn.Linear(32, vocabulary)
        self.lstm = nn.LSTM(16, 32, batch_first=True)

    def forward(self, tokens):
        return self.unembed(self.lstm(self.embed(tokens))[0][:, -1])


@part
class Recurrent(Model):
    def build(self, task):
        return _Recurrent(task.vocabulary)


def drawing_loop(run):
    model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Linear(4, 4)).to(run.device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    average = torch.zeros((), device=run.device)
    for _ in run.steps(model=model, optimizer=optimizer, average=average):
        inputs = torch.randn(16, 4, device=run.device)
        optimizer.zero_grad()
        (loss := (model(inputs) - inputs).square().mean()).backward()
        optimizer.step()
        run.log(loss=average.lerp_(loss.detach(), 0.5), is_on_the_gpu=inputs.is_cuda)
