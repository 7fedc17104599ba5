"""What the training loop needs of a task and of a model. Their fields are their settings."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple, get_args

import torch
from torch import Tensor, nn

from groksweep.trainables.numerics.kappa import measure_kappa
from groksweep.trainables.parts.part import Part
from groksweep.trainables.parts.scoring import USUAL, Scoring
from groksweep.trainables.record.kinds import CLASSIFICATION, Kind
from groksweep.trainables.record.progress import Row

Weights = Mapping[str, Tensor]
Perturb = Callable[[Tensor, str], Tensor]
"""Changes the output (..., rows, width) of the named sublayer, as dropout does."""

Group = Literal["embed", "attn", "mlp", "unembed"]
GROUPS: tuple[Group, ...] = get_args(Group)
EVALUATED_AT_ONCE = 2048


def unchanged(output: Tensor, sublayer: str) -> Tensor:
    return output


def by_name(flat: Tensor, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Tensor]:
    """View flat parameters (..., n) as a model's weights."""
    parts = flat.split([math.prod(shape) for shape in shapes.values()], dim=-1)
    return {
        name: part.view((*flat.shape[:-1], *shape))
        for (name, shape), part in zip(shapes.items(), parts, strict=True)
    }


class Examples(NamedTuple):
    inputs: Tensor  # (n, ...), and in a pack (runs, n, ...)
    targets: Tensor

    @property
    def size(self) -> int:
        return len(self.targets)

    @classmethod
    def joined(cls, batches: Iterable["Examples"]) -> "Examples":
        return cls(*map(torch.cat, zip(*batches, strict=True)))

    def take(self, rows: Tensor | slice | int) -> "Examples":
        return Examples(self.inputs[rows], self.targets[rows])

    def to(self, device: torch.device) -> "Examples":
        return Examples(self.inputs.to(device), self.targets.to(device))

    def batches(self, size: int) -> list["Examples"]:
        return [self.take(slice(start, start + size)) for start in range(0, self.size, size)]


@dataclass(frozen=True, kw_only=True)
class Dataset(Part):
    _kind: ClassVar[Kind] = CLASSIFICATION

    @property
    def vocabulary(self) -> int:
        raise NotImplementedError

    @property
    def size(self) -> int:
        """The examples in both splits."""
        raise NotImplementedError

    @property
    def train_size(self) -> int:
        """The examples in an epoch."""
        raise NotImplementedError

    def data_of(self, seed: int) -> tuple[Examples, Examples]:
        """Return the training and the validation examples of a seed."""
        raise NotImplementedError

    @property
    def _classes(self) -> int | None:
        """How many the targets have. None if they are floats."""
        return self.vocabulary

    @property
    def _has_fresh_batches(self) -> bool:
        return False

    def _prepare(self, seeds: Iterable[int]) -> None:
        """Make what the workers cannot make for these seeds, before the task is sent to them."""

    def _digest_of(self, seed: int) -> str:
        """Of a seed's examples, where the task's code and settings do not settle them."""
        return ""

    def monitored(self, train: Examples) -> Examples:
        """Pick the sample for `train_loss` and `train_accuracy`, and for validation at step 0."""
        return train

    def _examples_in(self, tokens: int) -> int:
        """How many examples make a trial of about this size."""
        return tokens

    def derived(self, row: Row) -> Row:
        """Return further measures for a row of history, from those that it has."""
        return {}

    def cached_files(self) -> tuple[str, ...]:
        """Name the files in the cache that `data_of` reads, for nodes that lack them."""
        return ()


@dataclass(frozen=True, kw_only=True)
class Architecture(Part):
    runs_per_gpu: ClassVar[int] = 4
    """By default, at most, unless they are fused. A small model leaves a GPU mostly idle."""

    def check(self, task: Dataset) -> None:
        """Refuse a task that the model cannot be trained on."""

    def network(self, task: Dataset, seed: int, device: torch.device) -> "Network":
        """A built-in architecture has no state, and so is its own."""
        assert isinstance(self, Network)
        return self


class Network:
    """A run's model, as functions of named weights."""

    @property
    def numerics_version(self) -> int:
        """Raise this when a change alters any bit of a run. A run that goes on then says so."""
        return 1

    @property
    def module(self) -> nn.Module | None:
        """The user's, if it is made of one."""
        return None

    @property
    def dtype(self) -> torch.dtype:
        """Of the weights."""
        return torch.float32

    def shapes(self, vocabulary: int) -> dict[str, tuple[int, ...]]:
        """Name every weight. A linear map is stored as (outputs, inputs)."""
        raise NotImplementedError

    def matrices(self) -> dict[str, Group]:
        """The matrices that κ and the regularizers see, each with its layer group."""
        raise NotImplementedError

    def initial_weights(self, vocabulary: int, seed: int) -> dict[str, Tensor]:
        """In the order of `shapes`."""
        raise NotImplementedError

    def outputs(self, weights: Weights, inputs: Tensor, perturb: Perturb = unchanged) -> Tensor:
        raise NotImplementedError

    def of_runs(self, untrained: Weights) -> "Network":
        """The same, for weights, inputs and `untrained` state with a leading axis of runs."""
        return self

    def loss(
        self,
        weights: Weights,
        batch: Examples,
        perturb: Perturb = unchanged,
        scoring: Scoring = USUAL,
    ) -> Tensor:
        """Return the mean loss over the batch: one value per run, shape (...)."""
        return scoring.loss(self.outputs(weights, batch.inputs, perturb), batch.targets)

    def evaluate(
        self, weights: Weights, examples: Examples, scoring: Scoring = USUAL
    ) -> tuple[float, float]:
        """Return the mean loss and the accuracy, in bounded memory."""
        loss, accuracy = self.scores(weights, examples, scoring).tolist()
        return loss, accuracy

    @torch.no_grad()
    def scores(self, weights: Weights, examples: Examples, scoring: Scoring = USUAL) -> Tensor:
        """Return each run's mean loss and accuracy: (..., 2). Without an accuracy, that is 0."""
        axis, size = scoring.axis, EVALUATED_AT_ONCE
        count = examples.targets.size(axis)
        while count > 1 and count % size == 1:  # on which `squeeze()` would fail
            size += 1
        totals = examples.targets.new_zeros(
            (*examples.targets.shape[:axis], 2), dtype=torch.float64
        )
        for inputs, targets in zip(*(part.split(size, axis) for part in examples), strict=True):
            outputs = self.outputs(weights, inputs)
            totals[..., 0] += targets.size(axis) * scoring.loss(outputs, targets).double()
            if scoring.has_accuracy:
                totals[..., 1] += scoring.hits(outputs, targets)
        return totals / count

    def untrained_state(self) -> dict[str, Tensor]:
        """What counts among the weights but gets no gradient, such as running statistics."""
        return {}

    def load_untrained_state(self, state: Weights) -> None:
        pass

    def as_module(self, weights: Weights) -> nn.Module:
        """Return a new module, in evaluation mode, that shares its memory with `weights`."""
        raise NotImplementedError

    def kappa(self, weights: Weights) -> dict[str, float]:
        return measure_kappa(weights, self.matrices())
