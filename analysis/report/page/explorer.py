"""What the page's script gets: every run's curves, and its row in the table."""

import base64
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from groksweep.analysis.report.blocks.document import Section
from groksweep.analysis.report.figures.canvas import arm_colours
from groksweep.analysis.report.figures.curves import (
    LINEAR_UP_TO,
    in_words,
    shown_measures,
    to_the_end,
    twins,
)
from groksweep.analysis.results import Results
from groksweep.analysis.serializing import plain

MOST_POINTS = 360_000
"""So many points take about 4 MB of the page."""
MOST_RUNS = 500
_MOST_OWN_MEASURES = 12

Points = dict[str, pd.DataFrame]
"""Each measure's points, with the columns `run_id`, `x` and `y`."""


def explorer_data(results: Results, sections: Sequence[Section]) -> dict[str, Any]:
    runs = results.runs.reset_index(drop=True)
    drawn = runs.sort_values("seed", kind="stable").head(MOST_RUNS)
    places = pd.Series(drawn.index, drawn["run_id"])
    views = [view for view in _views(results, sections) if any(map(len, view[1].values()))]
    share = MOST_POINTS // max(1, len(places) * sum(len(points) for _, points in views))
    colours = arm_colours(results)
    return {
        "runs": table_data(_run_columns(results)),
        "arms": [{"name": arm, "colour": colours[arm]} for arm in results.arms],
        "views": [_view(unit, points, places, share) for unit, points in views],
        "note": (
            f"The first {MOST_RUNS} runs, seed by seed, are drawn." if len(runs) > MOST_RUNS else ""
        ),
    }


def table_data(runs: pd.DataFrame) -> dict[str, Any]:
    cells = runs.astype(object).where(runs.notna(), None)
    return {"header": list(runs.columns), "rows": plain(cells.to_numpy().tolist())}


def _run_columns(results: Results) -> pd.DataFrame:
    """The script names a run by the first two."""
    unit = results.unit
    titles = {"arm": "arm", "seed": "seed", "outcome": "outcome"}
    if question := results.record.question:
        titles["compared"] = question.in_words(unit)
    titles["grok_epoch"] = results.words.age(unit)
    titles |= {f"{name}_time": f"time to {name}" for name in results.event_names[1:]}
    titles["memorized_epoch"] = f"memorized at {unit}"
    if unit == "epoch":
        titles["epochs_trained"] = "epochs trained"
    titles |= {"steps_trained": "steps", "best_perplexity": "best perplexity"}
    titles |= {"final_perplexity": "final perplexity", "val_accuracy": "final validation accuracy"}
    titles |= {"kappa": "final κ", "run_id": "folder"}
    runs = results.runs.copy()
    for name in results.event_names[1:]:  # without the event, it holds the horizon
        runs[f"{name}_time"] = runs[f"{name}_time"].where(runs[f"{name}_event"] == 1)
    columns = runs.reindex(columns=list(titles)).dropna(axis=1, how="all")
    return columns.rename(columns=titles)


def _views(results: Results, sections: Sequence[Section]) -> Iterator[tuple[str, Points]]:
    """The unit of x, and the measures that share a pair of axes."""

    def points(rows: pd.DataFrame, x: str, y: str) -> pd.DataFrame:
        found = pd.DataFrame({"run_id": rows["run_id"], "x": rows[x], "y": rows[y]})
        return found[np.isfinite(found["y"].astype(float))]

    shown = []
    if results.record.kind.can_grok:
        measures = shown_measures(results)
        for measure in [*measures, "kappa"] if results.has_kappa else measures:
            names = twins(results, measure)
            shown += names
            pair = {name: points(to_the_end(results, name), "epoch", name) for name in names}
            yield results.unit, pair
    for section in sections:
        for name, rows in section.views.items():
            yield "step", {name: points(rows, "step", name)}
    own = results.own_points[~results.own_points["name"].isin(shown)]
    for name, rows in list(own.groupby("name", sort=False))[:_MOST_OWN_MEASURES]:
        yield "step", {str(name): points(rows, "step", "value")}


def _view(unit: str, points: Points, places: pd.Series, share: int) -> dict[str, Any]:
    every, first = pd.concat(points.values()), next(iter(points))
    is_share = first.endswith("accuracy") and every["y"].between(0, 1).all()
    label = in_words(first)
    return {
        "label": label.removeprefix("validation ") if len(points) > 1 else label,
        "x": unit,
        "is_share": bool(is_share),
        "log_x": bool(every["x"].max() > LINEAR_UP_TO),
        "log_y": bool(not is_share and 0 < 30 * every["y"].min() < every["y"].max()),
        "measures": [
            {"label": in_words(name), "is_training": name != first}
            | _packed(_fewer(rows.assign(run=rows["run_id"].map(places)).dropna(), share))
            for name, rows in reversed(points.items())
        ],
    }


def _fewer(rows: pd.DataFrame, share: int) -> pd.DataFrame:
    """Keep each run's ends, and the lowest and highest point of each stretch, so spikes stay."""
    rows = rows.sort_values(["run", "x"], ignore_index=True)
    place, size = rows.groupby("run").cumcount(), rows.groupby("run")["x"].transform("size")
    if size.max() <= share or rows.empty:
        return rows
    stretch = (place * max(1, share // 2 - 1) // size).where(size > share, place)
    by_stretch = rows["y"].groupby([rows["run"], stretch])
    ends = rows.index[(place == 0) | (place == size - 1)]
    return rows.loc[np.unique(np.concatenate([by_stretch.idxmin(), by_stretch.idxmax(), ends]))]


def _packed(rows: pd.DataFrame) -> dict[str, Any]:
    sizes, largest = rows.groupby("run").size(), np.finfo(np.float32).max
    packed: dict[str, Any] = {"runs": sizes.index.astype(int).tolist(), "sizes": sizes.tolist()}
    for axis in "xy":
        floats = rows[axis].clip(-largest, largest).to_numpy("<f4")
        packed[axis] = base64.b64encode(floats.tobytes()).decode()
    return packed
