"""What a task is: examples that are split at random, split by the user, or drawn anew."""

import copy
import hashlib
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import torch
from torch import Tensor

from groksweep.trainables.errors import InputError, located
from groksweep.trainables.numerics.determinism import repeatable
from groksweep.trainables.numerics.random_streams import (
    generator,
    globally_seeded,
    seed_global_generators,
    stream_seed,
)
from groksweep.trainables.parts.fields import Bounds
from groksweep.trainables.parts.interfaces import Dataset, Examples
from groksweep.trainables.parts.part import is_built_in

MAX_EXAMPLE_BYTES = 256 << 20
_DRAWN_EXAMPLES = 1024

Pair = tuple[Tensor, Tensor]
"""Inputs (n, ...), and their targets: classes (n,), tokens (n, k), or floats (n, ...)."""


class _Splits:
    """Those that were made so far. They travel with the task, each distinct tensor once."""

    def __init__(self) -> None:
        self.digests: dict[int, list[str]] = {}
        self.tensors: dict[str, Tensor] = {}


@dataclass(frozen=True, kw_only=True)
class Task(Dataset):
    """Subclass this as a frozen dataclass whose fields are the settings.

    Define `examples`, `split` or `fresh_batch`. The last may stand beside either of the others.
    """

    train_fraction: Annotated[float, Bounds(above=0, below=1)] = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        is_defined = self._defines("split") or self._has_fresh_batches
        self._require_definition(Task, *(() if is_defined else ("examples",)))
        self._refuse_fields(["size"], "is the number of examples. Rename the field.")
        if self._has_own_split:
            self.data_of(0)
        elif not 0 < self.train_size < self.size:
            raise InputError(
                f"train_fraction={self.train_fraction} puts {self.train_size} of the {self.size} "
                "examples in the training set. Choose it so that neither split is empty."
            )

    def examples(self) -> Pair:
        """Return every input and its target. Classes and tokens count from 0.

        The built-in Transformer reads pairs of tokens (n, 2), and adds "=" itself.
        """
        raise NotImplementedError

    def split(self, seed: int) -> tuple[Pair, Pair]:
        """Return a seed's training and validation examples. The global generators are seeded."""
        if not self._defines("examples"):
            return self.fresh_batch(_DRAWN_EXAMPLES, seed), self.fresh_batch(_DRAWN_EXAMPLES, seed)
        examples = self._table
        order = torch.randperm(examples.size, generator=generator(seed, "split"))
        size = self._share_of(examples.size)
        return examples.take(order[:size]), examples.take(order[size:])

    def fresh_batch(self, size: int, seed: int) -> Pair:
        """Return one step's examples. The global generators are seeded by the seed and the step."""
        raise NotImplementedError

    def data_of(self, seed: int) -> tuple[Examples, Examples]:
        if not self._has_own_split:
            train, val = self.split(seed)
            return Examples(*train), Examples(*val)
        tensors = [self._splits.tensors[digest].clone() for digest in self._digests_of(seed)]
        return Examples(*tensors[:2]), Examples(*tensors[2:])

    @property
    def vocabulary(self) -> int:
        """The tokens and classes, then "=" as the last token."""
        return 2 + max(largest_token(part) for examples in self._known for part in examples)

    @property
    def size(self) -> int:
        return sum(examples.size for examples in self._known)

    @property
    def train_size(self) -> int:
        return self._known[0].size if self._has_own_split else self._share_of(self.size)

    @property
    def has_two_tokens(self) -> bool:
        return all(
            inputs.shape[1:] == (2,) and inputs.dtype == torch.long and bool(inputs.min() >= 0)
            for inputs, _ in self._known
        )

    @property
    def examples_sha256(self) -> str:
        return _sha256(part for examples in self._known for part in examples)

    @property
    def _classes(self) -> int | None:
        targets = [examples.targets for examples in self._known]
        return None if targets[0].is_floating_point() else 1 + max(map(largest_token, targets))

    @property
    def _has_fresh_batches(self) -> bool:
        return self._defines("fresh_batch")

    @property
    def _has_own_split(self) -> bool:
        return self._defines("split") or not self._defines("examples")

    @cached_property
    def _unused_fields(self) -> Collection[str]:
        if self._has_own_split:
            with suppress(Exception):
                without = self._made(0, train_fraction=None)
                if list(map(_digest, without)) == self._digests_of(0):
                    return ("train_fraction",)
        return ()

    def _prepare(self, seeds: Iterable[int]) -> None:
        for seed in seeds:
            self._digest_of(seed)

    def _digest_of(self, seed: int) -> str:
        if is_built_in(self) or not self._has_own_split:
            return ""
        return hashlib.sha256("".join(self._digests_of(seed)).encode()).hexdigest()[:16]

    def _defines(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Task, method)

    def _share_of(self, examples: int) -> int:
        return int(round(self.train_fraction * examples, 6))  # which keeps 0.29 × 100 at 29

    @property
    def _known(self) -> list[Examples]:
        """What the sizes are learned from: all examples, or else those of seed 0."""
        if not self._has_own_split:
            return [self._table]
        tensors = [self._splits.tensors[digest] for digest in self._digests_of(0)]
        return [Examples(*tensors[:2]), Examples(*tensors[2:])]

    @cached_property
    def _table(self) -> Examples:
        """Made once, and sent to the workers with the task: they may not have its files."""
        with globally_seeded(stream_seed(0, "examples")):
            return checked(self.examples(), self.examples)

    @cached_property
    def _splits(self) -> _Splits:
        return _Splits()

    def _digests_of(self, seed: int) -> list[str]:
        splits = self._splits
        if seed not in splits.digests:
            tensors = self._made(seed)
            digests = list(map(_digest, tensors))
            splits.tensors |= dict(zip(digests, tensors, strict=True))
            if sum(one.nbytes for one in splits.tensors.values()) > MAX_EXAMPLE_BYTES:
                raise InputError(
                    f"{located(self.split)} gives more than the limit of {MAX_EXAMPLE_BYTES >> 20} "
                    f"MB for {len(splits.digests) + 1} seeds. What they share counts once."
                )
            splits.digests[seed] = digests
        return splits.digests[seed]

    def _made(self, seed: int, **changes: object) -> list[Tensor]:
        """By a fresh copy of the code, so that no seed's split depends on those made before."""
        task = copy.copy(self)
        vars(task).pop("_splits", None)
        vars(task).update(changes)
        if not is_built_in(task):
            from groksweep.trainables.own_code.code_copy import fresh_copy

            task = fresh_copy(task, [task])
        with repeatable(torch.device("cpu")):
            seed_global_generators(stream_seed(seed, "split"))
            pairs = task.split(seed)
        source = task.split if self._defines("split") else task.fresh_batch
        if not isinstance(pairs, tuple | list) or len(pairs) != 2 or isinstance(pairs[0], Tensor):
            raise InputError(
                f"{located(source)} must return (train_inputs, train_targets), "
                "(val_inputs, val_targets)."
            )
        train, val = (checked(pair, source) for pair in pairs)
        for one, other in zip(train, val, strict=True):
            if one.is_floating_point() != other.is_floating_point():
                raise InputError(f"{located(source)} gives floats in only one of the two splits.")
        return [part.clone(memory_format=torch.contiguous_format) for part in (*train, *val)]


def checked(pair: Any, source: object) -> Examples:
    """`source` is the user's function that returned them."""
    try:
        inputs, targets = (torch.as_tensor(part).detach().cpu() for part in pair)
    except (TypeError, ValueError, RuntimeError):
        raise InputError(
            f"{located(source)} must return two tensors: the inputs and the targets."
        ) from None
    if not inputs.dim() or not targets.dim() or len(targets) != len(inputs):
        raise InputError(
            f"{located(source)} returned inputs {tuple(inputs.shape)} and targets "
            f"{tuple(targets.shape)}, but must return (n, ...) of each."
        )
    if not len(targets):
        raise InputError(f"{located(source)} returned a set without examples. None may be empty.")
    if not targets.is_floating_point() and targets.min() < 0:
        raise InputError(
            f"{located(source)} must return classes that are whole numbers from 0 up, or floats."
        )
    if inputs.nbytes > MAX_EXAMPLE_BYTES:
        raise InputError(
            f"{located(source)} returned more than the limit of {MAX_EXAMPLE_BYTES >> 20} MB."
        )
    return Examples(*(one if one.is_floating_point() else one.long() for one in (inputs, targets)))


def largest_token(tensor: Tensor) -> int:
    return 0 if tensor.is_floating_point() else int(tensor.max())


def _sha256(tensors: Iterable[Tensor]) -> str:
    as_bytes = (one.contiguous().view(torch.uint8).numpy().tobytes() for one in tensors)
    return hashlib.sha256(b"".join(as_bytes)).hexdigest()


def _digest(tensor: Tensor) -> str:
    return f"{tensor.dtype} {tuple(tensor.shape)} {_sha256([tensor])}"


def noisy_data(task: Dataset, seed: int, share: float) -> tuple[Examples, Examples]:
    """A seed's training examples, with the noise, and its validation examples."""
    train, val = task.data_of(seed)
    return with_noise(train, task, share, generator(seed, "label noise")), val


def with_noise(examples: Examples, task: Dataset, share: float, draws: torch.Generator) -> Examples:
    """Give that share of the labels another class. A larger share includes a smaller one's."""
    if not share:
        return examples
    labels, classes = examples.targets.flatten().clone(), max(2, task._classes or 0)
    order = torch.randperm(len(labels), generator=draws)
    shifts = torch.randint(1, classes, (len(labels),), generator=draws)
    # Rounded at random, so that small batches have the share on average.
    wrong = order[: int(round(share * len(labels), 6) + float(torch.rand((), generator=draws)))]
    labels[wrong] = (labels[wrong] + shifts[wrong]) % classes
    return examples._replace(targets=labels.view_as(examples.targets))
