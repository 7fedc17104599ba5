"""Test the mediation's assumption that the mediator acts on the time alike in every arm."""

from dataclasses import dataclass

import numpy as np

from groksweep.analysis.inference.estimate import ROUNDING, Floats
from groksweep.analysis.inference.fixed_effects import Design, LeastSquares
from groksweep.analysis.mediation.g_formula import BATCH, Sample

MAX_ARMS = 100
"""The test gives each arm a slope, and its cost grows with their square."""


@dataclass(frozen=True)
class EqualSlopes:
    """The F statistic of arm × mediator on ln(time), among the runs that grokked."""

    f: float
    df: int
    residual_df: int
    p: float


def equal_slopes(sample: Sample, resamples: int, random_seed: int) -> EqualSlopes | None:
    """None if there are too many arms, or too few runs to give each a slope of its own.

    Arms differ widely in the spread of their times, and the F distribution would then reject too
    often. So p is from a wild bootstrap, which flips the signs of each seed's residuals.
    """
    design, weights, log_time = sample.design, sample.grokked[None], np.log(sample.time)
    if design.arm.size > MAX_ARMS or not resamples:
        return None
    by_arm = design.columns[0] * (design.arm.codes == np.arange(1, design.arm.size)[:, None])
    common = LeastSquares(design, weights)
    own = LeastSquares(
        Design(design.arm, design.seed, np.vstack([design.columns, by_arm])), weights
    )
    common_df, own_df = (round((weights * (1 - one.leverage())).sum()) for one in (common, own))

    def squares(model: LeastSquares, outcomes: Floats) -> Floats:
        return np.asarray((weights * (outcomes - model.fit(outcomes).predictor) ** 2).sum(axis=1))

    if not 0 < own_df < common_df or squares(own, log_time)[0] < ROUNDING:
        return None

    def statistic(outcomes: Floats) -> Floats:
        gain = squares(common, outcomes) / squares(own, outcomes) - 1
        return np.asarray(gain * own_df / (common_df - own_df))

    observed = float(statistic(log_time)[0])
    residuals = log_time - common.fit(log_time).predictor
    rng, batch = np.random.default_rng(random_seed), max(1, BATCH // len(log_time))
    as_large = 0
    for start in range(0, resamples, batch):
        signs = rng.choice([-1.0, 1.0], (min(batch, resamples - start), sample.cluster.size))
        flipped = statistic(sample.cluster.expand(signs) * residuals)
        as_large += int((flipped >= observed * (1 - 1e-6)).sum())
    return EqualSlopes(observed, common_df - own_df, own_df, (1 + as_large) / (1 + resamples))
