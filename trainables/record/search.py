"""A search as `study.json` holds it: its rules, and every candidate so far."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from groksweep.trainables.record.questions import Question, as_question

RANDOM_TRIALS = 5
"""So many candidates must be known before TPE takes over from random draws."""


@dataclass(frozen=True)
class Dimension:
    """The values that one setting may take: `choices`, or else the numbers from `low` to `high`."""

    choices: list[Any] | None = None
    low: float = 0
    high: float = 0
    log: bool = False
    is_whole: bool = False


Space = dict[str, Dimension]


@dataclass(frozen=True)
class Candidate:
    """One arm with other values, on the search's seeds. Number 0 is the arm as it is."""

    arm: str
    number: int
    values: dict[str, Any]
    state: Literal["open", "complete", "pruned", "crashed"] = "open"
    pause: int | None = None
    """The epoch at which it is judged next, or was pruned."""
    objective: float | None = None
    """Only if it is complete; for κ, only if every run grokked."""
    grokked: int | None = None
    """How many runs did. Only if it is complete."""
    epochs: int = 0
    """Trained by all its runs together."""
    spared_epochs: int = 0
    """How many more they would have trained at most, had it not been pruned."""
    kappas: list[float] = field(default_factory=list)
    """At each of `prune_at`, if it has κ as its objective."""
    closeness: float = 0
    """The event's measure where it was last judged, negated if less is better. It guides draws."""

    @property
    def name(self) -> str:
        """Of the arm that trains it."""
        return f"{self.arm}#{self.number}"


@dataclass(frozen=True)
class SearchRecord:
    spaces: dict[str, Space]
    """By arm."""
    objective: str
    """It is "time", "kappa", or a question as text."""
    seeds: list[int]
    horizon: int
    kappa_epoch: int
    """The age up to which every run trains, to be compared there. 0 if time is the objective."""
    prune_at: list[int]
    trials: int
    """Candidates per arm."""
    at_once: int
    candidates: list[Candidate] = field(default_factory=list)

    @cached_property
    def by_name(self) -> dict[str, Candidate]:
        return {candidate.name: candidate for candidate in self.candidates}

    def of(self, arm: str) -> list[Candidate]:
        """In the order of their numbers."""
        return [candidate for candidate in self.candidates if candidate.arm == arm]

    def known_to(self, arm: str, number: int) -> list[Candidate]:
        """The candidates that decide how this one is drawn and judged.

        It waits for them and ignores all others, so no decision depends on who finished first.
        """
        return self.of(arm)[: max(0, number + 1 - self.at_once)]

    def winner(self, arm: str) -> Candidate | None:
        """Of equals, the earliest."""
        scored = [candidate for candidate in self.of(arm) if candidate.objective is not None]
        return min(scored, key=lambda one: self.sign * (one.objective or 0), default=None)

    @property
    def question(self) -> Question | None:
        return None if self.objective in ("time", "kappa") else as_question(self.objective)

    @property
    def sign(self) -> int:
        """Times this, a lower objective is better."""
        return -1 if self.question and self.question.better == "higher" else 1
