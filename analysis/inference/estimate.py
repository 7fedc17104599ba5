"""A number with its 95% interval, and intervals for one plain sample or for two."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy  # which loads `stats`, a second's work, only once it is used
from numpy.typing import ArrayLike, NDArray

from groksweep.analysis.errors import DataError

Floats = NDArray[np.float64]
Integers = NDArray[np.intp]

ALPHA = 0.05
ROUNDING = 1e-9  # a relative difference below this is floating-point noise
MAX_LOG = 700  # the exponential of anything much larger overflows


@dataclass(frozen=True)
class Estimate:
    """A value, its 95% interval and the two-sided p that goes with it.

    A limit is None where the data give none, and infinite where they leave it open.
    """

    value: float
    low: float | None = None
    high: float | None = None
    p: float | None = None

    def excludes(self, value: float) -> bool:
        """Say whether the interval rules `value` out. Without an interval, nothing is."""
        return (self.low is not None and value < self.low) or (
            self.high is not None and value > self.high
        )


@dataclass(frozen=True)
class ChiSquare:
    """A χ² test with `df` degrees of freedom."""

    chi2: float
    df: int
    p: float


def chi_square(statistic: float, df: int) -> ChiSquare:
    """Refer `statistic` to the χ² distribution."""
    return ChiSquare(float(statistic), df, float(scipy.stats.chi2.sf(statistic, df)))


def wald(value: float, se: float, df: float = math.inf, *, scale: float = 0.0) -> Estimate:
    """Give `value` a t interval and a test against 0; the default `df` makes them normal.

    Runs that agree exactly do not prove that every run would, so a standard error that is only
    rounding noise beside `value` or `scale` gives no interval.
    """
    if df <= 0 or not math.isfinite(se) or se <= ROUNDING * max(abs(value), scale):
        return Estimate(float(value))
    reach = float(scipy.special.stdtrit(df, 1 - ALPHA / 2) * se)
    p = float(2 * scipy.special.stdtr(df, -abs(value) / se))
    return Estimate(float(value), float(value - reach), float(value + reach), p)


def exponentiate(log: Estimate) -> Estimate:
    """Turn an estimate of a natural logarithm into a ratio. A limit that overflows is None."""
    low, high = (
        None if limit is None or abs(limit) > MAX_LOG else math.exp(limit)
        for limit in (log.low, log.high)
    )
    return Estimate(math.exp(log.value), low, high, log.p)


def mean(values: Floats, *, scale: float = 0.0) -> Estimate:
    """Estimate the mean of independent values, with Student's interval and test against 0."""
    n = len(values)
    se = values.std(ddof=1) / math.sqrt(n) if n > 1 else math.nan
    return wald(values.mean(), se, n - 1, scale=scale)


def geometric_mean(values: ArrayLike) -> Estimate:
    """Estimate the geometric mean, with a t interval on the log scale. NaN counts as missing."""
    sample = _observed(values)
    if len(sample) == 0:
        raise DataError("There are no values to summarize.")
    if not (np.isfinite(sample) & (sample > 0)).all():
        raise DataError("A geometric mean needs positive, finite values. Use the median instead.")
    return replace(exponentiate(mean(np.log(sample), scale=1.0)), p=None)


def median_of(values: ArrayLike) -> Estimate | None:
    """Estimate the median, between two order statistics that cover it at least 95% of the time.

    That takes six values. NaN counts as missing; an infinite value keeps its rank. There is no
    estimate without any value, or if the median is infinite.
    """
    sample = np.sort(_observed(values))
    n = len(sample)
    middle = (float(sample[(n - 1) // 2]) + float(sample[n // 2])) / 2 if n else math.nan
    if not math.isfinite(middle):
        return None
    rank = int(scipy.stats.binom.ppf(ALPHA / 2, n, 0.5))
    if rank == 0 or sample[rank - 1] == sample[-rank]:
        return Estimate(middle)
    low, high = (float(x) if np.isfinite(x) else None for x in (sample[rank - 1], sample[-rank]))
    return Estimate(middle, low, high)


def _observed(values: ArrayLike) -> Floats:
    sample = np.asarray(values, dtype=np.float64)
    return np.asarray(sample[~np.isnan(sample)])


def holm_correction(p_values: Sequence[float]) -> list[float]:
    """Correct one family of p-values, and keep their order."""
    # statsmodels' `multipletests` agrees, but runs a full garbage collection on every call.
    raw = np.array(p_values)
    order = np.argsort(raw)
    corrected = np.empty(len(raw))
    corrected[order] = np.maximum.accumulate(raw[order] * np.arange(len(raw), 0, -1)).clip(max=1)
    return [float(p) for p in corrected]


@dataclass(frozen=True)
class Sample:
    n: int
    mean: float
    sd: float
    """NaN for a single value."""

    @classmethod
    def of(cls, values: ArrayLike) -> "Sample":
        array = np.asarray(values, dtype=float)
        with np.errstate(invalid="ignore", over="ignore"):
            mean = float(array.mean()) if len(array) else math.nan
            return cls(len(array), mean, float(array.std(ddof=1)) if len(array) > 1 else math.nan)


@dataclass(frozen=True)
class Welch:
    difference: Estimate
    t: float
    df: float
    """Welch and Satterthwaite's: n₁ + n₂ − 2 only if both samples are alike in size and spread."""


def welch(sample: Sample, control: Sample) -> Welch | None:
    """Test `sample` − `control`. None without two finite values in each, or without any spread."""
    both = (sample, control)
    if not all(math.isfinite(part.sd * part.sd) for part in both):
        return None
    variances = [part.sd**2 / part.n for part in both]
    se, difference = math.sqrt(sum(variances)), sample.mean - control.mean
    if se <= ROUNDING * max(abs(part.mean) for part in both):
        return None
    df = 1 / sum((v / se**2) ** 2 / (part.n - 1) for v, part in zip(variances, both, strict=True))
    return Welch(wald(difference, se, df), difference / se, df)
