"""Each scored run's curves in one place, with the landmarks that figures and claims share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from groksweep.analysis.coherence.phases import (
    PROMINENCE,
    Phases,
    Point,
    turning_points,
)
from groksweep.analysis.report.results import StudyResults

FLOWS = {"overall": "overall", "attention": "attention", "mlp": "MLP"}
"""Each flow's name in the tables of results, and in the report."""
SMALLEST_MOVE = 0.005
"""As a share of N. Without it, every ripple of a static curve would be prominent."""
MOVE_RULE = (
    f"A rise, fall or extremum counts if it is at least {PROMINENCE:.0%} of its curve's range, "
    f"and at least {SMALLEST_MOVE:.1%} of N."
)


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
    """Of the layer's output, by step."""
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


def scored_runs(results: StudyResults) -> list[ScoredRun]:
    """The runs that have the default scores: the control's first, and then by arm and seed."""
    coherence = results.coherence
    if coherence is None or coherence.scores.empty:
        return []
    default, keys = Sizes(*coherence.default), ["run_id", *Sizes._fields, "layer"]
    geometry = coherence.geometry.set_index(keys).to_dict("index")
    variants: dict[str, dict[Sizes, list[Layer]]] = {}
    for key, rows in coherence.scores.groupby(keys):
        run_id, *sizes, number = key
        layer = _layer(int(number), Sizes(*map(int, sizes)), rows, geometry[key])
        variants.setdefault(run_id, {}).setdefault(layer.sizes, []).append(layer)
    history = coherence.curves.set_index("step").sort_index()
    measures = history.drop(columns="run_id").astype(float)
    curves = dict(iter(measures.groupby(history["run_id"].to_numpy())))
    named = coherence.scores.drop_duplicates("run_id")[["run_id", "arm", "seed"]]
    runs = [
        ScoredRun(
            run_id,
            arm,
            int(seed),
            results.settings[arm],
            curves.get(run_id, measures.iloc[:0]),
            coherence.phases[run_id],
            default,
            variants[run_id],
        )
        for run_id, arm, seed in named.itertuples(index=False)
        if default in variants[run_id]
    ]
    return sorted(runs, key=lambda r: (r.arm != results.control, results.arms.index(r.arm), r.seed))


def _layer(number: int, sizes: Sizes, rows: pd.DataFrame, geometry: dict[str, float]) -> Layer:
    return Layer(
        number,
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
