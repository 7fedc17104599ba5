"""A study's Geometric Coherence Scores (GCS) as the report takes them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from groksweep.analysis.coherence.phases import Phases


@dataclass(frozen=True)
class CoherenceResults:
    scores: pd.DataFrame
    """run_id, arm, seed, samples, neighbours, dims, step, layer (from 1), flow ("overall",
    "attention" or "mlp"), gcs, participation_ratio. Every variant of (samples, neighbours, dims)
    that has been computed, for the runs whose scores are complete."""
    geometry: pd.DataFrame
    """run_id, arm, seed, samples, neighbours, dims, layer, anisotropy_mean, anisotropy_sd,
    isotropic_points (σ₁/σ_d < 2), identity_gcs, random_gcs."""
    default: tuple[int, int, int]
    """The study's main (samples, neighbours, dims)."""
    curves: pd.DataFrame
    """run_id, step, train_loss, train_accuracy, val_loss, val_accuracy. They are thinned, so a
    row may lack any measure."""
    phases: dict[str, Phases]
    """By run id."""
    attention: Callable[[str, int], NDArray[Any] | None]
    """From a run's id and a step to the last layer's attention from "=" to a, indexed
    [head, a, b], with NaN where the pair does not exist. None if the snapshot is not there."""
    problems: list[str]
    """Sentences on the runs whose GCS is missing or failed."""
