"""The figures of a language-model study. A run has its arm's colour in all of them."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator

from groksweep.analysis.inference.estimate import MAX_LOG
from groksweep.analysis.report.blocks.document import Picture
from groksweep.analysis.report.blocks.wording import number
from groksweep.analysis.report.figures.canvas import (
    GREY,
    arm_colours,
    grid,
    legend,
    log_scale,
    picture,
    shortened,
)
from groksweep.analysis.report.figures.curves import draw_panel
from groksweep.analysis.report.figures.facets import Group, Panel
from groksweep.analysis.results import Results
from groksweep.sweeps.papers.language.perplexities import NAMES, Perplexities

KAPPA_MEANS = ("kappa_arithmetic", "kappa")
_LARGEST_DRAWN = 1e30  # a run on its way to diverging can overflow an axis
_LEGEND_COLUMNS = 5
_LINES = "Thin lines are runs, and thick ones an arm's median while all its runs train."


def slope_on_kappa(language: Perplexities, column: str) -> tuple[float, float] | None:
    """The slope and intercept of final perplexity on a κ, by least squares over all arms."""
    runs = _drawable(language.completed, column, "final_perplexity")
    if runs[column].nunique() < 3:
        return None
    slope, intercept = np.polyfit(runs[column], runs["final_perplexity"], 1)
    return float(slope), float(intercept)


def learning_picture(results: Results, language: Perplexities) -> Picture:
    figure, (train, val) = grid(2, 2, 2.4, sharex=True)
    # The untrained model's perplexity would flatten all that follows.
    trained = language.curves[language.curves["step"] > 0]
    curves = trained if trained["step"].nunique() > 1 else language.curves
    curves = curves.assign(train_perplexity=np.exp(curves["train_loss"].clip(upper=MAX_LOG)))
    _draw_curves(train, results, curves, "train_perplexity", "training perplexity")
    _draw_curves(val, results, curves, "val_perplexity", "validation perplexity")
    caption = f"Perplexity on a sample of the training text, and on the validation text. {_LINES}"
    return _finished(figure, results, "perplexity", caption)


def degradation_picture(results: Results, language: Perplexities) -> Picture:
    figure, (axes,) = grid(1, 1, 0.9 + 0.42 * len(results.arms))
    colours = arm_colours(results)
    ends = ["best_perplexity", "final_perplexity"]
    for place, arm in enumerate(results.arms):
        runs = _drawable(language.completed[language.completed["arm"] == arm], *ends)
        heights = place + np.linspace(-0.36, 0.36, len(runs) + 2)[1:-1]
        best, final = (runs[end] for end in ends)
        axes.hlines(heights, best, final, color=colours[arm], linewidth=0.8, alpha=0.6)
        axes.scatter(best, heights, 20, facecolor="white", edgecolor=colours[arm], zorder=3)
        axes.scatter(final, heights, 20, color=colours[arm], zorder=3)
    axes.set_yticks(range(len(results.arms)), map(shortened, results.arms))
    axes.set(ylim=(len(results.arms) - 0.5, -0.5), xlabel="validation perplexity")
    axes.tick_params(axis="y", length=0)
    _scale(axes, "x", _drawable(language.completed, *ends)[ends])
    markers = [
        Line2D([], [], linestyle="", marker="o", markersize=4.5, color=GREY, markerfacecolor=fill)
        for fill in ("white", GREY)
    ]
    figure.legend(markers, ["best", "final"], loc="outside upper center", ncols=2)
    caption = language.titled("Figure 4", "each run, from its best perplexity to its final one.")
    return picture(figure, "degradation", caption)


def kappa_scatter_picture(results: Results, language: Perplexities) -> Picture:
    figure, panels = grid(2, 2, 2.4, sharey=True)
    colours = arm_colours(results)
    for axes, column in zip(panels, KAPPA_MEANS, strict=True):
        runs = _drawable(language.completed, column, "final_perplexity")
        shades = [colours[arm] for arm in runs["arm"]]
        axes.scatter(runs[column], runs["final_perplexity"], 20, shades, alpha=0.85, linewidths=0)
        if fit := slope_on_kappa(language, column):
            along = np.geomspace(runs[column].min(), runs[column].max())
            axes.plot(along, np.polyval(fit, along), color=GREY, linewidth=1, linestyle="--")
            axes.set_title(f"slope {number(fit[0])}")
        axes.set_xlabel(f"final {NAMES[column]}")
        _scale(axes, "x", runs[column], span=30)  # the line is straight only on a linear axis
    panels[0].set_ylabel("final perplexity")
    caption = language.titled(
        "Figure 3",
        "final perplexity against κ, a dot per run. The least-squares line pools the arms, so it "
        "does not show that κ is the cause.",
    )
    if any(axes.get_xscale() == "log" for axes in panels):
        caption += " It is straight in κ, and so bends on a logarithmic axis."
    caption += language.remark("The paper's slope is 10.47.")
    return _finished(figure, results, "kappa_and_perplexity", caption)


def kappa_curves_picture(results: Results, language: Perplexities) -> Picture:
    figure, panels = grid(2, 2, 2.4, sharex=True)
    for axes, column in zip(panels, KAPPA_MEANS, strict=True):
        _draw_curves(axes, results, language.curves, column, NAMES[column])
    caption = language.titled("Figure 5", f"κ during training. {_LINES}")
    caption += language.remark("In the paper, the baseline's κ drifts up to twice its early value.")
    return _finished(figure, results, "kappa", caption)


def _draw_curves(
    axes: Axes, results: Results, curves: pd.DataFrame, column: str, label: str
) -> None:
    curves = _drawable(curves, column)
    points = curves.assign(
        member=curves["arm"], measure=column, x=curves["step"], value=curves[column]
    )
    arms = [Group(arm, colour, [arm]) for arm, colour in arm_colours(results).items()]
    draw_panel(axes, Panel("", arms), points, [column])
    axes.autoscale()
    axes.set(xlabel="step", ylabel=label)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 2.5, 5, 10]))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda step, _: f"{step:,.0f}"))
    _scale(axes, "y", curves[column])


def _scale(axes: Axes, which: str, values: pd.Series | pd.DataFrame, span: float = 3) -> None:
    """Go logarithmic only where the largest value is over `span` times the smallest."""
    array = values.to_numpy()
    if array.size and array.max() > span * array.min():
        log_scale(axes, which)


def _drawable(table: pd.DataFrame, *columns: str) -> pd.DataFrame:
    return table[(table[list(columns)] < _LARGEST_DRAWN).all(axis=1)]


def _finished(figure: Figure, results: Results, name: str, caption: str) -> Picture:
    colours = arm_colours(results)
    shown = {arm: colours[arm] for arm in results.arms}
    legend(figure, shown, loc="outside upper center", ncols=min(len(shown), _LEGEND_COLUMNS))
    return picture(figure, name, caption)
