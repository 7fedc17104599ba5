"""The arms' colours in MLflow, which would pick them by a hash, and make some alike."""

from collections.abc import Sequence
from functools import cache
from itertools import product

import numpy as np

from groksweep.trainables.record.study import StudyRecord

_FIRST = ("#808080", "#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#998A00")
"""Grey for the control, then the report's."""
_LUMINANCE = (0.09, 0.45)
"""Within it, a colour has a contrast of 2 or more on MLflow's light page, and on its dark one."""


def colour_of(record: StudyRecord, arm: str) -> str:
    others = [name for name in record.arms if name != record.control]
    return _colour(0 if arm == record.control else 1 + others.index(arm))


def colours_by_name(studies: Sequence[Sequence[str]]) -> dict[str, str]:
    """MLflow has one colour for a name, in all studies. Each study lists its control first."""
    places: dict[str, int] = {}
    members = list(map(set, studies))
    for name in dict.fromkeys(name for arms in studies for name in arms):
        taken = {places.get(other) for arms in members if name in arms for other in arms}
        places[name] = min(set(range(len(taken) + 1)) - taken)
    return {name: _colour(place) for name, place in places.items()}


def _colour(place: int) -> str:
    return _FIRST[place] if place < len(_FIRST) else _palette()[place % len(_palette())]


@cache
def _palette() -> list[str]:
    """Some two thousand colours, each as far as can be from all before it."""
    grid = np.array(list(product(range(0, 256, 17), repeat=3)))
    luminance = (grid / 255) ** 2.2 @ (0.2126, 0.7152, 0.0722)
    first = np.array([list(bytes.fromhex(colour[1:])) for colour in _FIRST])
    colours = np.concatenate(
        [first, grid[(_LUMINANCE[0] < luminance) & (luminance < _LUMINANCE[1])]]
    )
    distances, chosen = np.full(len(colours), np.inf), []
    for place in range(len(colours)):
        colour = colours[place if place < len(first) else distances.argmax()]
        chosen.append("#{:02X}{:02X}{:02X}".format(*colour))
        # The eye tells greens apart best, and reds worst.
        distances = np.minimum(distances, (colours - colour) ** 2 @ (2, 4, 3))
    return chosen
