"""Welch's test of two means, from each sample's size, mean and standard deviation."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from groksweep.analysis.inference.estimate import ROUNDING, Estimate, wald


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
