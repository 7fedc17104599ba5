"""How often the rule for verdicts errs, and what it finds, on simulated studies.

    python -m benchmarks.until_decided [--studies 1000] [--only TEXT]

Prints Markdown tables, and exits with 1 if false verdicts exceed 5% by more than the simulation's
error. A verdict is judged against the true median of the seeds' ratios.

It takes about three minutes on one core, and last gave the figures below. Times are log-normal and
paired, or resampled from the comparison's real ones. The columns are 10, 20 and 40 fixed seeds;
seeds that double from 10 to 80 while an arm is open; adding up to 40 until decided; and 20 seeds
that are not paired. "The edge" is a typical ratio of 0.8 or 1.25, where a false "same timing" is
likeliest. A rate near 5% has a simulation error of 0.7 points.

The share of studies with a false verdict, and the least coverage of the ratio's interval:

                                                    10    20    40  Double  Until  Unpaired  Covers
    No effect                                     2.3%  4.0%  3.5%    3.9%   3.5%      0.7%   96.0%
    No effect, 4 arms                             1.0%  4.4%  2.8%    3.1%   3.9%      0.3%   95.9%
    No effect, 24 arms                            3.6%  0.9%  1.1%    3.7%   3.2%      0.2%   96.0%
    On the edge                                   1.3%  2.8%  2.0%    1.3%   0.7%      0.5%   95.8%
    On the edge, 24 arms                          1.4%  0.3%  0.5%    1.4%   0.7%      0.0%   95.7%
    A mixture of 4 arms                           0.7%  1.0%  0.5%    1.1%   0.9%      0.3%   96.2%
    Real baseline and LinearSRIP, no effect       2.4%  3.2%  3.0%    3.5%   3.3%      1.9%   95.4%
    The same, on the edge                         0.1%  0.4%  1.3%    0.5%   0.4%      0.0%   95.7%
    The same, with equal means                    0.2%  0.1%  0.0%    0.2%   0.0%      0.0%   96.1%
    Real baseline and tuned SRIP, no effect       1.7%  4.4%  2.5%    4.0%   3.6%      0.4%   95.6%
    One run in ten fails, and the rest are alike  0.0%  0.0%  0.0%    0.0%   0.0%      0.0%   96.2%
    One in ten fails, no effect                   2.1%  3.1%  3.1%    3.9%   3.1%      1.3%   96.1%
    One in twenty fails, and the rest take 0.7    0.0%  0.1%  0.1%    0.0%   0.0%      0.0%   96.7%
    Skewed, no effect                             3.0%  4.7%  4.3%    5.2%   4.1%      3.0%   94.8%
    70% censored, no effect                       0.4%  2.1%  2.7%    3.2%   4.0%      0.9%  100.0%
    30% censored, on the edge                     0.0%  0.0%  0.0%    0.0%   0.0%      0.0%  100.0%
    Evaluated every 50, no effect                 1.2%  2.4%  2.7%    3.3%   4.0%      1.3%   99.9%
    Evaluated every 1 and 15, no effect           0.9%  0.1%  0.0%    1.1%   0.4%      1.5%  100.0%

The share of arms with a true verdict, and in brackets the runs that a study takes:

                                                  10         20         40      Double      Until
    0.5 times as long                       88% (20)  100% (40)  100% (80)   100% (22)  100% (25)
    0.7 times as long                       37% (20)   79% (40)   98% (80)   100% (53)   96% (44)
    The real baseline against 0.7 times it  23% (20)   61% (40)   89% (80)    99% (76)   85% (54)
    0.7, and one run in twenty fails        75% (20)   99% (40)  100% (80)   100% (26)  100% (28)
    The same timing, within about 10%       97% (20)  100% (40)  100% (80)   100% (21)  100% (23)
    The comparison's 4 arms, by seed        26% (50)  81% (100)  98% (200)  100% (218)  96% (113)
"""

import argparse
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from groksweep.analysis.inference.design import Looks
from groksweep.analysis.inference.estimate import ALPHA, Floats
from groksweep.analysis.inference.verdicts import (
    SAME_TIMING,
    TIMES,
    UNDECIDED,
    Pairs,
    Standing,
    Values,
    standing_of,
)

RESULTS = Path(__file__).parents[1] / "docs/results"
MOST_SEEDS = 80
_POPULATION = 400_000

Draw = Callable[[np.random.Generator, int], Floats]
"""Gives the true times by arm and seed. Arm 0 is the control."""


@dataclass(frozen=True)
class World:
    draw: Draw
    ratios: Sequence[float]
    """Each other arm's true typical ratio."""
    tau: float = 5_000
    every: Sequence[float] = ()
    """The time between evaluations in each arm, if they are not continuous."""

    def simulate(self, rng: np.random.Generator) -> list[Values]:
        arms, drawn = [], self.draw(rng, MOST_SEEDS)
        for times, every in zip(drawn, self.every or [0] * len(drawn), strict=True):
            seen = np.ceil(times / every) * every if every else times
            least = np.where(seen > self.tau, self.tau + 1, seen - max(every - 1, 0))
            most = np.where(seen > self.tau, np.inf, seen)
            arms.append(Values(least, seen.clip(max=self.tau), most))
        return arms


def with_ratios(draw: Draw, ratios: Sequence[float] | None = None, **others: object) -> World:
    """Scale the arms to these typical ratios, or else find those that they have."""
    times = draw(np.random.default_rng(0), _POPULATION)
    found = np.median(times[1:] / times[0], axis=1)
    scales = np.array([1, *(found if ratios is None else ratios)]) / np.array([1, *found])
    return World(lambda rng, n: draw(rng, n) * scales[:, None], ratios or list(found), **others)


def log_normal(ratios: Sequence[float], spread: float = 0.4, **others: object) -> World:
    """The arms share 40% of their variance within a seed."""

    def draw(rng: np.random.Generator, seeds: int) -> Floats:
        shared, own = rng.normal(size=seeds), rng.normal(size=(len(ratios) + 1, seeds))
        noise = math.sqrt(0.4) * shared + math.sqrt(0.6) * own
        return 100 * np.array([1, *ratios])[:, None] * np.exp(spread * noise)

    return World(draw, ratios, **others)


def failing(draw: Draw, rates: Sequence[float]) -> Draw:
    """In each arm, that share of the runs takes far longer than any horizon."""

    def with_failures(rng: np.random.Generator, seeds: int) -> Floats:
        fails = rng.random((len(rates), seeds)) < np.array(rates)[:, None]
        return draw(rng, seeds) * np.where(fails, 1e6, 1)

    return with_failures


def resampled(study: str, arms: Sequence[str], *, by_seed: bool = False) -> Draw:
    """Real times, each moved by about 1%. Arms are drawn apart, unless `by_seed`."""
    runs = pd.read_csv(RESULTS / f"{study}.csv")
    runs["arm"] = runs["arm"].str.partition("#")[0]
    runs["time"] *= np.where(runs["event"] == 1, 1, 1e6)
    times = runs.pivot(index="arm", columns="seed", values="time").loc[list(arms)].to_numpy()

    def draw(rng: np.random.Generator, seeds: int) -> Floats:
        chosen = rng.integers(times.shape[1], size=(1 if by_seed else len(arms), seeds))
        return np.take_along_axis(times, chosen, 1) * rng.lognormal(0, 0.01, (len(arms), seeds))

    return draw


def worlds() -> dict[str, World]:
    """Where a verdict is most often false: with no effect, or on the edge of "same timing"."""
    real = resampled("comparison", ["baseline", "linear_srip"])
    tuned = resampled("comparison_tuned", ["baseline", "srip"])
    means = real(np.random.default_rng(0), _POPULATION).mean(axis=1, keepdims=True)
    alike, tight = log_normal([1]).draw, log_normal([1], 0.1).draw
    return {
        "No effect": log_normal([1]),
        "No effect, 4 arms": log_normal([1] * 4),
        "No effect, 24 arms": log_normal([1] * 24),
        "On the edge": log_normal([1.25], 0.15),
        "On the edge, 24 arms": log_normal([1.25, 0.8] * 12, 0.15),
        "A mixture of 4 arms": log_normal([1, 1.25, 0.5, 0.8], 0.15),
        "Real baseline and LinearSRIP, no effect": with_ratios(real, [1]),
        "The same, on the edge": with_ratios(real, [1.25]),
        "The same, with equal means": with_ratios(lambda rng, n: 100 * real(rng, n) / means),
        "Real baseline and tuned SRIP, no effect": with_ratios(tuned, [1], tau=300),
        "One run in ten fails, and the rest are alike": with_ratios(failing(tight, [0, 0.1])),
        "One in ten fails, no effect": with_ratios(failing(alike, [0, 0.1]), [1]),
        "One in twenty fails, and the rest take 0.7": with_ratios(
            failing(log_normal([0.7]).draw, [0, 0.05])
        ),
        "Skewed, no effect": with_ratios(
            lambda rng, n: 99 * rng.weibull([[9], [0.5]], (2, n)), [1]
        ),
        "70% censored, no effect": log_normal([1], tau=81),
        "30% censored, on the edge": log_normal([1.25], 0.15, tau=122),
        "Evaluated every 50, no effect": log_normal([1], every=[50, 50]),
        "Evaluated every 1 and 15, no effect": log_normal([1], 0.1, every=[1, 15]),
    }


def with_effects() -> dict[str, World]:
    arms = ["baseline", "spectral_norm", "svb", "srip", "linear_srip"]
    baselines = resampled("comparison", ["baseline"] * 2)
    return {
        "0.5 times as long": log_normal([0.5]),
        "0.7 times as long": log_normal([0.7]),
        "The real baseline against 0.7 times it": with_ratios(baselines, [0.7]),
        "0.7, and one in twenty of either arm fails": World(
            failing(log_normal([0.7], 0.2).draw, [0.05, 0.05]), [0.7]
        ),
        "The same timing, within about 10%": log_normal([1], 0.1),
        "The comparison's 4 arms, by seed": with_ratios(
            resampled("comparison", arms, by_seed=True)
        ),
    }


def judged(arms: list[Values], looks: Looks) -> Standing:
    places = np.arange(MOST_SEEDS)
    pairs = {str(n): Pairs("0", own, arms[0], places) for n, own in enumerate(arms) if n}
    return standing_of(pairs, TIMES, looks)


def once(looks: Looks, arms: list[Values]) -> Iterator[Standing]:
    yield judged(arms, looks)


def adding_seeds(arms: list[Values]) -> Iterator[Standing]:
    """A user who doubles the seeds while any arm is undecided, and believes every report."""
    for stages in range(1, 5):
        yield (found := judged(arms, Looks(fixed=(10, 20, 40, 80)[:stages])))
        if all(one.verdict != UNDECIDED for one in found.decisions.values()):
            return


def unpaired(arms: list[Values], runs: int = 20) -> Iterator[Standing]:
    """The control's runs are of other seeds."""
    rows, columns = (grid.ravel() for grid in np.indices((runs, runs)))
    pairs = Pairs("0", arms[0], arms[0].at(runs + columns), weight=1 / runs)
    each = {str(n): replace(pairs, own=own.at(rows)) for n, own in enumerate(arms) if n}
    yield standing_of(each, TIMES, Looks(fixed=(1,)))


Design = Callable[[list[Values]], Iterator[Standing]]
DESIGNS: dict[str, Design] = {
    "10 seeds": partial(once, Looks(fixed=(10,))),
    "20 seeds": partial(once, Looks(fixed=(20,))),
    "40 seeds": partial(once, Looks(fixed=(40,))),
    "10, 20, 40, 80": adding_seeds,
    "Until decided": partial(once, Looks(most=(40,))),
    "20, unpaired": unpaired,
}


@dataclass(frozen=True)
class Rates:
    false: float
    """The share of studies with any false verdict."""
    true: float
    """The share of arms that end with a true one."""
    covered: float
    runs: float


def is_true(verdict: str, ratio: float) -> bool:
    low, high = SAME_TIMING
    return {"sooner": ratio < 1, "later": ratio > 1, "same timing": low < ratio < high}[verdict]


def rates(world: World, design: Design, studies: int, seed: int = 0) -> Rates:
    rng, rows = np.random.default_rng(seed), []
    for _ in range(studies):
        *earlier, last = design(world.simulate(rng))
        verdicts = [
            [
                None if one.verdict == UNDECIDED else is_true(one.verdict, ratio)
                for one, ratio in zip(found.decisions.values(), world.ratios, strict=True)
            ]
            for found in (*earlier, last)
        ]
        effects = zip(last.decisions.values(), world.ratios, strict=True)
        rows.append(
            (
                any(one is not None and not one for own in verdicts for one in own),
                np.mean([bool(one) for one in verdicts[-1]]),
                np.mean([not one.effect.excludes(ratio) for one, ratio in effects]),
                sum(last.seeds_of(arm) for arm in ("0", *last.decisions)),
            )
        )
    return Rates(*np.mean(rows, axis=0))


def main(studies: int, only: str) -> int:
    # Three standard errors, since about a hundred rates are checked.
    allowed, is_met = ALPHA + 3 * math.sqrt(ALPHA * (1 - ALPHA) / studies), True
    columns = f"{' | '.join(DESIGNS)} |"
    print(f"| False verdicts | {columns} Least coverage |\n{'|---' * (len(DESIGNS) + 2)}|")
    for place, (name, world) in enumerate(worlds().items()):
        if only in name:
            found = [rates(world, design, studies, place) for design in DESIGNS.values()]
            is_met &= all(one.false <= allowed for one in found)
            cells = " | ".join(f"{one.false:.1%}" for one in found)
            print(f"| {name} | {cells} | {min(one.covered for one in found):.1%} |", flush=True)
    paired = dict(list(DESIGNS.items())[:-1])
    print(f"\n| True verdicts (runs) | {' | '.join(paired)} |\n{'|---' * (len(paired) + 1)}|")
    for place, (name, world) in enumerate(with_effects().items()):
        if only in name:
            found = [rates(world, design, studies, place) for design in paired.values()]
            cells = " | ".join(f"{one.true:.0%} ({one.runs:.0f})" for one in found)
            print(f"| {name} | {cells} |", flush=True)
    return 0 if is_met else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Calibrate the rule for verdicts.")
    parser.add_argument("--studies", type=int, default=1000, help="simulated studies per case")
    parser.add_argument("--only", default="", help="run the cases whose name holds this text")
    sys.exit(main(**vars(parser.parse_args())))
