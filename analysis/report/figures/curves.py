"""Figures over time: Kaplan–Meier curves, accuracy and κ."""

import re

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from groksweep.analysis.report.blocks.document import Picture
from groksweep.analysis.report.figures.canvas import (
    arm_colours,
    grid,
    legend,
    log_scale,
    omission,
    panels,
    picture,
)
from groksweep.analysis.report.results import HISTORY_COLUMNS, StudyResults
from groksweep.analysis.survival.kaplan_meier import Curve, Survival

_RUNS_DRAWN = 20
_LINEAR_UP_TO = 400


def kaplan_meier_picture(results: StudyResults, survival: Survival) -> Picture:
    colours, layout = arm_colours(results), panels(results)
    figure, axes = _panel_grid(len(layout))
    end = 1.05 * max(arm.curve.time[-1] for arm in survival.arms.values())
    for plot, (_, arms) in zip(axes, layout, strict=True):
        for arm in (arm for arm in arms if arm in survival.arms):
            _draw_survival(plot, survival.arms[arm].curve, colours[arm], end, band=len(arms) <= 5)
        plot.set(ylim=(-0.03, 1.03), xlim=(0, end))
        plot.yaxis.set_major_formatter(PercentFormatter(1))
    if end > _LINEAR_UP_TO:
        first = min(arm.curve.time[1] for arm in survival.arms.values())
        for plot in axes:
            plot.set_xlim(first / 2, end)
            log_scale(plot, "x")
    _label(figure, axes, results, x=results.time_unit, y="runs that have grokked")
    return picture(
        figure,
        "kaplan_meier",
        "Kaplan–Meier estimate of the share of runs that have grokked. A tick marks a censored "
        f"run, and a band is a 95% interval.{_omitted_arms(results)}",
    )


def history_picture(results: StudyResults, column: str, label: str) -> Picture:
    colours, layout = arm_colours(results), panels(results)
    figure, axes = _panel_grid(len(layout))
    rows = _to_the_end(results, column)
    by_arm = dict(iter(rows.groupby(rows["run_id"].map(results.runs.set_index("run_id")["arm"]))))
    end = max(1, rows["epoch"].max())
    for plot, (_, arms) in zip(axes, layout, strict=True):
        for arm in (arm for arm in arms if arm in by_arm):
            draw_history(plot, by_arm[arm], column, colours[arm])
        plot.set_xlim(1 if end > _LINEAR_UP_TO else 0, 1.02 * end)
        if end > _LINEAR_UP_TO:
            log_scale(plot, "x")
        if column in ("train_accuracy", "val_accuracy"):
            plot.set_ylim(-0.03, 1.03)
            plot.yaxis.set_major_formatter(PercentFormatter(1))
        elif rows[column].min() > 0:
            plot.set_ylim(rows[column].min() / 1.3, rows[column].max() * 1.3)
            log_scale(plot, "y")
        else:
            plot.autoscale(axis="y")
    _label(figure, axes, results, x=results.epoch_name, y=label)
    lines = (
        "Each line is an arm's one run."
        if results.one_seed
        else f"Thin lines are runs (up to {_RUNS_DRAWN} per arm). A thick line is an arm's median, "
        "drawn only while all its runs are training: those that go on are the slow ones."
    )
    subject = label[0].upper() + label[1:] if label.isascii() else label
    name = column if column in HISTORY_COLUMNS else f"of_{re.sub(r'[^A-Za-z0-9]+', '_', column)}"
    return picture(figure, name, f"{subject} over time. {lines}{_omitted_arms(results)}")


def _to_the_end(results: StudyResults, column: str) -> pd.DataFrame:
    """The finite points of `column`, with the final value of `runs.csv` that a history may lack."""
    columns = ["run_id", "epoch", column]
    rows = results.histories[columns].dropna()
    if column in results.runs and (column == "kappa" or not results.is_loop):
        runs = results.runs[results.runs["run_id"].isin(rows["run_id"])]
        ends = runs.rename(columns={"epochs_trained": "epoch"})[columns]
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


def draw_history(
    plot: Axes, rows: pd.DataFrame, column: str, colour: str, by: str = "epoch"
) -> None:
    wide = rows.pivot(index=by, columns="run_id", values=column)
    runs = [wide[run].dropna().reset_index().to_numpy() for run in wide.columns[:_RUNS_DRAWN]]
    plot.add_collection(LineCollection(runs, colors=colour, linewidths=0.5, alpha=0.3))
    # Only where every run has a point: between its points, a thinned run is not known.
    plot.plot(wide.dropna().median(axis=1), color=colour, linewidth=1.8, zorder=3)


def _panel_grid(count: int) -> tuple[Figure, list[Axes]]:
    return grid(count, columns=2, height=2.9 if count == 1 else 1.9, sharex=True, sharey=True)


def _label(figure: Figure, axes: list[Axes], results: StudyResults, *, x: str, y: str) -> None:
    colours = arm_colours(results)
    for plot, (title, arms) in zip(axes, panels(results), strict=True):
        # Under the method's name, "dropout_0.1" reads better as "0.1".
        labels = {arm.removeprefix(f"{title}_") if title else arm: colours[arm] for arm in arms}
        legend(plot, labels, loc="center left", bbox_to_anchor=(1, 0.5), handlelength=1.2)
        plot.set_title(title)
    if len(axes) == 1:
        axes[0].set(xlabel=x, ylabel=y)
    else:
        figure.supxlabel(x, fontsize="medium")
        figure.supylabel(y, fontsize="medium")


def _omitted_arms(results: StudyResults) -> str:
    shown = len({arm for _, arms in panels(results) for arm in arms})
    return omission(shown, len(results.arms), "arms")
