"""Time to grok in each arm: Kaplan–Meier curve, grok rate, median and restricted mean (RMST)."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from lifelines import KaplanMeierFitter
from scipy import stats

from groksweep.analysis.errors import Assumed, Caveat, Doubtful, LeftOut, NotGiven
from groksweep.analysis.inference.estimate import ALPHA, ROUNDING, Estimate, Floats, wald
from groksweep.analysis.runs import (
    censored_early,
    choose_tau,
    finished,
    grokked_by,
    horizons,
    name_runs,
)
from groksweep.analysis.words import count, listing


@dataclass(frozen=True)
class Curve:
    """The share of runs yet to grok, as steps that start at time 0, with a 95% log-log band.

    Where the curve is at 1 or 0 the band is undefined, and closes on the curve.
    """

    time: tuple[float, ...]
    survival: tuple[float, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]
    at_risk: tuple[int, ...]
    censored: tuple[int, ...]


@dataclass(frozen=True)
class ArmSurvival:
    """One arm. `events` counts all its grokked runs; `grok_rate` and `rmst` stop at τ.

    `median` is None when it is not reached, and `rmst_se` when the runs do not differ before τ.
    """

    n: int
    events: int
    n_unfinished: int
    curve: Curve
    grok_rate: Estimate
    median: Estimate | None
    rmst: Estimate
    rmst_se: float | None

    @property
    def shown_median(self) -> Estimate | None:
        """Without the interval that R would give, where too few runs make it no 95% one."""
        is_too_few = 2 * 0.5**self.n > ALPHA
        return Estimate(self.median.value) if self.median and is_too_few else self.median


@dataclass(frozen=True)
class Survival:
    """Every arm with a finished run, in the table's order."""

    n: int
    events: int
    tau: float
    arms: dict[str, ArmSurvival]
    warnings: tuple[Caveat, ...]


def survival_by_arm(runs: pd.DataFrame, *, tau: float | None = None) -> Survival:
    """Describe each arm up to `tau`: by default the shortest horizon, else the largest time."""
    warnings: list[Caveat] = []
    usable = finished(runs, ["arm"], warnings)
    tau = choose_tau(usable, tau)
    planned = runs["arm"].dropna().astype(str).value_counts(sort=False)
    arms = {
        arm: _describe(rows, tau, n_unfinished=int(planned[arm]) - len(rows))
        for arm, rows in usable.groupby("arm", sort=False)
    }
    if absent := [arm for arm in planned.index if arm not in arms]:
        warnings.append(
            LeftOut(
                f"Left out {count(len(absent), 'arm')} with no outcome: {listing(absent)}.",
                tuple(absent),
            )
        )
    warnings += [*_follow_up_warnings(usable, tau), *_arm_warnings(arms, tau)]
    return Survival(len(usable), int(usable["event"].sum()), tau, arms, tuple(warnings))


def restricted_times(runs: pd.DataFrame, tau: float) -> Floats:
    """Return each run's pseudo-value for the RMST: min(time, τ), if none is censored before τ.

    These come from the infinitesimal jackknife, so their mean is the area under the Kaplan–Meier
    curve and their variance over n is Greenwood's, as R gives it. lifelines offers only the
    variance of the lifetime, which is not that of the estimate.
    """
    time = np.minimum(runs["time"].to_numpy(float), tau)
    event = runs["event"].to_numpy(bool) & (time < tau)
    if (event | (time == tau)).all():
        return np.asarray(time, dtype=np.float64)
    steps, step = np.unique(time, return_inverse=True)
    at_risk = np.bincount(step)[::-1].cumsum()[::-1]
    events = np.bincount(step, weights=event)
    areas = np.cumprod(1 - events / at_risk) * np.diff(steps, append=tau)
    area_after = areas[::-1].cumsum()[::-1]
    weight = area_after / np.maximum(at_risk - events, 1)
    influence = np.cumsum(weight * events / at_risk)[step] - event * weight[step]
    return np.asarray(steps[0] + area_after[0] + len(time) * influence, dtype=np.float64)


def rmst_variance(restricted: Floats) -> float:
    """Return Greenwood's variance of the RMST from `restricted_times`, uncorrected, as in R."""
    return float(restricted.var() / len(restricted))


def kaplan_meier(runs: pd.DataFrame) -> Curve:
    """Estimate the curve of finished runs."""
    fit = KaplanMeierFitter().fit(runs["time"].to_numpy(), runs["event"].to_numpy())
    survival = fit.survival_function_.iloc[:, 0].to_numpy()
    band = fit.confidence_interval_.to_numpy()
    low, high = np.where((survival > 0) & (survival < 1), band.T, survival)
    return Curve(
        time=tuple(fit.timeline.tolist()),
        survival=tuple(survival.tolist()),
        low=tuple(low.tolist()),
        high=tuple(high.tolist()),
        at_risk=tuple(fit.event_table["at_risk"].astype(int).tolist()),
        censored=tuple(fit.event_table["censored"].astype(int).tolist()),
    )


def _describe(runs: pd.DataFrame, tau: float, *, n_unfinished: int) -> ArmSurvival:
    n = len(runs)
    curve = kaplan_meier(runs)
    restricted = restricted_times(runs, tau)
    se = math.sqrt(rmst_variance(restricted))
    # With this factor the interval is Student's when no run is censored before τ.
    rmst = wald(restricted.mean(), se * math.sqrt(n / max(n - 1, 1)), n - 1)
    if rmst.low is not None and rmst.high is not None:
        rmst = Estimate(rmst.value, max(rmst.low, 0.0), min(rmst.high, tau))
    return ArmSurvival(
        n=n,
        events=int(runs["event"].sum()),
        n_unfinished=n_unfinished,
        curve=curve,
        grok_rate=_grok_rate(runs, curve, tau),
        median=_median(curve),
        rmst=rmst,
        rmst_se=None if rmst.low is None else se,
    )


def _grok_rate(runs: pd.DataFrame, curve: Curve, tau: float) -> Estimate:
    if censored_early(runs, tau).empty:
        grokked = int(grokked_by(runs, tau).sum())
        low, high = stats.binomtest(grokked, len(runs)).proportion_ci()
        return Estimate(grokked / len(runs), float(low), float(high))
    step = int(np.searchsorted(curve.time, tau, side="right")) - 1
    if curve.low[step] == curve.high[step]:
        return Estimate(1 - curve.survival[step])
    return Estimate(1 - curve.survival[step], 1 - curve.high[step], 1 - curve.low[step])


def _median(curve: Curve) -> Estimate | None:
    median = _half_way(curve.time, curve.survival)
    if median is None:
        return None
    banded = sum(share > 0 for share in curve.survival)
    low, high = (_half_way(curve.time, edge[:banded]) for edge in (curve.low, curve.high))
    return Estimate(median) if low == high else Estimate(median, low, high)


def _half_way(time: Sequence[float], share: Sequence[float]) -> float | None:
    """Find where a curve reaches ½; as in R, the middle of a flat stretch at exactly ½."""
    reached = next((i for i, s in enumerate(share) if s <= 0.5 + ROUNDING), None)
    if reached is None:
        return None
    passed = next((i for i, s in enumerate(share) if s < 0.5 - ROUNDING), reached)
    return (time[reached] + time[passed]) / 2


def _follow_up_warnings(runs: pd.DataFrame, tau: float) -> Iterator[Caveat]:
    ends = horizons(runs)
    if ends.nunique() > 1:
        yield Assumed(
            f"The arms have unequal horizons, from {ends.min():g} to {ends.max():g}, so grok rates "
            f"and restricted means stop at τ = {tau:g}."
        )
    if not (early := censored_early(runs, tau)).empty:
        yield Assumed(
            f"{count(len(early), 'run')} stopped before τ = {tau:g} without grokking: "
            f"{name_runs(early)}. The estimates assume that stopping was unrelated to progress, "
            "and the grok rate of such an arm is Kaplan–Meier's, without an exact interval."
        )
    if late := int(((runs["event"] == 1) & (runs["time"] > tau)).sum()):
        yield Assumed(
            f"{count(late, 'run')} grokked after τ = {tau:g}, which the grok rate does not count."
        )
    if runs["event"].all():
        yield Assumed("Every run that is counted grokked, so no time is censored.")
    if runs["event"].any() and len(runs) > 1 and runs["time"].nunique() == 1:
        yield Doubtful(
            f"Every run has the same time, {runs['time'].iloc[0]:g}, so timing cannot be compared. "
            "Check for grokking more often."
        )


def _arm_warnings(arms: dict[str, ArmSurvival], tau: float) -> Iterator[Caveat]:
    if never := [name for name, arm in arms.items() if arm.grok_rate.value == 0]:
        where = "any arm" if len(never) == len(arms) else listing(never)
        yield NotGiven(
            f"No run grokked by τ = {tau:g} in {where}. There the restricted mean is τ itself, "
            "a lower bound on the mean time, and has no interval."
        )
    if alike := [name for name, arm in arms.items() if arm.rmst_se is None and name not in never]:
        yield NotGiven(
            f"The restricted mean has no interval in {listing(alike)}: there is only one run, or "
            "all have the same time."
        )
