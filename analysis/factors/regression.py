"""Normal regression of censored values, with intervals from leaving out one seed at a time.

On ln(time) this is the log-normal accelerated-failure-time model, and the estimates are those of
lifelines. Its errors take runs as independent, and it is too slow to be fitted once for each seed.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special, stats

from groksweep.analysis.errors import DataError
from groksweep.analysis.inference.estimate import ALPHA, Estimate, Floats, wald
from groksweep.analysis.inference.resampling import MIN_SEEDS, MOST_GROUPS

MAX_TERMS = 200
_SHOWN = stats.chi2.isf(ALPHA, 1) / 2  # the gain in log likelihood that one more parameter needs
_WIDENING = 0.2
"""Of an error, per share of censored runs, whose values are filled in by the model's shape. Without
it, benchmarks/factors.py finds only 92.6% coverage where seeds differ in their exponent."""
_SETTLED = 1e-9
_RIDGE = 1e-9  # keeps the maximum finite where a term's runs are all censored, or the fit is exact


@dataclass(frozen=True)
class Regression:
    terms: dict[str, Estimate | None]
    """None for a term that the uncensored runs do not determine."""
    withheld: dict[str, str]
    """By term, why it has no estimate or no interval."""
    fitted: Floats
    never: float
    """The share of runs that never have the event, whatever their terms. The fit is of the rest."""


@dataclass(frozen=True)
class _Fit:
    slopes: Floats
    """After the intercept. NaN where the uncensored runs do not determine one."""
    fitted: Floats
    log_likelihood: float
    rank: int
    never: float = 0.0


def regress(design: pd.DataFrame, runs: pd.DataFrame, *, is_time: bool = False) -> Regression:
    """Fit an intercept and the columns of `design` to the `y` of `runs`.

    `side` is 0 for a run whose value is known, 1 if it lies above `y`, and −1 if below.
    """
    if design.shape[1] > MAX_TERMS:
        raise DataError(
            f"The model has {design.shape[1]:,} terms, and the limit is {MAX_TERMS}. "
            "Leave out the interactions, or take a factor as a number."
        )
    x, y, side = design.to_numpy(float), runs["y"].to_numpy(float), runs["side"].to_numpy()
    whole = _fit(x, y, side)
    fit: Callable[[Floats, Floats, Floats], _Fit] = _fit
    doubt = np.zeros(x.shape[1])
    if is_time and (trace := _fit_times(x, y, side, _SHOWN / 10)).never:
        # Each refit then chooses its model anew, and the two models' difference adds to the error.
        fit, doubt = _fit_times, trace.slopes - whole.slopes
        whole = fit(x, y, side)
    group = pd.factorize(runs["seed"], sort=True)[0] % MOST_GROUPS
    groups = int(group.max()) + 1
    subsets = [group != left_out for left_out in range(groups)] if groups >= MIN_SEEDS else []
    refits = np.array([fit(x[kept], y[kept], side[kept]).slopes for kept in subsets])
    # Kish's effective number: a seed whose runs are mostly censored counts for less than one.
    known = np.bincount(group, side == 0)
    df = max(known.sum() ** 2 / max(known @ known, 1) - 1, 1)
    terms: dict[str, Estimate | None] = {}
    withheld = {}
    for place, (name, slope) in enumerate(zip(design.columns, whole.slopes, strict=True)):
        if abs(slope) * x[:, place].std() < 1e-9 * y.std():  # it is rounding
            slope = 0.0
        if math.isnan(slope):
            terms[name] = None
            withheld[name] = "the runs that are not censored do not determine it"
        elif groups < MIN_SEEDS:
            terms[name] = Estimate(float(slope))
            withheld[name] = f"there are fewer than {MIN_SEEDS} seeds"
        else:
            variance = (groups - 1) * np.mean((refits[:, place] - slope) ** 2)
            error = math.sqrt(variance + doubt[place] ** 2) * (1 + _WIDENING * np.mean(side != 0))
            # The fit is good to about six digits, and `wald` takes a billionth of `scale` as noise.
            scale = 1e3 * y.std() / x[:, place].std()
            terms[name] = estimate = wald(slope, error, df, scale=scale)
            if estimate.p is None:
                withheld[name] = (
                    "it rests on one seed" if math.isnan(error) else "all seeds give the same"
                )
    return Regression(terms, withheld, whole.fitted, whole.never)


def lack_of_fit(design: Floats, further: Floats, runs: pd.DataFrame) -> tuple[float, float]:
    """Return the p of the `further` columns, and the most that they change a fitted value.

    It is the F test with an effect for each seed, read from the likelihood ratio. Unlike the
    intervals, it can judge a level at which every run is censored.
    """
    y, side = runs["y"].to_numpy(float), runs["side"].to_numpy()
    seeds = pd.get_dummies(pd.factorize(runs["seed"])[0] % MOST_GROUPS, drop_first=True)
    plain = _fit(np.column_stack([design, seeds]), y, side)
    bent = _fit(np.column_stack([design, seeds, further]), y, side)
    known, added = int((side == 0).sum()), further.shape[1]
    if (df := known - plain.rank - added) < 1:
        return math.nan, math.nan
    ratio = math.expm1(2 * (bent.log_likelihood - plain.log_likelihood) / known)
    p = stats.f.sf(ratio * df / added, added, df)
    return float(p), float(np.abs(bent.fitted - plain.fitted).max())


def _fit_times(x: Floats, y: Floats, side: Floats, gain: float = _SHOWN) -> _Fit:
    """A run that is stuck for good would flatten the slopes.

    So where the data show such runs, they get a share of their own (a mixture cure model).
    """
    plain = _fit(x, y, side)
    mixed = _fit(x, y, side, never=0.1) if side.any() else plain
    return mixed if mixed.log_likelihood - plain.log_likelihood > gain else plain


def _fit(x: Floats, y: Floats, side: Floats, never: float = 0.0) -> _Fit:
    """`never` is where that share starts. From 0, it stays there."""
    spreads = np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), np.inf)
    x = np.column_stack([np.ones(len(y)), (x - x.mean(axis=0)) / spreads])
    unit = y.std() or 1.0
    values, vectors = np.linalg.eigh(x[side == 0].T @ x[side == 0])
    spanned = vectors[:, values > 1e-9 * len(y)]
    if not spanned.size:
        return _Fit(np.full(len(spreads), np.nan), y * np.nan, 0.0, 0)
    rows = np.column_stack([-x, (y - y.mean()) / unit])
    theta, never, log_likelihood = _maximize(rows, side, never)
    beta = theta[:-1] / theta[-1] * unit
    is_determined = (spanned**2).sum(axis=1) > 1 - 1e-6
    slopes = np.where(is_determined, beta, np.nan)[1:] / spreads
    return _Fit(slopes, y.mean() + x @ beta, log_likelihood, spanned.shape[1], never)


def _maximize(rows: Floats, side: Floats, never: float) -> tuple[Floats, float, float]:
    """Return Olsen's θ = (β/σ, 1/σ), the share `never`, and their log likelihood.

    `rows` @ θ are the standardized residuals. Each round weighs the censored runs by their chance
    of being only late, as EM does, and takes a Newton step in θ, in which that is concave.
    """
    known, censored = rows[side == 0], -side[side != 0, None] * rows[side != 0]
    squares = known.T @ known + _RIDGE * np.eye(rows.shape[1])
    theta = precision = np.eye(rows.shape[1])[-1]

    def expected(theta: Floats, late: Floats) -> float:
        if theta[-1] <= 0:
            return -math.inf
        of_known = len(known) * math.log(theta[-1]) - theta @ squares @ theta / 2
        return float(of_known + late @ special.log_ndtr(censored @ theta))

    for _ in range(200):
        u = censored @ theta
        late = special.expit(special.log_ndtr(u) - special.logit(never))
        never = float((1 - late).sum() / len(rows))
        mills = math.sqrt(2 / math.pi) / special.erfcx(-u / math.sqrt(2))
        score = len(known) / theta[-1] * precision - squares @ theta + late * mills @ censored
        information = squares + censored.T * (late * mills * (mills + u)) @ censored
        information[-1, -1] += len(known) / theta[-1] ** 2
        step, before = np.linalg.solve(information, score), expected(theta, late)
        while score @ step > _SETTLED and expected(theta + step, late) <= before:
            step /= 2
        theta = theta + step
        if score @ step <= _SETTLED:
            break
    of_censored = np.logaddexp(special.logit(never), special.log_ndtr(censored @ theta)).sum()
    total = expected(theta, 0 * late) + of_censored + len(rows) * math.log1p(-never)
    return theta, never, float(total)
