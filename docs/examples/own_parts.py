"""A task, a model, an optimizer and a measure of your own: an MLP composes permutations."""

from dataclasses import dataclass
from itertools import permutations, product

import torch
from torch import nn

from groksweep import Arm, Epochs, Model, Optimizer, Settings, Study, Task


@dataclass(frozen=True, kw_only=True)
class SymmetricGroup(Task):
    n: int = 4

    def examples(self):
        tokens = {element: token for token, element in enumerate(permutations(range(self.n)))}
        pairs = list(product(tokens, repeat=2))
        inputs = [(tokens[a], tokens[b]) for a, b in pairs]
        targets = [tokens[tuple(a[i] for i in b)] for a, b in pairs]
        return torch.tensor(inputs), torch.tensor(targets)


@dataclass(frozen=True, kw_only=True)
class MLP(Model):
    width: int = 64

    def build(self, task):
        return nn.Sequential(
            nn.Embedding(task.vocabulary, self.width),
            nn.Flatten(),
            nn.Linear(2 * self.width, 4 * self.width),
            nn.GELU(),
            nn.Linear(4 * self.width, task.vocabulary),
        )


@dataclass(frozen=True, kw_only=True)
class NAdam(Optimizer):
    def build(self, model, settings):
        decay = {"weight_decay": settings.weight_decay, "decoupled_weight_decay": True}
        return torch.optim.NAdam(model.parameters(), settings.lr, settings.betas, **decay)


def margin(model, train, val):
    best, second = model(val.inputs).topk(2).values.T
    return (best - second).mean()


STUDY = Study(
    name="own_parts",
    base=Settings(task=SymmetricGroup(train_fraction=0.8), model=MLP(), lr=0.01, measures=[margin]),
    arms=[Arm("adamw"), Arm("nadam", optimizer=NAdam())],
    seeds=range(3),
    horizon=Epochs(1_000),
)
