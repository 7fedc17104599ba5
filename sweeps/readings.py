"""Do the claims of the κ paper's Table 1 depend on how we read what the paper leaves out?

Five choices change the training. Half of their 32 combinations are run, so that no choice is
confounded with another, or with the interaction of two. Three more change only the analysis.
"""

import math
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from scipy.stats import quantile_test

from groksweep import Arm, Epochs, KappaDefinitions, Quick, Results, Section, Study, main

# The design. Each choice is named for the other reading, which True stands for.

OF_THE_MODEL: dict[str, dict[str, Any]] = {
    "torch_init": {"init_std": None},
    "norm_after": {"layer_norm": "after"},
    "mlp_128": {"mlp_width": 128},
}
TRAINING = (*OF_THE_MODEL, "mean_penalty", "power_iteration")
ANALYSIS = {"time": ("every_100",), "kappa": ("arithmetic_mean", "fused_qkv")}
METHODS = ("baseline", "spectral_norm", "svb", "srip", "linear_srip")

Reading = Mapping[str, bool]


def all_readings(choices: tuple[str, ...]) -> list[Reading]:
    levels = product((False, True), repeat=len(choices))
    return [dict(zip(choices, taken, strict=True)) for taken in levels]


READINGS = [reading for reading in all_readings(TRAINING) if sum(reading.values()) % 2 == 0]


def arm_of(method: str, reading: Reading) -> Arm:
    """Readings share an arm if they differ only in what its method does not use."""
    changes = {choice: OF_THE_MODEL[choice] for choice in OF_THE_MODEL if reading[choice]}
    if reading["mean_penalty"] and method in ("srip", "linear_srip"):
        changes["mean_penalty"] = {"penalty_reduction": "mean"}
    if reading["power_iteration"] and method == "srip":
        changes["power_iteration"] = {"method": "power_srip"}
    settings = {"method": method}
    for change in changes.values():
        settings |= change
    return Arm(" ".join([method, *changes]), **settings)


def arms_of(readings: list[Reading]) -> dict[str, Arm]:
    arms = (arm_of(method, reading) for reading in readings for method in METHODS)
    return {arm.name: arm for arm in arms}


# The claims.


class Quantity(NamedTuple):
    """On each seed: the lowest value of some methods, over the lowest of others, if any."""

    label: str
    of: tuple[str, ...]
    over: tuple[str, ...] = ()


class Claim(NamedTuple):
    """It holds if the median of each quantity, over the seeds, is from `low` to `high`."""

    text: str
    measure: str
    axis: str
    quantities: list[Quantity]
    low: float = 0
    high: float = math.inf


def against_baseline(*methods: str) -> list[Quantity]:
    return [Quantity(method, (method,), ("baseline",)) for method in methods]


CLAIMS = [
    Claim(
        "Each method's median run has grokked by epoch 100",
        "time",
        "grok epoch",
        [Quantity(method, (method,)) for method in METHODS],
        high=100,
    ),
    Claim(
        "The methods grok at the same time",
        "time",
        "time / the baseline's",
        against_baseline(*METHODS[1:]),
        low=0.8,
        high=1.25,
    ),
    Claim(
        "The penalties on κ take at least 0.8 times as long as the baseline",
        "time",
        "time / the baseline's",
        against_baseline("srip", "linear_srip"),
        low=0.8,
    ),
    Claim(
        "The methods differ at least tenfold in κ",
        "kappa",
        "baseline's κ / the lowest",
        [Quantity("baseline over the lowest", ("baseline",), METHODS[1:])],
        low=10,
    ),
    Claim(
        "SRIP has the lowest κ",
        "kappa",
        "others' lowest κ / SRIP's",
        [Quantity("others over srip", tuple(m for m in METHODS if m != "srip"), ("srip",))],
        low=1,
    ),
    Claim(
        "SRIP's κ is 53 times below the baseline's, within a factor of two",
        "kappa",
        "baseline's κ / SRIP's",
        [Quantity("baseline over srip", ("baseline",), ("srip",))],
        low=53 / 2,
        high=53 * 2,
    ),
]


# The analysis. `runs` has `arm`, `seed`, `time`, `event` and the columns of KappaDefinitions.


def limits(runs: pd.DataFrame, measure: str, reading: Reading) -> list[pd.DataFrame]:
    """The least and the most that each run's value can be, as seeds × methods."""
    if measure == "time":
        grid = 100 if reading["every_100"] else 1
        least = (np.ceil(runs["time"] / grid) * grid).where(runs["event"] == 1, runs["time"])
        most = least.where(runs["event"] == 1)
    else:
        mean = "arithmetic" if reading["arithmetic_mean"] else "geometric"
        least = most = runs.get(f"{mean}_fused" if reading["fused_qkv"] else mean, math.nan)
    methods = {arm_of(method, reading).name: method for method in METHODS}
    return [
        runs.assign(value=values)
        .pivot(index="seed", columns="arm", values="value")
        .reindex(columns=list(methods))
        .rename(columns=methods)
        .fillna(unknown)
        for values, unknown in ((least, 0), (most, math.inf))
    ]


def by_seed(quantity: Quantity, top: pd.DataFrame, bottom: pd.DataFrame) -> "pd.Series[float]":
    lowest = top[list(quantity.of)].min(axis="columns")
    return lowest / bottom[list(quantity.over)].min(axis="columns") if quantity.over else lowest


def estimates(runs: pd.DataFrame, claim: Claim) -> Iterator[dict[str, Any]]:
    """A row per reading and quantity. The intervals of one reading hold together at 95%."""
    level = 1 - 0.05 / len(claim.quantities)
    for trained, analyzed in product(READINGS, all_readings(ANALYSIS[claim.measure])):
        reading = {**trained, **analyzed}
        least, most = limits(runs, claim.measure, reading)
        known = least.where(least > 0)
        for quantity in claim.quantities:
            lows, highs = by_seed(quantity, least, most), by_seed(quantity, most, least)
            # With too few seeds, a limit is NaN.
            low = quantile_test(lows.to_numpy()).confidence_interval(level).low
            high = quantile_test(highs.to_numpy()).confidence_interval(level).high
            yield reading | {
                "quantity": quantity.label,
                "median": by_seed(quantity, known, known).dropna().median(),
                "low": np.nan_to_num(low, nan=0, posinf=math.inf),
                "high": np.nan_to_num(high, nan=math.inf, posinf=math.inf),
            }


def judged(rows: pd.DataFrame, claim: Claim) -> "pd.Series[str]":
    """By reading: whether the claim "holds", "fails" or is "open"."""
    choices = [*TRAINING, *ANALYSIS[claim.measure]]
    inside = (rows["low"] >= claim.low) & (rows["high"] <= claim.high)
    outside = (rows["high"] < claim.low) | (rows["low"] > claim.high)
    readings = rows.assign(inside=inside, outside=outside).groupby(choices)
    holds, fails = readings["inside"].all(), readings["outside"].any()
    return pd.Series(np.select([holds, fails], ["holds", "fails"], "open"), holds.index)


def verdict(outcomes: "pd.Series[str]") -> str:
    holds, fails = ((outcomes == name).sum() for name in ("holds", "fails"))
    if holds and fails:
        return f"depends on {', '.join(deciding_choices(outcomes)) or 'many choices together'}"
    if len(outcomes) in (holds, fails):
        return "holds under every reading tried" if holds else "holds under none of the readings"
    if not holds and not fails:
        return "not enough evidence"
    shown = f"holds under {holds}" if holds else f"fails under {fails}"
    return f"{shown} of {len(outcomes)} readings, and is open under the rest"


def deciding_choices(outcomes: "pd.Series[str]") -> list[str]:
    """Those that move the share of readings in which the claim holds by a quarter or more."""
    scores = outcomes.map({"holds": 1, "open": 0.5, "fails": 0})
    shares = {str(name): scores.groupby(level=name).mean() for name in scores.index.names}
    return [name for name, share in shares.items() if share.max() - share.min() >= 0.25]


def specification_curve(rows: pd.DataFrame, outcomes: "pd.Series[str]", claim: Claim) -> Figure:
    choices = list(map(str, outcomes.index.names))
    rows = rows.set_index(choices)
    order = rows["median"].groupby(choices).prod().sort_values().index
    figure = Figure(figsize=(7, 4.4), layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=(3, 2))

    shown = [value for value in (*rows["median"], claim.low, claim.high) if 0 < value < math.inf]
    bottom, top = min(shown) / 2, max(shown) * 2
    above.axhspan(max(claim.low, bottom), min(claim.high, top), color="0.9", linewidth=0)
    for place, (label, own) in enumerate(rows.groupby("quantity", sort=False)):
        own = own.loc[order]
        x = np.arange(len(order)) + 0.6 * ((place + 0.5) / len(claim.quantities) - 0.5)
        colour = f"C{METHODS.index(str(label))}" if label in METHODS else "C0"
        above.plot(x, own["median"], "o", markersize=2.5, color=colour, label=label)
        ends = own[["low", "high"]].clip(bottom, top)
        above.vlines(x, ends["low"], ends["high"], color=colour, linewidth=0.6)
    above.set(yscale="log", ylim=(bottom, top), ylabel=claim.axis, title=claim.text)
    above.minorticks_off()
    above.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if top < 100 * bottom else (1,)))
    above.yaxis.set_major_formatter("{x:g}")
    if len(claim.quantities) > 1:
        figure.legend(loc="outside lower center", ncols=len(claim.quantities))

    marks = order.to_frame().assign(holds=outcomes == "holds", fails=outcomes == "fails")
    for place, name in enumerate(marks):
        marked = np.flatnonzero(marks[name].to_numpy())
        colour = {"holds": "tab:blue", "fails": "tab:red"}.get(str(name), "0.3")
        below.plot(marked, np.full(len(marked), place), "s", markersize=3.5, color=colour)
    below.set_yticks(range(marks.shape[1]), list(marks))
    below.set(ylim=(marks.shape[1] - 0.5, -0.5), xticks=[], xlabel="readings, in order")
    return figure


def claims_by_reading(results: Results) -> Section:
    runs = results.runs[["arm", "seed", "time", "event"]]
    kappas = results.follow_up("kappa_definitions").drop_duplicates(["arm", "seed"], keep="last")
    runs = runs.merge(kappas, how="left")
    section, summary, curves = Section("The claims under other readings"), [], []
    for claim in CLAIMS:
        rows = pd.DataFrame(estimates(runs, claim))
        outcomes = judged(rows, claim)
        counts = {name: int((outcomes == name).sum()) for name in ("holds", "open", "fails")}
        summary.append({"claim": claim.text, "verdict": verdict(outcomes), **counts})
        curves.append(specification_curve(rows, outcomes, claim))
        section.finding(f"“{claim.text}”: {verdict(outcomes)}.")
    section.table(
        "The claims of Table 1",
        pd.DataFrame(summary),
        "The numbers count readings. A claim holds under one if all its intervals are in the "
        "claimed range, and fails if one is wholly outside. κ is taken where a run stops.",
    )
    for curve in curves:
        section.figure(
            curve,
            "Medians over the seeds. The intervals of one reading hold together at 95%, with no "
            "correction across readings. The claim is the grey band. A run that did not grok "
            "counts as the horizon in a median, and leaves an interval open-ended. Below, a square "
            "marks where a reading departs from the defaults.",
        )
    return section


STUDY = Study(
    name="readings",
    description="The comparison under 16 readings of the κ paper: which claims depend on them?",
    arms=list(arms_of(READINGS).values()),
    seeds=range(20),
    horizon=Epochs(300),
    follow_ups=(KappaDefinitions(),),
    analyses=(claims_by_reading,),
    quick=Quick(seeds=2, arms=tuple(arms_of(READINGS[:2])), horizon=Epochs(100)),
)

if __name__ == "__main__":
    main(STUDY)
