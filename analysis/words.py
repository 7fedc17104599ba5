"""Counts and lists for sentences. The command line uses them too, so nothing heavy is imported."""

from collections.abc import Iterable
from dataclasses import dataclass

NAMED = 12  # items that a sentence lists before it only counts


@dataclass(frozen=True)
class EventWords:
    """How sentences speak of a run's event. One that a study has named goes by that name."""

    name: str = "grok"

    @property
    def is_grokking(self) -> bool:
        return self.name.lower() in ("grok", "grokked", "grokking")

    @property
    def noun(self) -> str:
        """As in "time to grok"."""
        return "grok" if self.is_grokking else f"“{self.name}”"

    @property
    def infinitive(self) -> str:
        return "grok" if self.is_grokking else f"reach {self.noun}"

    @property
    def present(self) -> str:
        return "groks" if self.is_grokking else f"reaches {self.noun}"

    @property
    def past(self) -> str:
        return "grokked" if self.is_grokking else f"reached {self.noun}"

    def age(self, unit: str) -> str:
        return f"grok {unit}" if self.is_grokking else f"{unit} of {self.noun}"


GROKKING = EventWords()


def listing(items: Iterable[object], total: int | None = None) -> str:
    """Join the first few `items` for a sentence, and count the others out of `total`."""
    names = [str(item) for item in items]
    shown = names[:NAMED]
    hidden = (total or len(names)) - len(shown)
    return ", ".join(shown) + (f" and {hidden} more" if hidden else "")


def count(n: int, noun: str) -> str:
    """Write "1 run" or "2 runs"."""
    return f"{n} {noun}" if n == 1 else f"{n:,} {noun}s"


def names_in(text: str) -> list[str]:
    """Split an option such as `a, b`."""
    return [name.strip() for name in text.split(",") if name.strip()]
