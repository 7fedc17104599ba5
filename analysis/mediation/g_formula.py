"""The two-part g-formula on arrays: how much of each arm's effect passes through the mediator."""

from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from groksweep.analysis.inference.estimate import Floats
from groksweep.analysis.inference.fixed_effects import (
    Design,
    Factor,
    LeastSquares,
    divide,
    firth_logistic,
)
from groksweep.analysis.inference.resampling import Resampling

BATCH = 60_000  # resamples × runs at a time, which keeps the arrays in cache


@dataclass(frozen=True)
class Sample:
    """Runs that were all followed to `tau`. Arm 0 is the control.

    The design's first column is the mediator over `unit`. Without seeds it has one seed for all.
    """

    design: Design
    cluster: Factor  # what is resampled: seeds, or runs if there are none
    unit: float
    grokked: Floats
    time: Floats  # min(time, tau)
    tau: float


@dataclass(frozen=True)
class Paths:
    """Estimates in R resamples: (R, arms), or (R,) for the slopes. NaN where there is none."""

    total: Floats
    indirect: Floats
    a: Floats
    b_log_odds: Floats
    b_log_time: Floats


def estimate_paths(sample: Sample, resampling: Resampling, is_sure: NDArray[np.bool_]) -> Paths:
    """Estimate every path in the data (row 0) and in each resample.

    The arms that `is_sure` marks are taken to grok whatever their mediator.
    """
    size = max(1, BATCH // max(len(sample.time), sample.design.cell.size))
    resamples = (sample.cluster.expand(seeds) for seeds in resampling.copies(size))
    batches = [_paths(sample, copies, is_sure) for copies in resamples]
    return Paths(*(np.concatenate([getattr(b, f.name) for b in batches]) for f in fields(Paths)))


def _paths(sample: Sample, copies: Floats, is_sure: NDArray[np.bool_]) -> Paths:
    design = sample.design
    arm, seed, mediator = design.arm, design.seed, design.columns[0]
    controls = copies * (arm.codes == 0)
    matched = copies * (seed.expand(seed.sum(controls)) > 0)

    def above_control(values: Floats) -> Floats:
        return values - seed.expand(seed.mean(values, controls))

    # Each run is given the mediator of its own seed's control. Without seeds, arms are shifted.
    shift = above_control(mediator)
    a = arm.mean(shift, matched, np.nan)
    if seed.size == 1:
        shift = arm.expand(np.nan_to_num(a))

    chance, chance_without, b_log_odds = _chance_of_grokking(sample, copies, shift)
    chance[:, is_sure[arm.codes]] = chance_without[:, is_sure[arm.codes]] = 1
    time, time_without, b_log_time = _time_if_grokked(sample, copies, shift)
    change = chance * (time - sample.tau) - chance_without * (time_without - sample.tau)
    return Paths(
        # Both sides of the total are observed, so it needs no model.
        total=arm.mean(above_control(sample.time), matched, np.nan),
        indirect=arm.mean(change, matched, np.nan),
        a=a * sample.unit,
        b_log_odds=b_log_odds / sample.unit,
        b_log_time=b_log_time / sample.unit,
    )


def _chance_of_grokking(
    sample: Sample, copies: Floats, shift: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return each run's chance of grokking by τ, the same without its `shift`, and the slope."""
    arm = sample.design.arm
    rates = arm.mean(sample.grokked, copies)
    chance = arm.expand(rates)
    without, slope = chance.copy(), np.full(len(copies), np.nan)
    # Where every arm groks always or never, a slope would come from the penalty alone.
    mixed = ((rates > 0) & (rates < 1)).any(axis=1)
    if mixed.any():
        fit, hat = firth_logistic(sample.design, sample.grokked, copies[mixed])
        slope[mixed] = fit.slopes[:, 0]
        shifted = fit.predictor - fit.slopes[:, :1] * shift[mixed]
        # Firth's fit adds h/2 of a success and of a failure to each run, which pulls predictions
        # toward ½: by a third with two runs per seed. This takes those additions out again.
        chance[mixed], without[mixed] = (
            np.clip((1 + hat) * expit(predictor) - hat / 2, 0, 1)
            for predictor in (fit.predictor, shifted)
        )
    return chance, without, slope


def _time_if_grokked(
    sample: Sample, copies: Floats, shift: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return each run's mean time if it groks by τ, the same without its `shift`, and the slope."""
    weights, log_time = copies * sample.grokked, np.log(sample.time)
    projection = LeastSquares(sample.design, weights)
    fit = projection.fit(log_time)
    # Duan's smearing: the mean of exp(residual) turns a mean of logs into a mean.
    residuals = np.where(weights > 0, log_time - fit.predictor, 0)
    smearing = divide((weights * np.exp(residuals)).sum(axis=1), weights.sum(axis=1), 1.0)
    log_mean = fit.predictor + np.log(smearing)[:, None]
    slope = np.where(projection.identifies_first, fit.slopes[:, 0], np.nan)
    time, without = (
        np.exp(np.minimum(predictor, np.log(sample.tau)))
        for predictor in (log_mean, log_mean - np.nan_to_num(slope)[:, None] * shift)
    )
    return time, without, slope
