"""Cox regression with strata, errors by the jackknife over seeds, and its diagnostics."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from lifelines.utils import concordance_index
from scipy import linalg

from groksweep.analysis.errors import Caveat, DataError, Doubtful, LeftOut, NotGiven
from groksweep.analysis.inference.estimate import (
    ALPHA,
    MAX_LOG,
    ROUNDING,
    ChiSquare,
    Estimate,
    Floats,
    Integers,
    chi_square,
    exponentiate,
    wald,
)
from groksweep.analysis.inference.resampling import MOST_GROUPS
from groksweep.analysis.runs import finished
from groksweep.analysis.survival.kaplan_meier import kaplan_meier
from groksweep.analysis.survival.partial_likelihood import (
    Likelihood,
    Stratum,
    evaluate,
    information,
    maximize,
    score,
)
from groksweep.analysis.words import count, listing

MAX_LEVELS = 50
EVENTS_PER_TERM = 10
READABLE_LOG = math.log(1e9)  # a hazard ratio beyond this says more of the unit than of the runs


@dataclass(frozen=True)
class CoxTerm:
    """A hazard ratio above 1 means grokking sooner. It is None where it has no finite estimate.

    `se` is the error of its logarithm that the interval uses. A term made from a text column
    compares `level` with `reference`. `p` does not depend on the unit, so it is there even when
    the ratio per unit overflows.
    """

    hazard_ratio: Estimate | None
    se: float | None
    p: float | None
    proportional_hazards: ChiSquare | None
    level: str | None = None
    reference: str | None = None


@dataclass(frozen=True)
class Cox:
    """A fitted model. `clusters` is None if the errors are the model's own."""

    n: int
    events: int
    strata: str | None
    clusters: int | None
    terms: dict[str, CoxTerm]
    concordance: float
    proportional_hazards: ChiSquare | None
    warnings: tuple[Caveat, ...]


def cox(
    runs: pd.DataFrame,
    *,
    covariates: Sequence[str],
    strata: str | None = None,
    cluster: str | None = None,
) -> Cox:
    """Fit the hazard of grokking on `covariates`, with Efron's ties.

    `strata` and `cluster` name columns. With G clusters the errors are the jackknife's, and are
    referred to t(G − 1). A text column is compared with its first value, or first category: its
    term has the column's name if there are two values, else "column=value".
    """
    warnings: list[Caveat] = []
    if not covariates:
        raise DataError("A Cox model needs at least one covariate.")
    usable = finished(runs, [*covariates, *filter(None, (strata, cluster))], warnings)
    events = int(usable["event"].sum())
    if events == 0:
        raise DataError("No run grokked, so there is no hazard to model.")
    design, levels = _design(usable, runs, covariates)
    design = design[_estimable(usable, design, strata, warnings)]
    spread = design.std(ddof=0).to_numpy()
    x = design.to_numpy() / spread
    groups = _strata(usable, x, strata)
    beta, diverging = maximize(groups)
    parts = evaluate(groups, beta)

    clusters = None if cluster is None else int(usable[cluster].nunique())
    if clusters == 1:
        warnings.append(
            Doubtful(f"There is only one {cluster}, so the intervals hold for it alone.")
        )
        clusters = None
    if clusters is None:
        variances, df = np.diag(np.linalg.pinv(information(parts), hermitian=True)), math.inf
    else:
        # Sorted as text, so that a study and its table get the same groups.
        group = pd.factorize(usable[cluster].astype(str), sort=True)[0] % MOST_GROUPS
        variances, df = _jackknife(usable, x, strata, group, beta), int(group.max())
    errors = np.sqrt(np.maximum(variances, 0))
    if lone := list(design.columns[np.isnan(errors) & ~diverging]):
        warnings.append(
            NotGiven(f"One {cluster} decides {listing(lone)}, so there is no interval.")
        )

    overall, by_term = (None, {}) if diverging.any() else _proportional_hazards(usable, parts)
    terms = {}
    for i, name in enumerate(design.columns):
        log = wald(beta[i] / spread[i], errors[i] / spread[i], df, scale=1 / spread[i])
        finite = not diverging[i] and abs(log.value) < MAX_LOG
        terms[name] = CoxTerm(
            exponentiate(log) if finite else None,
            float(errors[i] / spread[i]) if finite and log.low is not None else None,
            None if diverging[i] else log.p,
            by_term.get(i),
            *levels.get(name, (None, None)),
        )
        if not diverging[i] and abs(log.value) > READABLE_LOG:
            warnings.append(_out_of_scale(name, log.p))
    warnings += _diagnose(terms, list(design.columns[diverging]), events, overall)
    concordance = _concordance(groups, beta)
    return Cox(len(usable), events, strata, clusters, terms, concordance, overall, tuple(warnings))


def _design(
    runs: pd.DataFrame, original: pd.DataFrame, covariates: Sequence[str]
) -> tuple[pd.DataFrame, dict[str, tuple[str, str]]]:
    """Return the numeric terms, and the level and reference of those that were coded from text."""
    columns, levels = {}, {}
    for name in covariates:
        if pd.api.types.is_numeric_dtype(original[name]):
            columns[name] = runs[name].to_numpy(float)
            continue
        text = runs[name].astype(str)
        values = list(text.unique())
        if len(values) > MAX_LEVELS:
            raise DataError(
                f"{name} has {len(values)} different values, too many for a term each "
                f"(at most {MAX_LEVELS}). Group them, or use a numeric covariate."
            )
        if isinstance(original[name].dtype, pd.CategoricalDtype):
            values.sort(key=list(original[name].cat.categories.astype(str)).index)
        # A single value gives a constant term, which is then reported like any other.
        for value in values[1:] or values:
            term = name if len(values) <= 2 else f"{name}={value}"
            columns[term], levels[term] = (text == value).to_numpy(float), (value, values[0])
    return pd.DataFrame(columns), levels


def _strata(runs: pd.DataFrame, x: Floats, column: str | None) -> list[Stratum]:
    time, event = runs["time"].to_numpy(), runs["event"].to_numpy(bool)
    groups = runs.groupby(np.zeros(len(runs)) if column is None else column, observed=True)
    return [Stratum(rows, time, event, x) for rows in groups.indices.values() if event[rows].any()]


def _estimable(
    runs: pd.DataFrame, design: pd.DataFrame, strata: str | None, warnings: list[Caveat]
) -> list[str]:
    """Keep the terms that vary among the runs at risk, beyond what earlier terms explain."""
    x = design.to_numpy()
    varies = np.ptp(x, axis=0) > ROUNDING * np.abs(x).max(axis=0)
    groups = _strata(runs, x / np.where(varies, x.std(axis=0), np.inf), strata)
    if not any(group.comparable_pairs for group in groups):
        raise DataError("No run grokked while another went on, so there is no order to model.")
    remaining = information(evaluate(groups, np.zeros(x.shape[1])))
    kept = []
    for i, name in enumerate(design.columns):
        if remaining[i, i] > ROUNDING * len(runs):
            kept.append(name)
            remaining = remaining - np.outer(remaining[i], remaining[i]) / remaining[i, i]
    if dropped := [name for name in design.columns if name not in kept]:
        where = "among the runs at risk" if strata is None else f"within each {strata}"
        if not kept:
            raise DataError(f"There is no variation in {listing(dropped)} {where}.")
        warnings.append(
            LeftOut(
                f"Left out of the Cox model, as constant {where} or determined by the other terms: "
                f"{listing(dropped)}.",
                tuple(dropped),
            )
        )
    return kept


def _jackknife(
    runs: pd.DataFrame, x: Floats, strata: str | None, group: Integers, beta: Floats
) -> Floats:
    """Return each coefficient's variance, from how far it moves without each `group` of runs.

    The usual sandwich is too small: on five seeds, its test at 5% errs in up to 15% of studies.
    Each refit is one Newton step, which stays finite where the remaining runs are separated.
    The variance is NaN if those cannot determine the coefficient at all.
    """
    moves = np.full((group.max() + 1, len(beta)), np.nan)
    for left_out in range(len(moves)):
        is_kept = group != left_out
        if parts := evaluate(_strata(runs[is_kept], x[is_kept], strata), beta):
            remaining = information(parts)
            inverse = linalg.pinvh(remaining, atol=ROUNDING)
            is_determined = np.diag(inverse @ remaining) > 1 - 1e-6
            moves[left_out] = np.where(is_determined, inverse @ score(parts), np.nan)
    return np.asarray((len(moves) - 1) * np.mean(moves**2, axis=0))


def _proportional_hazards(
    runs: pd.DataFrame, parts: list[Likelihood]
) -> tuple[ChiSquare | None, dict[int, ChiSquare]]:
    """Score-test coefficients that drift with Kaplan–Meier time, as R's `cox.zph` does."""
    curve = kaplan_meier(runs)
    steps, elapsed = np.array(curve.time), 1 - np.array((1.0, *curve.survival))
    clocks = [elapsed[np.searchsorted(steps, p.stratum.time[p.stratum.event]), None] for p in parts]
    timed = list(zip(parts, clocks, strict=True))
    drift = np.asarray(sum(part.score(clock) for part, clock in timed))
    cross = np.asarray(sum(part.information(clock) for part, clock in timed))
    variance = np.asarray(sum(part.information(clock**2) for part, clock in timed))
    variance = variance - cross @ np.linalg.pinv(information(parts), hermitian=True) @ cross
    if np.linalg.eigvalsh(variance).min() < ROUNDING:
        return None, {}
    by_term = {i: chi_square(u**2 / variance[i, i], 1) for i, u in enumerate(drift)}
    return chi_square(drift @ np.linalg.solve(variance, drift), len(drift)), by_term


def _concordance(strata: list[Stratum], beta: Floats) -> float:
    """Return Harrell's C, over the pairs of runs within a stratum whose order is known."""
    concordant = comparable = 0.0
    for stratum in strata:
        if pairs := stratum.comparable_pairs:
            # Rounding keeps runs with equal covariates tied.
            risk = np.round(stratum.x @ beta, 10)
            concordant += pairs * float(concordance_index(stratum.time, -risk, stratum.event))
            comparable += pairs
    return concordant / comparable


def _out_of_scale(name: str, p: float | None) -> Caveat:
    test = "" if p is None else f", though its p = {p:.2g} holds in any unit"
    return Doubtful(
        f"One unit of {name} is far beyond its range, so the hazard ratio per unit says "
        f"nothing{test}. Rescale it, or use --log10 {name} for the ratio per tenfold step."
    )


def _diagnose(
    terms: dict[str, CoxTerm], separated: list[str], events: int, check: ChiSquare | None
) -> Iterator[Caveat]:
    if separated:
        yield NotGiven(
            f"Separation: the runs that grok first are told apart perfectly by "
            f"{listing(separated)}, so the hazard ratio there is 0 or infinite and is not given."
        )
    if events < EVENTS_PER_TERM * len(terms):
        yield Doubtful(
            f"The Cox model has {count(events, 'event')} for {count(len(terms), 'term')}. With "
            f"fewer than {EVENTS_PER_TERM} per term, its estimates and intervals are unreliable."
        )
    if check is not None and check.p < ALPHA:
        yield Doubtful(
            f"The hazards are not proportional (p = {check.p:.2g}), so a hazard ratio is only an "
            "average over time."
        )
