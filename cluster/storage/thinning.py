"""Thin a history for drawing, so that each curve keeps its extremes, its events and its end.

Some rows are kept whole: the anchors. What is kept between two anchors depends on that stretch
alone, so a history gives the same points whether it is thinned at once or as it grows.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from groksweep.cluster.storage.record import ArmRecord
from groksweep.trainables.events import Event
from groksweep.trainables.kinds import Kind
from groksweep.trainables.progress import Progress, Row

AGES = ("epoch", "step")
"""What a row holds beside its measures."""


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

    def kept(self, rows: Sequence[Row], *, has_ended: bool) -> list[Row]:
        """Return the rows that remain, each with its ages and only the measures that remain.

        `rows` begin with an anchor. Those after the last anchor wait until the history has ended.
        """
        last = len(rows) - 1 if has_ended else None
        anchors = [
            i for i, row in enumerate(rows) if i in (0, last) or self.is_anchor(row, rows[i - 1])
        ]
        kept = list(rows[:1])
        for start, end in pairwise(anchors):
            if end > start + 1:
                kept += self._between(rows[start : end + 1])
            kept.append(rows[end])
        return kept

    def _between(self, stretch: Sequence[Row]) -> list[Row]:
        kept: dict[int, Row] = {}
        for name in dict.fromkeys(name for row in stretch for name in row if name not in AGES):
            places = [place for place, row in enumerate(stretch) if name in row]
            values = [stretch[place][name] for place in places]
            events = [event for event in self.awaited if event.measure == name]
            for place in (places[index] for index in _notable(values, events)):
                row = stretch[place]
                kept.setdefault(place, {age: row[age] for age in AGES if age in row})[name] = row[
                    name
                ]
        return [kept[place] for place in sorted(kept) if 0 < place < len(stretch) - 1]


def _notable(values: list[float], events: list[Event]) -> set[int]:
    """Index the ends, the extremes, the swings, the first gap, and where events come and go."""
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
            found.update(_swings(values, finite, size))
    for event in events:
        holds = list(map(event.holds, values))
        turns = [i for i in range(1, len(values)) if holds[i] != holds[i - 1]]
        found.update([i for i in turns if not holds[i]][:1])
        # An event that has to be held may turn out to have begun at the last rise.
        found.update([i for i in turns if holds[i] and event.held > 1][-1:])
    return found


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
