"""The tables on perplexity and κ: by arm, by layer and by run."""

import math
from collections.abc import Mapping, Sequence
from typing import TypeVar

from groksweep.analysis.inference.estimate import Sample
from groksweep.analysis.report.blocks.cells import Cell, Number, Reference, Worded
from groksweep.analysis.report.blocks.document import Table
from groksweep.analysis.report.blocks.wording import number
from groksweep.analysis.results import Results
from groksweep.sweeps.papers.language.perplexities import BY_SEED, Perplexities

NAMES = {
    "best_perplexity": "best perplexity",
    "final_perplexity": "final perplexity",
    "degradation": "degradation",
    "kappa_arithmetic": "arithmetic κ",
    "kappa": "geometric κ",
}
_ARMS_WITH_OWN_TABLE = 5
Ours = TypeVar("Ours")
Theirs = TypeVar("Theirs")


def summary_table(results: Results, language: Perplexities) -> Table:
    columns = {name: NAMES[name] for name in NAMES if name != "kappa"}
    return _by_arm(
        results,
        language,
        language.titled("summary", "best beside final perplexity"),
        columns,
        "Means over seeds. Perplexity is on the validation text. The best is a run's lowest at "
        "any validation, and degradation is its final over its best.",
    )


def spread_table(results: Results, language: Perplexities) -> Table:
    rows: list[tuple[Cell, ...]] = []
    for arm in results.arms:
        ours = [language.sample(arm, column) for column in NAMES]
        step = language.sample(arm, "best_step").mean
        rows.append((arm, ours[0].n, *map(_with_sd, ours), step))
        if (paper := language.paper_arm(arm)).means:
            theirs = [paper.sample(column) for column in NAMES]
            rows.append((f"{arm}, paper", theirs[0].n, *map(_with_sd, theirs), None))
    return Table(
        language.titled("spread", "the spread over seeds"),
        ("arm", "runs", *NAMES.values(), "best at step"),
        rows,
        "Mean ± standard deviation of the runs that reached the horizon. κ is the final one.",
    )


def kind_tables(results: Results, language: Perplexities) -> list[Table]:
    kinds = {"": "all", "_attn": "attention", "_mlp": "MLP"}
    arithmetic = _by_arm(
        results,
        language,
        language.titled("kinds", "arithmetic κ by kind"),
        {f"kappa_arithmetic{kind}": name for kind, name in kinds.items()},
        "The mean of κ over a run's matrices, then over seeds. One nearly singular square matrix "
        "can rule it. Attention is Q, K, V and O, one by one; the embeddings are left out.",
    )
    geometric = _by_arm(
        results,
        language,
        "Geometric κ by kind",
        {f"kappa{kind}": name for kind, name in kinds.items()} | {"kappa_fused_qkv": "fused QKV"},
        "The geometric mean over a run's matrices, then the mean over seeds. Fused QKV is Q, K "
        "and V stacked, as Pythia stores them: a tall matrix has a far lower κ than a square one.",
    )
    return [arithmetic, geometric]


def layer_table(results: Results, language: Perplexities) -> Table:
    layers = range(max(settings["depth"] for settings in results.settings.values()))
    rows: list[tuple[Cell, ...]] = [
        (arm, mean, *(language.sample(arm, f"{column}/{layer}").mean for layer in layers))
        for mean, column in (("geometric", "layer_kappa"), ("arithmetic", "layer_kappa_arithmetic"))
        for arm in results.arms
    ]
    header = ("arm", "mean", *(f"layer {layer}" for layer in layers))
    return Table("κ by layer", header, rows, "Over each layer's six matrices, then over seeds.")


def run_tables(results: Results, language: Perplexities) -> list[Table]:
    if len(results.arms) > _ARMS_WITH_OWN_TABLE:
        rows = [(arm, *row) for arm in results.arms for row in _runs(results, language, arm, ())]
        return [Table("All arms", ("arm", *_run_header(())), rows)]
    tables = []
    for arm in results.arms:
        table = language.paper_arm(arm).table
        beside = BY_SEED if table else ()
        title = f"The paper's Table {table}: {arm}" if table else arm
        tables.append(Table(title, _run_header(beside), _runs(results, language, arm, beside)))
    return tables


def _by_arm(
    results: Results,
    language: Perplexities,
    title: str,
    columns: dict[str, str],
    caption: str,
) -> Table:
    papers = {arm: language.paper_arm(arm) for arm in results.arms}
    beside = {column for paper in papers.values() for column in paper.means}
    rows = []
    for arm, paper in papers.items():
        ours = {column: language.sample(arm, column).mean for column in columns}
        theirs = {column: Number(paper.sample(column).mean) for column in beside}
        rows.append((arm, *_interleaved(ours, theirs)))
    header = ("arm", *_interleaved(columns, dict.fromkeys(beside, Reference())))
    return Table(title, header, rows, caption)


def _run_header(beside: Sequence[str]) -> tuple[str | Reference, ...]:
    return ("seed", "outcome", *_interleaved(NAMES, dict.fromkeys(beside, Reference())))


def _runs(
    results: Results, language: Perplexities, arm: str, beside: Sequence[str]
) -> list[tuple[Cell, ...]]:
    rows, seeds = [], language.paper_arm(arm).seeds
    for run in language.runs[language.runs["arm"] == arm].to_dict("records"):
        outcome = run["outcome"]
        if outcome != "completed" and run["steps_trained"]:
            outcome += f" at step {run['steps_trained']:,}"
        ours = {column: Number(run[column]) for column in NAMES}
        paper = dict(zip(BY_SEED, seeds.get(run["seed"], ()), strict=False))
        theirs = {column: Number(paper.get(column)) for column in beside}
        rows.append((run["seed"], outcome, *_interleaved(ours, theirs)))
    return rows


def _interleaved(ours: Mapping[str, Ours], papers: Mapping[str, Theirs]) -> list[Ours | Theirs]:
    """Put the paper's cell, where there is one, after ours."""
    return [cells[column] for column in ours for cells in (ours, papers) if column in cells]


def _with_sd(sample: Sample) -> Worded:
    spread = f" ± {number(float(f'{sample.sd:.2g}'))}" if math.isfinite(sample.sd) else ""
    return Worded(number(sample.mean) + spread, sample.mean, {"sd": sample.sd})
