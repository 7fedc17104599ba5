"""Thin a history for drawing, so that each curve keeps its extremes, its events and its end.

Some rows are kept whole: the anchors. What is kept between two anchors depends on that stretch
alone, so a history gives the same points whether it is thinned at once or as it grows.

A run has about 90 anchors in each tenfold of its age, and a language model 900. Between two, a
curve keeps at most `MOST_BETWEEN` points, and two more for each event on its measure.
"""

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, islice

from groksweep.trainables.record.events import Event
from groksweep.trainables.record.kinds import Kind
from groksweep.trainables.record.progress import Progress, Row
from groksweep.trainables.record.study import ArmRecord

AGES = ("epoch", "step")
"""What a row holds beside its measures."""
_MOST_SWINGS = 16
MOST_BETWEEN = _MOST_SWINGS + 5
"""The others are the two ends, the two extremes and the first gap."""
_HELD_ROWS = 1_024
"""A longer stretch is thinned on the way."""


@dataclass(frozen=True)
class Thinning:
    kind: Kind
    evaluate_every: int = 1
    awaited: Collection[Event] = ()
    events: Collection[int | None] = ()
    """The ages at which the run's events were confirmed. A divergence is its last row."""

    @classmethod
    def of(cls, arm: ArmRecord, progress: Progress | None = None) -> "Thinning":
        sightings = (*progress.sightings, progress.memorizing) if progress else ()
        ages = [one.confirmed_at for one in sightings if one]
        return cls(arm.kind, arm.evaluate_every, arm.events.awaited, ages)

    def is_anchor(self, row: Row, previous: Row) -> bool:
        age, before = int(row[self.kind.unit]), int(previous[self.kind.unit])
        # Where κ is measured at few ages, those are the ones that the analyses look up.
        is_looked_up = self.kind.can_grok and (age in self.events or "kappa" in row)
        return is_looked_up or self.kind.is_always_drawn(age, before, self.evaluate_every)

    def kept(self, rows: Iterable[Row], *, has_ended: bool) -> list[Row]:
        """Return the rows that remain, each with its ages and only the measures that remain.

        `rows` begin with an anchor. Those after the last anchor wait until the history has ended.
        """
        thinner = Thinner(self)
        for row in rows:
            thinner.add(row)
        return thinner.end() if has_ended else thinner.kept


class Thinner:
    """Thins one history row by row, in memory that does not grow with a stretch's length."""

    def __init__(self, thinning: Thinning) -> None:
        self.kept: list[Row] = []
        self._thinning = thinning
        self._stretch: list[Row] = []
        """From the last anchor to the latest row, both of which are whole."""
        self._is_full_at = _HELD_ROWS

    def add(self, row: Row) -> None:
        stretch = self._stretch
        stretch.append(row)
        if len(stretch) == 1 or self._thinning.is_anchor(row, stretch[-2]):
            self._close_stretch()
        elif len(stretch) == self._is_full_at:
            self._stretch = [stretch[0], *self._between(goes_on=True), row]
            self._is_full_at = len(self._stretch) + _HELD_ROWS

    def end(self) -> list[Row]:
        """Make the latest row an anchor, and return all that is kept."""
        if len(self._stretch) > 1:
            self._close_stretch()
        return self.kept

    def _close_stretch(self) -> None:
        anchor = self._stretch[-1]
        if len(self._stretch) > 2:
            self.kept += self._between(goes_on=False)
        self.kept.append(anchor)
        self._stretch, self._is_full_at = [anchor], _HELD_ROWS

    def _between(self, *, goes_on: bool) -> list[Row]:
        stretch, unit = self._stretch, self._thinning.kind.unit
        kept: dict[int, Row] = {}
        for name in dict.fromkeys(name for row in stretch for name in row if name not in AGES):
            places = [place for place, row in enumerate(stretch) if name in row]
            values = [stretch[place][name] for place in places]
            found = _notable(values, [stretch[place][unit] for place in places])
            for event in self._thinning.awaited:
                if event.measure == name:
                    turns = _turns(values, event)
                    found.update(turns)
                    if goes_on:  # to be found again, a turn needs the point before it
                        found.update(index - 1 for index in turns)
            for index in found:
                row = stretch[places[index]]
                ages = {age: row[age] for age in AGES if age in row}
                kept.setdefault(places[index], ages)[name] = values[index]
        return [kept[place] for place in sorted(kept) if 0 < place < len(stretch) - 1]


def _notable(values: list[float], ages: list[float]) -> set[int]:
    """Index the ends, the extremes, the swings and the first gap."""
    finite = [index for index, value in enumerate(values) if math.isfinite(value)]
    found = {0, len(values) - 1}
    if len(finite) < len(values):
        found.add(next(index for index, value in enumerate(values) if not math.isfinite(value)))
    if finite:
        ends_first = [finite[0], finite[-1], *finite]  # in a tie, nothing more is kept
        low, high = (pick(ends_first, key=values.__getitem__) for pick in (min, max))
        found |= {low, high}
        size = (max(values[high], 0) - min(values[low], 0)) / 2
        if values[high] - values[low] > size:
            swings = list(islice(_swings(values, finite, size), _MOST_SWINGS + 1))
            found.update(swings if len(swings) <= _MOST_SWINGS else _outline(values, ages, finite))
    return found


def _turns(values: list[float], event: Event) -> list[int]:
    """Index where the event is first lost, and where one that has to be held may have begun."""
    holds = list(map(event.holds, values))
    turns = [i for i in range(1, len(values)) if holds[i] != holds[i - 1]]
    falls = [i for i in turns if not holds[i]]
    rises = [i for i in turns if holds[i] and event.held > 1]
    return falls[:1] + rises[-1:]


def _outline(values: list[float], ages: list[float], indices: list[int]) -> Iterator[int]:
    """Of a curve with too many swings, yield the extremes of parts of equal length."""
    length = (ages[-1] - ages[0] + 1) / (_MOST_SWINGS // 2)
    for _, group in groupby(indices, lambda index: (ages[index] - ages[0]) // length):
        part = list(group)
        yield min(part, key=values.__getitem__)
        yield max(part, key=values.__getitem__)


def _swings(values: list[float], indices: list[int], size: float) -> Iterator[int]:
    """Yield the turning points of the moves of over `size`: a stretch may hold several spikes."""
    low = high = indices[0]
    is_rising = None
    for index in indices:
        low = index if values[index] < values[low] else low
        high = index if values[index] > values[high] else high
        if is_rising is not True and values[index] - values[low] > size:
            yield low
            is_rising, high = True, index
        elif is_rising is not False and values[high] - values[index] > size:
            yield high
            is_rising, low = False, index
    yield high if is_rising else low
