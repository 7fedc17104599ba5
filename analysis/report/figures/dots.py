"""Figures with a dot for each run."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from groksweep.analysis.inference.estimate import Estimate, median_of
from groksweep.analysis.report.blocks.document import Picture
from groksweep.analysis.report.figures.canvas import (
    GREY,
    Arms,
    arm_colours,
    grid,
    log_scale,
    omission,
    picture,
    shortened,
)
from groksweep.analysis.words import GROKKING, EventWords

MAX_ROWS = 60


def overview_picture(
    results: Arms, timed: pd.DataFrame, aged: pd.DataFrame, age: str, words: EventWords = GROKKING
) -> Picture:
    """Time to grok, if some run has grokked, beside κ at that `age`, if some run has one."""
    arms, colours = results.arms[:MAX_ROWS], arm_colours(results)
    has_times, has_kappa = bool(timed["event"].any()), not aged.empty
    count = has_times + has_kappa
    figure, axes = grid(count, count, height=rows_height(len(arms)), sharey=True)
    caption = "Each dot is a run."
    if has_times:
        strip(axes[0], timed[timed["event"] == 1], "time", arms, colours)
        strip(axes[0], timed[timed["event"] == 0], "time", arms, colours, marker=">", hollow=True)
        axes[0].set_xlabel(words.age(results.time_unit))
        if (timed["event"] == 0).any():
            censored_legend(axes[0])
            caption += f" An open triangle is a censored run, which had not {words.past} by then."
    if has_kappa:
        strip(axes[-1], aged, "kappa", arms, colours, with_median=True)
        axes[-1].set_xlabel(f"κ at {age}")
        caption += " The bar marks the median κ."
    for plot in axes:
        if plot.dataLim.x0 > 0:
            log_scale(plot, "x")
    return picture(figure, "overview", caption + omission(len(arms), len(results.arms), "arms"))


def values_picture(results: Arms, runs: pd.DataFrame, label: str) -> Picture:
    """Each run's `value`."""
    arms = results.arms[:MAX_ROWS]
    figure, (plot,) = grid(1, 1, height=rows_height(len(arms)))
    strip(plot, runs, "value", arms, arm_colours(results), with_median=True)
    plot.set_xlabel(label)
    if 0 < 10 * plot.dataLim.x0 < plot.dataLim.x1:
        log_scale(plot, "x")
    caption = "Each dot is a run, and a bar marks the median."
    if np.isinf(runs["value"]).any():
        caption += " Runs that diverged have no dot, but count in the median."
    return picture(figure, "question", caption + omission(len(arms), len(results.arms), "arms"))


def strip(
    plot: Axes,
    runs: pd.DataFrame,
    column: str,
    arms: Sequence[str],
    colours: Mapping[str, str],
    *,
    marker: str = "o",
    hollow: bool = False,
    with_median: bool = False,
) -> None:
    """Draw a row of dots per arm, the first arm on top. A seed has the same offset in every row."""
    medians = {arm: median_of(own) for arm, own in runs.groupby("arm")[column] if with_median}
    runs = runs[runs["arm"].isin(arms) & np.isfinite(runs[column])]
    row = runs["arm"].map({arm: place for place, arm in enumerate(arms)})
    offset = ((runs["seed"] * 0.618 + 0.5) % 1 - 0.5) * 0.5
    colour = list(runs["arm"].map(colours))
    if len(runs):
        faces = "none" if hollow else colour
        plot.scatter(
            runs[column], row + offset, 13, marker=marker, facecolors=faces, edgecolors=colour,
            linewidths=0.8 if hollow else 0, alpha=0.85,
        )  # fmt: skip
    for place, arm in enumerate(arms):
        if (median := medians.get(arm)) is not None:
            plot.vlines(median.value, place - 0.38, place + 0.38, color=colours[arm], linewidth=1.3)
    name_rows(plot, arms)


def interval_row(
    plot: Axes, place: float, estimate: Estimate, colour: str, marker: str = "o"
) -> None:
    if estimate.low is not None and estimate.high is not None and estimate.high < np.inf:
        plot.hlines(place, estimate.low, estimate.high, color=colour, linewidth=1.4)
    plot.plot(estimate.value, place, marker, color=colour, markersize=5)


def name_rows(plot: Axes, names: Sequence[str]) -> None:
    plot.set_yticks(range(len(names)), [shortened(name) for name in names])
    plot.set_ylim(len(names) - 0.4, -0.6)
    plot.tick_params(axis="y", length=0)
    plot.grid(axis="x", color="#e6e6e6", linewidth=0.6)
    plot.set_axisbelow(True)


def rows_height(rows: int) -> float:
    return 0.5 + rows * (0.32 if rows <= 10 else 0.2)


def censored_legend(plot: Axes, marker: str = ">") -> None:
    handle = Line2D([], [], marker=marker, color=GREY, markerfacecolor="none", linestyle="none")
    plot.legend([handle], ["censored"], loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
