"""Each scored run's curves and landmarks in one place, and how their numbers are written."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from groksweep.analysis.inference.estimate import median_of
from groksweep.analysis.report.blocks.cells import Number, Worded
from groksweep.analysis.report.blocks.wording import NONE, number
from groksweep.analysis.results import Results
from groksweep.sweeps.papers.coherence.phases import (
    PROMINENCE,
    Phases,
    Point,
    find_phases,
    turning_points,
)
from groksweep.trainables.record.study import RunRecord

FLOWS = {"overall": "overall", "attention": "attention", "mlp": "MLP"}
"""Each flow's name in the tables of results, and in the report."""
SMALLEST_MOVE = 0.005
"""A move must be this share of N, or every ripple of a static curve would be prominent."""
MOVE_RULE = (
    f"A rise, fall or extremum counts if it is at least {PROMINENCE:.0%} of its curve's range, "
    f"and at least {SMALLEST_MOVE:.1%} of N."
)
_MEASURES = ("train_loss", "train_accuracy", "val_loss", "val_accuracy")
SYMBOLS = {"dims": "d", "samples": "N", "neighbours": "k"}
NEARLY_FLAT = 100
"""From this mean σ₁/σ_d on, a geometry is nearly rank-deficient."""


class Sizes(NamedTuple):
    samples: int
    neighbours: int
    dims: int

    def __str__(self) -> str:
        return f"N = {self.samples:,}, k = {self.neighbours}, d = {self.dims}"


@dataclass(frozen=True, eq=False)
class Layer:
    number: int
    sizes: Sizes
    gcs: pd.DataFrame
    """A row per step, and a column per flow."""
    participation: pd.Series
    """The participation ratio of the layer's output, by step."""
    identity: float
    random: float
    anisotropy_mean: float
    anisotropy_sd: float
    isotropic_points: int

    def span(self, flow: str) -> float:
        return float(np.ptp(self.gcs[flow]))

    def final(self, flow: str) -> float:
        return float(self.gcs[flow].iloc[-1])

    def margin(self, flow: str) -> float:
        """The smallest change in GCS that counts, by `MOVE_RULE`."""
        return max(PROMINENCE * self.span(flow), SMALLEST_MOVE * self.sizes.samples)

    def prominence(self, flow: str) -> float:
        """`margin` as a share of the curve's range."""
        return self.margin(flow) / (self.span(flow) or self.margin(flow))

    def turning_points(self, flow: str = "attention") -> dict[str, Point | None]:
        return turning_points(self.gcs.index, self.gcs[flow], self.prominence(flow))


@dataclass(frozen=True, eq=False)
class ScoredRun:
    run_id: str
    arm: str
    seed: int
    settings: dict[str, Any]
    curves: pd.DataFrame
    """Losses and accuracies, by step."""
    phases: Phases
    default: Sizes
    variants: dict[Sizes, list[Layer]]

    @property
    def name(self) -> str:
        return f"{self.arm}, seed {self.seed}"

    @property
    def layers(self) -> list[Layer]:
        return self.variants[self.default]

    @property
    def last(self) -> Layer:
        return self.layers[-1]

    def varying(self, size: str) -> dict[int, Layer]:
        """The last layer at each value of one of the `Sizes`, the others being the default."""
        return {
            getattr(sizes, size): layers[-1]
            for sizes, layers in sorted(self.variants.items())
            if sizes._replace(**{size: getattr(self.default, size)}) == self.default
        }


def score_names(results: Results) -> list[str]:
    """The study's follow-ups that are a GCS, of any sizes."""
    follow_ups = results.record.follow_ups.items()
    return [name for name, one in follow_ups if one.is_built_in and one.kind == "GCS"]


def scored_runs(results: Results) -> list[ScoredRun]:
    """The runs that have the default scores: the control's first, and then by arm and seed."""
    sizes = _sizes(results)
    default = sizes.get("gcs") or next(iter(sizes.values()))
    variants: dict[str, dict[Sizes, list[Layer]]] = {}
    for name, own in sizes.items():
        if (scores := results.follow_up(name)).empty:
            continue
        geometry = results.source.references(name).set_index(["run_id", "layer"]).to_dict("index")
        for (run_id, place), rows in scores.groupby(["run_id", "layer"]):
            layer = _layer(int(place), own, rows, geometry[run_id, place])
            variants.setdefault(run_id, {}).setdefault(own, []).append(layer)
    curves = results.curves_of(["step", *_MEASURES], variants).set_index("step").groupby("run_id")
    runs = [
        ScoredRun(
            run.run_id,
            run.arm,
            run.seed,
            results.settings[run.arm],
            curves.get_group(run.run_id),
            _phases(results, run),
            default,
            variants[run.run_id],
        )
        for run in results.record.runs
        if default in variants.get(run.run_id, ())
    ]
    return sorted(runs, key=lambda r: (r.arm != results.control, results.arms.index(r.arm), r.seed))


def _sizes(results: Results) -> dict[str, Sizes]:
    """Return each follow-up's sizes. A small task has fewer pairs than the default N."""
    from groksweep.cluster.follow_ups.stored import stored_architecture  # it imports torch

    pairs = max(stored_architecture(arm).task.size for arm in results.record.arms.values())
    asked = {
        name: Sizes(**results.record.follow_ups[name].settings) for name in score_names(results)
    }
    return {name: own._replace(samples=min(own.samples, pairs)) for name, own in asked.items()}


def _phases(results: Results, run: RunRecord) -> Phases:
    """Find them in the whole history. At the longest horizon, its three columns take 24 MB."""
    rows = results.source.history(run.run_id)
    points = ((row["step"], row["train_accuracy"], row["val_accuracy"]) for row in rows)
    steps, train, val = np.fromiter(points, np.dtype((float, 3))).T
    return find_phases(steps, train, val, results.settings[run.arm].get("grok_accuracy") or 0.99)


def _layer(place: int, sizes: Sizes, rows: pd.DataFrame, geometry: dict[str, float]) -> Layer:
    return Layer(
        place,
        sizes,
        rows.pivot(index="step", columns="flow", values="gcs"),
        rows[rows["flow"] == "overall"].set_index("step")["participation_ratio"].sort_index(),
        geometry["identity_gcs"],
        geometry["random_gcs"],
        geometry["anisotropy_mean"],
        geometry["anisotropy_sd"],
        int(geometry["isotropic_points"]),
    )


def by_arm(runs: Sequence[ScoredRun]) -> dict[str, list[ScoredRun]]:
    arms: dict[str, list[ScoredRun]] = {}
    for run in runs:
        arms.setdefault(run.arm, []).append(run)
    return arms


def by_setting(runs: Sequence[ScoredRun], setting: str, value: object) -> list[ScoredRun]:
    """The runs of the first arm in which `setting` has `value`."""
    arms = by_arm(runs).values()
    return next((own for own in arms if own[0].settings.get(setting) == value), [])


def correlations(layers: Sequence[Layer], flow: str) -> np.ndarray:
    """Pearson's r between the layers' curves; NaN for a constant one, or under three steps."""
    curves = pd.concat([layer.gcs[flow] for layer in layers], axis=1, ignore_index=True)
    return np.asarray(curves.corr(min_periods=3))


def level(value: float) -> str:
    """A GCS, or a difference of two, to the paper's one decimal."""
    return f"{round(value, 1) + 0.0:,.1f}".replace("-", "−")


def median_level(values: Iterable[float]) -> Number:
    return Number(float(np.median(list(values))), level)


def median_step(runs: Sequence[ScoredRun], landmark: str) -> Number:
    """A run that never got to the landmark ranks after all that did."""
    steps = pd.Series([getattr(run.phases, landmark) for run in runs], dtype=float)
    median = median_of(steps.fillna(np.inf))
    if median is None and landmark == "transition" and any(run.phases.grokked for run in runs):
        return Number(None)
    return Number(median.value if median else None, ",.0f", missing="not reached")


def anisotropy(layers: Sequence[Layer]) -> Worded:
    centre, spread = np.median([(x.anisotropy_mean, x.anisotropy_sd) for x in layers], axis=0)
    write = level if centre < NEARLY_FLAT else number
    return Worded(f"{write(centre)} ± {write(spread)}", float(centre), {"sd": float(spread)})


def correlation(r: float) -> str:
    return NONE if np.isnan(r) else f"{r:.3f}".replace("-", "−")
