"""Modular arithmetic: every pair of operands, split at random into training and validation."""

from dataclasses import dataclass
from itertools import count
from math import isqrt
from typing import Annotated, Literal

import torch

from trainables.draws import generator
from trainables.errors import InputError
from trainables.fields import Bounds
from trainables.parts import Examples, Task


@dataclass(frozen=True, kw_only=True)
class ModularArithmetic(Task):
    """Predict `a ∘ b (mod p)` from the tokens `a, b, =`. Division leaves out b = 0."""

    operation: Literal["add", "subtract", "multiply", "divide"] = "add"
    p: Annotated[int, Bounds(at_least=2, at_most=1009)] = 97
    train_fraction: Annotated[float, Bounds(above=0, below=1)] = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.operation == "divide" and not _is_prime(self.p):
            prime = next(filter(_is_prime, count(self.p)))
            raise InputError(f"Division needs a prime p, and {self.p} is not. Try p={prime}.")
        if not 0 < self.train_size < self.size:
            raise InputError(
                f"train_fraction={self.train_fraction} puts {self.train_size} of the {self.size} "
                "pairs in the training set. Choose it so that neither split is empty."
            )

    @property
    def vocabulary(self) -> int:
        """The residues, then "=" as the last token."""
        return self.p + 1

    @property
    def size(self) -> int:
        return self.p * (self.p - 1 if self.operation == "divide" else self.p)

    @property
    def train_size(self) -> int:
        # Rounding first keeps 0.29 × 100 at 29.
        return int(round(self.train_fraction * self.size, 6))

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

    def split(self, seed: int) -> tuple[Examples, Examples]:
        examples = self.examples()
        order = torch.randperm(self.size, generator=generator(seed, "split"))
        return examples.take(order[: self.train_size]), examples.take(order[self.train_size :])


def _is_prime(n: int) -> bool:
    return all(n % divisor for divisor in range(2, isqrt(n) + 1))
