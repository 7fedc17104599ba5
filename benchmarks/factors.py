"""How often the intervals of a grid's analysis hold, on simulated studies whose truth is known.

    python -m benchmarks.factors [--studies 1000]

Prints Markdown tables, and exits with 1 if an interval covers less than 93% of the time. A grid is
four weight decays, each twice the last, by two widths, with w = ±½ and d = ln(decay), centred:

    ln T = −0.75·d + 0.4·w + 0.2·d·w + 0.3·u + 0.25·e

u is drawn once for a seed and e for each run. The horizon censors the stated share of the runs.
A run of a threshold's study groks if its level, of six, is above a tolerance with a known median.

It last gave these coverages, whose simulation error is 0.7 points. For effects, each is the lowest
of an exponent, a contrast and their interaction, among the studies that get an interval.

    Of         World                                          5 seeds  20 seeds
    Effects    Nothing censored                                 94.4%     94.0%
               Half censored                                    95.1%     96.4%
               Half censored, skewed times                      96.4%     95.2%
               Half censored, seeds differ in their exponent    94.6%     94.4%
               Half censored, one run in ten is stuck           96.6%     96.8%
    Threshold  Independent runs                                 99.9%     96.6%
               Each seed has its own                            99.0%     98.7%
               A sharp edge                                      100%     99.7%
               Skewed, and one run in ten is stuck              99.6%     97.9%

The intervals of effects are widened with the share of censored runs, by a tenth at one half. That
amount was set by this simulation. With half censored, up to 14% of the studies on 5 seeds have an
interval withheld, and 2% on 20. On 5 seeds, up to a third of the thresholds are open on one side.
A true power law is rejected in up to 5.2% of the studies. Of ten measures that foretell nothing,
`predictors` names one in 4.3% of the studies on 5 seeds.
"""

import sys
import time
from collections.abc import Callable, Iterator
from itertools import product

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.options import parser_for
from groksweep.analysis.errors import DataError
from groksweep.analysis.factors.model import fit_grid
from groksweep.analysis.factors.outcomes import Outcome
from groksweep.analysis.factors.predictors import ranked
from groksweep.analysis.factors.threshold import half_way
from groksweep.analysis.inference.estimate import ALPHA, Estimate

TARGET = 0.93
SEEDS = (5, 20)
NEVER = "one run in ten never groks"
GRID = pd.DataFrame(product([0.25, 0.5, 1.0, 2.0], [64.0, 128.0]), columns=["decay", "width"])
TRUTH = {"exponent": -0.75 * np.log(2), "width": 0.4, "interaction": 0.2 * np.log(2)}
LEVELS = np.linspace(0.2, 0.45, 6)
Scores = dict[str, float]


def grid_study(world: str, seeds: int, rng: np.random.Generator) -> pd.DataFrame:
    """The runs before any censoring."""
    d = np.log(GRID["decay"].to_numpy() / 0.5**0.5)
    w = (GRID["width"].to_numpy() == 128) - 0.5
    u, slope = rng.normal(size=(2, seeds, 1))
    e = rng.normal(size=(seeds, len(GRID)))
    if world == "skewed":  # a long tail of slow runs, with the same spread
        e = rng.gumbel(size=e.shape) / 1.283
    y = -0.75 * d + 0.4 * w + 0.2 * d * w + 0.3 * u + 0.25 * e
    if world == "seeds differ in their exponent":
        y += 0.2 * slope * d
    if world == NEVER:
        y[rng.random(y.shape) < 0.1] = 99
    seed, arm = np.indices(y.shape)
    return pd.DataFrame({"arm": arm.ravel(), "seed": seed.ravel(), "y": y.ravel()})


def effects(world: str, censored: float, seeds: int) -> Callable[[np.random.Generator], Scores]:
    large = grid_study(world, 20_000, np.random.default_rng(0))
    horizon = large["y"].quantile(1 - censored) if censored else np.inf

    def score(rng: np.random.Generator) -> Scores:
        runs = grid_study(world, seeds, rng)
        value, side = np.exp(runs["y"].clip(upper=horizon)), 1 * (runs["y"] > horizon)
        model = fit_grid(GRID, Outcome("time", runs.assign(value=value, side=side), "epoch"), "")
        found = [*model.effects.values(), *model.interactions.values()]
        if model.left_out:  # a width at which every run is censored
            found = [None] * len(TRUTH)
        scores = {name: covers(one, TRUTH[name]) for name, one in zip(TRUTH, found, strict=True)}
        withheld = bool(model.withheld or model.left_out)
        return scores | {
            "(withheld)": withheld,
            "(said not to fit)": bool(model.misfits),
            "(stuck runs)": model.never > 0,
        }

    return score


def thresholds(world: str, seeds: int) -> Callable[[np.random.Generator], Scores]:
    def score(rng: np.random.Generator) -> Scores:
        truth = rng.uniform(0.29, 0.36)
        shared = {"independent runs": 0.0, "each seed has its own threshold": 1.0}.get(world, 0.5)
        z = shared**0.5 * rng.normal(size=(seeds, 1))
        z = z + (1 - shared) ** 0.5 * rng.normal(size=(seeds, len(LEVELS)))
        tolerance = truth + (0.005 if world == "a sharp edge" else 0.04) * z
        if world == "skewed, and one run in ten never groks":
            tolerance = truth + 0.06 * np.expm1(0.6 * z) + (z > stats.norm.isf(0.1))
        seed, place = np.indices(z.shape)
        event = 1 * (tolerance < LEVELS)
        runs = {"level": LEVELS[place.ravel()], "seed": seed.ravel(), "event": event.ravel()}
        try:
            found = half_way(pd.DataFrame(runs))
        except DataError:
            return {"threshold": np.nan, "(withheld)": 1, "(open on a side)": 0}
        is_open = np.isinf([found.low, found.high]).any()
        return {"threshold": covers(found, truth), "(withheld)": 0, "(open on a side)": is_open}

    return score


def predictors(seeds: int) -> Callable[[np.random.Generator], Scores]:
    """Ten measures that go by the arm and the seed, and foretell nothing within arms."""

    def score(rng: np.random.Generator) -> Scores:
        runs = grid_study("normal", seeds, rng)
        runs = runs.assign(time=runs["y"].clip(upper=0), event=1 * (runs["y"] <= 0))
        by_seed = rng.normal(size=(seeds, 10))[runs["seed"]]
        measures = runs[["arm"]].to_numpy() + by_seed + 0.5 * rng.normal(size=by_seed.shape)
        return {"none is named": ranked(runs, pd.DataFrame(measures))["p"].min() > ALPHA}

    return score


def covers(estimate: Estimate | None, truth: float) -> float:
    """NaN if it is withheld."""
    return np.nan if estimate is None or estimate.low is None else not estimate.excludes(truth)


def cases() -> Iterator[tuple[str, int, Callable[[np.random.Generator], Scores]]]:
    worlds = ("normal", "skewed", "seeds differ in their exponent", NEVER)
    censoring = [("normal", 0.0), *product(worlds, [0.5]), (NEVER, 0.15)]
    for (world, censored), seeds in product(censoring, SEEDS):
        yield f"{world}, {censored:.0%} censored", seeds, effects(world, censored, seeds)
    curves = (
        "independent runs",
        "each seed has its own threshold",
        "a sharp edge",
        "skewed, and one run in ten never groks",
    )
    for world, seeds in product(curves, SEEDS):
        yield world, seeds, thresholds(world, seeds)
    for seeds in SEEDS:
        yield "ten idle measures", seeds, predictors(seeds)


def measure(score: Callable[[np.random.Generator], Scores], studies: int, seed: int) -> pd.Series:
    """A column in brackets has no target. The others count the studies that have an interval."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame([score(rng) for _ in range(studies)], dtype=float).mean()


def main() -> int:
    parser = parser_for(__doc__)
    parser.add_argument("--studies", type=int, default=1_000, help="simulated studies per case")
    parser.add_argument("--only", default="", help="run the cases whose name holds this text")
    options = parser.parse_args()
    studies = 1 if options.tiny else options.studies
    started, lowest, header = time.process_time(), 1.0, [""]
    for place, (name, seeds, score) in enumerate(cases()):
        if options.only not in name:
            continue
        rates = measure(score, studies, place)
        lowest = min(lowest, rates.filter(regex="^[^(]").min())
        if list(rates.index) != header:
            header = list(rates.index)
            print(f"\n| World | Seeds | {' | '.join(header)} |\n{'|---' * (len(header) + 2)}|")
        print(f"| {name} | {seeds} | {' | '.join(f'{rate:.1%}' for rate in rates)} |", flush=True)
    print(
        f"\nThe lowest coverage is {lowest:.1%}, in {time.process_time() - started:.0f} s of CPU."
    )
    return 0 if options.tiny or lowest >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
