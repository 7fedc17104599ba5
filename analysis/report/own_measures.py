"""The report's section on what a user's own measures and follow-ups have logged."""

from dataclasses import replace

import numpy as np

from groksweep.analysis.inference.estimate import median_of
from groksweep.analysis.report.blocks.document import Section, Table
from groksweep.analysis.report.figures.canvas import MAX_PANELS, omission, picture, shortened
from groksweep.analysis.report.figures.curves import draw_panel
from groksweep.analysis.report.figures.facets import MAX_FACETS, annotate, figure_for, layout_of
from groksweep.analysis.results import Results


def own_measure_sections(results: Results) -> list[Section]:
    section = Section("Own measures")
    section.note(results.source.problems())
    points = results.own_points[np.isfinite(results.own_points["value"])]
    names = list(points["name"].unique())
    if not names:
        return [section] if section.blocks else []
    shown, layout = names[:MAX_PANELS], layout_of(results)
    # Each measure gets all of the study's panels.
    drawn = shown[: max(1, MAX_FACETS // len(layout.panels))]
    panels = [
        panel._replace(title=panel.title or shortened(name))
        for name in drawn
        for panel in layout.panels
    ]
    layout = replace(layout, panels=panels, columns=min(max(layout.columns, 2), len(panels)))
    figure, axes = figure_for(layout, sharey=False)
    rows = points.rename(columns={"step": "x", "name": "measure", "arm": "member"})
    each = len(panels) // len(drawn)
    for place, (plot, panel) in enumerate(zip(axes, panels, strict=True)):
        draw_panel(plot, panel, rows, [drawn[place // each]])
        if place % each:
            plot.sharey(axes[place - 1])
    annotate(figure, axes, layout, x="step", y="")
    for place, plot in enumerate(axes):
        plot.autoscale()
        plot.set_ylabel(shortened(drawn[place // each]) if each > 1 else "")
    caption = (
        "Thin lines are runs. A thick line is an arm's median, while all its runs are training."
        + omission(len(drawn), len(names), "measures")
        + layout.omitted(results.arms)
    )

    last = points.sort_values("step").groupby(["name", "arm", "run_id"])["value"].last()
    medians = {key: median_of(values) for key, values in last.groupby(["name", "arm"])}
    section.blocks += [
        picture(figure, "own_measures", caption),
        Table(
            "Own measures at the end of each run",
            ("arm", *shown),
            [(arm, *(medians.get((name, arm)) for name in shown)) for arm in results.arms],
            "Medians over seeds, with a 95% interval from six runs up. Runs end at different ages.",
        ),
    ]
    return [section]
