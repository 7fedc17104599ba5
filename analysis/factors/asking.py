"""`effects`, `threshold` and `predictors` of `Results`."""

import math
import warnings
from collections.abc import Mapping
from itertools import takewhile
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from formulaic import model_matrix
from formulaic.errors import FormulaicError

from groksweep.analysis.errors import DataError
from groksweep.analysis.factors.model import has_factors
from groksweep.analysis.factors.outcomes import (
    Of,
    Outcome,
    factors_of,
    label,
    outcome_of,
    with_factors,
)
from groksweep.analysis.factors.predictors import ranked
from groksweep.analysis.factors.regression import regress
from groksweep.analysis.factors.threshold import half_way
from groksweep.analysis.inference.estimate import Estimate
from groksweep.analysis.words import count, listing
from groksweep.trainables.errors import InputError, unknown

if TYPE_CHECKING:
    from groksweep.analysis.results import Results


def is_about_factors(results: "Results") -> bool:
    """Whether the factors lead the report, in place of each arm against the control.

    They do not if the study has arms outside its grid, or adds seeds until the arms have verdicts.
    """
    factors = factors_of(results)
    is_whole = len(factors) == len(results.arms) and not results.standing
    return is_whole and has_factors(factors) and not results.provisional


def effects(results: "Results", formula: str, of: Of) -> pd.DataFrame:
    outcome = _outcome(results, of)
    runs = outcome.modelled
    if "~" in formula:
        raise InputError("Give only what stands right of ~. The outcome is named by `of`.")
    table = with_factors(results).loc[runs.index]
    for name, factor in factors_of(results).items():
        if factor.dtype.kind != "f":  # a name's levels are compared with the control's
            levels = [*table[name][table["arm"] == results.control].dropna(), *table[name].dropna()]
            table[name] = pd.Categorical(table[name], list(dict.fromkeys(levels)))
        elif table[name].dtype.kind == "f" and (table[name] % 1 == 0).all():
            table[name] = table[name].astype(int)
    try:
        with np.errstate(all="ignore"):
            design = model_matrix(formula, table, context={}, na_action="ignore")
    except FormulaicError as error:
        factors = listing(results.record.any_arm.factors or results.runs.columns)
        cause = str(error).splitlines()[0]
        raise InputError(f"{formula!r} cannot be read. {cause} It may use {factors}.") from None
    if "Intercept" not in design or design.shape[1] == 1:
        raise InputError(f'{formula!r} needs a term and an intercept, as in "log(lr) * width".')
    design = pd.DataFrame(design).drop(columns="Intercept").astype(float)
    is_usable = np.isfinite(design).all(axis=1)
    if not is_usable.any():
        raise InputError(f"{formula!r} is not finite in any run.")
    if not is_usable.all():
        arms = listing(runs["arm"][~is_usable].unique())
        warnings.warn(f"{formula!r} is not finite in {arms}. Those are left out.", stacklevel=3)
    model = regress(design[is_usable], runs[is_usable], is_time=outcome.is_time)
    if model.never:
        warnings.warn(stuck_runs(model.never), stacklevel=3)
    for term, reason in model.withheld.items():
        warnings.warn(f"{term} has no interval, because {reason}.", stacklevel=3)
    rows = [vars(one or Estimate(math.nan)) for one in model.terms.values()]
    found = pd.DataFrame(rows, pd.Index(model.terms, name="term"), dtype=float)
    return found.rename(columns={"value": "estimate"}).fillna({"low": -np.inf, "high": np.inf})


def stuck_runs(share: float) -> str:
    return (
        f"About {share:.0%} of the runs seem to be stuck for good, and the effects are those on "
        "the others."
    )


def threshold(results: "Results", factor: str, levels: Mapping[str, Any]) -> pd.Series:
    if results.provisional:
        raise InputError("Some runs are unfinished, and those are the slow ones. Run the study on.")
    runs = with_factors(results).loc[_outcome(results, "time").runs.index]
    for name in (factor, *levels):
        if name not in runs:
            raise unknown("factor", name, results.record.any_arm.factors or runs.columns)
    for name, level in levels.items():
        if not (is_chosen := runs[name].map(label) == label(level)).any():
            raise unknown(name, level, runs[name].map(label).unique())
        runs = runs[is_chosen]
    if runs[factor].dtype.kind not in "iuf" or runs[factor].nunique() < 2:
        raise InputError(f"A threshold takes two or more levels that are numbers, unlike {factor}.")
    try:
        found = half_way(runs.assign(level=runs[factor]).dropna(subset="level"))
    except DataError as error:
        warnings.warn(f"{factor} has no threshold. {error}", stacklevel=3)
        found = Estimate(math.nan, -math.inf, math.inf)
    return pd.Series({"value": found.value, "low": found.low, "high": found.high}, name=factor)


def predictors(results: "Results", at: int) -> pd.DataFrame:
    _outcome(results, "time")
    # A run that has had the event by then leaves nothing to foretell.
    runs = results.observed[results.observed["time"] > at]
    if runs.empty or at < 0:
        raise InputError(f"No run was still waiting for its event at {results.unit} {at}.")
    if ended := len(results.observed) - len(runs):
        warnings.warn(f"Left out {count(ended, 'run')} that had ended by then.", stacklevel=3)
    measures = pd.DataFrame([_measured(results, one, at) for one in runs["run_id"]], runs.index)
    try:
        return ranked(runs, measures.drop(columns=["epoch", "step"], errors="ignore"))
    except DataError as error:
        raise InputError(f"Nothing at {results.unit} {at} can foretell the time. {error}") from None


def _measured(results: "Results", run_id: str, at: int) -> dict[str, float]:
    """Each measure's last number up to that age."""
    rows = takewhile(lambda row: row[results.unit] <= at, results.source.history(run_id))
    return {name: value for row in rows for name, value in row.items() if not math.isnan(value)}


def _outcome(results: "Results", of: Of) -> Outcome:
    if results.is_search:
        raise InputError("A search has chosen which runs have a result, so it allows no estimate.")
    if (outcome := outcome_of(results, of)).runs.empty:
        if outcome.is_time and not results.awaited:
            raise InputError(f"{results.name!r} times no event. Give its study `events`.")
        raise InputError(f"No run of {results.name!r} has a {outcome.name} yet.")
    return outcome
