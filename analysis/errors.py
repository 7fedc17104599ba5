"""What an estimator refuses, and what it warns of. Code goes by a caveat's type and subjects."""

from collections.abc import Hashable
from dataclasses import dataclass


class DataError(ValueError):
    """A table cannot be read or cannot answer the question. The message names the way out."""


@dataclass(frozen=True)
class Caveat:
    sentence: str

    def __str__(self) -> str:
        return self.sentence


@dataclass(frozen=True)
class LeftOut(Caveat):
    """Some runs, arms or terms are not part of the result."""

    subjects: tuple[Hashable, ...]
    """All of them, of which the sentence may name only the first few."""


class NotGiven(Caveat):
    """The data allow no estimate, interval or test where one is expected."""


class Assumed(Caveat):
    """The result rests on a choice, or on a reading of the data, that was made for the user."""


class Doubtful(Caveat):
    """The result is given, but says less than it seems to."""
