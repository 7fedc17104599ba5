"""Each run's time or value against a factor's levels, with the fitted model."""

from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D

from groksweep.analysis.factors.model import GridModel, has_law
from groksweep.analysis.factors.outcomes import Outcome, label, levels_of
from groksweep.analysis.report.blocks.document import Picture
from groksweep.analysis.report.figures.canvas import log_scale, picture, shortened
from groksweep.analysis.report.figures.curves import figure_for
from groksweep.analysis.report.figures.facets import annotate, by_columns


def levels_picture(factors: pd.DataFrame, outcome: Outcome, model: GridModel) -> Picture:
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
    # A seed has the same offset at every level.
    runs["offset"] = ((runs["seed"] * 0.618 + 0.5) % 1 - 0.5) * 0.2 * np.diff(ticks).min()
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
