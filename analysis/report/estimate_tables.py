"""The estimators' results as tables, for a study's report and for `groksweep analyze`."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from groksweep.analysis.inference.estimate import Estimate
from groksweep.analysis.inference.verdicts import SAME_TIMING
from groksweep.analysis.mediation.baron_kenny import BaronKenny
from groksweep.analysis.mediation.landmark import Effects, LandmarkMediation
from groksweep.analysis.report.blocks.cells import Cell, Count, Number, P, Percent, Worded
from groksweep.analysis.report.blocks.document import Section, Table
from groksweep.analysis.report.blocks.wording import cell, number
from groksweep.analysis.report.verdicts import RULE, Subject
from groksweep.analysis.summary import TableAnalysis
from groksweep.analysis.survival.contrasts import TimeContrasts
from groksweep.analysis.survival.cox import Cox, CoxTerm
from groksweep.analysis.survival.kaplan_meier import ArmSurvival, Survival
from groksweep.analysis.words import GROKKING, EventWords, count

INTERVALS = "Brackets hold 95% intervals."


def median_time(arm: ArmSurvival) -> Cell:
    return Number(arm.shown_median, missing="not reached")


def restricted_mean(arm: ArmSurvival, tau: float) -> Cell:
    """It counts a censored run as τ, and so is no time that the runs took."""
    if arm.grok_rate.value == 1:
        return arm.rmst
    text = f"at least {cell(arm.rmst)}" if arm.grok_rate.value else f"over {number(tau)}"
    return Worded(
        text, arm.rmst.value, {"low": arm.rmst.low, "high": arm.rmst.high, "note": "at least"}
    )


def survival_table(survival: Survival, words: EventWords = GROKKING) -> Table:
    rows = [
        (
            name,
            arm.n,
            arm.events,
            arm.n - arm.events,
            Percent(arm.grok_rate),
            median_time(arm),
            restricted_mean(arm, survival.tau),
            arm.rmst_se,
        )
        for name, arm in survival.arms.items()
    ]
    rate = "grok rate" if words.is_grokking else "rate"
    return Table(
        f"Time to {words.noun} by arm",
        ("arm", "runs", words.past, "censored", rate, "median", "restricted mean", "its s.e."),
        rows,
        f"The {rate} and the restricted mean stop at τ = {number(survival.tau)}. The s.e. is "
        f"Greenwood's, which the interval widens by √(n/(n − 1)). {INTERVALS}",
    )


def contrasts_table(contrasts: TimeContrasts, words: EventWords = GROKKING) -> Table:
    subject = Subject(event=words)
    rows = [
        (
            name,
            Number(one.permutation.lower),
            Number(one.permutation.higher),
            *subject.cells(name, contrasts.arms, contrasts.control),
            Count(one.failures.own, one.failures.of),
            P(one.failures.p),
            one.rmst_difference,
        )
        for name, one in contrasts.arms.items()
    ]
    return Table(
        f"Each arm against {contrasts.control}",
        ("arm", "sooner in", "later in", *subject.header, "failed", "its p", "mean difference"),
        rows,
        f"{RULE} Seeds whose times cannot be ordered are ties. “Same timing” means a typical ratio "
        f"within {SAME_TIMING[0]} to {SAME_TIMING[1]}. A run has failed if it is censored, and "
        "“its p” tests whether the two arms fail equally often. The difference is of restricted "
        "means, and only describes.",
    )


def summary_table(
    survival: Survival, contrasts: TimeContrasts | None, unit: str, words: EventWords = GROKKING
) -> Table:
    """The one table of the first screen."""
    subject = Subject(event=words)
    rows = [
        (
            name,
            Count(arm.events, arm.n),
            median_time(arm),
            *(subject.cells(name, contrasts.arms, contrasts.control) if contrasts else ()),
        )
        for name, arm in survival.arms.items()
    ]
    header = ("arm", words.past, f"median {unit}", *(subject.header if contrasts else ()))
    return Table("At a glance", header, rows, RULE if contrasts else INTERVALS)


def cox_table(title: str, models: Mapping[str, Cox]) -> Table:
    rows = [
        (
            label,
            _term_label(name, term),
            term.hazard_ratio,
            P(term.p),
            P(term.proportional_hazards.p if term.proportional_hazards else None),
            model.concordance,
            Worded(f"{model.events}/{model.n}", model.events, {"of": model.n}),
        )
        for label, model in models.items()
        for name, term in model.terms.items()
    ]
    clustered = any(model.clusters for model in models.values())
    return Table(
        title,
        ("fit", "term", "hazard ratio", "p", "proportional hazards p", "concordance", "events"),
        rows,
        "A hazard ratio below 1 means later grokking. A pooled fit only describes."
        + (" The fit within arms compares runs of the same arm." if len(models) > 1 else "")
        + (" Intervals are by the jackknife over seeds." if clustered else ""),
    )


def _term_label(name: str, term: CoxTerm) -> str:
    if term.level is None:
        return name
    return f"{name.removesuffix(f'={term.level}')}: {term.level} against {term.reference}"


def baron_kenny_rows(paths: BaronKenny) -> dict[str, tuple[Cell, Cell]]:
    """Each path's estimate and p-value, by its name."""

    def row(estimate: Estimate) -> tuple[Cell, Cell]:
        return estimate, P(estimate.p)

    share = paths.proportion_mediated
    return {
        "a: treated → mediator": row(paths.a),
        "b: mediator → time, given treated": row(paths.b),
        "c: total": row(paths.c),
        "c′: direct": row(paths.c_prime),
        "ab: indirect (bootstrap interval, Sobel p)": (paths.indirect, P(paths.sobel.p)),
        "proportion mediated": (Percent(share, missing="not given: c may be 0"), None),
    }


def _share(share: Estimate | None) -> Cell:
    if share and share.high == np.inf:
        return Worded(f"{Percent(share.value)} [no limits]", share.value, {"note": "no limits"})
    return Percent(share)


def effects_table(title: str, first: str, effects: Mapping[str, Effects], caption: str) -> Table:
    rows = [
        (
            name + (" †" if effect.extrapolates else ""),
            effect.a,
            effect.total,
            effect.direct,
            effect.indirect,
            _share(effect.proportion_mediated),
        )
        for name, effect in effects.items()
    ]
    far = any(effect.extrapolates for effect in effects.values())
    return Table(
        title,
        (first, "shift in the mediator", "total", "direct", "indirect", "proportion mediated"),
        rows,
        caption + (" † The split extrapolates far beyond the spread within arms." if far else ""),
    )


def landmark_table(result: LandmarkMediation) -> Table:
    by_method = bool(result.methods)
    return effects_table(
        f"Mediation at the landmark, {number(result.landmark)}",
        "method" if by_method else "arm",
        {**(result.methods or result.arms), "these arms together": result.overall},
        f"Effects on the mean time to grok, restricted to τ = {number(result.tau)}, against "
        f"{result.control}; negative means sooner. "
        + (
            "There are too few seeds for intervals."
            if result.intervals == "none"
            else f"95% intervals by the {result.intervals} over "
            f"{result.seeds} {'seeds' if result.paired else 'runs'}."
        ),
    )


def summarize(analysis: TableAnalysis) -> Section:
    survival = analysis.survival
    title = f"{count(survival.n, 'run')}, {count(survival.events, 'event')}"
    section = Section(title, [survival_table(survival)])
    if analysis.contrasts:
        section.blocks.append(contrasts_table(analysis.contrasts))
    if analysis.predictors:
        ranks = [(n, one["correlation"], P(one["p"])) for n, one in analysis.predictors.items()]
        header = ("covariate", "rank correlation with the time", "corrected p")
        caption = "The p comes from shuffling the seeds, and allows for the number of covariates."
        section.blocks.append(Table("What foretells the time within arms", header, ranks, caption))
    fits = {"pooled": analysis.cox, "within arms": analysis.cox_within_arms}
    if models := {label: model for label, model in fits.items() if model}:
        section.blocks.append(cox_table("Cox model", models))
    if analysis.landmark:
        section.blocks.append(landmark_table(analysis.landmark))
    if analysis.baron_kenny:
        rows = [(path, *row) for path, row in baron_kenny_rows(analysis.baron_kenny).items()]
        section.blocks.append(
            Table("Baron–Kenny mediation (biased)", ("path", "estimate", "p"), rows)
        )
    section.note(analysis.warnings)
    return section


def grokked_of(runs: pd.DataFrame) -> Count:
    """Count the `observed` runs that grokked, apart from those that may yet do so."""
    grokked = runs["event"] == 1
    waiting = int(((runs["outcome"] == "pending") & ~grokked).sum())
    note = f"{waiting} unfinished" if waiting else ""
    return Count(int(grokked.sum()), len(runs) - waiting, note)
