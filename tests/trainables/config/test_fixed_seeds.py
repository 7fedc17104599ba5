"""The split, the initial weights and the batch order can each be held fixed."""

from dataclasses import dataclass, replace
from itertools import combinations

import pytest
import torch

import groksweep
from groksweep import MLP, Arm, Epochs, InputError, Model, Task
from groksweep.trainables.loop.training import Run
from groksweep.trainables.record.progress import Stop
from tests.sweeping import swept
from tests.tiny import TINY, request_for, tiny_study

SOURCES = ("split", "weights", "batches")


@dataclass(frozen=True, kw_only=True)
class Drawn(Task):
    def split(self, seed):
        inputs = torch.randn(30, 4)
        labels = (inputs @ torch.randn(4) > 0).long()
        return (inputs[:20], labels[:20]), (inputs[20:], labels[20:])


@dataclass(frozen=True, kw_only=True)
class Fresh(Task):
    def fresh_batch(self, size, seed):
        teacher = torch.randn(4, generator=torch.Generator().manual_seed(seed))
        inputs = torch.randn(size, 4)
        return inputs, (inputs @ teacher > 0).long()


class Projected(torch.nn.Linear):
    def __init__(self):
        super().__init__(4, 2)
        self.projection = torch.randn(4, 4)  # no checkpoint has it

    def forward(self, inputs):
        return super().forward(inputs @ self.projection)


@dataclass(frozen=True, kw_only=True)
class RandomFeatures(Model):
    def build(self, task):
        return Projected()


OWN = replace(TINY, task=Drawn(), model=RandomFeatures(), label_noise=0.2)
SETTINGS = {"built in": TINY, "own": OWN, "fresh": replace(OWN, task=Fresh(), model=MLP())}


def trained(settings, seed):
    run = Run(settings, seed)
    run.advance(Stop(2))
    return run.checkpoint()[0].summary.weights_sha256


def fixed(settings, sources, seed=0):
    return settings.changed({f"seed_of_{source}": seed for source in sources})


@pytest.mark.parametrize("name", SETTINGS)
def test_with_all_three_fixed_every_seed_is_the_run_of_that_seed(name):
    settings = SETTINGS[name]
    assert trained(fixed(settings, SOURCES, seed=0), 5) == trained(settings, 0)


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize("held", list(combinations(SOURCES, 2)), ids="+".join)
def test_each_one_alone_makes_the_seeds_differ(name, held):
    settings = fixed(SETTINGS[name], held)
    assert trained(settings, 1) != trained(settings, 2)


@pytest.mark.parametrize("held", SOURCES)
def test_one_that_is_fixed_leaves_the_others_to_the_seed(held):
    def drawn(settings, seed):
        run = Run(settings, seed)
        return run.train.inputs, run.learner.parameters, run.epoch_order()

    for place, ours in enumerate(drawn(fixed(TINY, [held], seed=3), 1)):
        assert ours.equal(drawn(TINY, 3 if SOURCES[place] == held else 1)[place])


def test_a_snapshot_has_the_examples_and_the_model_that_were_trained(tmp_path):
    study = tiny_study(Arm("a"), base=fixed(OWN, ["split", "weights"], seed=7), horizon=Epochs(3))
    swept(tmp_path, study)
    results = groksweep.load(study, dir=tmp_path)
    snapshot = results.snapshot("a", 1)
    loss = torch.nn.functional.cross_entropy(
        snapshot.model(snapshot.train.inputs), snapshot.train.targets
    )
    logged = results.histories().query("seed == 1")["train_loss"].iloc[-1]
    assert loss.item() == pytest.approx(logged, rel=1e-5)


@pytest.mark.parametrize("source", ["split", "weights"])
def test_a_fork_cannot_change_what_came_before_it(source):
    fork = Arm("b", fork=groksweep.Fork("a", epoch=2), **{f"seed_of_{source}": 1})
    with pytest.raises(InputError, match=f"seed_of_{source}"):
        request_for(tiny_study(Arm("a"), fork))
