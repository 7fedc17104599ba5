"""Figures with a dot for each run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from groksweep.analysis.factors.model import GridModel, has_law
from groksweep.analysis.factors.outcomes import Outcome, label, levels_of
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
from groksweep.analysis.report.figures.facets import annotate, by_columns, figure_for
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


def values_picture(results: Arms, runs: pd.DataFrame, name: str) -> Picture:
    """Each run's `value`."""
    arms = results.arms[:MAX_ROWS]
    figure, (plot,) = grid(1, 1, height=rows_height(len(arms)))
    strip(plot, runs, "value", arms, arm_colours(results), with_median=True)
    plot.set_xlabel(name)
    if 0 < 10 * plot.dataLim.x0 < plot.dataLim.x1:
        log_scale(plot, "x")
    caption = "Each dot is a run, and a bar marks the median."
    if np.isinf(runs["value"]).any():
        caption += " Runs that diverged have no dot, but count in the median."
    return picture(figure, "question", caption + omission(len(arms), len(results.arms), "arms"))


def levels_picture(factors: pd.DataFrame, outcome: Outcome, model: GridModel) -> Picture:
    """Each run's time or value against a factor's levels, with the fitted model."""
    across = max(factors, key=lambda name: (has_law(factors[name]), factors[name].nunique()))
    *facets, hue = [name for name in factors if name != across] or [None]
    levels = levels_of(factors[across])
    is_log = has_law(factors[across]) and levels[0] > 0
    ticks = np.log(levels) if is_log else np.arange(len(levels))
    places = factors[across].map(dict(zip(levels, ticks, strict=True)))
    layout = by_columns(factors.assign(arm=""), hue or "arm", facets)
    figure, axes = figure_for(layout)
    runs = outcome.runs.assign(x=outcome.runs["arm"].map(places))
    fitted = np.exp(model.fitted) if outcome.is_positive else model.fitted
    is_trusted = not (model.misfits or outcome.is_mostly_censored)
    runs["line"] = fitted if is_trusted else runs["arm"].map(outcome.medians)
    runs["offset"] = _jitter(runs["seed"]) * 0.2 * np.diff(ticks).min()
    for plot, panel in zip(axes, layout.panels, strict=True):
        for _, colour, arms in panel.groups:
            own = runs[runs["arm"].isin(arms)]
            for side, marker in (0, "o"), (1, "^"), (-1, "v"):
                dots, face = own[own["side"] == side], "none" if side else colour
                x = dots["x"] + dots["offset"]
                plot.scatter(x, dots["value"], 12, face, marker=marker, edgecolors=colour, lw=0.7)
            line = own.groupby("x")["line"].first()
            # The line may run far beyond the censored runs, and the view stays with the runs.
            plot.add_artist(Line2D(line.index, line, color=colour))
        plot.set_xticks(ticks, [shortened(label(level)) for level in levels])
    if outcome.is_positive:
        for plot in axes:
            plot.set_yscale("log")
        log_scale(axes[0], "y")
    annotate(figure, axes, layout if hue else replace(layout, key={}), x=across, y=outcome.title)
    lines = "is the fitted model" if is_trusted else "joins the cells' medians"
    caption = f"Each dot is a run, and a line {lines}."
    if runs["side"].any():
        cause = "is censored" if outcome.is_time else "diverged"
        caption += f" An open triangle is a run that {cause}, and lies somewhere beyond it."
    return picture(figure, "factors", caption + layout.omitted(list(factors.index)))


def _jitter(seeds: pd.Series) -> pd.Series:
    """From −½ to ½, and the same for a seed everywhere. The golden ratio spreads them evenly."""
    return (seeds * 0.618 + 0.5) % 1 - 0.5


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
    """Draw a row of dots per arm, the first arm on top."""
    medians = {arm: median_of(own) for arm, own in runs.groupby("arm")[column] if with_median}
    runs = runs[runs["arm"].isin(arms) & np.isfinite(runs[column])]
    row = runs["arm"].map({arm: place for place, arm in enumerate(arms)})
    offset = _jitter(runs["seed"]) * 0.5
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
