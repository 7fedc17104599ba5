"""Which runs and arms a mediation at a landmark may use, and why the others are refused."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from groksweep.analysis.errors import Assumed, Caveat, DataError, LeftOut
from groksweep.analysis.runs import (
    censored_early,
    choose_tau,
    finished,
    grokked_by,
    has_seeds,
    leave_out,
    name_runs,
    repeated_seeds,
    treated_arms,
    with_values,
)
from groksweep.analysis.words import count, listing

MAX_GROKKED_EARLY = 0.1
NEVER_GROKS = "no run grokked by τ, so its effect cannot be split"


@dataclass(frozen=True)
class EligibleRuns:
    """The control's runs and those of `arms`. `seeds` counts the units behind each contrast."""

    runs: pd.DataFrame
    tau: float
    paired: bool
    arms: list[str]
    seeds: dict[str, int]
    methods: dict[str, list[str]]
    refused: dict[str, str]
    warnings: tuple[Caveat, ...]


def eligible_runs(
    runs: pd.DataFrame, columns: Sequence[str], control: str, landmark: float, tau: float | None
) -> EligibleRuns:
    """Keep the runs that had not grokked by `landmark` and have a value in each of `columns`."""
    warnings: list[Caveat] = []
    runs = finished(runs, ["arm"], warnings)
    planned = treated_arms(runs, control)
    tau = choose_tau(runs, tau)
    _require_follow_up(runs, landmark, tau)

    runs, refused = _not_yet_grokked(runs, control, landmark, warnings)
    runs = with_values(runs, columns, warnings)
    if not (runs["arm"] == control).any():
        raise DataError(f"No run of the control arm {control!r} has a finite {listing(columns)}.")
    runs, paired = _pair(runs, control, warnings)
    seeds = _count_units(runs, control, paired)
    grokking = set(runs.loc[grokked_by(runs, tau), "arm"])
    if not grokking:
        raise DataError(f"No usable run grokked by τ = {tau:g}, so there is no effect to mediate.")
    for arm in planned:
        if not seeds.get(arm):
            shares = " and shares a seed with the control" if paired else ""
            refused.setdefault(arm, f"no run has a finite {listing(columns)}{shares}")
        elif arm not in grokking:
            # Whether it would grok with the control's mediator, only other arms could say.
            refused.setdefault(arm, NEVER_GROKS)
    arms = [arm for arm in planned if arm not in refused]
    reasons = _by_reason(refused)
    if not arms:
        raise DataError(f"Every contrast is refused: {reasons}.")
    if refused:
        warnings.append(
            LeftOut(f"Refused {count(len(refused), 'contrast')}: {reasons}.", tuple(refused))
        )
    runs = runs[runs["arm"].isin([control, *arms])]
    seeds = {arm: seeds[arm] for arm in arms}
    methods = _methods(runs[runs["arm"] != control], warnings)
    return EligibleRuns(runs, tau, paired, arms, seeds, methods, refused, tuple(warnings))


def _by_reason(refused: dict[str, str]) -> str:
    return listing(
        f"{listing(arm for arm in refused if refused[arm] == reason)} ({reason})"
        for reason in dict.fromkeys(refused.values())
    )


def _require_follow_up(runs: pd.DataFrame, landmark: float, tau: float) -> None:
    if not (math.isfinite(landmark) and 0 <= landmark < tau):
        raise DataError(f"The landmark is {landmark:g}, but must lie between 0 and τ = {tau:g}.")
    if not (early := censored_early(runs, tau)).empty:
        raise DataError(
            f"Mediation needs to know of every run whether it grokked by τ = {tau:g}, but "
            f"{count(len(early), 'run')} stopped earlier: {name_runs(early)}. "
            f"Lower τ to {early['time'].min():g}, or train for longer."
        )


def _not_yet_grokked(
    runs: pd.DataFrame, control: str, landmark: float, warnings: list[Caveat]
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Drop runs whose mediator was measured after grokking, and arms with too many of them."""
    early = (runs["time"] <= landmark).groupby(runs["arm"].to_numpy(), sort=False)
    refused = {
        arm: f"{grokked} of {n} runs had grokked by the landmark, {landmark:g}"
        for arm, grokked, n in early.agg(["sum", "size"]).itertuples()
        if grokked / n > MAX_GROKKED_EARLY
    }
    if control in refused:
        raise DataError(
            f"In the control arm {control!r}, {refused[control]}. At most "
            f"{MAX_GROKKED_EARLY:.0%} may have. Measure the mediator earlier."
        )
    if len(refused) == runs["arm"].nunique() - 1:
        reasons = _by_reason(refused)
        raise DataError(f"Every contrast is refused: {reasons}. Measure the mediator earlier.")
    runs = runs[~runs["arm"].isin(refused)]
    reason = "that had grokked by the landmark"
    return leave_out(runs, runs["time"] <= landmark, reason, warnings), refused


def _pair(runs: pd.DataFrame, control: str, warnings: list[Caveat]) -> tuple[pd.DataFrame, bool]:
    is_control = runs["arm"] == control
    if (
        has_seeds(runs)
        and runs.loc[~is_control, "seed"].dropna().isin(runs["seed"][is_control]).any()
    ):
        runs = with_values(runs, ["seed"], warnings)
        if runs["seed"].nunique() == 1:
            raise DataError(
                "There is only one seed. The mediator's effect is learned from how the seeds of an "
                "arm differ, so run at least three."
            )
        lone = ~runs["seed"].isin(runs.loc[runs["arm"] == control, "seed"])
        runs = leave_out(runs, lone, "whose seed has no usable control run", warnings)
        if not (repeats := repeated_seeds(runs)).empty:
            warnings.append(
                Assumed(
                    f"A seed occurs more than once in an arm: {name_runs(repeats)}. If those runs "
                    "differ in a setting, its effect is taken for the mediator's; give each an arm."
                )
            )
        return runs, True
    warnings.append(
        Assumed(
            "No seeds are shared with the control, so the mediation has no seed effects and takes "
            "the runs as independent."
        )
    )
    return runs, False


def _count_units(runs: pd.DataFrame, control: str, paired: bool) -> dict[str, int]:
    units = runs.groupby("arm")["seed"].nunique() if paired else runs["arm"].value_counts()
    return {arm: int(min(n, units[control])) for arm, n in units.items()}


def _methods(treated: pd.DataFrame, warnings: list[Caveat]) -> dict[str, list[str]]:
    if "method" not in treated.columns:
        return {}
    methods: dict[str, list[str]] = {}
    unclear = []
    for arm, names in treated.groupby("arm", sort=False)["method"].unique().items():
        known = [str(name) for name in names if not pd.isna(name)]
        if len(known) == 1:
            methods.setdefault(known[0], []).append(arm)
        else:
            unclear.append(arm)
    if unclear:
        warnings.append(
            LeftOut(
                "Left out of the summary by method, for having none or several: "
                f"{listing(unclear)}.",
                tuple(unclear),
            )
        )
    return methods
