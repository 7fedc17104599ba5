"""Which measures foretell the time to an event, among runs of the same arm."""

import numpy as np
import pandas as pd
from scipy import stats

from groksweep.analysis.errors import DataError
from groksweep.analysis.inference.estimate import ROUNDING, Floats, Integers
from groksweep.analysis.runs import has_seeds, repeated_seeds, seed_keys

MAX_VALUES = 1_000_000
_SHUFFLES = 5_040  # which is every order of seven seeds


def ranked(runs: pd.DataFrame, measures: pd.DataFrame) -> pd.DataFrame:
    """Correlate each measure's ranks within arms with the order of `time` and `event`.

    Seeds are shuffled whole, since one seed gives all arms the same start. `p` is the chance that
    any of the measures would do as well (Westfall and Young's correction).
    """
    arm, seed = pd.factorize(runs["arm"])[0], _seeds(runs)
    if (size := (arm.max() + 1) * (seed.max() + 1) * measures.shape[1]) > MAX_VALUES:
        raise DataError(f"Arms × seeds × measures are {size:,}, and the limit is {MAX_VALUES:,}.")
    by_arm = measures.groupby(arm)
    ranks = (by_arm.rank() - (by_arm.transform("count") + 1) / 2) / by_arm.transform("count")
    ranks = ranks.loc[:, ranks.abs().max() > 0]
    lateness = pd.concat(_lateness(own) for _, own in runs.groupby(arm))[runs.index]
    if ranks.empty or not lateness.any():
        raise DataError("Within arms, either the times or the measures do not differ.")
    # Arms × seeds, with 0 where there is no run.
    x = np.zeros((ranks.shape[1], arm.max() + 1, seed.max() + 1))
    y, has_x, has_y = np.zeros(x.shape[1:]), np.zeros(x.shape), np.zeros(x.shape[1:])
    x[:, arm, seed], has_x[:, arm, seed] = ranks.fillna(0).T, ranks.notna().T
    y[arm, seed], has_y[arm, seed] = lateness, 1
    x_squared = x**2

    def correlations(order: Integers) -> tuple[Floats, Floats]:
        """With the times of the seeds in this order; and how many runs each rests on."""
        times, has_time = y[:, order], has_y[:, order]
        squares = np.tensordot(x_squared, has_time) * np.tensordot(has_x, times**2)
        scale = np.maximum(np.sqrt(squares), ROUNDING)
        return np.tensordot(x, times) / scale, np.tensordot(has_x, has_time)

    def strengths(order: Integers) -> Floats:
        correlation, n = correlations(order.astype(int))
        return np.abs(correlation) * np.sqrt(n)

    seeds = np.arange(y.shape[1])
    by_chance = stats.permutation_test(
        [seeds],
        lambda order: strengths(order).max(),
        permutation_type="pairings",
        n_resamples=_SHUFFLES,
        random_state=0,
    ).null_distribution
    strength, (correlation, n) = strengths(seeds), correlations(seeds)
    as_good = (by_chance >= strength[:, None] - ROUNDING).sum(axis=1)
    # Random shuffles may lack the order that was seen, which always does as well as itself.
    p = np.maximum(as_good, 1) / len(by_chance)
    table = pd.DataFrame({"correlation": correlation, "p": p, "runs": n.astype(int)}, ranks.columns)
    return table.iloc[np.argsort(-strength, kind="stable")].rename_axis("measure")


def _seeds(runs: pd.DataFrame) -> Integers:
    """Number them. If the arms share none, a run's place in its arm serves as well."""
    is_whole = has_seeds(runs) and runs["seed"].notna().all() and repeated_seeds(runs).empty
    if is_whole and runs["seed"].duplicated().any():
        return np.asarray(pd.factorize(seed_keys(runs), sort=True)[0])
    return np.asarray(runs.groupby("arm", observed=True).cumcount())


def _lateness(runs: pd.DataFrame) -> pd.Series:
    """Gehan's score: the share of the runs known to be sooner, less that known to be later."""
    # A run that is censored at a time comes after one that has the event then.
    ends = np.where(runs["event"] == 1, runs["time"], np.nextafter(runs["time"], np.inf))
    sooner = np.searchsorted(np.sort(ends[runs["event"] == 1]), ends)
    later = len(runs) - np.searchsorted(np.sort(ends), ends, side="right")
    return (sooner - later * runs["event"]) / len(runs)
