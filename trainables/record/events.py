"""Events: a measure at or beyond a threshold. Each is read from a run's history, row by row."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from numbers import Integral, Real
from typing import ClassVar

from groksweep.trainables.errors import InputError

MEMORIZED = "memorized"
"""An event of this name says what memorizing is."""
MEMORIZED_ACCURACY = 0.99

_TEXT = re.compile(r"\s*([^<>=]+?)\s*([<>]=)\s*([^\s,]+)\s*(?:,\s*held\s*=\s*(\d+)\s*)?")


@dataclass(frozen=True)
class Event:
    measure: str
    threshold: float
    held: int = 1
    """For so many evaluations in a row. The event's time is that of the first."""

    _relation: ClassVar[str]

    def __post_init__(self) -> None:
        is_named = isinstance(self.measure, str) and re.fullmatch(r"\w[\w./ -]*", self.measure)
        is_number = isinstance(self.threshold, Real) and math.isfinite(self.threshold)
        if not (is_named and is_number and isinstance(self.held, Integral) and self.held >= 1):
            raise InputError(
                f"{self!r} needs a measure's name, a finite number, and a held of at least 1, as "
                'in Above("val_accuracy", 0.9, held=3).'
            )
        if self.measure in ("train_accuracy", "val_accuracy") and self.threshold > 1:
            raise InputError(f"{self} can never be: an accuracy is a share, from 0 to 1.")
        object.__setattr__(self, "threshold", float(self.threshold))
        object.__setattr__(self, "held", int(self.held))

    def __str__(self) -> str:
        held = f", held={self.held}" if self.held > 1 else ""
        return f"{self.measure}{self._relation}{self.threshold}{held}"

    def margin(self, value: float) -> float:
        """How far `value` is beyond the threshold; negative short of it."""
        raise NotImplementedError

    def holds(self, value: float) -> bool:
        return self.margin(value) >= 0


class Above(Event):
    """The first evaluation after the start at which `measure` is at least `threshold`."""

    _relation = ">="

    def margin(self, value: float) -> float:
        return value - self.threshold


class Below(Event):
    """The first evaluation after the start at which `measure` is at most `threshold`."""

    _relation = "<="

    def margin(self, value: float) -> float:
        return self.threshold - value


@cache
def parsed(text: str) -> Event:
    """The reverse of `str`."""
    try:
        measure, relation, threshold, held = _TEXT.fullmatch(text).groups()  # type: ignore[union-attr]
        number = float(threshold)
    except (AttributeError, ValueError):
        raise InputError(
            f"{text!r} is no event. Write it in quotes, as 'val_accuracy>=0.9' or "
            "'val_loss<=1e-3, held=3'."
        ) from None
    return (Above if relation == ">=" else Below)(measure, number, int(held or 1))


@dataclass(frozen=True)
class Sighting:
    """What a history has shown of one event so far."""

    text: str
    since: int | None = None
    """The age from which the event has held."""
    streak: int = 0
    confirmed_at: int | None = None
    """The age at which it had held for long enough."""
    was_lost: bool | None = None
    """None until it has been evaluated after that."""
    is_measured: bool = False
    """Whether the history has its measure at all. If not, a run cannot be censored."""

    @property
    def event(self) -> Event:
        return parsed(self.text)

    @property
    def age(self) -> int | None:
        """The event's time, if it has happened."""
        return None if self.confirmed_at is None else self.since

    def after(self, row: Mapping[str, float], age: int, *, has_diverged: bool) -> "Sighting":
        event = self.event
        if not (has_diverged or (age and event.measure in row)):
            return self
        holds = not has_diverged and event.holds(row[event.measure])
        if self.confirmed_at is not None:
            return replace(self, was_lost=self.was_lost or not holds)
        if not holds:
            is_the_same = self.is_measured and not self.streak
            return self if is_the_same else Sighting(self.text, is_measured=True)
        streak = self.streak + 1
        confirmed_at = age if streak >= event.held else None
        return Sighting(self.text, self.since or age, streak, confirmed_at, is_measured=True)


@dataclass(frozen=True)
class Events:
    """What a run is watched for."""

    awaited: tuple[Event, ...] = ()
    """It trains until all have happened. The first is the study's own: to grok."""
    memorizing: Event | None = None

    @classmethod
    def of(cls, named: Mapping[str, Event], grok_accuracy: float | None) -> "Events":
        """Memorizing is the first event's counterpart on the training set, unless it is named."""
        usual = [] if grok_accuracy is None else [Above("val_accuracy", grok_accuracy)]
        awaited = tuple(named.values() or usual)
        memorizing: Event = Above("train_accuracy", MEMORIZED_ACCURACY)
        if awaited and awaited[0].measure == "val_loss":
            memorizing = replace(awaited[0], measure="train_loss")
        return cls(awaited, named.get(MEMORIZED, memorizing))
