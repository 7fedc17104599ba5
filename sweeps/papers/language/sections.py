"""The sections, findings and cautions of a study of language models."""

import math
from collections.abc import Mapping

from groksweep.analysis.report.blocks.document import Paragraph, Section
from groksweep.analysis.report.blocks.wording import NONE, number, p_clause
from groksweep.analysis.results import Results
from groksweep.analysis.runs import name_runs
from groksweep.analysis.words import count, listing
from groksweep.sweeps.papers.language.contrasts import (
    Change,
    changes_from_control,
    changes_table,
    controls_of,
    paper_change,
    signed,
)
from groksweep.sweeps.papers.language.figures import (
    KAPPA_MEANS,
    degradation_picture,
    kappa_curves_picture,
    kappa_scatter_picture,
    learning_picture,
    slope_on_kappa,
)
from groksweep.sweeps.papers.language.perplexities import KAPPAS, NAMES, PaperArm, Perplexities
from groksweep.sweeps.papers.language.tables import (
    kind_tables,
    layer_table,
    run_table,
    summary_table,
)
from groksweep.trainables.record.kinds import LANGUAGE

OVERFIT = 1.05
"""The degradation from which an arm is said to have overfit."""

_ARMS_IN_FINDINGS = 6
_SCORED_TEXT = ("data", "tokenizer", "top_tokens", "val_tokens")


def language_sections(
    results: Results, paper: Mapping[str, PaperArm] | None = None
) -> list[Section]:
    if results.record.kind is not LANGUAGE:
        return []
    language = Perplexities(results, paper)
    perplexity, kappa = Section("Perplexity"), Section("Condition numbers")
    perplexity.cautions = _cautions(results, language)
    perplexity.views = dict.fromkeys(("val_perplexity", "train_loss", "kappa"), language.curves)
    if language.completed.empty:
        perplexity.blocks.append(Paragraph("No run has reached the horizon."))
    else:
        _compare_perplexities(perplexity, results, language)
        if results.has_kappa:
            _compare_kappas(kappa, results, language)
    if not language.curves.empty:
        perplexity.blocks.append(learning_picture(results, language))
        if results.has_kappa:
            kappa.blocks.append(kappa_curves_picture(results, language))
    every_run = Section("Every run", [run_table(language)])
    return [section for section in (perplexity, kappa, every_run) if section.blocks]


def _cautions(results: Results, language: Perplexities) -> list[str]:
    cautions, arms = [], results.settings.values()
    if not (diverged := language.runs[language.runs["outcome"] == "diverged"]).empty:
        cautions.append(
            f"Left out of the means, because they diverged: {count(len(diverged), 'run')} "
            f"({name_runs(diverged)}). That flatters their arms."
        )
    if varied := [key for key in _SCORED_TEXT if len({arm[key] for arm in arms}) > 1]:
        cautions.append(
            f"The arms differ in {listing(varied)}, so their perplexities are of different tokens "
            "and cannot be compared."
        )
    if tops := sorted({arm["top_tokens"] for arm in arms} - {None}):
        cautions.append(
            f"The vocabulary is cut to {' or '.join(f'{top:,}' for top in tops)} tokens, one of "
            "which stands for all rarer ones. That makes every perplexity far lower."
        )
    return cautions


def _compare_perplexities(section: Section, results: Results, language: Perplexities) -> None:
    changes = changes_from_control(results, language)
    section.blocks.append(summary_table(results, language))
    if changes:
        section.blocks.append(changes_table(results, language, changes))
    if any(change.test for own in changes.values() for change in own.values()):
        section.methods.append("Arms are compared by Welch's tests, with Holm's correction.")
    section.blocks.append(degradation_picture(results, language))

    done = [arm for arm in results.arms if language.sample(arm, "degradation").n]
    section.findings.append(
        _overfitting(results, language, results.control if results.control in done else done[0])
    )
    # A study's own question has its verdicts, which other tests would seem to contradict.
    told = [] if results.record.question else list(changes.items())[:_ARMS_IN_FINDINGS]
    for arm, own in told:
        columns = ("final_perplexity", "best_perplexity")
        theirs = {column: paper_change(results, language, arm, column) for column in columns}
        clauses = (f"{NAMES[c]} {_change_clause(own[c], theirs[c])}" for c in columns)
        section.findings.append(
            f"{arm} against {controls_of(results)[arm]}: {', and '.join(clauses)}."
        )
    section.findings.append(_training_fit(language, done))

    averaged = dict.fromkeys([*NAMES, "best_step", *KAPPAS])
    section.numbers["language"] = {
        "arms": {
            arm: {column: language.sample(arm, column) for column in averaged} for arm in done
        },
        "changes": changes,
        "slopes": {
            column: fit[0] if (fit := slope_on_kappa(language, column)) else None
            for column in KAPPA_MEANS
        },
    }


def _overfitting(results: Results, language: Perplexities, arm: str) -> str:
    best, step, final, degradation = (
        language.sample(arm, column).mean
        for column in ("best_perplexity", "best_step", "final_perplexity", "degradation")
    )
    steps = language.sample(arm, "steps_trained").mean
    passes = (
        f"{steps:,.0f} steps ({number(steps / results.record.arms[arm].steps_per_epoch)} passes)"
    )
    if degradation < OVERFIT:
        return (
            f"{arm} has not overfit after {passes}: its perplexity ends at {number(final)}, and "
            f"its best is {number(best)}. So there is little degradation to prevent."
        )
    return (
        f"{arm} overfits: its perplexity is best, {number(best)}, near step {step:,.0f}, and "
        f"{number(final)} after {passes}, which is {number(degradation)} times as high."
    )


def _training_fit(language: Perplexities, arms: list[str]) -> str:
    """An arm may degrade more only because it has memorized more."""
    last = language.curves[language.curves["outcome"] == "completed"].groupby("run_id").last()
    losses = last.groupby("arm")["train_loss"].mean()
    fits = listing(f"{arm} {number(losses[arm])}" for arm in arms)
    return f"Last training loss, in nats a token (lower means more is memorized): {fits}."


def _change_clause(change: Change, paper: Change) -> str:
    asides = [f"Holm {p_clause(change.holm_p)}"] if change.test else []
    asides += [f"paper {signed(paper.relative)}"] if math.isfinite(paper.relative) else []
    return signed(change.relative) + (f" ({'; '.join(asides)})" if asides else "")


def _compare_kappas(section: Section, results: Results, language: Perplexities) -> None:
    section.blocks += [*kind_tables(results, language), layer_table(results, language)]
    section.blocks.append(kappa_scatter_picture(results, language))
    means = [
        f"{arm} {geometric} ({number(language.sample(arm, 'kappa_arithmetic').mean)})"
        for arm in results.arms
        if (geometric := number(language.sample(arm, "kappa").mean)) != NONE
    ]
    section.findings.append(f"Final κ, geometric (and arithmetic): {listing(means)}.")
