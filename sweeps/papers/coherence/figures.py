"""Figures of GCS over training: by run, by layer and by arm, and beside what it may reflect."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection

from groksweep.analysis.report.blocks.document import Picture
from groksweep.analysis.report.figures.canvas import (
    GREY,
    MAX_PANELS,
    grid,
    new_figure,
    omission,
    picture,
    shortened,
)
from groksweep.sweeps.papers.coherence.canvas import (
    BASELINE_KEY,
    BASELINES,
    FLOW_COLOURS,
    FLOW_KEY,
    broken_axis,
    draw_baselines,
    draw_flows,
    draw_learning,
    draw_normalized,
    key,
    mark_phases,
    ordered_colours,
    scale_to_layers,
    step_axis,
)
from groksweep.sweeps.papers.coherence.runs import FLOWS, ScoredRun, by_arm

_PHASES = (
    "Phase II, from memorization to the steepest rise of validation accuracy, is shaded; a run "
    "without one has a grey line where it memorized."
)
_SIDE_BY_SIDE = 4
_HEADS_DRAWN = 8
_RUNS_DRAWN = 20


def dynamics_picture(every_run: Sequence[ScoredRun]) -> Picture:
    """A column per run: accuracy, the last layer's raw and normalized GCS, and its dimension."""
    runs = every_run[:_SIDE_BY_SIDE]
    figure, alone = new_figure(7.0), len(runs) == 1
    rows = figure.subplots(4, len(runs), sharex="col", squeeze=False, height_ratios=(3, 4.4, 3, 3))
    highest = max(run.last.participation.max() for run in runs)
    for column, run in zip(rows.T, runs, strict=True):
        learning, raw, relative, ratio = column
        entries = draw_learning(learning, run, loss=alone)
        draw_flows(raw, run.last)
        draw_normalized(relative, run.last)
        ratio.plot(run.last.participation, color=GREY)
        ratio.set_ylim(0, max(1.06 * highest, 1))
        learning.set_title(shortened(run.name), pad=14)
        step_axis(ratio, run.last.gcs.index[-1], ticks=max(3, 9 // len(runs)))
        for plot in column:
            mark_phases(plot, run, named=plot is learning)
    scale_to_layers(rows[1], [run.last for run in runs])
    labels = ("accuracy", "GCS", "normalized GCS", "participation ratio")
    for plots, label in zip(rows, labels, strict=True):
        plots[0].set_ylabel(label)
        for plot in plots[1:]:
            plot.tick_params(labelleft=False)
    figure.align_ylabels(rows[:, 0])
    key(figure, FLOW_KEY | entries | BASELINE_KEY if alone else _by_row(entries), 3 if alone else 4)
    return picture(
        figure,
        "gcs",
        "The last layer's three flows in each arm's first scored seed (the paper's Figures 2 to 4, "
        f"9 and 10). {_PHASES} {BASELINES} Normalizing stretches each curve from its minimum to "
        "its maximum, however little it moves. The participation ratio is the effective number of "
        f"dimensions of the layer's output at “=”.{omission(len(runs), len(every_run), 'arms')}",
    )


def _by_row(entries: dict[str, tuple[str, str]]) -> dict[str, tuple[str, str]]:
    """A legend fills column by column, so this order keeps the pairs together."""
    return entries | BASELINE_KEY | FLOW_KEY


def layers_picture(run: ScoredRun) -> Picture:
    """Accuracy, then each layer's flows, then each flow's layers."""
    places = np.linspace(0, len(run.layers) - 1, min(len(run.layers), _SIDE_BY_SIDE)).round()
    layers, end = [run.layers[int(place)] for place in places], run.last.gcs.index[-1]
    figure = new_figure(6.4)
    parts = figure.subfigures(3, 1, squeeze=False, height_ratios=(3, 4, 4.3))[:, 0]
    learning = parts[0].subplots()
    by_layer = parts[1].subplots(1, len(layers), squeeze=False)[0]
    by_flow = parts[2].subplots(1, len(FLOWS))
    entries = draw_learning(learning, run, loss=False)
    learning.set_ylabel("accuracy")
    for plot, layer in zip(by_layer, layers, strict=True):
        draw_flows(plot, layer)
        plot.set_title(f"layer {layer.number}")
    colours = ordered_colours(len(layers))
    for plot, (flow, title) in zip(by_flow, FLOWS.items(), strict=True):
        for layer, colour in zip(layers, colours, strict=True):
            plot.plot(layer.gcs[flow], color=colour, label=f"layer {layer.number}")
            draw_baselines(plot, layer.identity, layer.random, colour)
        plot.set_title(f"{title} flow")
    parts[2].legend(
        handles=by_flow[0].get_legend_handles_labels()[0], loc="outside upper center", ncols=4
    )
    scale_to_layers([*by_layer, *by_flow], layers)
    for plots in (by_layer, by_flow):
        plots[0].set_ylabel("GCS")
        for plot in plots[1:]:
            plot.tick_params(labelleft=False)
    for plot in (learning, *by_layer, *by_flow):
        step_axis(plot, end, ticks=8 if plot is learning else 3, label=plot in by_flow)
        mark_phases(plot, run, named=plot is learning)
    key(figure, _by_row(entries), 4)
    omitted = omission(len(layers), len(run.layers), "layers")
    return picture(
        figure,
        f"gcs_depth_{len(run.layers)}",
        f"GCS by layer in {run.name} (the paper's Figures 7 and 8). Each layer has its own "
        f"geometry. {_PHASES} {BASELINES}{omitted}",
    )


def arms_picture(runs: Sequence[ScoredRun]) -> Picture:
    """A panel per arm, with every seed measured from its own identity line."""
    every_arm = by_arm(runs)
    arms = {arm: own[:_RUNS_DRAWN] for arm, own in list(every_arm.items())[:MAX_PANELS]}
    figure, plots = grid(len(arms), 2 if len(arms) == 4 else 3, 2.8 if len(arms) < 3 else 2.1)
    values, floors = [np.zeros(1)], []
    for plot, (arm, own) in zip(plots, arms.items(), strict=True):
        for flow, colour in FLOW_COLOURS.items():
            curves = [run.last.gcs[flow] - run.last.identity for run in own]
            lines = [curve.reset_index().to_numpy() for curve in curves]
            plot.add_collection(LineCollection(lines, colors=colour, linewidths=0.5, alpha=0.35))
            spread = pd.concat(curves, axis=1).dropna().T.quantile([0.25, 0.5, 0.75]).T
            plot.fill_between(spread.index, spread[0.25], spread[0.75], fc=colour, alpha=0.2)
            plot.plot(spread[0.5], color=colour, zorder=3)
            values += [curve.to_numpy() for curve in curves]
        floors.append(float(np.median([run.last.random - run.last.identity for run in own])))
        draw_baselines(plot, 0, floors[-1])
        step_axis(plot, max(run.last.gcs.index[-1] for run in own), ticks=3)
        plot.set_title(shortened(arm))
    for plot in plots:
        broken_axis(plot, np.concatenate(values), floors)
        if (place := plot.get_subplotspec()) and place.is_first_col():
            plot.set_ylabel("GCS − identity")
    key(figure, FLOW_KEY | BASELINE_KEY)
    omitted = omission(len(arms), len(every_arm), "arms")
    return picture(
        figure,
        "gcs_by_arm",
        "The last layer's GCS, less the identity map's score on the same run's geometry. Thin "
        f"lines are runs (up to {_RUNS_DRAWN} per arm). A thick line is their median and a band "
        f"their middle half, while all of them are training. {BASELINES}{omitted}",
    )


def attention_picture(
    run: ScoredRun, attention: Callable[[int], np.ndarray | None]
) -> Picture | None:
    """A column of heads for each turning point. None if none of their snapshots is left."""
    points = run.last.turning_points()
    maps = {name: point and attention(point.step) for name, point in points.items()}
    if not (counts := [len(heads) for heads in maps.values() if isinstance(heads, np.ndarray)]):
        return None
    heads = min(counts[0], _HEADS_DRAWN)
    figure = new_figure(2.5 + 1.15 * heads)
    heights = (1.8, 0.7 + 1.15 * heads)
    top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=heights)[:, 0]
    curve, cells = top.subplots(), bottom.subplots(heads, len(points), squeeze=False)
    draw_flows(curve, run.last, ["attention"])
    scale_to_layers([curve], [run.last], ["attention"])
    mark_phases(curve, run, named=True)
    step_axis(curve, run.last.gcs.index[-1], ticks=8)
    curve.set_ylabel("attention GCS")
    for column, (name, point) in zip(cells.T, points.items(), strict=True):
        weights = maps[name]
        column[0].set_title(f"{name}\nstep {point.step:,}" if point else f"{name}\n")
        if point:
            curve.plot(point.step, point.value, "o", color="#000000", markersize=4)
        for head, cell in enumerate(column):
            cell.set(xticks=[], yticks=[], box_aspect=1)
            cell.spines[:].set_visible(False)
            if isinstance(weights, np.ndarray):
                image = cell.imshow(weights[head], vmin=0, vmax=1, interpolation="none")
            elif head == 0:
                why = "no snapshot" if point else "not found"
                cell.text(0.5, 0.5, why, ha="center", va="center", color=GREY)
    for head, cell in enumerate(cells[:, 0], start=1):
        cell.set_ylabel(f"head {head}")
    bottom.colorbar(image, ax=cells, shrink=0.6, aspect=30, pad=0.02, label="weight on a")
    omitted = omission(heads, counts[0], "heads")
    return picture(
        figure,
        "attention_maps",
        f"The last layer's attention from “=” to a in {run.name}, at the turning points of its "
        "attention GCS, which the dots mark (the paper's Figure 11). In each map a runs down and b "
        f"across. {BASELINES}{omitted}",
    )
