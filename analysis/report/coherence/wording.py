"""How the sections and the rules on GCS write their numbers."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from groksweep.analysis.report.blocks.cells import (
    Number,
    Worded,
)
from groksweep.analysis.report.blocks.wording import NONE, number
from groksweep.analysis.report.coherence.runs import Layer, ScoredRun
from groksweep.analysis.report.results import median_of

SYMBOLS = {"dims": "d", "samples": "N", "neighbours": "k"}
NEARLY_FLAT = 100
"""From this mean σ₁/σ_d on, a geometry is nearly rank-deficient."""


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
