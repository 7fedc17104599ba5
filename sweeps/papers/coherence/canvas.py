"""What the figures of GCS share: the flows' colours, the phases, and the two baselines."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from groksweep.analysis.report.blocks.wording import number
from groksweep.analysis.report.figures.canvas import GREY, log_scale
from groksweep.sweeps.papers.coherence.phases import normalized
from groksweep.sweeps.papers.coherence.runs import FLOWS, Layer, ScoredRun

FLOW_COLOURS = {"overall": "#0072B2", "attention": "#E69F00", "mlp": "#CC79A7"}
FLOW_KEY = {FLOWS[flow]: (colour, "-") for flow, colour in FLOW_COLOURS.items()}
BASELINE_KEY = {"identity map": (GREY, "--"), "random map": (GREY, ":")}
BASELINES = (
    "The dashed line is the score of the identity map, and the dotted line that of a random map; "
    "two slashes mark a break in the axis."
)
_ACCURACY, _LOSS = "#009E73", "#D55E00"
_SMALLEST_SPAN = 2.0
"""A curve that moves less than this many points of GCS is not stretched to look as if it did."""


def ordered_colours(count: int) -> list[str]:
    return [to_hex(colour) for colour in mpl.colormaps["viridis"](np.linspace(0.85, 0, count))]


def key(figure: Figure, entries: Mapping[str, tuple[str, Any]], columns: int = 5) -> None:
    """Put a legend of (colour, line style) by label under the figure."""
    handles = [Line2D([], [], color=colour, linestyle=style) for colour, style in entries.values()]
    figure.legend(handles, list(entries), loc="outside lower center", ncols=columns)


def step_axis(plot: Axes, end: float, *, ticks: int = 4, label: bool = True) -> None:
    plot.set_xlim(-0.015 * end, max(end, 1) * 1.015)
    plot.xaxis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 5, 10], integer=True))
    plot.xaxis.set_major_formatter(FuncFormatter(lambda step, _: f"{step:,.0f}"))
    if label:
        plot.set_xlabel("step")


def draw_learning(plot: Axes, run: ScoredRun, *, loss: bool) -> dict[str, tuple[str, str]]:
    """Draw the accuracies, and the validation loss on an axis of its own. Return their key."""
    entries = {"training accuracy": ("#000000", "-"), "validation accuracy": (_ACCURACY, "-")}
    plot.plot(run.curves["train_accuracy"].dropna(), color="#000000", linewidth=0.9)
    plot.plot(run.curves["val_accuracy"].dropna(), color=_ACCURACY)
    plot.set_ylim(-0.04, 1.04)
    plot.yaxis.set_major_formatter(PercentFormatter(1))
    losses = run.curves["val_loss"]
    if loss and len(losses := losses[np.isfinite(losses) & (losses > 0)]):
        twin = plot.twinx()
        twin.plot(losses, color=_LOSS, linewidth=1)
        twin.set_ylim(losses.min() / 1.5, losses.max() * 1.5)
        log_scale(twin, "y")
        twin.spines["right"].set_visible(True)
        twin.tick_params(axis="y", which="both", colors=_LOSS)
        twin.set_ylabel("validation loss", color=_LOSS)
        entries["validation loss"] = (_LOSS, "-")
    return entries


def mark_phases(plot: Axes, run: ScoredRun, *, named: bool = False) -> None:
    """Shade phase II, which leaves I before it and III after it."""
    memorized, transition = run.phases.memorized, run.phases.transition
    if memorized is None:
        return
    edges = [0, memorized]
    if transition is None:
        plot.axvline(memorized, color="#bbbbbb", linewidth=0.8, zorder=0)
    else:
        plot.axvspan(memorized, transition, color="#efefef", linewidth=0, zorder=0)
        edges += [transition, run.last.gcs.index[-1]]
    if not named:
        return
    # The steps that keep two numerals apart: more of them in a narrower panel.
    previous, room = -np.inf, 0.03 * run.last.gcs.index[-1] / plot.get_position().width
    for name, start, end in zip(("I", "II", "III"), edges, edges[1:], strict=False):
        previous = max((start + end) / 2, previous + room)
        plot.text(
            previous, 1.01, name, transform=plot.get_xaxis_transform(), ha="center", va="bottom",
            color=GREY, family="serif",
        )  # fmt: skip


def draw_flows(plot: Axes, layer: Layer, flows: Sequence[str] = tuple(FLOWS)) -> None:
    for flow in flows:
        plot.plot(layer.gcs[flow], **_line(layer, flow))
    draw_baselines(plot, layer.identity, layer.random)


def draw_normalized(plot: Axes, layer: Layer) -> None:
    for flow in FLOWS:
        plot.plot(layer.gcs.index, normalized(layer.gcs[flow]), **_line(layer, flow))
    plot.set(ylim=(-0.05, 1.05), yticks=(0, 0.5, 1))


def _line(layer: Layer, flow: str) -> dict[str, Any]:
    return {
        "color": FLOW_COLOURS[flow],
        "linewidth": 2.2 if flow == "overall" else 1.2,  # the MLP flow often lies on top of it
        "marker": "o" if len(layer.gcs) <= 25 else "",  # between few snapshots, a line is a guess
        "markersize": 3,
    }


def draw_baselines(plot: Axes, identity: float, random: float, colour: str = GREY) -> None:
    plot.axhline(identity, color=colour, linestyle="--", linewidth=0.9, zorder=1)
    plot.axhline(random, color=colour, linestyle=":", linewidth=1.1, zorder=1)


def scale_to_layers(
    plots: Sequence[Axes], layers: Sequence[Layer], flows: Sequence[str] = tuple(FLOWS)
) -> None:
    values = [layer.gcs[list(flows)].to_numpy().ravel() for layer in layers]
    shown = np.concatenate([*values, [layer.identity for layer in layers]])
    for plot in plots:
        broken_axis(plot, shown, [layer.random for layer in layers])


def broken_axis(plot: Axes, values: np.ndarray, floors: Sequence[float]) -> None:
    """Give `values` most of the axis, and squeeze the empty stretch down to `floors`."""
    middle, span = (values.max() + values.min()) / 2, max(np.ptp(values), _SMALLEST_SPAN)
    low, high = middle - 0.55 * span, middle + 0.55 * span
    floor, lowest = max(floors), min(floors)
    if low - floor < 0.3 * span:
        plot.set_ylim(min(low, lowest - 0.05 * span), max(high, floor + 0.05 * span))
        return
    squeeze = 0.16 * span / (low - floor)
    plot.set_yscale(
        "function",
        functions=(
            lambda y: np.where(y < low, low + (y - low) * squeeze, y),
            lambda y: np.where(y < low, low + (y - low) / squeeze, y),
        ),
    )
    plot.set_ylim(lowest - 0.06 * span / squeeze, high)
    locator = MaxNLocator(5, steps=[1, 2, 5, 10])
    ticks = [tick for tick in locator.tick_values(low, high) if low <= tick <= high]
    labels = [f"{tick + 0.0:,.6g}".replace("-", "−") for tick in ticks]
    plot.set_yticks([floor, *ticks], [number(round(floor, 1)), *labels])
    plot.plot(
        [0, 0], [low - (low - floor) * share for share in (0.35, 0.55)], linestyle="none",
        marker=[(-1, -0.45), (1, 0.45)], markersize=8, color="black", markeredgewidth=0.8,
        transform=plot.get_yaxis_transform(), clip_on=False,
    )  # fmt: skip
