"""Mediation that respects censoring, with the mediator measured before grokking (the landmark)."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from groksweep.analysis.errors import Assumed, Caveat, DataError, Doubtful, NotGiven
from groksweep.analysis.inference.estimate import ALPHA, MAX_LOG, Estimate, exponentiate
from groksweep.analysis.inference.fixed_effects import Design, Factor, LeastSquares
from groksweep.analysis.inference.resampling import BOOTSTRAP_FROM, MIN_SEEDS, Resampling, Scheme
from groksweep.analysis.mediation.equal_slopes import EqualSlopes, equal_slopes
from groksweep.analysis.mediation.g_formula import Paths, Sample, estimate_paths
from groksweep.analysis.mediation.landmark_runs import eligible_runs
from groksweep.analysis.runs import grokked_by, seed_keys
from groksweep.analysis.words import count, listing

EXTRAPOLATION = 5  # within-arm standard deviations
LITTLE_SPREAD = 0.1  # of the mediator's standard deviation over all runs

ASSUMPTIONS = Assumed(
    "The split assumes that, within an arm and a seed, nothing else moves both the mediator and "
    "the time to grok, and that the mediator acts in the same way in every arm. The first cannot "
    "be checked here; only setting the mediator directly shows cause."
)


@dataclass(frozen=True)
class Effects:
    """An arm against the control, or the plain average of `arms`. Negative means sooner.

    `total` = `direct` + `indirect`, in the time units of RMST. `indirect` is what the arm would
    lose with the control's mediator, and `a` is how far it moves the mediator.
    `proportion_mediated` has infinite limits if `total` may be 0, and is None without intervals.
    """

    arms: tuple[str, ...]
    total: Estimate
    direct: Estimate
    indirect: Estimate
    a: Estimate
    proportion_mediated: Estimate | None
    extrapolates: bool


@dataclass(frozen=True)
class LandmarkMediation:
    """Effects by arm, by method and overall. `refused` gives the reason for each missing arm.

    The b paths are per unit of the mediator, within arms and seeds: `b_log_odds` on grokking by τ,
    and `b_log_time` on the time of the runs that do. Each is None if the data do not inform it.
    `seeds` counts what was resampled: runs, unless `paired`.
    """

    mediator: str
    control: str
    landmark: float
    tau: float
    adjusted_for: tuple[str, ...]
    n: int
    seeds: int
    paired: bool
    intervals: Scheme
    overall: Effects
    methods: dict[str, Effects]
    arms: dict[str, Effects]
    refused: dict[str, str]
    b_log_odds: Estimate | None
    b_log_time: Estimate | None
    equal_slopes: EqualSlopes | None
    within_arm_sd: float
    warnings: tuple[Caveat, ...]

    @property
    def b_time_ratio(self) -> Estimate | None:
        """The factor on time to grok per unit of the mediator: per tenfold κ, for log₁₀ κ."""
        slope = self.b_log_time
        return None if slope is None or abs(slope.value) > MAX_LOG else exponentiate(slope)


def landmark_mediation(
    runs: pd.DataFrame,
    *,
    mediator: str,
    control: str,
    landmark: float,
    tau: float | None = None,
    adjust: Sequence[str] = (),
    resamples: int = 499,
    random_seed: int = 0,
) -> LandmarkMediation:
    """Split each arm's effect on the RMST into a part through `mediator` and the rest.

    `mediator` and the numeric columns in `adjust` were measured at time `landmark`. Every run must
    have grokked or have been followed to `tau`. `resamples` counts only for bootstraps.
    """
    eligible = eligible_runs(runs, [mediator, *adjust], control, landmark, tau)
    runs, arms = eligible.runs, [control, *eligible.arms]
    sample = _sample(runs, arms, [mediator, *adjust], eligible.tau, eligible.paired)
    spread = _within_spread(sample, mediator, adjust)
    resampling = Resampling(sample.cluster.size, resamples, random_seed)
    is_sure = _always_groks_far_away(sample, spread)
    paths = estimate_paths(sample, resampling, is_sure)
    b_log_odds, b_log_time = (
        None if math.isnan(b[0]) else resampling.estimate(np.nan_to_num(b), scale=1 / sample.unit)
        for b in (paths.b_log_odds, paths.b_log_time)
    )
    if b_log_odds is None and b_log_time is None:
        raise DataError(f"Among the runs that grokked, {mediator} does not vary within arms.")
    summarize = _Summarizer(
        sample, paths, resampling, arms, eligible.seeds, spread, _slope_p(b_log_odds, b_log_time)
    )
    by_arm = {arm: summarize([arm]) for arm in eligible.arms}
    slopes = equal_slopes(sample, resamples, random_seed)
    return LandmarkMediation(
        mediator=mediator,
        control=control,
        landmark=float(landmark),
        tau=eligible.tau,
        adjusted_for=tuple(adjust),
        n=len(runs),
        seeds=resampling.seeds,
        paired=eligible.paired,
        intervals=resampling.scheme,
        overall=summarize(eligible.arms),
        methods={method: summarize(members) for method, members in eligible.methods.items()},
        arms=by_arm,
        refused=eligible.refused,
        b_log_odds=b_log_odds,
        b_log_time=b_log_time,
        equal_slopes=slopes,
        within_arm_sd=spread,
        warnings=(
            *eligible.warnings,
            *_outcome_warnings(paths, list(compress(arms, is_sure)), mediator),
            *_spread_warnings(by_arm, mediator, spread, sample.unit),
            *_slope_warnings(slopes, mediator),
            *_seed_warnings(eligible.seeds, "seed" if eligible.paired else "run"),
            ASSUMPTIONS,
        ),
    )


@dataclass(frozen=True)
class _Summarizer:
    """Averages arms within each resample, so that their shared control is accounted for."""

    sample: Sample
    paths: Paths
    resampling: Resampling
    arms: list[str]
    seeds: dict[str, int]
    spread: float
    slope_p: float

    def __call__(self, arms: Sequence[str]) -> Effects:
        columns = [self.arms.index(arm) for arm in arms]
        total, indirect, a = (
            path[:, columns].mean(axis=1)
            for path in (self.paths.total, self.paths.indirect, self.paths.a)
        )
        seeds, tau = min(self.seeds[arm] for arm in arms), self.sample.tau
        whole, direct, mediated = (
            self.resampling.estimate(values, seeds=seeds, scale=tau)
            for values in (total, total - indirect, indirect)
        )
        p = None if mediated.p is None else max(mediated.p, self.slope_p)
        proportion = None
        if whole.low is not None and whole.value != 0:
            proportion = self._allow(self.resampling.ratio(indirect, total, seeds=seeds), 0)
        return Effects(
            arms=tuple(arms),
            total=whole,
            direct=self._allow(direct, whole.value),
            indirect=replace(self._allow(mediated, 0), p=p),
            a=self.resampling.estimate(a, seeds=seeds, scale=self.sample.unit),
            proportion_mediated=proportion,
            extrapolates=bool(np.abs(self.paths.a[0, columns]).max() > EXTRAPOLATION * self.spread),
        )

    def _allow(self, estimate: Estimate, unmediated: float) -> Estimate:
        """Stretch an interval to its value under no mediation, unless a b path rules that out.

        Far from the data, predictions saturate at 0, 1 or τ. The resamples then agree with each
        other however uncertain the slopes are, and their spread alone would claim too much.
        """
        if self.slope_p <= ALPHA or estimate.low is None or estimate.high is None:
            return estimate
        if not estimate.excludes(unmediated):
            return estimate
        low, high = min(estimate.low, unmediated), max(estimate.high, unmediated)
        return Estimate(estimate.value, low, high)


def _sample(
    runs: pd.DataFrame, arms: list[str], columns: list[str], tau: float, paired: bool
) -> Sample:
    values = runs[columns].to_numpy(float).T
    units = np.where(np.ptp(values, axis=1) > 0, values.std(axis=1), 1.0)
    standardized = (values - values.mean(axis=1, keepdims=True)) / units[:, None]
    arm = Factor(pd.Index(arms).get_indexer(runs["arm"]))
    places = pd.factorize(seed_keys(runs), sort=True)[0] if paired else np.arange(len(runs))
    cluster = Factor(places)
    seed = cluster if paired else Factor(np.zeros(len(runs), dtype=np.intp))
    return Sample(
        design=Design(arm, seed, standardized),
        cluster=cluster,
        unit=float(units[0]),
        grokked=grokked_by(runs, tau).to_numpy(float),
        time=np.minimum(runs["time"].to_numpy(), tau),
        tau=tau,
    )


def _within_spread(sample: Sample, mediator: str, adjust: Sequence[str]) -> float:
    """Return the mediator's standard deviation beyond arms, seeds and the adjustments.

    Arms that never grok say little about the slopes, so their spread counts only as a last resort.
    """
    arm, seed, columns = sample.design.arm, sample.design.seed, sample.design.columns
    others = Design(arm, seed, np.vstack([np.zeros_like(columns[:1]), columns[1:]]))
    in_grokking_arm = np.sign(arm.expand(arm.sum(sample.grokked[None])))
    for included in (in_grokking_arm, np.ones_like(in_grokking_arm)):
        projection = LeastSquares(others, included)
        residuals = columns[0] - projection.fit(columns[0]).predictor
        squares = float((included * residuals**2).sum())
        df = round((included * (1 - projection.leverage())).sum())
        if df >= 1 and squares > 1e-10 * included.size:
            return sample.unit * math.sqrt(squares / df)
    raise DataError(
        f"{mediator} does not vary beyond what is explained by {listing(['arm', 'seed', *adjust])}"
        ", so its own effect cannot be learned. It must differ between the runs of an arm."
    )


def _always_groks_far_away(sample: Sample, spread: float) -> NDArray[np.bool_]:
    """Such an arm's odds of grokking are infinite, and any finite fit of them is the penalty's."""
    arm, ones = sample.design.arm, np.ones((1, len(sample.time)))
    rates, means = (arm.mean(one, ones)[0] for one in (sample.grokked, sample.design.columns[0]))
    is_far = sample.unit * np.abs(means - means[0]) > EXTRAPOLATION * spread
    return np.asarray((rates == 1) & is_far)


def _slope_p(*slopes: Estimate | None) -> float:
    """Test that the mediator has no effect in either part, by Bonferroni's bound."""
    tested = [slope.p for slope in slopes if slope is not None and slope.p is not None]
    return min(1.0, len(tested) * min(tested)) if tested else 1.0


def _outcome_warnings(paths: Paths, sure: list[str], mediator: str) -> Iterator[Caveat]:
    if math.isnan(paths.b_log_odds[0]):
        yield NotGiven(
            f"In every arm either all runs grok by τ or none does, so the effect of {mediator} on "
            "whether a run groks cannot be learned. The indirect effect covers only timing."
        )
    elif sure:
        yield NotGiven(
            f"Every run groks in {listing(sure)}, with {mediator} far from the control's. Whether "
            "they would without it cannot be learned, so their indirect effect covers only timing."
        )
    if math.isnan(paths.b_log_time[0]):
        yield NotGiven(
            f"Too few runs grokked to learn the effect of {mediator} on timing. The indirect "
            "effect covers only whether a run groks."
        )


def _spread_warnings(
    arms: dict[str, Effects], mediator: str, within: float, overall: float
) -> Iterator[Caveat]:
    if within < LITTLE_SPREAD * overall:
        yield Doubtful(
            f"{mediator} barely varies within arms (standard deviation {within:.2g}, against "
            f"{overall:.2g} over all runs), and its effect is learned only from that variation."
        )
    if far := [arm for arm, effects in arms.items() if effects.extrapolates]:
        yield Doubtful(
            f"The indirect effect is an extrapolation for {count(len(far), 'arm')}, where "
            f"{mediator} differs from the control's by more than {EXTRAPOLATION} within-arm "
            f"standard deviations: {listing(far)}."
        )


def _slope_warnings(slopes: EqualSlopes | None, mediator: str) -> Iterator[Caveat]:
    if slopes and slopes.p <= ALPHA:
        yield Doubtful(
            f"The slope of ln(time) on {mediator} differs between the arms (p = {slopes.p:.3f}). "
            "The split uses one slope for all of them, so its parts may be wrong."
        )


def _seed_warnings(seeds: dict[str, int], unit: str) -> Iterator[Caveat]:
    if bare := [arm for arm, n in seeds.items() if n < MIN_SEEDS]:
        yield NotGiven(
            f"With fewer than {MIN_SEEDS} {unit}s there is no interval for {listing(bare)}, nor "
            "for an average that includes such an arm."
        )
    if MIN_SEEDS <= (most := max(seeds.values())) < BOOTSTRAP_FROM:
        yield Doubtful(
            f"With {count(most, unit)} per arm there is little power: an interval that holds 0 is "
            "not evidence against mediation."
        )
