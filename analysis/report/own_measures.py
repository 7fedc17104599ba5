"""The report's section on what a user's own measures and follow-ups have logged."""

import numpy as np

from groksweep.analysis.inference.estimate import median_of
from groksweep.analysis.report.blocks.document import Section, Table
from groksweep.analysis.report.figures.canvas import (
    MAX_PANELS,
    arm_colours,
    grid,
    legend,
    picture,
    shortened,
)
from groksweep.analysis.report.figures.curves import draw_history
from groksweep.analysis.results import Results

_ARMS_DRAWN = 10


def own_measure_sections(results: Results) -> list[Section]:
    section = Section("Own measures")
    section.note(results.source.problems())
    points = results.own_points[np.isfinite(results.own_points["value"])]
    names = list(points["name"].unique())
    if not names:
        return [section] if section.blocks else []
    shown, arms, colours = names[:MAX_PANELS], results.arms[:_ARMS_DRAWN], arm_colours(results)
    figure, axes = grid(len(shown), columns=2, height=2.6 if len(shown) <= 2 else 1.9)
    for plot, name in zip(axes, shown, strict=True):
        for arm, rows in points[(points["name"] == name) & points["arm"].isin(arms)].groupby("arm"):
            draw_history(plot, rows, "value", colours[str(arm)], by="step")
        plot.autoscale()
        plot.set(title=shortened(name), xlabel="step")
    legend(figure, {arm: colours[arm] for arm in arms}, loc="outside lower center", ncols=3)
    caption = (
        "Thin lines are runs. A thick line is an arm's median, while all its runs are training."
    )
    if len(shown) < len(names) or len(arms) < len(results.arms):
        caption += f" The first {len(shown)} measures and {len(arms)} arms are drawn."

    last = points.sort_values("step").groupby(["name", "arm", "run_id"])["value"].last()
    medians = {key: median_of(values) for key, values in last.groupby(["name", "arm"])}
    rows = [(arm, *(medians.get((name, arm)) for name in shown)) for arm in results.arms]
    section.blocks += [
        picture(figure, "own_measures", caption),
        Table(
            "Own measures at the end of each run",
            ("arm", *shown),
            rows,
            "Medians over seeds, with a 95% interval from six runs up. Runs end at different ages.",
        ),
    ]
    return [section]
