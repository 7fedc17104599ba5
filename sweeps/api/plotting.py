"""`groksweep.plot`."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any, Literal

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from groksweep.analysis.report.figures.canvas import GREY, PALETTE, WIDTH
from groksweep.analysis.report.figures.curves import draw_history, in_words
from groksweep.analysis.results import Results
from groksweep.trainables.errors import InputError, unknown

_STYLES: tuple[Any, ...] = ("-", ":", "--", "-.")


def plot(
    results: Results | Sequence[Results],
    measures: str | Sequence[str],
    *,
    x: Literal["epoch", "step"] = "epoch",
    log_x: bool = False,
    log_y: bool = False,
    ax: Axes | None = None,
) -> Figure:
    """Draw measures over time, with a colour for each arm and a style of line for each measure.

    Thin lines are runs. A thick line is an arm's median, for as long as all its runs train.
    """
    studies = list(results) if isinstance(results, list | tuple) else [results]
    names = [measures] if isinstance(measures, str) else list(measures)
    if not studies or not all(isinstance(study, Results) for study in studies):
        raise InputError(
            "plot takes what groksweep.run or groksweep.load returns, or a list of it."
        )
    if x not in ("epoch", "step") or not 0 < len(names) <= len(_STYLES):
        raise InputError(f'plot takes 1 to {len(_STYLES)} measures, and x="epoch" or x="step".')
    loaded = [study for study in studies if isinstance(study, Results)]
    unit = "step" if any(study.unit == "step" for study in loaded) else x
    arms = _curves(loaded, names)
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(WIDTH, 3.6), layout="constrained")[1]
    few = len(arms) <= len(PALETTE) + 1
    hues = ["black", *PALETTE] if few else mpl.colormaps["turbo"](np.linspace(0, 1, len(arms)))
    key = []
    for (label, rows), colour in zip(arms.items(), map(mpl.colors.to_hex, hues), strict=False):
        for name, style in zip(names, _STYLES, strict=False):
            shown = rows[np.isfinite(rows[name]) & (rows[unit] >= log_x)]
            draw_history(ax, shown, name, colour, by=unit, style=style)
        key.append(Line2D([], [], color=colour, label=_as_text(label)))
    for name, style in zip(names if len(names) > 1 else (), cycle(_STYLES), strict=False):
        key.append(Line2D([], [], color=GREY, linestyle=style, label=_as_text(in_words(name))))
    words = dict.fromkeys(in_words(n).split()[-1] if len(names) > 1 else in_words(n) for n in names)
    ax.set(xlabel=unit, ylabel=_as_text(", ".join(words)))
    ax.set(xscale="log" if log_x else "linear", yscale="log" if log_y else "linear")
    ax.autoscale()
    ax.legend(
        key,
        [str(one.get_label()) for one in key],
        frameon=False,
        loc="upper left",
        bbox_to_anchor=(1, 1),
    )
    figure = ax.get_figure(root=True)
    assert figure is not None
    return figure


def _curves(studies: list[Results], names: list[str]) -> dict[str, pd.DataFrame]:
    """Return each arm's curves, by its label in the legend."""
    arms: dict[str, pd.DataFrame] = {}
    for study in studies:
        rows = study.curves_of(["epoch", "step", *names])
        by_arm = rows.groupby(rows["run_id"].map(study.runs.set_index("run_id")["arm"]), sort=False)
        prefix = f"{study.path.name}/" if len(studies) > 1 else ""
        if any(prefix + arm in arms for arm, _ in by_arm):  # two folders of one name
            prefix = f"{study.path.parent.name}/{prefix}"
        arms |= {prefix + arm: own for arm, own in by_arm}
    if not arms:
        raise InputError("No run has a history yet. Run the study first.")
    for name in names:
        if not any(rows[name].notna().any() for rows in arms.values()):
            firsts = (s.source.history(run_id) for s in studies for run_id in [*s.summaries][:1])
            logged = {key for rows in firsts for row in rows for key in row} - {"epoch", "step"}
            raise unknown("measure", name, sorted(logged))
    return arms


def _as_text(label: str) -> str:
    return label.replace("$", r"\$")
