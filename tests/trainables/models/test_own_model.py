"""A user's module trains as it does in plain torch, however it reaches its parameters."""

import copy
import warnings
from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import parametrizations
from torch.utils.checkpoint import checkpoint

from groksweep import SGD, InputError, Model, Settings, Task
from groksweep.trainables.loop.learner import Learner
from groksweep.trainables.loop.training import Run
from groksweep.trainables.numerics.random_streams import globally_seeded, stream_seed
from groksweep.trainables.packs.trial import fusion_mode_of
from groksweep.trainables.record.progress import Stop

WIDTH, CPU = 3, torch.device("cpu")


class Sliced(nn.Module):
    def __init__(self):
        super().__init__()
        self.matrices = nn.ParameterList(torch.randn(WIDTH, WIDTH) / 2 for _ in range(3))

    def forward(self, x):
        x = x @ self.matrices[0]
        for matrix in self.matrices[1:]:
            x = x @ matrix
        return x


class Copied(nn.Module):
    def __init__(self):
        super().__init__()
        self.named = nn.ParameterDict({"gain": torch.ones(WIDTH), "shift": torch.randn(WIDTH)})
        self.layers = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH))

    def forward(self, x):
        named, teacher = self.named.copy(), copy.deepcopy(self.layers[0]).requires_grad_(False)
        return self.layers[1:](self.layers[:1](x) + teacher(x)) * named["gain"] + named["shift"]


class Held(nn.Linear):
    """It reaches its parameters through a list, a view and a detached alias."""

    def __init__(self):
        super().__init__(WIDTH, WIDTH)
        self.held, self.transposed, self.alias = [self.bias], self.weight.T, self.bias.detach()

    def forward(self, x):
        return x @ self.transposed + self.held[0] * self.alias


class Tied(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, WIDTH))
        self[2].weight = self[0].weight


class Masked(nn.Linear):
    def __init__(self):
        super().__init__(WIDTH, WIDTH)
        self.weight.register_hook(lambda gradient: gradient.tril())


class Clipped(nn.Linear):
    def __init__(self):
        super().__init__(WIDTH, WIDTH)

    def forward(self, x):
        self.weight.data = self.weight.data.clamp(-0.3, 0.3)
        return super().forward(x)


class Recomputed(nn.Linear):
    def __init__(self):
        super().__init__(WIDTH, WIDTH)

    def forward(self, x):
        return checkpoint(lambda x: nn.Linear.forward(self, x).sin(), x, use_reentrant=False)


class Recurrent(nn.Module):
    def __init__(self, cell):
        super().__init__()
        self.cell = cell(1, WIDTH, batch_first=True)

    def forward(self, x):
        return self.cell(x.unsqueeze(-1))[0][:, -1]


class Looked(nn.Embedding):
    def __init__(self):
        super().__init__(2, WIDTH, sparse=True, max_norm=1.0)

    def forward(self, x):
        return x + super().forward((x[:, 0] > 0).long())


def hooked_weight_norm():
    with warnings.catch_warnings(action="ignore"):
        return nn.utils.weight_norm(nn.Linear(WIDTH, WIDTH))


BLOCKS = {
    **{block.__name__: block for block in (Sliced, Copied, Held, Tied, Masked, Clipped)},
    **{block.__name__: block for block in (Recomputed, Looked, hooked_weight_norm)},
    "lstm": lambda: Recurrent(nn.LSTM),
    "gru": lambda: Recurrent(nn.GRU),
    "batch_norm": lambda: nn.BatchNorm1d(WIDTH),
    "weight_norm": lambda: parametrizations.weight_norm(nn.Linear(WIDTH, WIDTH)),
    "spectral_norm": lambda: parametrizations.spectral_norm(nn.Linear(WIDTH, WIDTH)),
    "orthogonal": lambda: parametrizations.orthogonal(nn.Linear(WIDTH, WIDTH)),
}


@dataclass(frozen=True, kw_only=True)
class Mirror(Task):
    def examples(self):
        x = torch.randn(24, WIDTH)
        return x, x.flip(-1)


@dataclass(frozen=True, kw_only=True)
class Stacked(Model):
    blocks: tuple[str, ...] = ()

    def build(self, task):
        return nn.Sequential(*(BLOCKS[name]() for name in self.blocks))


def settings_of(model, **changes):
    base = Settings(task=Mirror(), model=model, loss="mse", optimizer=SGD(), weight_decay=0)
    return base.changed({"lr": 0.05, "momentum": 0.0} | changes)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(sorted(BLOCKS)), min_size=1, max_size=4))
@example(sorted(BLOCKS))
def test_it_trains_as_in_plain_torch(blocks):
    ours = settings_of(Stacked(blocks=tuple(blocks)))
    learner, (batch, val) = Learner(ours, 3, CPU), ours.data_of(3)
    with globally_seeded(stream_seed(3, "init")):
        module = ours.model.build(ours.task)
    optimizer = torch.optim.SGD(module.parameters(), lr=ours.lr)
    for _ in range(4):
        optimizer.zero_grad()
        (loss := F.mse_loss(module(batch.inputs), batch.targets)).backward()
        optimizer.step()
        torch.testing.assert_close(learner.step(batch, ours.lr), loss.detach())
    for name, parameter in module.named_parameters():
        torch.testing.assert_close(learner.weights[name], parameter.detach(), msg=name)
    with torch.no_grad():
        copied, outputs = learner.network.as_module(learner.weights), module.eval()(val.inputs)
        torch.testing.assert_close(copied(val.inputs), outputs)
    assert learner.evaluate(val)[0] == pytest.approx(float(F.mse_loss(outputs, val.targets)), 1e-5)


@pytest.mark.parametrize("block", ["Sliced", "Held", "Clipped", "lstm", "hooked_weight_norm"])
def test_it_resumes_to_the_bit(block):
    ours = settings_of(Stacked(blocks=(block,)))
    (whole := Run(ours, 0)).advance(Stop(4))
    (half := Run(ours, 0)).advance(Stop(2))
    checkpoint = half.checkpoint()[0]
    assert checkpoint.summary.unsaved is None
    (resumed := Run(ours, 0, resume=checkpoint)).advance(Stop(4))
    assert resumed.checkpoint()[0].summary == whole.checkpoint()[0].summary


@pytest.mark.parametrize(
    ("block", "shares"),
    [("Tied", "step"), ("Sliced", "nothing"), ("Held", "nothing"), ("Masked", "nothing")],
)
def test_a_pack_takes_only_modules_that_it_trains_alike(block, shares):
    assert fusion_mode_of(settings_of(Stacked(blocks=(block,)))).shares == shares


def test_a_pack_that_would_leave_one_number_untrained_is_not_used():
    class Gated(nn.Sequential):
        def __init__(self):
            super().__init__(nn.Linear(WIDTH, 200), nn.Linear(200, WIDTH))
            self[0].gates = nn.ParameterList([torch.zeros(()), torch.zeros(())])

        def forward(self, x):
            return super().forward(x) + 0.01 * sum(self[0].gates[1:])

    class WithGate(Model):
        def build(self, task):
            return Gated()

    way = fusion_mode_of(settings_of(WithGate()))
    assert way.shares == "nothing"


class Built(Model):
    def build(self, task):
        return self.module()


def test_parameters_that_share_memory_are_refused_by_name():
    class Shared(Built):
        def module(self):
            layers = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH))
            layers[1].weight = nn.Parameter(layers[0].weight.T)
            return layers

    class Halves(Built):
        def module(self):
            layers = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH))
            halves = torch.randn(WIDTH, 2 * WIDTH).chunk(2, dim=1)
            layers[0].weight, layers[1].weight = map(nn.Parameter, halves)
            return layers

    with pytest.raises(InputError, match=r"0\.weight and 1\.weight share their memory"):
        Learner(settings_of(Shared()), 0, CPU)
    assert Learner(settings_of(Halves()), 0, CPU).parameters.numel() == 2 * WIDTH * (WIDTH + 1)


def test_a_parameter_that_is_unfrozen_later_is_refused_by_name():
    class Thawing(Built):
        def module(self):
            layer = nn.Linear(WIDTH, WIDTH)
            layer.bias.requires_grad_(False)
            layer.register_forward_pre_hook(lambda layer, x: layer.requires_grad_() and None)
            return layer

    with pytest.raises(InputError, match="unfreezes its parameter bias"):
        Run(settings_of(Thawing()), 0).advance(Stop(1))
