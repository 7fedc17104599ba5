"""What a language-model study's report is made of."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from groksweep.analysis.inference.welch import Sample

_RESULTS = ("best_perplexity", "best_step", "final_perplexity", "degradation", "diverged_at")
KAPPAS = (
    "kappa",
    "kappa_attn",
    "kappa_mlp",
    "kappa_arithmetic",
    "kappa_arithmetic_attn",
    "kappa_arithmetic_mlp",
    "kappa_fused_qkv",
)
CURVES = ("step", "train_loss", "val_perplexity", "kappa", "kappa_arithmetic")
BY_SEED = ("best_perplexity", "final_perplexity", "kappa_arithmetic", "degradation")


@dataclass(frozen=True)
class PaperArm:
    means: Mapping[str, Sample]
    """By our column."""
    table: int | None = None
    seeds: dict[int, tuple[float, float, float, float]] = field(default_factory=dict)
    """The rows of that table, in the order of `BY_SEED`."""

    def sample(self, column: str) -> Sample:
        return self.means.get(column, Sample(0, math.nan, math.nan))


@dataclass(frozen=True)
class Paper:
    """Published values, to be shown beside ours."""

    arms: Mapping[str, PaperArm]
    """By our arm."""
    places: Mapping[str, str]
    """By topic: which of its tables or figures ours repeats."""
    remarks: Mapping[str, str]
    """By topic."""


@dataclass(frozen=True)
class LanguageResults:
    runs: pd.DataFrame
    """A row per run, with its perplexities and every κ of its latest weights."""
    curves: pd.DataFrame
    """A row per run and validation, thinned, with the run's `arm` and `outcome`."""
    paper: Paper | None = None

    @property
    def completed(self) -> pd.DataFrame:
        """Only these are averaged: perplexity and κ depend on the place in the schedule."""
        return self.runs[self.runs["outcome"] == "completed"]

    def sample(self, arm: str, column: str) -> Sample:
        own = self.completed[self.completed["arm"] == arm]
        return Sample.of(own.get(column, []))


def language_results(
    rows: Sequence[Mapping[str, Any]],
    kappas: Mapping[str, Mapping[str, float]],
    histories: Iterable[tuple[str, Sequence[Mapping[str, float]]]],
) -> LanguageResults:
    """Take the rows of `runs.csv`, and by run id the latest κ and the history."""
    table = pd.DataFrame(rows)
    measured = pd.DataFrame([kappas.get(run_id, {}) for run_id in table["run_id"]])
    runs = table[["run_id", "arm", "seed", "outcome", "steps_trained"]].join(
        [
            table[list(_RESULTS)].astype(float),
            measured.reindex(columns=list(dict.fromkeys([*KAPPAS, *measured]))).astype(float),
        ]
    )
    points = [(run_id, *map(row.get, CURVES)) for run_id, own in histories for row in own]
    curves = pd.DataFrame(points, columns=["run_id", *CURVES]).astype(dict.fromkeys(CURVES, float))
    return LanguageResults(runs, curves.merge(runs[["run_id", "arm", "outcome"]], on="run_id"))
