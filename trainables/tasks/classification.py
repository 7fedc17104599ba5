"""Tasks whose examples are all listed, and split at random into training and validation."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from math import isqrt
from typing import Annotated, Any, Literal

import torch
from torch import Tensor

from groksweep.trainables.errors import InputError, located
from groksweep.trainables.numerics.random_streams import generator, globally_seeded, stream_seed
from groksweep.trainables.parts.fields import Bounds
from groksweep.trainables.parts.interfaces import Dataset, Examples

MAX_EXAMPLE_BYTES = 256 << 20


@dataclass(frozen=True, kw_only=True)
class Task(Dataset):
    """Subclass this as a frozen dataclass whose fields are the settings, and define `examples`."""

    train_fraction: Annotated[float, Bounds(above=0, below=1)] = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_definition(Task, "examples")
        self._refuse_fields(["size"], "is the number of examples. Rename the field.")
        if not 0 < self.train_size < self.size:
            raise InputError(
                f"train_fraction={self.train_fraction} puts {self.train_size} of the {self.size} "
                "examples in the training set. Choose it so that neither split is empty."
            )

    def examples(self) -> tuple[Tensor, Tensor]:
        """Return every input (n, ...), and its class (n,), counted from 0.

        The built-in Transformer reads pairs of tokens (n, 2), and adds "=" itself.
        """
        raise NotImplementedError

    @property
    def vocabulary(self) -> int:
        """The tokens and classes, then "=" as the last token."""
        inputs, targets = self._table
        return 2 + int(max(targets.max(), 0 if inputs.is_floating_point() else inputs.max()))

    @property
    def size(self) -> int:
        return self._table.size

    @property
    def train_size(self) -> int:
        # Rounding first keeps 0.29 × 100 at 29.
        return int(round(self.train_fraction * self.size, 6))

    @property
    def has_two_tokens(self) -> bool:
        inputs = self._table.inputs
        return inputs.shape[1:] == (2,) and inputs.dtype == torch.long and bool(inputs.min() >= 0)

    @property
    def examples_sha256(self) -> str:
        return hashlib.sha256(b"".join(part.numpy().tobytes() for part in self._table)).hexdigest()

    def split(self, seed: int) -> tuple[Examples, Examples]:
        examples = self._table
        order = torch.randperm(self.size, generator=generator(seed, "split"))
        return examples.take(order[: self.train_size]), examples.take(order[self.train_size :])

    @cached_property
    def _table(self) -> Examples:
        """Made once, and sent to the workers with the task: they may not have its files."""
        with globally_seeded(stream_seed(0, "examples")):
            return _checked(self.examples(), located(self.examples))


@dataclass(frozen=True, kw_only=True)
class ModularArithmetic(Task):
    """Predict `a ∘ b (mod p)` from the tokens `a, b, =`. Division leaves out b = 0."""

    has_two_tokens = True

    operation: Literal["add", "subtract", "multiply", "divide"] = "add"
    p: Annotated[int, Bounds(at_least=2, at_most=1009)] = 97

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.operation == "divide" and not _is_prime(self.p):
            prime = next(filter(_is_prime, count(self.p)))
            raise InputError(f"Division needs a prime p, and {self.p} is not. Try p={prime}.")

    @property
    def vocabulary(self) -> int:
        """The residues, then "=" as the last token."""
        return self.p + 1

    @property
    def size(self) -> int:
        return self.p * (self.p - 1 if self.operation == "divide" else self.p)

    def examples(self) -> Examples:
        residues = torch.arange(self.p)
        second = residues[1:] if self.operation == "divide" else residues
        operands = torch.cartesian_prod(residues, second)
        a, b = operands.unbind(-1)
        match self.operation:
            case "add":
                answers = a + b
            case "subtract":
                answers = a - b
            case "multiply":
                answers = a * b
            case "divide":
                inverses = torch.tensor([pow(n, -1, self.p) for n in range(1, self.p)])
                answers = a * inverses[b - 1]
        return Examples(operands, answers % self.p)

    @property
    def _table(self) -> Examples:
        with globally_seeded(stream_seed(0, "examples")):  # a subclass may draw
            examples = Examples(*self.examples())
        if examples.size != self.size:
            raise InputError(
                f"{located(self.examples)} returned {examples.size:,} examples, not all "
                f"{self.size:,} pairs. For another set of examples, subclass Task."
            )
        return examples


def _checked(examples: Any, source: str) -> Examples:
    try:
        inputs, targets = (torch.as_tensor(part).detach().cpu() for part in examples)
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"{source} must return two tensors: the inputs and the targets.") from None
    if inputs.dim() < 2 or targets.shape != inputs.shape[:1] or not len(targets):
        raise InputError(
            f"{source} returned inputs {tuple(inputs.shape)} and targets {tuple(targets.shape)}, "
            "but must return (n, ...) and (n,)."
        )
    if targets.is_floating_point() or targets.min() < 0:
        raise InputError(f"{source} must return targets that are whole numbers from 0 up.")
    if inputs.nbytes > MAX_EXAMPLE_BYTES:
        raise InputError(f"{source} returned more than the limit of {MAX_EXAMPLE_BYTES >> 20} MB.")
    return Examples(inputs if inputs.is_floating_point() else inputs.long(), targets.long())


def _is_prime(n: int) -> bool:
    return all(n % divisor for divisor in range(2, isqrt(n) + 1))
