"""A language-model study's perplexities and κ, by run, with a paper's values if it has any."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

from groksweep.analysis.inference.estimate import Sample
from groksweep.analysis.results import Results
from groksweep.trainables.record.progress import Outcome

KAPPAS = (
    "kappa",
    "kappa_attn",
    "kappa_mlp",
    "kappa_arithmetic",
    "kappa_arithmetic_attn",
    "kappa_arithmetic_mlp",
    "kappa_fused_qkv",
)
NAMES = {
    "best_perplexity": "best perplexity",
    "final_perplexity": "final perplexity",
    "degradation": "degradation",
    "kappa_arithmetic": "arithmetic κ",
    "kappa": "geometric κ",
}
_CURVES = ("step", "train_loss", "val_perplexity", "kappa", "kappa_arithmetic")
BY_SEED = ("best_perplexity", "final_perplexity", "kappa_arithmetic", "degradation")


@dataclass(frozen=True)
class PaperArm:
    means: Mapping[str, Sample]
    """The published means, by the names of our columns."""
    seeds: dict[int, tuple[float, float, float, float]] = field(default_factory=dict)
    """Its single runs, in the order of `BY_SEED`."""

    def sample(self, column: str) -> Sample:
        return self.means.get(column, Sample(0, math.nan, math.nan))


class Perplexities:
    def __init__(self, results: Results, paper: Mapping[str, PaperArm] | None = None) -> None:
        self.paper = paper
        """The published arms by the names of ours, if the study repeats the paper's."""
        self.names = {c: name for c, name in NAMES.items() if results.has_kappa or c not in KAPPAS}
        """Those of `NAMES` that the study measures."""
        latest = pd.DataFrame.from_dict({k: s.kappa for k, s in results.summaries.items()}, "index")
        kappas = latest.reindex(columns=list(dict.fromkeys([*KAPPAS, *latest]))).astype(float)
        runs = results.runs.drop(columns=kappas.columns, errors="ignore")
        self.runs = runs.join(kappas, on="run_id")
        """A row per run, with every κ of its latest weights."""
        self.completed = self.runs[self.runs["outcome"] == "completed"]
        """Only these are averaged: perplexity and κ depend on the place in the schedule."""
        self.curves = _to_the_end(results).merge(self.runs[["run_id", "arm", "outcome"]])
        """A row per run and validation, thinned."""

    def sample(self, arm: str, column: str) -> Sample:
        own = self.completed[self.completed["arm"] == arm]
        return Sample.of(own.get(column, []))

    def paper_arm(self, arm: str) -> PaperArm:
        """Return the paper's values for an arm. They are empty if there are none to show."""
        return (self.paper or {}).get(arm, PaperArm({}))

    def titled(self, place: str, subject: str) -> str:
        if self.paper:
            return f"The paper's {place}: {subject}"
        return subject[0].upper() + subject[1:] if subject[0].isascii() else subject

    def remark(self, on_the_paper: str) -> str:
        """The end of a caption."""
        return f" {on_the_paper}" if self.paper else ""


def _to_the_end(results: Results) -> pd.DataFrame:
    """The thinned curves, with the final measures of a run that stopped between two rows."""
    frames, outcomes = [], results.runs.set_index("run_id")["outcome"]
    curves = results.curves_of(_CURVES)
    for run_id, rows in curves.groupby("run_id", sort=False):
        frames.append(rows)
        end, kappa = results.summaries[run_id].progress, results.summaries[run_id].kappa
        if Outcome(outcomes[run_id]).finished and end.step > rows["step"].max():
            row = {"run_id": run_id, "step": end.step, "val_perplexity": end.perplexity, **kappa}
            frames.append(pd.DataFrame([row], columns=rows.columns).astype(rows.dtypes))
    return pd.concat(frames or [curves])
