"""The report's section on whether κ, or another early measure, carries the arms' effects."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from groksweep.analysis.errors import Caveat, DataError, LeftOut
from groksweep.analysis.mediation.landmark import Effects, LandmarkMediation, landmark_mediation
from groksweep.analysis.report.blocks.document import Paragraph, Picture, Section
from groksweep.analysis.report.blocks.wording import cell, clause
from groksweep.analysis.report.estimate_tables import cox_table, effects_table, landmark_table
from groksweep.analysis.report.figures.mediation import (
    forest_picture,
    kappa_against_time_picture,
    path_picture,
)
from groksweep.analysis.results import LOG_KAPPA, Results
from groksweep.analysis.runs import leave_out
from groksweep.analysis.survival.cox import Cox, cox
from groksweep.analysis.words import count
from groksweep.trainables.record.progress import LANDMARK_EPOCH

OTHER_LANDMARKS = (5, 20)
WINDOW = range(LANDMARK_EPOCH // 2 + 1, LANDMARK_EPOCH + 1)
"""The steadier mediator is the mean over these ages. Earlier ones mostly show the initialization."""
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
        headline = _mediate(results, LANDMARK_EPOCH)
    except DataError as error:
        section.findings.append(
            f"There is not enough evidence on mediation through {name}. {error}"
        )
        section.blocks.append(Paragraph(f"The mediation cannot be estimated. {error}"))
    else:
        section.numbers["mediation"] = headline
        section.methods.append(
            "Mediation at the landmark epoch is estimated by a two-part g-formula with arm and "
            "seed effects."
        )
        section.findings.append(_finding(headline, results))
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


def _mediate(results: Results, landmark: int, adjust: Sequence[str] = ()) -> LandmarkMediation:
    return landmark_mediation(
        _at_landmark(results, landmark),
        mediator=_mediator(results)[1],
        control=results.control,
        landmark=landmark,
        tau=float(results.observed["horizon"].min()),
        adjust=adjust,
    )


def _finding(mediation: LandmarkMediation, results: Results) -> str:
    name, overall = _mediator(results)[0], mediation.overall
    verdict = (
        f"{name} carries part of the arms' effect on time to grok, under the assumptions below"
        if overall.indirect.excludes(0)
        else f"There is not enough evidence that {name} carries the arms' effect on time to grok"
    )
    return (
        f"{verdict}. On average over {count(len(overall.arms), 'arm')}, the mean time changes by "
        f"{clause(overall.total, f' {results.unit}s')}, of which "
        f"{clause(overall.indirect)} go through {name} at {_age(results)}."
        + (
            f" That split extrapolates far beyond how {name} varies within arms."
            if overall.extrapolates
            else ""
        )
    )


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
    variants: dict[str, tuple[int, Sequence[str]]] = {
        f"{name} at {_age(results, landmark)}": (landmark, ())
        for landmark in sorted((LANDMARK_EPOCH, *OTHER_LANDMARKS))
    }
    if column not in ("val_loss", "weight_norm"):
        variants[f"{name} at {_age(results)}, adjusted"] = (LANDMARK_EPOCH, _ADJUSTMENTS)
    effects: dict[str, Effects] = {}
    notes = []
    for label, variant in variants.items():
        try:
            result = headline if variant == (LANDMARK_EPOCH, ()) else _mediate(results, *variant)
        except DataError as error:
            notes.append(f"With {label}, there is no estimate. {error}")
            continue
        effects[label] = result.overall
        new = (warning for warning in result.warnings if warning not in headline.warnings)
        notes += [f"With {label}: {w}" for w in new if isinstance(w, LeftOut)]
    section.numbers["mediation_variants"] = effects
    caption = "The split arms. “Adjusted” holds validation loss and log₁₀ weight norm fixed."
    section.blocks.append(
        effects_table("Other landmarks, and adjusted", "mediator", effects, caption)
    )
    section.note(notes)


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
