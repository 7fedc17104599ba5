"""How far the GCS curves depend on the number of samples, neighbours and tangent directions."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from groksweep.analysis.report.blocks.cells import Cell, Number
from groksweep.analysis.report.blocks.document import Picture, Section, Table
from groksweep.analysis.report.figures.canvas import new_figure, omission, picture
from groksweep.sweeps.papers.coherence.canvas import (
    BASELINES,
    broken_axis,
    draw_baselines,
    key,
    mark_phases,
    ordered_colours,
    step_axis,
)
from groksweep.sweeps.papers.coherence.phases import normalized
from groksweep.sweeps.papers.coherence.runs import (
    FLOWS,
    SYMBOLS,
    ScoredRun,
    correlation,
    correlations,
)

_FIGURES = {"dims": " (the paper's Figure 5)", "samples": " (the paper's Figure 6)"}
_VALUES_DRAWN = 10


def add_robustness(section: Section, runs: Sequence[ScoredRun], study: str) -> None:
    if not (varied := [run for run in runs if len(run.variants) > 1]):
        section.note(
            [
                f"Only {runs[0].default} has been scored. To see how the curves depend on these, "
                f"run `groksweep gcs {study}` with --samples, --neighbours or --dims."
            ]
        )
        return
    _add_table(section, varied)
    for size in SYMBOLS:
        run = max(varied, key=lambda run: len(run.varying(size)))
        if len(run.varying(size)) > 1:
            section.blocks.append(_robustness_picture(run, size))


def _add_table(section: Section, runs: Sequence[ScoredRun]) -> None:
    rows: list[Sequence[Cell]] = []
    numbers, default = [], runs[0].default
    for sizes in sorted({sizes for run in runs for sizes in run.variants} - {default}):
        pairs = [(run.last, run.variants[sizes][-1]) for run in runs if sizes in run.variants]
        lowest = {
            flow: float(np.fmin.reduce([correlations(pair, flow)[0, 1] for pair in pairs]))
            for flow in FLOWS
        }
        rows.append((str(sizes), len(pairs), *(Number(r, correlation) for r in lowest.values())))
        numbers.append(sizes._asdict() | lowest)
    section.numbers["gcs_correlations"] = numbers
    section.blocks.append(
        Table(
            f"Correlation with the GCS at {default}",
            ("scored with", "runs", *FLOWS.values()),
            rows,
            "Pearson's r between the last layer's curves, over the snapshots; the lowest, where "
            "there are several runs. Snapshots are not independent, so r has no interval.",
        )
    )


def _robustness_picture(run: ScoredRun, size: str) -> Picture:
    every, symbol = run.varying(size), SYMBOLS[size]
    places = np.linspace(0, len(every) - 1, min(len(every), _VALUES_DRAWN)).round()
    layers = {value: layer for at, (value, layer) in enumerate(every.items()) if at in places}
    colours = ordered_colours(len(layers))
    figure = new_figure(4.1)
    plots = figure.subplot_mosaic([["raw", "r"], ["relative", "r"]], width_ratios=(5, 4))
    raw, relative = plots["raw"], plots["relative"]
    values, floors = [], []
    for layer, colour in zip(layers.values(), colours, strict=True):
        # GCS grows in proportion to N, so only its share of N can share an axis.
        scale = 100 / layer.sizes.samples if size == "samples" else 1
        curve = layer.gcs["attention"] * scale
        raw.plot(curve, color=colour, linewidth=1.1)
        relative.plot(curve.index, normalized(curve), color=colour, linewidth=1.1)
        draw_baselines(raw, layer.identity * scale, layer.random * scale, colour)
        values += [*curve, layer.identity * scale]
        floors.append(layer.random * scale)
    broken_axis(raw, np.array(values), floors)
    raw.set_ylabel("GCS, % of N" if size == "samples" else "GCS")
    raw.tick_params(labelbottom=False)
    relative.set(ylabel="normalized GCS", yticks=(0, 0.5, 1))
    for plot in (raw, relative):
        step_axis(plot, run.last.gcs.index[-1], label=plot is relative)
        mark_phases(plot, run, named=plot is raw)
    labels = [f"{value:,}" for value in layers]
    _draw_matrix(plots["r"], correlations(list(layers.values()), "attention"), labels, symbol)
    entries = {f"{symbol} = {v}": (colour, "-") for v, colour in zip(labels, colours, strict=True)}
    key(figure, entries, 7 if len(entries) <= 7 else 5)
    omitted = omission(len(layers), len(every), "values")
    return picture(
        figure,
        f"gcs_{size}",
        f"The last layer's attention GCS in {run.name}, as {symbol} varies, and Pearson's r "
        f"between those curves{_FIGURES.get(size, '')}. {BASELINES}{omitted}",
    )


def _draw_matrix(plot: Axes, matrix: np.ndarray, labels: Sequence[str], symbol: str) -> None:
    # A fixed scale, so that a difference in the third digit does not look like disagreement.
    plot.imshow(matrix, cmap="Blues", vmin=0, vmax=2)
    for edge in np.arange(len(labels) - 1) + 0.5:
        plot.axhline(edge, color="white")
        plot.axvline(edge, color="white")
    size = 7 if len(labels) <= 7 else 5
    for (row, column), r in np.ndenumerate(matrix):
        plot.text(column, row, correlation(r), ha="center", va="center", fontsize=size)
    plot.set_xticks(range(len(labels)), labels)
    plot.set_yticks(range(len(labels)), labels)
    plot.set(title="correlation", xlabel=symbol, ylabel=symbol)
    plot.tick_params(length=0)
    plot.spines[:].set_visible(False)
