"""Each arm against a control: in time to grok, or in any measured column."""

import math
from collections.abc import Container, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.duration.survfunc import survdiff

from groksweep.analysis.errors import Caveat, DataError, Doubtful, LeftOut, NotGiven
from groksweep.analysis.inference.estimate import (
    ALPHA,
    ChiSquare,
    Estimate,
    Floats,
    Sample,
    chi_square,
    exponentiate,
    mean,
    wald,
    welch,
)
from groksweep.analysis.inference.pairing import Comparison, pair_arms
from groksweep.analysis.inference.permutation import PermutationTest, holm
from groksweep.analysis.runs import choose_tau, finished, grokked_by, with_values
from groksweep.analysis.survival.kaplan_meier import restricted_times, rmst_variance
from groksweep.analysis.survival.verdicts import (
    Direction,
    Verdict,
    is_informative,
    leaning_of,
    log_ratios,
    paired_ratio,
    verdict_on,
)
from groksweep.analysis.words import listing


@dataclass(frozen=True)
class TimeContrast:
    """An arm `against` the control or its parent. `pairs` counts the seeds that pair them, if any.

    `time_ratio` is the ratio of restricted means. `leaning` is the side of 1 on which its interval
    lies, uncorrected; `verdict` says "sooner" or "later" only if the permutation test agrees after
    Holm's correction. `logrank` and `mann_whitney_p` ignore the pairing and are uncorrected.
    `spread` is what a power calculation needs. It is None unless the runs are paired, and most of
    each arm's have grokked.
    """

    against: str
    pairs: int
    rmst_difference: Estimate
    time_ratio: Estimate | None
    verdict: Verdict
    leaning: Direction | None
    permutation: PermutationTest
    logrank: ChiSquare | None
    mann_whitney_p: float | None
    spread: float | None


@dataclass(frozen=True)
class TimeContrasts:
    """Every other arm against `control`, and the log-rank test that all arms are alike."""

    control: str
    tau: float
    arms: dict[str, TimeContrast]
    logrank: ChiSquare | None
    warnings: tuple[Caveat, ...]


@dataclass(frozen=True)
class ColumnContrast:
    """An arm's mean minus the control's: over `pairs` seeds, or by Welch's method if that is 0."""

    against: str
    pairs: int
    difference: Estimate
    permutation: PermutationTest


@dataclass(frozen=True)
class ColumnContrasts:
    """Every other arm against `control`, in `column`."""

    control: str
    column: str
    arms: dict[str, ColumnContrast]
    warnings: tuple[Caveat, ...]


def compare_times(
    runs: pd.DataFrame,
    *,
    control: str,
    tau: float | None = None,
    forks: Mapping[str, tuple[str, float]] | None = None,
) -> TimeContrasts:
    """Compare each arm's time to grok with the control's, paired by seed where seeds are shared.

    The restricted means, the permutation test and Mann–Whitney stop at `tau`; log-rank does not.
    `forks` gives some arms a parent and a time. Up to that they are their parent, so they are
    compared with it instead, on the seeds that were still open then. All share Holm's correction.
    """
    warnings: list[Caveat] = []
    runs = finished(runs, ["arm"], warnings)
    tau = choose_tau(runs, tau)
    forks = {arm: fork for arm, fork in (forks or {}).items() if arm in set(runs["arm"])}
    unforked = runs[~runs["arm"].isin(forks.keys() - {control})]
    has_others = unforked["arm"].nunique() > 1 or not forks
    comparisons = pair_arms(unforked, control, warnings) if has_others else {}
    controls = dict.fromkeys(comparisons, control)
    if control in forks:  # its parent has the same runs up to the fork
        comparisons.pop(forks[control][0], None)
    for arm, (parent, time) in forks.items():
        if comparison := _after_fork(runs, arm, parent, time, warnings):
            comparisons[arm], controls[arm] = comparison, parent
    if not comparisons:
        raise DataError(" ".join(map(str, warnings)))
    arms = _time_contrasts(runs, comparisons, controls, tau, warnings, forks)
    overall = _logrank(unforked) if has_others else None
    if overall is None and has_others:
        warnings.append(
            NotGiven("There is no log-rank test: no run grokked while another went on.")
        )
    return TimeContrasts(control, tau, arms, overall, tuple(warnings))


def _after_fork(
    runs: pd.DataFrame, arm: str, parent: str, time: float, warnings: list[Caveat]
) -> Comparison | None:
    """Both have the same history until then, so choosing seeds by it favours neither."""
    own, theirs = (runs[runs["arm"] == name] for name in (arm, parent))
    is_open = (own["time"] > time) & ~(own["diverged_at"] <= own["fork_age"])
    seeds = set(own.loc[is_open, "seed"]) & set(theirs.loc[theirs["time"] > time, "seed"])
    if len(seeds) < len(own):
        left = "too few to compare" if len(seeds) < 2 else f"the {len(seeds)} that are compared"
        warnings.append(
            LeftOut(
                f"In {len(own) - len(seeds)} of the {len(own)} seeds of {arm}, the outcome came "
                f"before the fork or {parent} has none. They say nothing about it, which "
                f"leaves {left}.",
                (arm,),
            )
        )
    first, second = (side[side["seed"].isin(seeds)] for side in (own, theirs))
    return Comparison(first, second, len(seeds)) if len(seeds) >= 2 else None


def compare_pairs(
    runs: pd.DataFrame, *, controls: Mapping[str, str], tau: float
) -> tuple[dict[str, TimeContrast], list[Caveat]]:
    """`compare_times` for arms that each have a control of their own, with any warnings."""
    warnings: list[Caveat] = []
    runs = finished(runs, ["arm"], warnings)
    comparisons: dict[str, Comparison] = {}
    for arm, control in controls.items():
        if len(set(runs["arm"]) & {arm, control}) < 2:
            warnings.append(
                LeftOut(f"Left out {arm}: it or {control} has no finished run.", (arm,))
            )
        else:
            comparisons |= pair_arms(runs[runs["arm"].isin([arm, control])], control, warnings)
    if not comparisons:
        raise DataError("No arm has a finished run beside its control.")
    return _time_contrasts(runs, comparisons, controls, tau, warnings), warnings


def compare_column(
    runs: pd.DataFrame,
    *,
    column: str,
    control: str,
    parents: Mapping[str, str] | None = None,
) -> ColumnContrasts:
    """Compare each arm's mean of `column` with the control's, paired by seed where possible.

    The arms in `parents` are compared with those instead.
    """
    warnings: list[Caveat] = []
    runs, parents = with_values(runs, ["arm", column], warnings), parents or {}
    unforked = runs[~runs["arm"].isin(parents.keys() - {control})]
    has_others = unforked["arm"].nunique() > 1 or not parents
    comparisons = pair_arms(unforked, control, warnings) if has_others else {}
    comparisons.pop(parents.get(control, control), None)
    for arm, parent in parents.items():
        if (pair := runs[runs["arm"].isin([arm, parent])])["arm"].nunique() == 2:
            comparisons |= pair_arms(pair, parent, warnings)
    if not comparisons:
        raise DataError("No arm has a value beside its control.")
    tests = holm([c.test(c.runs[column].to_numpy(float)) for c in comparisons.values()])
    arms = {}
    for (arm, c), test in zip(comparisons.items(), tests, strict=True):
        first, second = c.units(
            c.treated[column].to_numpy(float), c.control[column].to_numpy(float)
        )
        if c.pairs:
            difference = mean(first - second, scale=float(np.abs(second).max()))
        else:
            unpaired = welch(Sample.of(first), Sample.of(second))
            difference = (
                unpaired.difference if unpaired else Estimate(float(first.mean() - second.mean()))
            )
        arms[arm] = ColumnContrast(parents.get(arm, control), c.pairs, difference, test)
    warnings += _resolution_warnings(tests)
    warnings += _interval_warnings({arm: c.difference for arm, c in arms.items()})
    return ColumnContrasts(control, column, arms, tuple(warnings))


def _time_contrasts(
    runs: pd.DataFrame,
    comparisons: Mapping[str, Comparison],
    controls: Mapping[str, str],
    tau: float,
    warnings: list[Caveat],
    forks: Container[str] = (),
) -> dict[str, TimeContrast]:
    """One family of tests, which share Holm's correction."""
    # Pseudo-values of the pooled runs do not depend on the labels, so they may be permuted.
    tests = holm([c.test(restricted_times(c.runs, tau)) for c in comparisons.values()])
    by_arm = dict(iter(runs.groupby("arm")))
    arms = {}
    for (arm, c), test in zip(comparisons.items(), tests, strict=True):
        sides = (c.treated, c.control) if arm in forks else (by_arm[arm], by_arm[controls[arm]])
        arms[arm] = _time_contrast(c, test, *sides, tau, controls[arm])
    warnings += _resolution_warnings(tests)
    warnings += _interval_warnings({arm: c.rmst_difference for arm, c in arms.items()})
    if not all(c.pairs or min(len(c.treated), len(c.control)) >= 10 for c in comparisons.values()):
        warnings.append(
            Doubtful(
                "With fewer than 10 runs in an arm, the normal interval of an unpaired difference "
                "is too narrow. Rely on the permutation test."
            )
        )
    return arms


def _time_contrast(
    comparison: Comparison,
    test: PermutationTest,
    treated: pd.DataFrame,
    control: pd.DataFrame,
    tau: float,
    against: str,
) -> TimeContrast:
    first, second = comparison.units(
        restricted_times(comparison.treated, tau), restricted_times(comparison.control, tau)
    )
    paired = comparison.pairs > 0
    ratio = paired_ratio(first, second) if paired else _unpaired_ratio(first, second)
    comparable = all(is_informative(grokked_by(arm, tau).to_numpy()) for arm in (treated, control))
    has_spread = paired and comparable and ratio is not None and ratio.low is not None
    return TimeContrast(
        against=against,
        pairs=comparison.pairs,
        rmst_difference=_difference(first, second, paired),
        time_ratio=ratio,
        verdict=verdict_on(ratio, p=test.holm_p, equivalence=ratio if comparable else None),
        leaning=leaning_of(ratio),
        permutation=test,
        logrank=_logrank(pd.concat([treated, control])),
        mann_whitney_p=_mann_whitney(treated, control, tau),
        spread=float(log_ratios(first, second).std(ddof=1)) if has_spread else None,
    )


def _unpaired_ratio(first: Floats, second: Floats) -> Estimate | None:
    if first.mean() <= 0 or second.mean() <= 0:
        return None
    # The delta method, as in `log_ratios`.
    shares = first / first.mean() + math.log(first.mean() / second.mean()), second / second.mean()
    return exponentiate(_difference(*shares, paired=False))


def _difference(first: Floats, second: Floats, paired: bool) -> Estimate:
    scale = float(np.abs(second).max())
    if paired:
        return mean(first - second, scale=scale)
    # One run has no variance to show, which is not the same as having none.
    enough = min(len(first), len(second)) > 1
    se = math.sqrt(rmst_variance(first) + rmst_variance(second)) if enough else math.nan
    return wald(first.mean() - second.mean(), se, scale=scale)


def _logrank(runs: pd.DataFrame) -> ChiSquare | None:
    # An arm that had ended before the first event carries no information, and no degree of freedom.
    first_event = runs.loc[runs["event"] == 1, "time"].min()
    runs = runs[runs["time"] >= first_event]
    df = runs["arm"].nunique() - 1
    if df < 1 or ((runs["time"] == first_event) & (runs["event"] == 1)).all():
        return None
    arm = pd.factorize(runs["arm"])[0]
    statistic, _ = survdiff(runs["time"].to_numpy(), runs["event"].to_numpy(), arm)
    return chi_square(statistic, df)


def _mann_whitney(treated: pd.DataFrame, control: pd.DataFrame, tau: float) -> float | None:
    first, second = (np.minimum(arm["time"].to_numpy(), tau) for arm in (treated, control))
    if np.ptp(np.concatenate([first, second])) == 0:
        return None
    return float(stats.mannwhitneyu(first, second).pvalue)


def _resolution_warnings(tests: list[PermutationTest]) -> list[Caveat]:
    smallest = min(test.smallest_p for test in tests)
    corrected = min(1.0, smallest * len(tests))
    if corrected <= ALPHA:
        return []
    after = f" ({corrected:.3g} after Holm's correction for {len(tests)} arms)"
    return [
        Doubtful(
            f"With so few runs the permutation test cannot give a p below {smallest:.3g}"
            f"{after if len(tests) > 1 else ''}, so it cannot confirm a difference of any size."
        )
    ]


def _interval_warnings(differences: dict[str, Estimate]) -> list[Caveat]:
    bare = [arm for arm, difference in differences.items() if difference.low is None]
    if not bare:
        return []
    return [
        NotGiven(
            f"The difference has no interval for {listing(bare)}: an arm has only one run, or the "
            "difference does not vary from run to run."
        )
    ]
