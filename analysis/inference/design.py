"""Which arms are compared, and at which numbers of seeds. Nothing heavy is imported.

Stored studies are decided anew whenever they are read, so these constants must not change.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from groksweep.analysis.errors import DataError
from groksweep.trainables.record.study import MAX_RUNS, StudyRecord

FIRST_LOOK = 10
_BATCH, _GROWTH = 5, 1 / 4


def comparisons_of(
    arms: Collection[str], control: str, parents: Mapping[str, str]
) -> dict[str, str]:
    """By each arm that gets a verdict: the control, or a fork's parent."""
    forks = {arm: parent for arm, parent in parents.items() if arm in arms and parent in arms}
    others = (arm for arm in arms if arm not in (control, forks.get(control), *parents))
    against = forks | (dict.fromkeys(others, control) if control in arms else {})
    return {arm: against[arm] for arm in arms if arm in against}


class Look(NamedTuple):
    seeds: int
    progress: float = 1
    """How much of the error that its stage may spend is released by now."""
    opens_stage: bool = True


@dataclass(frozen=True)
class Looks:
    """A study's stages: each time that it was run to its end, and the present one."""

    fixed: tuple[int, ...] = ()
    """The seeds of the stages that had a fixed number. Each is one look."""
    most: tuple[int, ...] = ()
    """The limits of those that went on until decided, which come last."""

    @classmethod
    def of(cls, record: StudyRecord) -> "Looks":
        seeds = len(record.seeds)
        stages = (*(n for n in record.finished_with if n < seeds), seeds)
        limit = record.least_seeds if record.until_decided else seeds
        return cls(tuple(n for n in stages if n <= limit), tuple(n for n in stages if n > limit))

    @classmethod
    def parsed(cls, text: str) -> "Looks":
        """The reverse of `str`."""
        stages = re.findall(r"(up to )?(\d+)", text)
        fixed, most = (
            tuple(int(n) for mark, n in stages if mark == kind) for kind in ("", "up to ")
        )
        looks, sizes = cls(fixed, most), [0, *fixed, *most]
        if str(looks) != text or sizes != sorted(set(sizes)) or sizes[-1] > MAX_RUNS:
            raise DataError(f"The column looks has {text!r}, which no study wrote. Delete it.")
        return looks

    def __str__(self) -> str:
        return " then ".join([*map(str, self.fixed), *(f"up to {n}" for n in self.most)])

    def __iter__(self) -> Iterator[Look]:
        yield from map(Look, self.fixed)
        start = max(self.fixed, default=0)
        for most in self.most:
            seeds, is_first = max(FIRST_LOOK, _after(start)), True
            while seeds + _BATCH / 2 < most:
                yield Look(seeds, (seeds - start) / (most - start), is_first)
                seeds, is_first = _after(seeds), False
            yield Look(most, 1, is_first)
            start = most

    @property
    def are_several(self) -> bool:
        return bool(self.most) or len(self.fixed) > 1

    @property
    def for_side_questions(self) -> "Looks":
        """Only a study's own question stops its arms, so others take their seeds as fixed."""
        return Looks() if self.most else self


def _after(seeds: int) -> int:
    return seeds + max(_BATCH, int(_GROWTH * seeds))
