"""Which rows of a table of runs an estimate may use, and sentences that name the rest.

A table has one row per run: `time`, `event` (1 grokked, 0 not by `time`; both empty for a run that
crashed or is pending), `arm`, and optionally `seed` and `method`.
"""

import difflib
import math
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import pandas as pd

from groksweep.analysis.errors import Caveat, DataError, LeftOut
from groksweep.analysis.words import NAMED, count, listing


def name_runs(runs: pd.DataFrame) -> str:
    """Name runs by arm and seed, or by their index if it is called "row" or they lack either."""
    names = listing(_identities(runs.head(NAMED)), len(runs))
    if not _goes_by_row(runs):
        return names
    return f"row {names}" if len(runs) == 1 else f"rows {names}"


def _goes_by_row(runs: pd.DataFrame) -> bool:
    return runs.index.name == "row" or not {"arm", "seed"} <= set(runs.columns)


def _identities(runs: pd.DataFrame) -> tuple[Hashable, ...]:
    if _goes_by_row(runs):
        return tuple(runs.index)
    return tuple(f"{arm} seed {seed}" for arm, seed in zip(runs["arm"], runs["seed"], strict=True))


def leave_out(
    runs: pd.DataFrame, unusable: pd.Series, reason: str, warnings: list[Caveat]
) -> pd.DataFrame:
    """Drop the `unusable` rows, and add a caveat that counts and names them to `warnings`."""
    if unusable.any():
        dropped = runs[unusable]
        sentence = f"Left out {count(len(dropped), 'run')} {reason}: {name_runs(dropped)}."
        warnings.append(LeftOut(sentence, _identities(dropped)))
    return runs[~unusable]


def with_values(runs: pd.DataFrame, columns: Sequence[str], warnings: list[Caveat]) -> pd.DataFrame:
    """Keep the runs that have a finite value in each of `columns`; arms become text."""
    require_columns(runs, columns)
    for column in columns:
        runs = leave_out(runs, runs[column].isna(), f"with no value for {column}", warnings)
        if pd.api.types.is_float_dtype(runs[column]):
            runs = leave_out(runs, np.isinf(runs[column]), f"with infinite {column}", warnings)
        if runs.empty:
            raise DataError(f"No usable run has a finite value for {column}.")
    return runs.assign(arm=runs["arm"].astype(str)) if "arm" in columns else runs


def finished(runs: pd.DataFrame, columns: Sequence[str], warnings: list[Caveat]) -> pd.DataFrame:
    """Keep the runs that have an outcome and a value in each of `columns`.

    A run that crashed or is pending says nothing about grokking, so it is not taken as censored.
    """
    require_columns(runs, ("time", "event"))
    unfinished = runs["time"].isna() | runs["event"].isna()
    runs = leave_out(
        runs, unfinished, "with no time or no event (as if crashed or pending)", warnings
    )
    if runs.empty:
        raise DataError("No run has both a time and an event, so there is nothing to analyze.")
    runs = runs.astype({"time": float, "event": float})
    if (impossible := (runs["time"] < 0) | np.isinf(runs["time"])).any():
        raise DataError(f"A time must be finite and not negative: {name_runs(runs[impossible])}.")
    if (impossible := ~runs["event"].isin((0, 1))).any():
        raise DataError(f"An event must be 1 or 0: {name_runs(runs[impossible])}.")
    return with_values(runs, columns, warnings)


def require_columns(runs: pd.DataFrame, columns: Iterable[str]) -> None:
    """Refuse a table that lacks one of `columns`."""
    for column in columns:
        if column not in runs.columns:
            raise DataError(f"There is no column {column!r}. There are: {listing(runs.columns)}.")


def require_control(runs: pd.DataFrame, control: str) -> None:
    """Refuse a control that is not among the arms, and name the nearest one."""
    arms = list(runs["arm"].unique())
    if control not in arms:
        folded = {arm.casefold(): arm for arm in arms}
        nearest = difflib.get_close_matches(control.casefold(), folded, n=1, cutoff=0)[0]
        raise DataError(
            f"No usable run belongs to the control arm {control!r}. "
            f"The nearest arm is {folded[nearest]!r}; the arms are {listing(arms)}."
        )


def treated_arms(runs: pd.DataFrame, control: str) -> list[str]:
    """List the arms to compare with `control`, in the table's order; there must be one."""
    require_control(runs, control)
    arms = [arm for arm in runs["arm"].unique() if arm != control]
    if not arms:
        raise DataError(f"There is only one arm, {control!r}, so there is nothing to compare.")
    return arms


def in_steps(runs: pd.DataFrame, steps_per_epoch: pd.Series) -> pd.DataFrame:
    """Convert the ages by which runs are compared, given each run's steps per epoch."""
    ages = {name: runs[name] for name in ("time", "horizon", "fork_age") if name in runs}
    runs = runs.assign(**{name: age * steps_per_epoch for name, age in ages.items()})
    if "earliest_time" in runs:
        runs["earliest_time"] = (runs["earliest_time"] - 1) * steps_per_epoch + 1
    elif (steps_per_epoch > 1).any():
        runs["earliest_time"] = runs["time"] - steps_per_epoch + 1
    return runs


def has_seeds(runs: pd.DataFrame) -> bool:
    """Say whether any run has a seed."""
    return "seed" in runs.columns and bool(runs["seed"].notna().any())


def seed_keys(runs: pd.DataFrame) -> pd.Series:
    """Sort alike as numbers and as text, so that a study and its table get the same draws."""
    return runs["seed"].astype(str).str.rjust(len(str(2**64)))


def repeated_seeds(runs: pd.DataFrame) -> pd.DataFrame:
    """Return the runs whose seed occurs more than once in their arm."""
    return runs[runs.duplicated(["arm", "seed"], keep=False) & runs["seed"].notna()]


def horizons(runs: pd.DataFrame) -> pd.Series:
    """Return the last time of each arm that ends with a censored run. Nothing is known past it."""
    last = runs["time"] == runs.groupby("arm")["time"].transform("max")
    return runs[last & (runs["event"] == 0)].groupby("arm", sort=False)["time"].max()


def choose_tau(runs: pd.DataFrame, tau: float | None) -> float:
    """Check `tau` against finished runs, or default to the shortest horizon, else the last time."""
    ends = horizons(runs)
    if tau is None:
        tau = runs["time"].max() if ends.empty else ends.min()
    if not (math.isfinite(tau) and tau > 0):
        raise DataError(f"τ, the end of follow-up, must be a positive number, but it is {tau:g}.")
    if not ends.empty and tau > ends.min():
        raise DataError(
            f"τ is {tau:g}, but the arm {ends.idxmin()!r} was followed only to {ends.min():g}. "
            f"Lower τ to {ends.min():g}, or train that arm for longer."
        )
    return float(tau)


def grokked_by(runs: pd.DataFrame, tau: float) -> pd.Series:
    """Say of each run whether it had grokked by `tau`."""
    return (runs["event"] == 1) & (runs["time"] <= tau)


def censored_early(runs: pd.DataFrame, tau: float) -> pd.DataFrame:
    """Return the runs that stopped before `tau` without grokking."""
    return runs[(runs["event"] == 0) & (runs["time"] < tau)]
