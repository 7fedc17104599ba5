"""A run's model at one step, rebuilt from stored weights and the code that made it."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import torch
from torch import nn

from groksweep.trainables.config.run_settings import RunSettings
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.errors import InputError, located
from groksweep.trainables.loop.learner import Learner
from groksweep.trainables.own_loop.handed import weights_of
from groksweep.trainables.own_loop.settings import LoopSettings
from groksweep.trainables.parts.interfaces import Architecture, Dataset, Examples, Weights
from groksweep.trainables.tasks.task import noisy_data

SNAPSHOT_SETTINGS = ("label_noise", "seed_of_split", "seed_of_weights")
"""What rebuilds a run's examples and its model, beside the task and the architecture."""


@dataclass(frozen=True)
class Snapshot:
    """A run after `step` optimizer steps: its `model`, and its `train` and `val` examples."""

    task: Dataset
    architecture: Architecture
    seed: int
    step: int
    weights: Weights = field(repr=False)
    label_noise: float = 0.0
    seed_of_split: int | None = None
    seed_of_weights: int | None = None

    @cached_property
    def model(self) -> nn.Module:
        """On the CPU, in evaluation mode."""
        seed = self.seed if self.seed_of_weights is None else self.seed_of_weights
        network = self.architecture.network(self.task, seed, torch.device("cpu"))
        # A file gives its tensors in any order.
        names = [*network.shapes(self.task.vocabulary), *sorted(self.weights)]
        return network.as_module({name: self.weights[name] for name in names})

    @property
    def train(self) -> Examples:
        """`inputs` and `targets`, as they were trained on."""
        return self._split[0]

    @property
    def val(self) -> Examples:
        return self._split[1]

    @cached_property
    def _split(self) -> tuple[Examples, Examples]:
        seed = self.seed if self.seed_of_split is None else self.seed_of_split
        return noisy_data(self.task, seed, self.label_noise)


class _LoopSnapshot(Snapshot):
    """It has no task, and has the `train` and `val` that the loop hands to `run.steps`, if any."""

    _handed: Callable[[str], Any]

    def __init__(self, maker: "_OfLoop", seed: int, step: int, weights: Weights) -> None:
        vars(self).update(task=None, architecture=None, seed=seed, step=step, weights=weights)
        vars(self)["_handed"] = partial(maker.handed, seed)

    @cached_property
    def model(self) -> Any:
        if not isinstance(built := self._handed("model"), nn.Module):
            return self.weights["weight"]
        model = copy.deepcopy(built).cpu()
        model.load_state_dict(self.weights, strict=False)
        return model.eval()

    @property
    def train(self) -> Any:
        return self._handed("train")

    @property
    def val(self) -> Any:
        return self._handed("val")


class _OfLoop:
    """The function builds a seed's model and data once, for all its snapshots."""

    def __init__(self, settings: LoopSettings) -> None:
        self._settings = settings
        self._by_seed: dict[int, dict[str, Any]] = {}

    def __call__(self, seed: int, step: int, weights: Weights) -> Snapshot:
        return _LoopSnapshot(self, seed, step, weights)

    def handed(self, seed: int, name: str) -> Any:
        if seed not in self._by_seed:
            self._by_seed[seed] = self._settings.handed_over(seed)
        if self._by_seed[seed].get(name) is None:
            raise InputError(
                f"{located(self._settings.train)} has no {name} to give a snapshot. Hand it "
                f"over, as in run.steps({name}=...)."
            )
        return self._by_seed[seed][name]


SnapshotMaker = Callable[[int, int, Weights], Snapshot]
"""Takes the seed, the step and the weights."""


def snapshot_maker(settings: RunSettings) -> SnapshotMaker:
    if isinstance(settings, LoopSettings):
        return _OfLoop(settings)
    assert isinstance(settings, Settings)
    others = {name: getattr(settings, name) for name in SNAPSHOT_SETTINGS}
    return partial(Snapshot, settings.task, settings.model, **others)


def initial_weights(settings: RunSettings, seed: int) -> Weights:
    if isinstance(settings, LoopSettings):
        return weights_of(_OfLoop(settings).handed(seed, "model"))
    assert isinstance(settings, Settings)
    return Learner(settings, seed, torch.device("cpu")).weights
