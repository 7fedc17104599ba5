"""Figures of a search: how it went, and where it looked."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from groksweep.analysis.report.blocks.document import Picture
from groksweep.analysis.report.figures.canvas import (
    GREY,
    MAX_PANELS,
    grid,
    log_scale,
    omission,
    picture,
    shortened,
)
from groksweep.trainables.record.search import Candidate, Dimension, SearchRecord

_MARKS: dict[str, dict[str, Any]] = {
    "complete": {"marker": "o", "color": "#0072B2", "markersize": 4},
    "no result": {"marker": "x", "color": GREY, "markersize": 4},
    "starting point": {"marker": "s", "color": "black", "markersize": 8, "fillstyle": "none"},
    "winner": {"marker": "*", "color": "#D55E00", "markersize": 11},
}
_NO_RESULT = "A cross is a candidate without a result: pruned, crashed, or with no run that counts."


def by_arm(search: SearchRecord) -> dict[str, list[Candidate]]:
    return {arm: own for arm in search.spaces if (own := search.of(arm))}


def progress_picture(search: SearchRecord, measure: str) -> Picture:
    figure, panels = _panels(search, sharey=True)
    values = [c.objective for c in search.candidates if c.objective is not None and c.grokked != 0]
    low, high = min(values, default=1), max(values, default=10)
    is_log = low > 0 and search.sign > 0
    to_axis, back = (math.log, math.exp) if is_log else (float, float)
    least_span = math.log(1.5) if is_log else abs(high) / 100 or 1
    reach = 0.12 * max(to_axis(high) - to_axis(low), least_span)
    bottom = back(to_axis(low) - reach)
    top, above, end = (back(to_axis(high) + n * reach) for n in (1, 2, 3))
    for plot, (_, own) in panels:
        plot.axhspan(top, end, color="#f0f0f0", linewidth=0)
        best = (search.sign * own["objective"]).cummin().ffill() * search.sign
        plot.step(own["number"], best, where="post", color=_MARKS["complete"]["color"], linewidth=1)
        _draw(plot, own, own["number"], own["objective"].fillna(above))
        plot.set(xlabel="candidate", ylim=(bottom, end))
        plot.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        if is_log:
            log_scale(plot, "y")
        # Beside a number, a cross would be read as having that value.
        plot.set_yticks([y for y in plot.get_yticks() if bottom <= y <= top])
        plot.set_yticks([], minor=True)
    figure.supylabel(measure, fontsize="medium")
    return picture(
        figure,
        "search_progress",
        f"The candidates in order, with the best so far as a line. {_NO_RESULT} It stands in the "
        f"grey band, which is no part of the scale.{_omission(search)}",
    )


def space_picture(search: SearchRecord) -> Picture:
    figure, panels = _panels(search)
    for plot, (arm, own) in panels:
        space = search.spaces[arm]
        x, y = [*space, None, None][:2]
        if x is None:
            plot.set_axis_off()
            plot.text(0.5, 0.5, "nothing to search", ha="center", transform=plot.transAxes)
            continue
        up = own["number"] if y is None else _positions(own, y, space[y])
        _draw(plot, own, _positions(own, x, space[x]), up)
        for which, name in (("x", x), ("y", y)):
            _label(plot, which, name, space[name] if name else None)
    return picture(
        figure,
        "search_space",
        f"Where the candidates lie in the first two settings of each arm's space. {_NO_RESULT}"
        + _omission(search),
    )


def _panels(
    search: SearchRecord, **sharing: Any
) -> tuple[Figure, list[tuple[Axes, tuple[str, pd.DataFrame]]]]:
    arms = []
    for arm, own in list(by_arm(search).items())[:MAX_PANELS]:
        rows = pd.DataFrame(own).astype({"objective": float})
        rows["objective"] = rows["objective"].mask(rows["grokked"] == 0)  # that is the horizon
        arms.append((arm, rows.assign(is_winner=[one is search.winner(arm) for one in own])))
    figure, axes = grid(len(arms), columns=3, height=2.9 if len(arms) == 1 else 2.1, **sharing)
    for plot, (arm, _) in zip(axes, arms, strict=True):
        plot.set_title(shortened(arm))
    handles = [Line2D([], [], linestyle="none", **style) for style in _MARKS.values()]
    figure.legend(handles, list(_MARKS), loc="outside lower center", ncols=len(_MARKS))
    return figure, list(zip(axes, arms, strict=True))


def _draw(plot: Axes, own: pd.DataFrame, x: pd.Series, y: pd.Series) -> None:
    is_judged, has_result = own["state"] != "open", own["objective"].notna()
    chosen = {
        "complete": has_result,
        "no result": is_judged & ~has_result,
        "starting point": is_judged & (own["number"] == 0),
        "winner": own["is_winner"],
    }
    for mark, rows in chosen.items():
        plot.plot(x[rows], y[rows], linestyle="none", **_MARKS[mark])


def _positions(own: pd.DataFrame, name: str, dimension: Dimension) -> pd.Series:
    """A starting point that the axis has no place for is left out."""

    def position(settings: Mapping[str, Any]) -> float:
        value, choices = settings[name], dimension.choices
        if choices:
            return choices.index(value) if value in choices else np.nan
        return np.nan if value is None or (dimension.log and value <= 0) else float(value)

    return own["values"].map(position)


def _label(plot: Axes, which: str, name: str | None, dimension: Dimension | None) -> None:
    axis = getattr(plot, f"{which}axis")
    axis.set_label_text(shortened(name or "candidate"))
    if dimension is None:
        axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    elif choices := dimension.choices:
        every = max(1, len(choices) // 6)
        axis.set_ticks(range(len(choices))[::every], [shortened(str(c)) for c in choices[::every]])
        plot.set(**{f"{which}lim": (-0.5, len(choices) - 0.5)})
    else:
        drawn = (value for value in axis.get_data_interval() if np.isfinite(value))
        low, *_, high = sorted([dimension.low, dimension.high, *drawn])
        if dimension.log:
            reach = max(high / low, 1.1) ** 0.06
            plot.set(**{f"{which}lim": (low / reach, high * reach)})
            log_scale(plot, which)
            if which == "x":  # a panel has room for three labels such as 0.0005
                ticks = [x for x in plot.get_xticks() if low / reach <= x <= high * reach]
                plot.set_xticks(ticks[:: max(1, math.ceil(len(ticks) / 3))])
        else:
            reach = 0.06 * (high - low or 1)
            plot.set(**{f"{which}lim": (low - reach, high + reach)})


def _omission(search: SearchRecord) -> str:
    return omission(MAX_PANELS, len(search.spaces), "arms")
