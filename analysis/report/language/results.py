"""What a language-model study's report is made of."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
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
_CURVES = ("step", "train_loss", "val_perplexity", "kappa", "kappa_arithmetic")


@dataclass(frozen=True)
class LanguageResults:
    runs: pd.DataFrame
    """A row per run, with its perplexities and every κ of its latest weights."""
    curves: pd.DataFrame
    """A row per run and validation, with the run's `arm` and `outcome`."""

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
    points = [(run_id, *map(row.get, _CURVES)) for run_id, own in histories for row in own]
    curves = pd.DataFrame(points, columns=["run_id", *_CURVES]).astype(
        dict.fromkeys(_CURVES, float)
    )
    return LanguageResults(runs, curves.merge(runs[["run_id", "arm", "outcome"]], on="run_id"))
