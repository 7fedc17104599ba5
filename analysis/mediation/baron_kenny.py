"""Mediation as the paper does it: three regressions, Sobel's test and a bootstrap. It is biased."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from statsmodels.regression.linear_model import OLS

from groksweep.analysis.errors import Assumed, Caveat, DataError, Doubtful
from groksweep.analysis.inference.estimate import ALPHA, ROUNDING, Estimate, Floats, wald
from groksweep.analysis.runs import finished, treated_arms
from groksweep.analysis.words import count

BIASED = Doubtful(
    "Baron–Kenny is biased for time to grok: it takes the horizon for the time of a run that never "
    "grokked, ignores seeds and pools all treated arms. It finds mediation where there is none if "
    "the mediator was measured after grokking, or if a seed or a strength moves both."
)


@dataclass(frozen=True)
class BaronKenny:
    """The paths from X (any arm but the control) through the mediator M to the time Y.

    `a` is X → M, `b` is M → Y given X, `c` is X → Y and `c_prime` is X → Y given M. `indirect` is
    a·b with a percentile bootstrap interval, and `sobel` the same with Sobel's interval and p.
    `r_squared`, `slope` and `intercept` describe the line of Y on M alone.
    """

    n: int
    a: Estimate
    b: Estimate
    c: Estimate
    c_prime: Estimate
    indirect: Estimate
    sobel: Estimate
    proportion_mediated: float | None
    r_squared: float
    slope: float
    intercept: float
    warnings: tuple[Caveat, ...]


def baron_kenny(
    runs: pd.DataFrame,
    *,
    mediator: str,
    control: str,
    horizon: float = math.inf,
    resamples: int = 5_000,
) -> BaronKenny:
    """Regress time, capped at `horizon`, as if no run were censored.

    `proportion_mediated` is a·b/c, and None where the interval of c holds 0.
    """
    warnings: list[Caveat] = [BIASED]
    runs = finished(runs, ["arm", mediator], warnings)
    treated_arms(runs, control)  # refuses a table without a control, or without another arm
    x = (runs["arm"] != control).to_numpy(float)
    m = runs[mediator].to_numpy(float)
    y = np.minimum(runs["time"].to_numpy(), horizon)
    if len(runs) < 4:
        raise DataError(f"Baron–Kenny needs at least 4 runs, but there are {len(runs)}.")
    if np.ptp(y) == 0:
        raise DataError("Every run has the same time, so there is no effect to mediate.")
    if max(np.ptp(m[x == 0]), np.ptp(m[x == 1])) <= ROUNDING * np.abs(m).max():
        raise DataError(
            f"{mediator} is constant within the control and within the treated runs, so its effect "
            "cannot be told from the treatment's."
        )
    if censored := int((runs["event"] == 0).sum()):
        warnings.append(
            Assumed(f"Baron–Kenny counts {count(censored, 'censored run')} as grokked.")
        )

    [(a, a_se)] = _regress(m, x)
    [(c, _)] = _regress(y, x)
    (c_prime, _), (b, b_se) = _regress(y, x, m)
    [(line, _)] = _regress(y, m)
    product = a.value * b.value
    return BaronKenny(
        n=len(runs),
        a=a,
        b=b,
        c=c,
        c_prime=c_prime,
        indirect=_bootstrap(product, x, m, y, resamples, np.random.default_rng(0)),
        sobel=wald(product, math.hypot(a.value * b_se, b.value * a_se), scale=y.std()),
        proportion_mediated=product / c.value if c.excludes(0) else None,
        r_squared=float(np.corrcoef(m, y)[0, 1] ** 2),
        slope=line.value,
        intercept=float(y.mean() - line.value * m.mean()),
        warnings=tuple(warnings),
    )


def _regress(outcome: Floats, *predictors: Floats) -> list[tuple[Estimate, float]]:
    """Return each predictor's least-squares slope and its standard error."""
    # Standardized, so that a raw κ of 10¹⁵ does not make the design look singular.
    spreads = [float(column.std()) for column in predictors]
    columns = [(column - column.mean()) / column.std() for column in predictors]
    fit = OLS(outcome, np.column_stack([np.ones(len(outcome)), *columns])).fit()
    return [
        (wald(slope / spread, se / spread, fit.df_resid, scale=outcome.std() / spread), se / spread)
        for slope, se, spread in zip(fit.params[1:], fit.bse[1:], spreads, strict=True)
    ]


def _bootstrap(
    product: float, x: Floats, m: Floats, y: Floats, resamples: int, rng: np.random.Generator
) -> Estimate:
    """Resample rows. Each a·b follows from the resample's covariances, without a refit."""
    n = len(x)
    x, m, y = x - x.mean(), m - m.mean(), y - y.mean()
    moments = np.column_stack([x, m, y, x * x, x * m, x * y, m * m, m * y]) / n
    draws: list[float] = []
    batch = max(1, 1_000_000 // n)
    for start in range(0, resamples, batch):
        size = min(batch, resamples - start)
        picks = rng.integers(n, size=(size, n)) + n * np.arange(size)[:, None]
        counts = np.bincount(picks.ravel(), minlength=size * n).reshape(size, n)
        ex, em, ey, exx, exm, exy, emm, emy = (counts @ moments).T
        xx, xm, xy = exx - ex * ex, exm - ex * em, exy - ex * ey
        determinant = xx * (emm - em * em) - xm * xm
        # A resample with only one of the two groups, or no spread in M, has no paths.
        valid = determinant > ROUNDING * exx * emm
        numerator = xm * (xx * (emy - em * ey) - xm * xy)
        draws += (numerator[valid] / (xx * determinant)[valid]).tolist()
    if not draws:
        return Estimate(product)
    low, high = np.quantile(draws, [ALPHA / 2, 1 - ALPHA / 2])
    if high - low <= ROUNDING * y.std():
        return Estimate(product)
    return Estimate(product, float(low), float(high))
