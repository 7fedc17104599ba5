"""The phase diagram of a grid of two factors: grok rate, time to grok and κ, cell by cell."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.patches import Rectangle

from groksweep.analysis.report.blocks.cells import Cell, Count
from groksweep.analysis.report.blocks.document import Picture, Section, Table
from groksweep.analysis.report.blocks.wording import number
from groksweep.analysis.report.estimate_tables import grokked_of
from groksweep.analysis.report.figures.canvas import new_figure, picture, shortened
from groksweep.analysis.report.timing import survival_of
from groksweep.analysis.results import Results
from groksweep.analysis.runs import grokked_by
from groksweep.analysis.survival.kaplan_meier import ArmSurvival
from groksweep.analysis.words import count

_SIDE_BY_SIDE = 4
_LABELLED = 10


@dataclass(frozen=True)
class _Cell:
    survival: ArmSurvival
    grokked: int
    """How many runs had grokked by τ."""
    tally: Count
    kappa: float

    @property
    def is_censored(self) -> bool:
        return self.grokked < self.survival.n


def phase_diagram_sections(results: Results) -> list[Section]:
    places = {name: arm.factors for name, arm in results.record.arms.items()}
    factors = next((tuple(own) for own in places.values() if len(own) == 2), None)
    if factors is None or results.timed.empty:
        return []
    survival, (age, aged), timed = survival_of(results), results.same_age, results.timed
    kappas = aged.groupby("arm")["kappa"].median()
    grokked = grokked_by(timed, survival.tau).groupby(timed["arm"]).sum()
    cells = {
        (own[factors[0]], own[factors[1]]): _Cell(
            survival.arms[arm],
            int(grokked[arm]),
            grokked_of(timed[timed["arm"] == arm], survival.tau),
            kappas.get(arm, np.nan),
        )
        for arm, own in places.items()
        if own.keys() == {*factors} and arm in survival.arms
    }
    if not cells:
        return []
    tau, unit = f"{survival.tau:,.0f}", results.time_unit
    titles = (f"grokked by {unit} {tau}", f"mean {unit}s to grok", f"κ at {unit} {age:,}")
    shown = titles[: 2 + results.has_kappa]
    caption = (
        f"The time is the mean restricted to {tau} {unit}s (RMST). In a hatched cell some runs had "
        "not grokked by then, and in a cross-hatched one none had: the true mean is larger."
        + (" κ is the median over seeds." if results.has_kappa else "")
    )
    rows: list[tuple[Cell, ...]] = [
        (*place, one.tally, one.survival.rmst, one.kappa)[: 2 + len(shown)]
        for place, one in cells.items()
    ]
    whole = sum(not one.is_censored for one in cells.values())
    never = sum(not one.grokked for one in cells.values())
    finding = (
        f"Of {count(len(cells), 'cell')} of {' × '.join(factors)}, every run grokked by {unit} "
        f"{tau} in {whole}, some did in {len(cells) - whole - never}, and none in {never}."
    )
    blocks = (
        _picture(cells, factors, shown, caption),
        Table("Cell by cell", (*factors, *shown), rows),
    )
    return [Section("Phase diagram", [*blocks], [] if results.provisional else [finding])]


def _picture(
    cells: dict[tuple[str, str], _Cell],
    factors: tuple[str, ...],
    titles: tuple[str, ...],
    caption: str,
) -> Picture:
    across, up = (_in_order(place[axis] for place in cells) for axis in (0, 1))
    is_narrow = len(across) <= _SIDE_BY_SIDE
    height = min(4.0, 0.9 + 0.38 * len(up))
    figure = new_figure(height if is_narrow else len(titles) * height)
    axes = figure.subplots(*((1, len(titles)) if is_narrow else (len(titles), 1)), sharey=True)
    panels: tuple[tuple[str, Callable[[_Cell], float], Callable[[_Cell], str]], ...] = (
        ("Greens", lambda c: c.survival.grok_rate.value, _tally_label),
        ("Oranges", lambda c: c.survival.rmst.value, _time_label),
        ("Blues", lambda c: c.kappa, lambda c: number(c.kappa)),
    )
    for plot, title, (colours, value, label) in zip(axes, titles, panels, strict=False):
        values = np.array(
            [[value(cells[x, y]) if (x, y) in cells else np.nan for x in across] for y in up]
        )
        scale = Normalize(0, 1) if plot is axes[0] else _log_norm(values)
        palette = colormaps[colours].with_extremes(bad="#eeeeee")
        image = plot.imshow(values, cmap=palette, norm=scale, origin="lower", aspect="auto")
        has_labels = max(len(across), len(up)) <= _LABELLED
        for (x, y), one in cells.items():
            place = across.index(x), up.index(y)
            if one.is_censored and plot is axes[1]:
                _hatch(plot, place, "//" if one.grokked else "xx")
            if has_labels:
                plate = {"facecolor": "white", "alpha": 0.85, "linewidth": 0, "pad": 1.2}
                plot.text(*place, label(one), ha="center", va="center", size=7, bbox=plate)
        if not has_labels:
            figure.colorbar(image, ax=plot)
        slant = {"rotation": 35, "ha": "right"} if max(map(len, across)) > 6 else {}
        plot.set_xticks(range(len(across)), [shortened(level) for level in across], **slant)
        plot.set_yticks(range(len(up)), [shortened(level) for level in up])
        plot.set(
            title=title, xlabel=factors[0], ylabel=factors[1] * (plot is axes[0] or not is_narrow)
        )
        plot.spines[:].set_visible(False)
        plot.tick_params(length=0)
    return picture(figure, "phase_diagram", caption)


def _tally_label(one: _Cell) -> str:
    return f"{one.tally.count}/{one.tally.of}" + (f"\n({one.tally.note})" if one.tally.note else "")


def _time_label(one: _Cell) -> str:
    return (">" if one.is_censored else "") + number(one.survival.rmst.value)


def _hatch(plot: Axes, place: tuple[int, int], pattern: str) -> None:
    corner = place[0] - 0.5, place[1] - 0.5
    plot.add_patch(Rectangle(corner, 1, 1, fill=False, hatch=pattern, linewidth=0, color="black"))


def _log_norm(values: np.ndarray) -> Normalize:
    usable = values[np.isfinite(values) & (values > 0)]
    return LogNorm(usable.min() / 1.1, usable.max() * 1.3) if usable.size else Normalize(0, 1)


def _in_order(labels: Iterable[str]) -> list[str]:
    """Numbers ascend, and other levels stay as they were given."""
    levels = list(dict.fromkeys(labels))
    try:
        return sorted(levels, key=float)
    except ValueError:
        return levels
