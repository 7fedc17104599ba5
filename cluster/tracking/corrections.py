"""Work out what to write on a server, which cannot delete a point, so that a run is right again.

Of the points at one step, the one with the latest timestamp counts. A metric's value in MLflow's
tables is the one that counts at its largest step. NaN stands for a point that is withdrawn.
"""

import math
from dataclasses import dataclass, field

from groksweep.cluster.tracking.bulk_metrics import Point
from groksweep.cluster.tracking.points import RunPoints

Curves = dict[str, dict[int, float]]
"""By name and step."""


@dataclass
class Corrections:
    points: list[Point] = field(default_factory=list)
    overrules: bool = False
    """Whether any is at a step that has a point already."""
    is_ahead: bool = False
    """Whether points were left that the run has yet to confirm, as after falling back."""


def corrections(
    held: Curves, points: list[Point], run: RunPoints, *, is_same_history: bool
) -> Corrections:
    """`is_same_history`: what is held came from a beginning of the run's present history."""
    wanted: Curves = {}
    for name, value, step in points:
        wanted.setdefault(name, {})[step] = value
    rows, measures = run.unthinned({step for curve in held.values() for step in curve})
    settled = max((max(wanted[name]) for name in measures & wanted.keys()), default=-1)

    found = Corrections()
    for name in wanted | held:
        have, want = held.get(name, {}), wanted.get(name, {})
        last, is_of_history = max(want, default=-1), name in measures
        for step in have.keys() - want.keys():
            if is_of_history and not run.has_ended and step > settled:
                found.is_ahead = True
            elif name in rows.get(step, ()):
                want[step] = rows[step][name]
            elif step > last and step == max(have) and (run.has_ended or not is_of_history):
                want[step] = want.get(last, math.nan)  # the tables show this one
            elif not (is_of_history and is_same_history):  # or else it is an earlier end's κ
                want[step] = math.nan
        for step, value in sorted(want.items()):
            if step not in have or not _is_same(have[step], value):
                found.points.append((name, value, step))
                found.overrules |= step in have
    return found


def _is_same(held: float, value: float) -> bool:
    return held == value if math.isfinite(value) else math.isnan(held)
