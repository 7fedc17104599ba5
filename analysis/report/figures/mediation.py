"""The figures of a mediation: path diagram, forest plot, and κ against time."""

from collections.abc import Mapping
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D

from groksweep.analysis.mediation.landmark import LandmarkMediation
from groksweep.analysis.report.blocks.document import Picture
from groksweep.analysis.report.figures.canvas import (
    GREY,
    Arms,
    grid,
    log_scale,
    method_colours,
    picture,
    shortened,
)
from groksweep.analysis.report.figures.dots import MAX_ROWS, interval_row, name_rows, rows_height
from groksweep.analysis.results import Results

_MARKERS = "osDPXv*"


def path_picture(
    name: str,
    caption: str,
    *,
    nodes: tuple[str, str, str],
    a: str,
    b: str,
    direct: str,
    indirect: str,
) -> Picture:
    """Draw treatment → mediator → outcome, with a label on each path."""
    figure, (plot,) = grid(1, 1, height=2.3)
    plot.set(xlim=(0, 1), ylim=(0, 1))
    plot.set_axis_off()
    box = {"boxstyle": "round,pad=0.6", "facecolor": "#f2f2f2", "edgecolor": GREY}
    places = ((0.12, 0.2), (0.5, 0.86), (0.88, 0.2))
    boxes = [
        plot.text(x, y, node, ha="center", va="center", bbox=box)
        for (x, y), node in zip(places, nodes, strict=True)
    ]
    for start, end in ((0, 1), (1, 2), (0, 2)):
        ends = {"patchA": boxes[start].get_bbox_patch(), "patchB": boxes[end].get_bbox_patch()}
        arrow = {"arrowstyle": "-|>", "color": "black", "shrinkA": 4, "shrinkB": 4, **ends}
        plot.annotate("", places[end], places[start], arrowprops=arrow)
    plot.text(0.29, 0.58, a, ha="right", va="bottom")
    plot.text(0.71, 0.58, b, ha="left", va="bottom")
    plot.text(0.5, 0.16, direct, ha="center", va="top")
    plot.text(0.5, 0.42, indirect, ha="center", va="center", fontweight="bold")
    return picture(figure, name, caption)


def forest_picture(results: Arms, mediation: LandmarkMediation, through: str) -> Picture:
    colours = method_colours(results)
    groups = mediation.methods or mediation.arms
    rows = [*list(groups.items())[:MAX_ROWS], ("these arms together", mediation.overall)]
    figure, axes = grid(3, 3, height=rows_height(len(rows)), sharey=True, sharex=True)
    through = shortened(through)
    titles = {"total": "total", "direct": "direct", "indirect": f"indirect, through {through}"}
    for plot, (path, title) in zip(axes, titles.items(), strict=True):
        plot.axvline(0, color=GREY, linewidth=0.8)
        for place, (method, effects) in enumerate(rows):
            marker = "D" if effects is mediation.overall else "o"
            interval_row(plot, place, getattr(effects, path), colours.get(method, "black"), marker)
        plot.set_title(title)
        name_rows(plot, [method for method, _ in rows])
    label = f"change in the mean grok {results.time_unit}"
    figure.supxlabel(label, fontsize="medium")
    return picture(
        figure,
        "forest",
        ("Each method, averaged over its arms," if mediation.methods else "Each arm")
        + f" against {mediation.control}, with 95% intervals.",
    )


def kappa_against_time_picture(
    results: Results, name: str, caption: str, views: Mapping[str, pd.DataFrame]
) -> Picture:
    """Draw a panel for each of `views`: the runs with some `kappa`, under that κ's label."""
    colours = method_colours(results)
    # "baseline" is the usual control, and also the method of any arm without a regularizer.
    names = {m: f"{m}, other arms" if m == results.control else m for m in colours}
    styles = {results.control: ("black", "o")} | {
        names[method]: (colour, marker)
        for (method, colour), marker in zip(colours.items(), cycle(_MARKERS))
    }
    figure, axes = grid(len(views), 2, height=3.0, sharey=True)
    for plot, (label, runs) in zip(axes, views.items(), strict=True):
        runs = runs[np.isfinite(runs["kappa"])]
        groups = runs["method"].map(names).where(runs["arm"] != results.control, results.control)
        for group, rows in runs.groupby(groups, sort=False):
            colour, marker = styles[group]
            grokked, censored = rows[rows["event"] == 1], rows[rows["event"] == 0]
            plot.scatter(grokked["kappa"], grokked["time"], 20, colour, marker=marker, linewidths=0)
            plot.scatter(
                censored["kappa"], censored["time"], 22, "none", marker="^", edgecolors=colour
            )
        plot.set_xlabel(label)
        if len(runs):
            log_scale(plot, "x")
            log_scale(plot, "y")
    axes[0].set_ylabel(f"grok {results.unit}")
    shown = list(styles.items())[:12]
    handles = [
        Line2D([], [], color=c, marker=m, linestyle="none", markersize=4.5) for _, (c, m) in shown
    ]
    handles.append(Line2D([], [], color=GREY, marker="^", markerfacecolor="none", linestyle="none"))
    labels = [*(shortened(group) for group, _ in shown), "censored"]
    figure.legend(handles, labels, loc="outside lower center", ncols=4)
    return picture(figure, name, caption)
