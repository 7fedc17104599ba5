"""Figures over time: Kaplan–Meier curves, accuracy and κ."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import PercentFormatter

from groksweep.analysis.report.blocks.document import Picture
from groksweep.analysis.report.figures.canvas import Arms, log_scale, picture
from groksweep.analysis.report.figures.facets import Panel, annotate, figure_for, layout_of
from groksweep.analysis.results import KAPPAS, USUAL_MEASURES, Results
from groksweep.analysis.survival.kaplan_meier import Curve, Survival

STYLES: tuple[Any, ...] = ("-", ":", "--", "-.")
_RUNS_DRAWN, _BANDS = 20, 5
_MOST_AGES = 2_000
LINEAR_UP_TO = 400
_WORDS = {"kappa": "κ", "weight_norm": "weight norm"}
_USUAL = ("val_accuracy", "val_loss", "weight_norm")


def in_words(measure: str) -> str:
    for prefix, split in (("val_", "validation "), ("train_", "training ")):
        if measure.startswith(prefix):
            return split + measure.removeprefix(prefix)
    return _WORDS.get(measure, measure)


def shown_measures(results: Results) -> list[str]:
    """The events' first. One on the training set is left out if it is drawn with its twin."""
    wanted = (*results.asked_measures, *_USUAL, "train_accuracy", "train_loss")
    logged = [one for one in wanted if one != "kappa" and results.has_logged(one)]
    leaders = {twin: one for one in logged for twin in twins(results, one)[1:]}
    return list(dict.fromkeys(leaders.get(one, one) for one in logged))


def twins(results: Results, measure: str) -> list[str]:
    """The measure, and the same on the training set if it is one on the validation set."""
    twin = "train_" + measure.removeprefix("val_")
    return [measure, twin] if measure.startswith("val_") and results.has_logged(twin) else [measure]


def kaplan_meier_picture(results: Arms, survival: Survival, past: str = "grokked") -> Picture:
    layout = layout_of(results)
    figure, axes = figure_for(layout)
    end = 1.05 * max(arm.curve.time[-1] for arm in survival.arms.values())
    has_bands = all(len(panel.groups) <= _BANDS for panel in layout.panels)
    for plot, panel in zip(axes, layout.panels, strict=True):
        for _, colour, (arm, *_) in panel.groups:
            if arm in survival.arms:
                _draw_survival(plot, survival.arms[arm].curve, colour, end, band=has_bands)
        plot.set(ylim=(-0.03, 1.03), xlim=(0, end))
        plot.yaxis.set_major_formatter(PercentFormatter(1))
    if end > LINEAR_UP_TO:
        first = min(arm.curve.time[1] for arm in survival.arms.values())
        for plot in axes:
            plot.set_xlim(first / 2, end)
            log_scale(plot, "x")
    annotate(figure, axes, layout, x=results.time_unit, y=f"runs that have {past}")
    return picture(
        figure,
        "kaplan_meier",
        f"The share of runs that have {past} (the Kaplan–Meier estimate)."
        + (" A tick marks a censored run." if survival.events < survival.n else "")
        + (" A band is a 95% interval." if has_bands else "")
        + layout.omitted(results.arms),
    )


def history_picture(results: Results, column: str) -> Picture:
    """A measure on the validation set is drawn together with that on the training set."""
    layout = layout_of(results)
    figure, axes = figure_for(layout)
    names, arm_of = twins(results, column), results.runs.set_index("run_id")["arm"]
    rows = pd.concat(
        to_the_end(results, name).rename(columns={name: "value"}).assign(measure=name)
        for name in names
    )
    rows = rows.assign(x=rows["epoch"], member=rows["run_id"].map(arm_of))
    end = max(1, rows["x"].max())
    for plot, panel in zip(axes, layout.panels, strict=True):
        draw_panel(plot, panel, rows, names)
        plot.set_xlim(1 if end > LINEAR_UP_TO else 0, 1.02 * end)
        if end > LINEAR_UP_TO:
            log_scale(plot, "x")
        if column.endswith("accuracy") and rows["value"].between(0, 1).all():
            plot.set_ylim(-0.03, 1.03)
            plot.yaxis.set_major_formatter(PercentFormatter(1))
        elif rows["value"].min() > 0:
            plot.set_ylim(rows["value"].min() / 1.3, rows["value"].max() * 1.3)
            log_scale(plot, "y")
        else:
            plot.autoscale(axis="y")
    label = in_words(column).removeprefix("validation " if len(names) > 1 else "")
    annotate(figure, axes, layout, x=results.unit, y=label)
    splits = (
        ", solid on the validation set and dotted on the training set" if len(names) > 1 else ""
    )
    lines = (
        "Each line is an arm's one run."
        if results.one_seed
        else f"Thin lines are runs (up to {_RUNS_DRAWN} per arm). A thick line is an arm's median, "
        "drawn only while all its runs are training: those that go on are the slow ones."
    )
    subject = label[0].upper() + label[1:] if label.isascii() else label
    name = column if column in USUAL_MEASURES else f"of_{re.sub(r'[^A-Za-z0-9]+', '_', column)}"
    caption = f"{subject} over time{splits}. {lines}{layout.omitted(results.arms)}"
    return picture(figure, name, caption)


def to_the_end(results: Results, column: str) -> pd.DataFrame:
    """The finite points of `column`, with the final value of `runs.csv` that a history may lack."""
    columns = ["run_id", "epoch", column]
    rows = results.curves[columns].dropna()
    finals = ("val_accuracy", *KAPPAS) if results.record.kind.is_quickly_evaluated else ("kappa",)
    if column in finals:
        runs = results.runs[results.runs["run_id"].isin(rows["run_id"])]
        ends = runs.assign(epoch=runs["epochs_trained"])[columns]
        rows = pd.concat([rows, ends]).drop_duplicates(["run_id", "epoch"])
    return rows[np.isfinite(rows[column])].reset_index(drop=True)


def _draw_survival(plot: Axes, curve: Curve, colour: str, end: float, *, band: bool) -> None:
    time, survival = np.array(curve.time), np.array(curve.survival)
    if band:
        low, high = 1 - np.array(curve.high), 1 - np.array(curve.low)
        plot.fill_between(time, low, high, step="post", color=colour, alpha=0.1, linewidth=0)
    censored = np.array(curve.censored) > 0
    plot.plot(time[censored], 1 - survival[censored], "|", color=colour, markersize=8)
    if survival[-1] == 0:  # nothing is unknown about later times
        time, survival = np.append(time, end), np.append(survival, 0)
    plot.step(time, 1 - survival, where="post", color=colour)


def draw_panel(
    plot: Axes,
    panel: Panel,
    points: pd.DataFrame,
    measures: Sequence[str],
    *,
    interpolate: bool = False,
) -> None:
    """`points` have `run_id`, `member` (as a group names them), `measure`, `x` and `value`.

    A median is drawn where every run has a point: between its points, a thinned run is not known.
    Runs that are shifted, or of several arms, have few such ages, and take `interpolate`.
    """
    for _, colour, members in panel.groups:
        of_group = points[points["member"].isin(members)]
        for measure, style in zip(measures, STYLES, strict=False):
            own = of_group[of_group["measure"] == measure].sort_values("x")
            runs = [run[["x", "value"]].to_numpy(float) for _, run in own.groupby("run_id")]
            if not runs:
                continue
            plot.add_collection(
                LineCollection(runs[:_RUNS_DRAWN], color=colour, lw=0.5, alpha=0.3, linestyle=style)
            )
            ages, counts = np.unique(own["x"], return_counts=True)
            if interpolate:
                first, last = max(run[0, 0] for run in runs), min(run[-1, 0] for run in runs)
                ages = ages[(first <= ages) & (ages <= last)][:: 1 + len(ages) // _MOST_AGES]
            else:
                ages = ages[counts == len(runs)]
            median = np.median([np.interp(ages, *run.T) for run in runs], axis=0)
            plot.plot(ages, median, linestyle=style, color=colour, linewidth=1.8, zorder=3)
