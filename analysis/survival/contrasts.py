"""Each arm against a control: in time to grok, or in any other number of a run.

The verdicts are those of `inference.verdicts`. Means and the rank tests beside them only describe.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.duration.survfunc import survdiff

from groksweep.analysis.errors import Caveat, DataError, Doubtful, LeftOut, NotGiven
from groksweep.analysis.inference.design import Looks, comparisons_of
from groksweep.analysis.inference.estimate import (
    ChiSquare,
    Estimate,
    Sample,
    chi_square,
    mean,
    wald,
    welch,
)
from groksweep.analysis.inference.pairing import (
    Comparison,
    judged,
    pair_arms,
    since_forks,
    with_exact_values,
    with_times,
)
from groksweep.analysis.inference.signs import DECISIVE_P, seeds_needed
from groksweep.analysis.inference.verdicts import TIMES, Contrast, Scale, Standing, sign_test
from groksweep.analysis.runs import choose_tau, finished, leave_out, treated_arms, with_values
from groksweep.analysis.survival.kaplan_meier import restricted_times, rmst_variance
from groksweep.analysis.words import count

ONE_LOOK = Looks()


@dataclass(frozen=True)
class Failures:
    """How many of the compared runs had no event by τ, in the arm and in the one `against` it.

    `p` is McNemar's exact test, corrected for the arms and the looks. `highest_rate` is the upper
    limit of the 95% interval of the arm's rate.
    """

    own: int
    of: int
    theirs: int
    of_theirs: int
    p: float
    verdict: str | None
    highest_rate: float


@dataclass(frozen=True)
class TimeContrast(Contrast):
    """`time_ratio` is its `effect`. `logrank` and `mann_whitney_p` ignore pairing, uncorrected."""

    time_ratio: Estimate
    failures: Failures
    rmst_difference: Estimate
    logrank: ChiSquare | None
    mann_whitney_p: float | None


@dataclass(frozen=True)
class TimeContrasts:
    """Every other arm against `control`, and the log-rank test that all arms are alike."""

    control: str
    tau: float
    arms: dict[str, TimeContrast]
    logrank: ChiSquare | None
    warnings: tuple[Caveat, ...]


@dataclass(frozen=True)
class ColumnContrast(Contrast):
    """`difference` is that of the means: paired, or else by Welch. None if a value is infinite."""

    difference: Estimate | None


@dataclass(frozen=True)
class ColumnContrasts:
    """Every other arm against `control`, in `column`."""

    control: str
    column: str
    scale: Scale
    arms: dict[str, ColumnContrast]
    warnings: tuple[Caveat, ...]


def compare_times(
    runs: pd.DataFrame,
    *,
    control: str,
    tau: float | None = None,
    forks: Mapping[str, tuple[str, float]] | None = None,
    against: Mapping[str, str] | None = None,
    looks: Looks = ONE_LOOK,
) -> TimeContrasts:
    """Compare each arm's time with the control's, or with that of the arm that `against` names.

    A run without its event by `tau` is censored there, but for the log-rank test. `forks` gives
    some arms a parent and a time: they are compared with it instead, from that time on.
    """
    warnings: list[Caveat] = []
    runs = finished(runs, ["arm"], warnings)
    tau, forks = choose_tau(runs, tau), forks or {}
    parents = {arm: parent for arm, (parent, _) in forks.items()}
    against = _present(runs, control, parents, against, warnings)
    whole = pair_arms(with_times(runs, tau), against, looks, warnings)
    comparisons = since_forks(whole, {arm: age for arm, (_, age) in forks.items()})
    standing = judged(comparisons, TIMES, looks)
    arms = {}
    for arm, found in standing.decisions.items():
        used = _looked_at(comparisons[arm], found)
        if closed := len(_looked_at(whole[arm], found).treated) - len(used.treated):
            sentence = (
                f"In {count(closed, 'seed')} of {arm}, the outcome came before the fork. They say "
                f"nothing about it, which leaves {len(used.treated)}."
            )
            warnings.append(LeftOut(sentence, (arm,)))
        if used.treated.empty:
            continue
        # The rank tests need no partners, so they take all runs, unless forks or looks chose some.
        is_chosen = arm in forks or looks.most
        both = used.runs if is_chosen else runs[runs["arm"].isin([arm, found.against])]
        own, theirs = both[both["arm"] == arm], both[both["arm"] != arm]
        arms[arm] = TimeContrast(
            **vars(found),
            time_ratio=found.effect,
            failures=_failures(used, found, looks, len(comparisons), tau),
            rmst_difference=_rmst_difference(used, tau),
            logrank=_logrank(pd.concat([own, theirs])),
            mann_whitney_p=_mann_whitney(own, theirs, tau),
        )
    if not arms and not looks.most:
        raise DataError(" ".join(map(str, warnings)))
    unforked = runs[~runs["arm"].isin(forks.keys() - {control})]
    overall = None
    if unforked["arm"].nunique() > 1 and not looks.most:
        overall = _logrank(unforked)
        if overall is None:
            sentence = "There is no log-rank test: no run grokked while another went on."
            warnings.append(NotGiven(sentence))
    warnings += _too_few(standing)
    return TimeContrasts(control, tau, arms, overall, tuple(warnings))


def compare_column(
    runs: pd.DataFrame,
    *,
    column: str,
    control: str,
    parents: Mapping[str, str] | None = None,
    scale: Scale | None = None,
    looks: Looks = ONE_LOOK,
) -> ColumnContrasts:
    """Compare each arm's `column` with the control's, or with that of its parent in `parents`.

    On a `scale` an infinite value keeps its rank. Without one it is left out, effects are
    differences, and no arms are called the same.
    """
    warnings: list[Caveat] = []
    runs = with_values(runs, ["arm"] if scale else ["arm", column], warnings)
    runs = leave_out(runs, runs[column].isna(), "with no value", warnings)
    scale = scale or Scale()
    against = _present(runs, control, parents or {}, None, warnings)
    comparisons = pair_arms(with_exact_values(runs, runs[column]), against, looks, warnings)
    standing = judged(comparisons, scale, looks)
    arms = {}
    for arm, found in standing.decisions.items():
        used = _looked_at(comparisons[arm], found)
        arms[arm] = ColumnContrast(**vars(found), difference=_mean_difference(used))
    return ColumnContrasts(control, column, scale, arms, (*warnings, *_too_few(standing)))


def _present(
    runs: pd.DataFrame,
    control: str,
    parents: Mapping[str, str],
    asked: Mapping[str, str] | None,
    warnings: list[Caveat],
) -> dict[str, str]:
    """The comparisons for which both arms have a run. There must be one."""
    arms = list(runs["arm"].unique())
    if asked is None and not parents:
        return dict.fromkeys(treated_arms(runs, control), control)
    found = {}
    for arm, other in (asked or comparisons_of(arms, control, parents)).items():
        if arm in arms and other in arms:
            found[arm] = other
        else:
            warnings.append(LeftOut(f"Left out {arm}: it or {other} has no finished run.", (arm,)))
    if not found:
        raise DataError("No arm has a finished run beside its control.")
    return found


def _looked_at(comparison: Comparison, found: Contrast) -> Comparison:
    return comparison.only(range(found.seeds)) if comparison.is_paired else comparison


def _failures(
    used: Comparison, found: Contrast, looks: Looks, comparisons: int, tau: float
) -> Failures:
    def as_failures(runs: pd.DataFrame) -> pd.DataFrame:
        """A run that stopped before τ without its event may yet have had it."""
        may_have = np.isinf(runs["most"])
        has = may_have & (runs["time"] >= tau)
        return runs.assign(least=has * 1.0, recorded=has * 1.0, most=may_have * 1.0)

    own, theirs = as_failures(used.treated), as_failures(used.control)
    stages = looks if looks.are_several else Looks(fixed=(found.seeds,))
    taken = [look for look in stages if look.seeds <= found.seeds]
    test = sign_test(replace(used, treated=own, control=theirs).pairs(), taken, 1 / comparisons)
    direction = "less often" if test.lower > test.higher else "more often"
    return Failures(
        own=int(own["least"].sum()),
        of=len(own),
        theirs=int(theirs["least"].sum()),
        of_theirs=len(theirs),
        p=test.holm_p,
        verdict=direction if test.holm_p <= DECISIVE_P else None,
        highest_rate=float(stats.binomtest(int(own["most"].sum()), len(own)).proportion_ci().high),
    )


def _mean_difference(used: Comparison) -> Estimate | None:
    own, theirs = (arm["recorded"].to_numpy(float) for arm in (used.treated, used.control))
    first, second = used.units(own, theirs)
    if not (np.isfinite(first).all() and np.isfinite(second).all()):
        return None
    if used.is_paired:
        return mean(first - second, scale=float(np.abs(second).max()))
    unpaired = welch(Sample.of(first), Sample.of(second))
    return unpaired.difference if unpaired else Estimate(float(first.mean() - second.mean()))


def _rmst_difference(used: Comparison, tau: float) -> Estimate:
    own, theirs = restricted_times(used.treated, tau), restricted_times(used.control, tau)
    first, second = used.units(own, theirs)
    scale = float(np.abs(second).max())
    if used.is_paired:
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


def _too_few(standing: Standing) -> list[Caveat]:
    comparisons, found = len(standing.against), standing.decisions.values()
    if not found or any(one.permutation.smallest_p * comparisons <= DECISIVE_P for one in found):
        return []
    return [
        Doubtful(
            f"With so few runs, no verdict is possible. For {count(comparisons, 'comparison')}, "
            f"that takes at least {seeds_needed(comparisons)} in each arm."
        )
    ]
