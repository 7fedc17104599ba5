"""The report's section on whether κ, or another early measure, carries the arms' effects."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd

from groksweep.analysis.errors import Caveat, DataError, LeftOut
from groksweep.analysis.inference.estimate import ALPHA
from groksweep.analysis.mediation.landmark import LandmarkMediation, landmark_mediation
from groksweep.analysis.mediation.landmark_runs import NEVER_GROKS
from groksweep.analysis.report.blocks.cells import Cell, Number, P
from groksweep.analysis.report.blocks.document import Paragraph, Picture, Section, Table
from groksweep.analysis.report.blocks.wording import cell, clause, p_clause
from groksweep.analysis.report.estimate_tables import cox_table, effects_table, landmark_table
from groksweep.analysis.report.figures.mediation import (
    forest_picture,
    kappa_against_time_picture,
    path_picture,
)
from groksweep.analysis.results import LOG_KAPPA, Results
from groksweep.analysis.runs import leave_out
from groksweep.analysis.survival.cox import Cox, cox
from groksweep.analysis.words import count, listing
from groksweep.trainables.record.progress import LANDMARK_EPOCH

OTHER_LANDMARKS = (5, 20)
WINDOW = range(LANDMARK_EPOCH // 2 + 1, LANDMARK_EPOCH + 1)
"""The steadier mediator is the mean over these ages. Earlier ones show little of an arm."""
_ADJUSTMENTS = ("val_loss", "log10_weight_norm")


def mediation_sections(results: Results) -> list[Section]:
    if not results.allows_mediation:
        return []
    name, column = _mediator(results)
    section = Section(f"Does {name} carry the effect?")
    if not results.has_events:
        section.blocks.append(Paragraph("No run grokked, so there is no effect to carry."))
        return [section]
    try:
        headline = _mediate(results)
    except DataError as error:
        section.findings.append(
            f"There is not enough evidence on mediation through {name}. {error}"
        )
        section.blocks.append(Paragraph(f"The mediation cannot be estimated. {error}"))
    else:
        section.numbers["mediation"] = headline
        section.methods.append(
            "Mediation at the landmark epoch is estimated by a two-part g-formula with arm and "
            "seed effects. Equal slopes are tested by arm × mediator, with a wild bootstrap."
        )
        section.findings += _findings(headline, results)
        section.blocks.append(
            Paragraph(
                f"The mediator is {column} at {_age(results)}, before grokking, so it cannot be a "
                "result of grokking. Its effect is learned from how runs of the same arm differ, "
                "beyond what their seeds explain. Censored runs count as not grokked by τ."
            )
        )
        section.blocks += [_path_picture(headline, results), landmark_table(headline)]
        section.note(headline.warnings)
        section.blocks.append(forest_picture(results, headline, name))
        _add_variants(section, results, headline)
    _add_cox(section, results)
    if results.record.mediator:
        return [section]
    views = {
        f"κ at {_age(results)}": _at_landmark(results, LANDMARK_EPOCH),
        "final κ": results.observed,
    }
    caption = (
        "κ against time to grok. A censored run is drawn at its horizon. Final κ is measured "
        "where each run ended, so at different ages, and after any grokking."
    )
    section.blocks.append(kappa_against_time_picture(results, "kappa_against_time", caption, views))
    return [section]


def _mediator(results: Results) -> tuple[str, str]:
    """Return the mediator's name in sentences, and its column."""
    own = results.record.mediator
    return (own, own) if own else ("κ", LOG_KAPPA)


def _age(results: Results, landmark: int = LANDMARK_EPOCH) -> str:
    return f"{results.unit} {landmark}"


def _at_landmark(results: Results, landmark: int) -> pd.DataFrame:
    runs = results.at_epoch(results.observed, landmark)
    return runs.assign(log10_weight_norm=np.log10(runs["weight_norm"].where(lambda n: n > 0)))


def _mediate(
    results: Results,
    landmark: int = LANDMARK_EPOCH,
    adjust: Sequence[str] = (),
    *,
    is_averaged: bool = False,
) -> LandmarkMediation:
    runs, column = _at_landmark(results, landmark), _mediator(results)[1]
    if is_averaged:
        runs[column] = _window_mean(results, column)
    return landmark_mediation(
        runs,
        mediator=column,
        control=results.control,
        landmark=landmark,
        tau=float(results.observed["horizon"].min()),
        adjust=adjust,
    )


def _window_mean(results: Results, column: str) -> pd.Series:
    """Over the ages at which it was measured. A run that lacks one of them has no mean."""
    values = pd.DataFrame({age: results.at_epoch(results.observed, age)[column] for age in WINDOW})
    values = values.dropna(axis="columns", how="all")
    if len(values.columns) < 2:
        raise DataError("It was measured at fewer than two of those ages.")
    return values.mean(axis="columns", skipna=False)


def _findings(mediation: LandmarkMediation, results: Results) -> list[str]:
    name, overall = _mediator(results)[0], mediation.overall
    verdict = (
        f"{name} carries part of the arms' effect on time to grok, under the assumptions below"
        if overall.indirect.excludes(0)
        else f"There is not enough evidence that {name} carries the arms' effect on time to grok"
    )
    sentences = [
        f"{verdict}. On average over {count(len(overall.arms), 'arm')}, the mean time changes by "
        f"{clause(overall.total, f' {results.unit}s')}, of which "
        f"{clause(overall.indirect)} go through {name} at {_age(results)}."
    ]
    if overall.extrapolates:
        sentences.append(f"That split extrapolates far beyond how {name} varies within arms.")
    if (slopes := mediation.equal_slopes) and slopes.p <= ALPHA:
        sentences.append(f"It assumes one slope, but the arms' differ ({p_clause(slopes.p)}).")
    findings = [" ".join(sentences)]
    if never := [arm for arm, reason in mediation.refused.items() if reason == NEVER_GROKS]:
        findings.append(
            f"The mediation leaves out {listing(never)}, in which no run grokked. So it says "
            f"nothing about whether {name} is why."
        )
    return findings


def _path_picture(mediation: LandmarkMediation, results: Results) -> Picture:
    (name, column), per = (
        _mediator(results),
        "unit" if results.record.mediator else "tenfold increase",
    )
    overall = mediation.overall
    slopes = {"time ×": mediation.b_time_ratio, "log odds of grokking": mediation.b_log_odds}
    return path_picture(
        "paths",
        f"The paths, averaged over the split arms, with 95% intervals. The effect of {name} is per "
        f"{per}, within arms and seeds.",
        nodes=(
            f"an arm, against\n{mediation.control}",
            f"{column} at {_age(results)}",
            "time to grok",
        ),
        a=f"shift {cell(overall.a)}",
        b="\n".join(f"{name} {cell(slope)}" for name, slope in slopes.items() if slope),
        direct=f"direct: {cell(overall.direct)} {results.unit}s",
        indirect=f"indirect: {cell(overall.indirect)} {results.unit}s",
    )


def _add_variants(section: Section, results: Results, headline: LandmarkMediation) -> None:
    name, column = _mediator(results)
    steady = f"{name}, mean of {results.unit}s {WINDOW[0]} to {WINDOW[-1]}"
    variants: dict[str, Callable[[], LandmarkMediation]] = {
        f"{name} at {_age(results)}": lambda: headline,
        steady: partial(_mediate, results, is_averaged=True),
        **{
            f"{name} at {_age(results, at)}": partial(_mediate, results, at)
            for at in OTHER_LANDMARKS
        },
    }
    if column not in ("val_loss", "weight_norm"):
        adjusted = partial(_mediate, results, adjust=_ADJUSTMENTS)
        variants[f"{name} at {_age(results)}, adjusted"] = adjusted
    found: dict[str, LandmarkMediation] = {}
    notes = []
    for label, mediate in variants.items():
        try:
            found[label] = mediate()
        except DataError as error:
            notes.append(f"With {label}, there is no estimate. {error}")
            continue
        new = (warning for warning in found[label].warnings if warning not in headline.warnings)
        notes += [f"With {label}: {w}" for w in new if isinstance(w, LeftOut)]
    effects = {label: one.overall for label, one in found.items()}
    section.numbers["mediation_variants"] = effects
    if steady in found:
        section.numbers["steady_mediation"] = found[steady]
        section.findings.append(
            f"Through a steadier mediator ({steady}) go "
            f"{clause(effects[steady].indirect, f' {results.unit}s')}."
        )
    caption = (
        f"The split arms. The mean of {column} is steadier than its value at one age. “Adjusted” "
        "holds validation loss and log₁₀ weight norm fixed."
    )
    section.blocks += [
        effects_table("Other landmarks, a window, and adjusted", "mediator", effects, caption),
        _slopes_table(found, column),
    ]
    section.note(notes)


def _slopes_table(mediations: dict[str, LandmarkMediation], column: str) -> Table:
    rows: list[tuple[Cell, ...]] = []
    for label, one in mediations.items():
        equal = P(one.equal_slopes.p if one.equal_slopes else None, missing="not tested")
        rows.append((label, Number(one.within_arm_sd), one.b_time_ratio, equal))
    return Table(
        "The mediator's slope",
        ("mediator", "spread within arms", "factor on the time", "p of equal slopes"),
        rows,
        f"The slope is learned from that spread, a standard deviation. The factor is per unit of "
        f"{column}, among the runs that grokked. A small p means that the arms' slopes differ. The "
        "test needs six seeds or more to find that, and takes up to 100 arms.",
    )


def _add_cox(section: Section, results: Results) -> None:
    left_out: list[Caveat] = []
    column = _mediator(results)[1]
    runs = _at_landmark(results, LANDMARK_EPOCH)
    runs = leave_out(
        runs, runs["time"] <= LANDMARK_EPOCH, "that had ended by the landmark", left_out
    )
    notes: list[str | Caveat] = [*left_out]
    models: dict[str, Cox] = {}
    for label, strata in (("pooled", None), ("within arms", "arm")):
        try:
            models[label] = cox(runs, covariates=[column], strata=strata, cluster="seed")
            notes += [f"Cox, {label}: {warning}" for warning in models[label].warnings]
        except DataError as error:
            notes.append(f"There is no Cox model {label}. {error}")
    if models:
        section.numbers["cox"] = models
        section.blocks.append(cox_table(f"Cox model on {column} at {_age(results)}", models))
    section.note(notes)
