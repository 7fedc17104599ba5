"""Share arms or runs out among panels and colours, and give the figure a legend that fits."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, product
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from groksweep.analysis.factors.outcomes import factors_of, label, levels_of
from groksweep.analysis.report.figures.canvas import (
    GREY,
    MAX_PANELS,
    PALETTE,
    WIDTH,
    Arms,
    arm_colours,
    arms_by_method,
    grid,
    omission,
    shortened,
)
from groksweep.analysis.results import Results

MAX_FACETS = 24
_ARMS_PER_PANEL = 10
_LINE = 0.18  # inches, of a legend's entry
_LETTER = 0.075  # inches, which is enough for most


class Group(NamedTuple):
    """The arms or runs that share a colour and a median."""

    label: str
    colour: str
    members: list[str]


class Panel(NamedTuple):
    title: str
    groups: list[Group]


@dataclass(frozen=True)
class Layout:
    panels: list[Panel]
    columns: int
    hue: str = ""
    """The legend's title."""
    key: Mapping[str, str] | None = None
    """Each label's colour. None if every panel needs a legend of its own."""

    @property
    def rows(self) -> int:
        return math.ceil(len(self.panels) / self.columns)

    @property
    def row_height(self) -> float:
        return 2.9 if len(self.panels) == 1 else 1.9 if self.rows < 4 else 1.5

    def omitted(self, arms: Sequence[str]) -> str:
        """The end of a caption."""
        drawn = {arm for panel in self.panels for group in panel.groups for arm in group.members}
        return omission(len(drawn), len(arms), "arms")


def by_columns(
    table: pd.DataFrame,
    hue: str,
    facets: Sequence[str] = (),
    colours: Mapping[str, str] | None = None,
) -> Layout:
    """Lay out the index of `table`. The last of the `facets` goes across, and the others down."""
    hues = levels_of(table[hue])
    key = dict(zip(map(label, hues), _colours(table[hue]), strict=True)) | dict(colours or {})
    levels = [levels_of(table[name]) for name in facets]
    panels = []
    for cell in islice(product(*levels), MAX_FACETS):
        own = table[(table[list(facets)] == list(cell)).all(axis=1)]
        members = {label(level): list(own.index[own[hue] == level]) for level in hues}
        titles = (shortened(f"{name}={label(one)}") for name, one in zip(facets, cell, strict=True))
        groups = [Group(name, key[name], some) for name, some in members.items() if some]
        panels.append(Panel("\n".join(titles), groups))
    across = len(levels[-1]) if levels else 1
    if len(facets) == 1 and across > 3:  # a single row is wrapped
        across = 2 if across == 4 else 3
    return Layout(panels, min(across, len(panels)), "" if hue == "arm" else hue, key)


def _colours(hue: pd.Series) -> list[str]:
    """Numbers go from light to dark, and names get colours that are far apart."""
    count, is_number = hue.nunique(), hue.dtype.kind in "iuf"
    if not is_number and count <= len(PALETTE) + 1:
        return ["#000000", *PALETTE][:count]
    shades = mpl.colormaps["viridis" if is_number else "turbo"](np.linspace(0.88, 0.02, count))
    return list(map(mpl.colors.to_hex, shades))


def layout_of(results: Arms) -> Layout:
    """The report's. A grid goes by its factors, and many other arms by their methods."""
    colours = arm_colours(results)
    factors = factors_of(results) if isinstance(results, Results) else pd.DataFrame()
    if len(factors) == len(results.arms) and factors.shape[1]:
        *facets, hue = factors.columns
        # With one factor, a level is an arm, and keeps the colour that it has everywhere.
        own = {} if facets else {label(level): colours[arm] for arm, level in factors[hue].items()}
        return by_columns(factors, hue, facets, own)
    if len(results.arms) <= _ARMS_PER_PANEL:
        arms = pd.DataFrame({"arm": results.arms}, index=results.arms)
        layout = by_columns(arms, "arm", (), colours)
        return replace(layout, key={arm: colours[arm] for arm in results.arms})
    control = [results.control] if results.control in results.arms else []
    panels = []
    for method, members in arms_by_method(results).items():
        for start in range(0, len(members), _ARMS_PER_PANEL):
            shown = control + members[start : start + _ARMS_PER_PANEL]
            # Under the method's name, "dropout_0.1" reads better as "0.1".
            groups = [Group(arm.removeprefix(f"{method}_"), colours[arm], [arm]) for arm in shown]
            panels.append(Panel(method, groups))
    return Layout(panels[:MAX_PANELS], min(2, len(panels)))


def figure_for(
    layout: Layout, *, figure: Figure | None = None, sharey: bool = True
) -> tuple[Figure, list[Axes]]:
    panels, height = len(layout.panels), layout.row_height
    figure, axes = grid(panels, layout.columns, height, figure, sharex=True, sharey=sharey)
    figure.set_figwidth(max(WIDTH, 1.6 * layout.columns + 2))  # room for the titles and a legend
    return figure, axes


def annotate(
    owner: Figure | Axes,
    axes: Sequence[Axes],
    layout: Layout,
    *,
    x: str,
    y: str,
    styles: Mapping[str, Any] | None = None,
) -> None:
    """Add the titles, the axes' labels and the legend, which also names any `styles` of line."""
    for place, (plot, panel) in enumerate(zip(axes, layout.panels, strict=True)):
        if panel.title:
            plot.set_title(_as_text(panel.title), fontsize=8.5)
        if place % layout.columns == 0:
            plot.set_ylabel(_as_text(y))
        if place + layout.columns >= len(axes):
            plot.set_xlabel(x)
            plot.tick_params(axis="x", labelbottom=True)
        if layout.key is None:
            _legend(plot, {group.label: group.colour for group in panel.groups}, {}, "")
    if layout.key:
        _legend(owner, layout.key, styles or {}, layout.hue)


def _legend(
    owner: Figure | Axes, colours: Mapping[str, str], styles: Mapping[str, Any], title: str
) -> None:
    """It stands on the right if it has room there. Else it goes below, and the figure grows."""
    handles = [Line2D([], [], color=colour, linewidth=2.2) for colour in colours.values()]
    handles += [Line2D([], [], color=GREY, linestyle=style) for style in styles.values()]
    labels = [shortened(name) for name in (*colours, *styles)]
    if len(set(labels)) < len(labels):
        labels = [*colours, *styles]
    options: dict[str, Any] = {"title": _as_text(title) or None, "frameon": False, "fontsize": 8}
    texts = list(map(_as_text, labels))
    if isinstance(owner, Axes):
        columns = math.ceil(len(labels) / 16)
        owner.legend(
            handles, texts, loc="center left", bbox_to_anchor=(1, 0.5), ncols=columns, **options
        )
        return
    width, height = owner.get_size_inches()
    longest = _LETTER * max(map(len, labels)) + 0.55
    if (len(labels) + 2) * _LINE < height and longest < 0.4 * width:
        owner.legend(handles, texts, loc="outside right center", **options)
        return
    columns = max(1, int(width / longest))
    owner.set_figheight(height + (math.ceil(len(labels) / columns) + 1) * _LINE)
    owner.legend(handles, texts, loc="outside lower center", ncols=columns, **options)


def _as_text(text: str) -> str:
    """A "$" in a name is a "$"."""
    return text.replace("$", r"\$") if mpl.rcParams["text.parse_math"] else text
