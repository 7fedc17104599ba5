"""`groksweep.plot`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from groksweep.analysis.factors.outcomes import with_factors
from groksweep.analysis.report.figures.curves import STYLES, draw_panel, in_words
from groksweep.analysis.report.figures.facets import MAX_FACETS, annotate, by_columns, figure_for
from groksweep.analysis.results import Results
from groksweep.trainables.errors import InputError, unknown


def plot(
    results: Results | Sequence[Results],
    measures: str | Sequence[str],
    *,
    arms: Sequence[str] | None = None,
    hue: str = "arm",
    col: str | None = None,
    row: str | None = None,
    align: str | None = None,
    x: Literal["epoch", "step"] = "epoch",
    log_x: bool = False,
    log_y: bool = False,
    ax: Axes | None = None,
) -> Figure:
    """Draw measures over time, with a style of line for each. "NAME/COLUMN" is a follow-up's.

    `hue`, `col` and `row` name factors, columns of `runs`, or "study". Thin lines are runs. A thick
    line is the median of a colour's runs, for as long as all of them train. `align` counts from the
    study's "event" or from one of its named events, and leaves out the runs that did not have it.
    """
    studies = list(results) if isinstance(results, list | tuple) else [results]
    names = [measures] if isinstance(measures, str) else list(measures)
    loaded = [study for study in studies if isinstance(study, Results)]
    if not studies or len(loaded) < len(studies):
        raise InputError(
            "plot takes what groksweep.run or groksweep.load returns, or a list of it."
        )
    if x not in ("epoch", "step") or not 0 < len(names) <= len(STYLES):
        raise InputError(f'plot takes 1 to {len(STYLES)} measures, and x="epoch" or x="step".')
    if ax is not None and (col or row):
        raise InputError("col and row make panels, which one ax cannot hold. Leave out ax.")
    unit = "step" if any(study.unit == "step" for study in loaded) else x
    runs, points = _gathered(loaded, names, unit, align)
    runs = _chosen(runs, [arms] if isinstance(arms, str) else arms, align)
    facets = [name for name in (row, col) if name]
    for name in (hue, *facets):
        if name not in runs or runs[name].isna().all():
            raise unknown("factor or column", name, runs.dropna(axis=1, how="all").columns)
    if (panels := np.prod([runs[name].nunique() for name in facets])) > MAX_FACETS:
        raise InputError(f"That is {panels} panels, and the limit is {MAX_FACETS}. Choose `arms`.")
    layout = by_columns(runs, hue, facets)
    layout = replace(layout, columns=1) if row and not col else layout

    if ax is None:
        from matplotlib import pyplot

        figure, axes = figure_for(layout, figure=pyplot.figure())
    else:
        root = ax.get_figure(root=True)
        assert root is not None
        figure, axes = root, [ax]
    if log_x and not align:
        points = points[points["x"] > 0]
    for one, panel in zip(axes, layout.panels, strict=True):
        draw_panel(one, panel, points, names, interpolate=bool(align) or hue != "arm")
        one.set_xscale(("symlog" if align else "log") if log_x else "linear")
        one.set_yscale("log" if log_y else "linear")
    for one in axes:
        one.autoscale()
    label, styles = in_words(names[0]), {}
    if len(names) > 1:  # the legend then names the measures, and the axis only their last words
        label = ", ".join(dict.fromkeys(in_words(name).split()[-1] for name in names))
        styles = dict(zip(map(in_words, names), STYLES, strict=False))
    age = f"{unit}s since {'the event' if align == 'event' else align}" if align else unit
    annotate(ax or figure, axes, layout, x=age, y=label, styles=styles)
    return figure


def _gathered(
    studies: list[Results], names: list[str], unit: str, align: str | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return all the runs by a key of their own, and their points as `draw_panel` takes them.

    A run's `_origin` is the step from which its ages count, and `_arm` its arm without the study.
    """
    tables, frames = [], []
    for place, study in enumerate(studies):
        runs, name = with_factors(study).set_index("run_id"), study.path.name
        if any(other.path.name == name for other in studies[:place]):  # two folders of one name
            name = f"{study.path.parent.name}/{name}"
        steps = runs["arm"].map({n: arm.steps_per_unit for n, arm in study.record.arms.items()})
        runs["_origin"] = _event_ages(study, runs, align) * steps if align else 0
        points = _points(study, names)
        age = points["step"] - points["run_id"].map(runs["_origin"])
        age = age / points["run_id"].map(steps) if unit == "epoch" else age
        keys = f"{place}/" + points["run_id"]
        frames.append(points.assign(x=age, run_id=keys, member=keys))
        runs = runs.assign(study=name, _arm=runs["arm"]).set_axis(f"{place}/" + runs.index)
        tables.append(runs.assign(arm=f"{name}/" + runs["arm"]) if len(studies) > 1 else runs)
    if not any(study.summaries for study in studies):
        raise InputError("No run has a history yet. Run the study first.")
    points = pd.concat(frames)
    if absent := [name for name in names if name not in set(points["measure"])]:
        raise unknown("measure", absent[0], sorted(set[str]().union(*map(_logged, studies))))
    return pd.concat(tables), points[np.isfinite(points["value"])]


def _points(study: Results, names: list[str]) -> pd.DataFrame:
    logged = study.curves_of(["step", *names]).melt(["run_id", "step"], None, "measure")
    columns = ["run_id", "arm", "step", "measure", "value"]
    asked = {name.partition("/")[0] for name in names}
    measured = pd.DataFrame(study.source.follow_up_points(asked), columns=columns)
    points = pd.concat([logged, measured.drop(columns="arm")]) if len(measured) else logged
    return points[points["measure"].isin(names)].dropna().reset_index(drop=True)


def _logged(study: Results) -> set[str]:
    rows = (row for run_id in [*study.summaries][:1] for row in study.source.history(run_id))
    measured = {name for *_, name, _ in study.source.follow_up_points(study.record.follow_ups)}
    return ({name for row in rows for name in row} | measured) - {"epoch", "step"}


def _event_ages(study: Results, runs: pd.DataFrame, name: str) -> pd.Series:
    if name == "event":
        return runs["grok_epoch"]
    if name not in study.event_names:
        raise unknown("event", name, ["event", *study.event_names])
    return runs[f"{name}_time"].where(runs[f"{name}_event"] == 1)


def _chosen(runs: pd.DataFrame, arms: Sequence[str] | None, align: str | None) -> pd.DataFrame:
    """Of several studies, an arm may be named with its study or without."""
    if arms is not None:
        if absent := [arm for arm in arms if arm not in {*runs["arm"], *runs["_arm"]}]:
            raise unknown("arm", absent[0], runs["arm"].unique())
        runs = runs[runs["arm"].isin(arms) | runs["_arm"].isin(arms)]
    if (runs := runs.dropna(subset="_origin")).empty:
        raise InputError(f"No run had {align!r} to align on." if align else "arms is empty.")
    return runs.drop(columns=["_arm", "_origin"])
