"""The tables on perplexity and κ: by arm, by layer and by run."""

import math
from collections.abc import Mapping

from groksweep.analysis.inference.estimate import Sample
from groksweep.analysis.report.blocks.cells import Cell, Number, Worded
from groksweep.analysis.report.blocks.document import Table
from groksweep.analysis.report.blocks.wording import number
from groksweep.analysis.results import Results
from groksweep.sweeps.papers.language.perplexities import BY_SEED, Perplexities


def summary_table(results: Results, language: Perplexities) -> Table:
    return _by_arm(
        results,
        language,
        language.titled("Table 3 and Table 7", "best beside final perplexity"),
        language.names | {"best_step": "best at step"},
        "Perplexity is on the validation text. The best is a run's lowest at any validation, and "
        "degradation is its final over its best."
        + (" κ is the final one." if results.has_kappa else "")
        + language.remark(
            "The paper's “44% lower perplexity” compares final models that have overfit badly. At "
            "their best, its models are 11% worse with the regularizer."
        ),
    )


def kind_tables(results: Results, language: Perplexities) -> list[Table]:
    kinds = {"": "all", "_attn": "attention", "_mlp": "MLP"}
    arithmetic = _by_arm(
        results,
        language,
        language.titled("Table 8", "arithmetic κ by kind"),
        {f"kappa_arithmetic{kind}": name for kind, name in kinds.items()},
        "One nearly singular square matrix can rule an arithmetic mean. Attention is Q, K, V and "
        "O, one by one; the embeddings are left out."
        + language.remark(
            "The paper says neither which mean it takes nor over which matrices. Its overall κ is "
            "below the average of its other two columns, which this choice of matrices cannot give."
        ),
    )
    geometric = _by_arm(
        results,
        language,
        "Geometric κ by kind",
        {f"kappa{kind}": name for kind, name in kinds.items()} | {"kappa_fused_qkv": "fused QKV"},
        "Fused QKV is Q, K and V stacked, as Pythia stores them: a tall matrix has a far lower κ "
        "than a square one.",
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
    caption = "Over each layer's six matrices, then over seeds." + language.remark(
        "In the paper's baseline, the MLP's κ grows from 14.5 in layer 0 to 74.4 in layer 3."
    )
    return Table("κ by layer", header, rows, caption)


def run_table(language: Perplexities) -> Table:
    rows: list[tuple[Cell, ...]] = []
    names = language.names
    for run in language.runs.to_dict("records"):
        arm, seed, outcome = run["arm"], run["seed"], run["outcome"]
        if outcome != "completed" and run["steps_trained"]:
            outcome += f" at step {run['steps_trained']:,}"
        rows.append((arm, seed, outcome, *(Number(run[column]) for column in names)))
        if theirs := dict(zip(BY_SEED, language.paper_arm(arm).seeds.get(seed, ()), strict=False)):
            rows.append((f"{arm}, paper", seed, "completed", *map(theirs.get, names)))
    subject = "perplexity and κ" if "kappa" in names else "perplexity"
    title = language.titled("Table 9 and Table 10", f"{subject} by run")
    return Table(title, ("arm", "seed", "outcome", *names.values()), rows)


def _by_arm(
    results: Results, language: Perplexities, title: str, columns: Mapping[str, str], caption: str
) -> Table:
    rows: list[tuple[Cell, ...]] = []
    for arm in results.arms:
        ours = [language.sample(arm, column) for column in columns]
        theirs = [language.paper_arm(arm).sample(column) for column in columns]
        rows.append((arm, ours[0].n, *map(_with_sd, ours)))
        if theirs[0].n:
            rows.append((f"{arm}, paper", theirs[0].n, *map(_with_sd, theirs)))
    caption = f"Mean ± standard deviation of the runs that reached the horizon. {caption}"
    return Table(title, ("arm", "runs", *columns.values()), rows, caption)


def _with_sd(sample: Sample) -> Worded:
    spread = f" ± {number(float(f'{sample.sd:.2g}'))}" if math.isfinite(sample.sd) else ""
    return Worded(number(sample.mean) + spread, sample.mean, {"sd": sample.sd})
