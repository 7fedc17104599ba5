"""The tasks that the field uses most. All but the first are written as a user's would be."""

import re
from dataclasses import dataclass
from itertools import count, permutations
from math import isqrt
from typing import Annotated, Literal

import torch
from torch import Tensor

from groksweep.trainables.errors import InputError, located
from groksweep.trainables.numerics.random_streams import globally_seeded, stream_seed
from groksweep.trainables.parts.fields import Bounds
from groksweep.trainables.parts.interfaces import Examples
from groksweep.trainables.tasks.task import Pair, Task

_TERM = re.compile(r"([+-])(\d*)\*?(?:(x)(?:\^(\d+))?)?\*?(?:(y)(?:\^(\d+))?)?")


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
    def _classes(self) -> int | None:
        return self.p if type(self) is ModularArithmetic else super()._classes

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


@dataclass(frozen=True, kw_only=True)
class Polynomial(Task):
    """Predict a polynomial of x and y, mod p. Each term is written as in `3*x^2*y`."""

    expression: str = "x^2 + x*y + y^2"
    p: Annotated[int, Bounds(at_least=2, at_most=1009)] = 97

    def examples(self) -> Pair:
        def powers(exponent: int) -> Tensor:
            return torch.tensor([pow(n, exponent, self.p) for n in range(self.p)])

        table = sum(c % self.p * powers(i).outer(powers(j)) for c, i, j in self._terms())
        residues = torch.arange(self.p)
        return torch.cartesian_prod(residues, residues), torch.as_tensor(table).flatten() % self.p

    def _terms(self) -> list[tuple[int, int, int]]:
        """The coefficient, and the powers of x and y."""
        text = re.sub(r"\s", "", self.expression).replace("**", "^")
        terms = []
        for written in re.split(r"(?<=.)(?=[+-])", text if text[:1] in "+-" else f"+{text}"):
            if len(written) < 2 or written.endswith("*") or not (found := _TERM.fullmatch(written)):
                raise InputError(
                    f"Cannot read {written!r} in the expression {self.expression!r}. Write a sum "
                    "of terms such as 3*x^2*y, with x before y and no brackets."
                )
            sign, digits, x, i, y, j = found.groups()
            terms.append((int(sign + (digits or "1")), int(i or bool(x)), int(j or bool(y))))
        return terms


@dataclass(frozen=True, kw_only=True)
class Permutations(Task):
    """Compose two permutations of n things: (a ∘ b)(i) = a(b(i)). Tokens count them in order."""

    n: Annotated[int, Bounds(at_least=2, at_most=6)] = 5

    def examples(self) -> Pair:
        elements = torch.tensor(list(permutations(range(self.n))))
        places = self.n ** torch.arange(self.n).flip(0)  # so that their numbers ascend
        composed = torch.searchsorted(elements @ places, elements[:, elements] @ places)
        tokens = torch.arange(len(elements))
        return torch.cartesian_prod(tokens, tokens), composed.flatten()


@dataclass(frozen=True, kw_only=True)
class SparseParity(Task):
    """Of `bits` inputs of ±1, the class is 1 if the product of the first `relevant_bits` is 1."""

    bits: Annotated[int, Bounds(at_least=1, at_most=1_000)] = 40
    relevant_bits: Annotated[int, Bounds(at_least=1)] = 3
    train_examples: Annotated[int, Bounds(at_least=1, at_most=10**6)] = 1_000
    """Drawn by seed."""
    val_examples: Annotated[int, Bounds(at_least=1, at_most=10**6)] = 1_000
    """The same for every seed. Both are drawn independently, so with few bits they overlap."""

    def split(self, seed: int) -> tuple[Pair, Pair]:
        Bounds(at_most=self.bits).check("relevant_bits", self.relevant_bits)
        fixed = torch.Generator().manual_seed(0)
        return self._drawn(self.train_examples, None), self._drawn(self.val_examples, fixed)

    def _drawn(self, size: int, generator: torch.Generator | None) -> Pair:
        inputs = 2.0 * torch.randint(2, (size, self.bits), generator=generator) - 1
        return inputs, (inputs[:, : self.relevant_bits].prod(dim=1) > 0).long()


def _is_prime(n: int) -> bool:
    return all(n % divisor for divisor in range(2, isqrt(n) + 1))
