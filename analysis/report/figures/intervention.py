"""Figures of the edits of κ, each beside its control."""

from collections.abc import Mapping
from itertools import cycle

import pandas as pd
from matplotlib.ticker import MaxNLocator

from groksweep.analysis.report.blocks.document import Picture
from groksweep.analysis.report.figures.canvas import GREY, PALETTE, grid, legend, log_scale, picture
from groksweep.analysis.report.figures.dots import interval_row, name_rows, rows_height
from groksweep.analysis.report.results import StudyResults
from groksweep.analysis.survival.contrasts import TimeContrast


def effects_picture(
    results: StudyResults, controls: Mapping[str, str], contrasts: Mapping[str, TimeContrast]
) -> Picture:
    figure, (plot,) = grid(1, 1, height=rows_height(len(contrasts)) + 0.3)
    times = results.timed.pivot(index="seed", columns="arm", values="time")
    colours = _colours(controls)
    for place, (arm, contrast) in enumerate(contrasts.items()):
        ratios = (times[arm] / times[controls[arm]]).dropna()
        plot.scatter(ratios, [place + 0.25] * len(ratios), 9, colours[arm], alpha=0.5, linewidths=0)
        if contrast.time_ratio is not None:
            interval_row(plot, place, contrast.time_ratio, colours[arm])
    plot.axvline(1, color=GREY, linewidth=0.8)
    name_rows(plot, list(contrasts))
    low, high = plot.dataLim.intervalx
    plot.set(xlim=(min(low, 0.8) / 1.1, max(high, 1.25) * 1.1))
    plot.set_xlabel("time to grok, as a multiple of the control's")
    log_scale(plot, "x")
    return picture(
        figure,
        "intervention_effects",
        "The ratio of mean times with its 95% interval. Below it, a small dot is one seed's ratio, "
        "in which a censored run counts as its horizon.",
    )


def lasting_picture(controls: Mapping[str, str], log_gaps: Mapping[str, pd.DataFrame]) -> Picture:
    """`log_gaps` are by arm, with a row for each epoch since the edit and a column per seed."""
    figure, (plot,) = grid(1, 1, height=2.9)
    colours = _colours(controls)
    for arm, control in controls.items():
        for name, style in ((arm, "-"), (control, ":")):
            plot.plot(10 ** log_gaps[name].mean(axis="columns"), style, color=colours[arm])
    plot.set(xlabel="epochs since the edit", ylabel="κ, as a multiple of the untouched run's")
    plot.xaxis.set_major_locator(MaxNLocator(integer=True))
    log_scale(plot, "y")
    legend(plot, colours, loc="center left", bbox_to_anchor=(1, 0.5))
    return picture(
        figure,
        "intervention_lasting",
        "The geometric mean over seeds. A solid line is an edit, and a dotted one its control.",
    )


def _colours(controls: Mapping[str, str]) -> dict[str, str]:
    return dict(zip(controls, cycle(PALETTE)))
