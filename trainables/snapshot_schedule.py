"""The steps at which a run keeps its weights."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class SnapshotSchedule:
    every: int | None = None
    per_decade: int | None = None
    """So many from 1 to 10, from 10 to 100, and so on, at equal ratios."""

    def __bool__(self) -> bool:
        return bool(self.every or self.per_decade)

    def __contains__(self, step: int) -> bool:
        if self.every and step % self.every == 0:
            return True
        if not self.per_decade:
            return False
        return step == 0 or step == self._spaced(round(self.per_decade * math.log10(step)))

    def before(self, last: int) -> list[int]:
        return sorted({*self._even(last), *self._logarithmic(last)})

    def count_before(self, last: int) -> int:
        """Without listing what may be billions."""
        even = self._even(last)
        return len(even) + sum(step not in even for step in self._logarithmic(last))

    def _even(self, last: int) -> range:
        return range(0, last, self.every) if self.every else range(0)

    def _logarithmic(self, last: int) -> set[int]:
        if not self.per_decade or last < 1:
            return set()
        places = range(math.ceil(self.per_decade * math.log10(last)) + 1)
        return {0, *(step for step in map(self._spaced, places) if step < last and step in self)}

    def _spaced(self, place: int) -> int:
        assert self.per_decade
        return round(10 ** (place / self.per_decade))
