"""What the training loop needs of a task and of a model. Their fields are their settings."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple, get_args

import torch
from torch import Tensor, nn

from groksweep.trainables.kinds import CLASSIFICATION, Kind
from groksweep.trainables.numerics.kappa import measure_kappa
from groksweep.trainables.parts.part import Part
from groksweep.trainables.progress import Row

Weights = Mapping[str, Tensor]
Perturb = Callable[[Tensor, str], Tensor]
"""Changes the output (..., rows, width) of the named sublayer, as dropout does."""

Group = Literal["embed", "attn", "mlp", "unembed"]
GROUPS: tuple[Group, ...] = get_args(Group)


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
    inputs: Tensor  # (..., n, tokens)
    targets: Tensor  # (..., n), or (..., n, tokens)

    @property
    def size(self) -> int:
        return len(self.targets)

    def take(self, rows: Tensor | slice) -> "Examples":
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

    def split(self, seed: int) -> tuple[Examples, Examples]:
        """Return the training and the validation examples of a seed."""
        raise NotImplementedError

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
        """Name the files in the cache that `split` reads, for nodes that lack them."""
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

    def loss(self, weights: Weights, batch: Examples, perturb: Perturb = unchanged) -> Tensor:
        """Return the mean loss over the batch: one value per run, shape (...)."""
        raise NotImplementedError

    def evaluate(self, weights: Weights, examples: Examples) -> tuple[float, float]:
        """Return the mean loss and the accuracy, in bounded memory."""
        raise NotImplementedError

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
