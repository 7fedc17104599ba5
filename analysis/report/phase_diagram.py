"""A grid of two factors as a phase diagram: of the event, the time, any value, or any class."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from groksweep.analysis.factors.outcomes import (
    Of,
    Outcome,
    factors_of,
    label,
    levels_of,
    outcome_of,
)
from groksweep.analysis.report.blocks.wording import number
from groksweep.analysis.report.figures.canvas import PALETTE, house_style, new_figure, shortened
from groksweep.analysis.results import Results
from groksweep.trainables.errors import InputError

_SIDE_BY_SIDE = 4
_LABELLED = 10


@dataclass(frozen=True)
class Heat:
    """A number and its label for each arm. A cell whose number is NaN is grey."""

    title: str
    values: pd.Series
    labels: pd.Series
    colours: str = "Oranges"
    is_share: bool = False


def phase_diagram(results: Results, of: Of = None) -> Figure:
    """Draw a grid of two factors, with each cell's median, or divided among its runs' classes.

    `of` is as in `Results.effects`. A function of a run's history may also return a class's name.
    """
    factors, outcome = factors_of(results), outcome_of(results, of)
    if factors.shape[1] != 2:
        raise InputError(
            f"A phase diagram takes a grid of two factors, and {results.name!r} has "
            f"{factors.shape[1]}. groksweep.plot draws any number of them."
        )
    if outcome.runs.empty:
        raise InputError(f"No run of {results.name!r} has a {outcome.name} yet.")
    with house_style():
        if not outcome.is_class:
            return heat_figure(factors, [median_heat(outcome)])
        figure, (plot,) = _frame(factors, [outcome.name])
        _draw_classes(figure, plot, factors, outcome.runs)
    return figure


def median_heat(outcome: Outcome) -> Heat:
    middle = outcome.medians
    title = f"median {outcome.title}"
    beyond = "not\nreached" if outcome.is_time else "diverged"
    is_known = np.isfinite(middle)
    return Heat(title, middle.where(is_known), middle.map(number).where(is_known, beyond))


def heat_figure(factors: pd.DataFrame, heats: Sequence[Heat]) -> Figure:
    figure, axes = _frame(factors, [heat.title for heat in heats])
    places, shape = _places(factors), factors.nunique().iloc[::-1].tolist()
    for plot, heat in zip(axes, heats, strict=True):
        values = np.full(shape, np.nan)
        for arm, (across, up) in places.items():
            values[up, across] = heat.values.get(arm, np.nan)
            if max(shape) <= _LABELLED:
                plate = {"facecolor": "white", "alpha": 0.85, "linewidth": 0, "pad": 1.2}
                text = heat.labels.get(arm, "")
                plot.text(across, up, text, ha="center", va="center", size=7, bbox=plate)
        palette = colormaps[heat.colours].with_extremes(bad="#d9d9d9")
        scale = Normalize(0, 1) if heat.is_share else _scale(values[np.isfinite(values)])
        image = plot.imshow(values, cmap=palette, norm=scale, origin="lower", aspect="auto")
        if max(shape) > _LABELLED:
            figure.colorbar(image, ax=plot)
    return figure


def _draw_classes(figure: Figure, plot: Axes, factors: pd.DataFrame, runs: pd.DataFrame) -> None:
    """A cell is divided among the classes as its runs are."""
    shares = pd.crosstab(runs["arm"], runs["value"].astype(str), normalize="index")
    if shares.shape[1] > len(PALETTE):
        raise InputError(f"There are {shares.shape[1]} classes, and the limit is {len(PALETTE)}.")
    colours = dict(zip(shares.columns, PALETTE, strict=False))
    for arm, (across, up) in _places(factors).items():
        left = across - 0.47
        for name, share in shares.loc[arm].items() if arm in shares.index else ():
            bar = Rectangle((left, up - 0.47), 0.94 * share, 0.94, facecolor=colours[name])
            plot.add_patch(bar)
            left += 0.94 * share
    handles = [Patch(color=colour) for colour in colours.values()]
    figure.legend(handles, list(map(shortened, colours)), loc="outside right center")


def _frame(factors: pd.DataFrame, titles: Sequence[str]) -> tuple[Figure, list[Axes]]:
    """A panel for each title, with the first factor across and the second upward."""
    across, up = ([shortened(label(one)) for one in levels_of(factors[name])] for name in factors)
    is_narrow = len(across) <= _SIDE_BY_SIDE
    height = min(4.0, 0.9 + 0.38 * len(up))
    figure = new_figure(height if is_narrow else len(titles) * height)
    shape = (1, len(titles)) if is_narrow else (len(titles), 1)
    axes = list(figure.subplots(*shape, sharey=True, squeeze=False).flat)
    slant: dict[str, Any] = {"rotation": 35, "ha": "right"} if max(map(len, across)) > 6 else {}
    for plot, title in zip(axes, titles, strict=True):
        plot.set_xticks(range(len(across)), across, **slant)
        plot.set_yticks(range(len(up)), up)
        plot.set(xlim=(-0.5, len(across) - 0.5), ylim=(-0.5, len(up) - 0.5), title=title)
        plot.set_xlabel(factors.columns[0])
        if plot is axes[0] or not is_narrow:
            plot.set_ylabel(factors.columns[1])
        plot.spines[:].set_visible(False)
        plot.tick_params(length=0)
    return figure, axes


def _places(factors: pd.DataFrame) -> dict[str, tuple[int, int]]:
    across, up = (factors[name].map(levels_of(factors[name]).index) for name in factors)
    return {arm: (across[arm], up[arm]) for arm in factors.index}


def _scale(values: np.ndarray) -> Normalize:
    if not values.size:
        return Normalize(0, 1)
    return LogNorm(values.min(), values.max()) if values.min() > 0 else Normalize()
