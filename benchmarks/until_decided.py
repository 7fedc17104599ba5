"""How often the rule of `--until-decided` errs, and what it saves, on simulated studies.

    python -m benchmarks.until_decided [--studies 1000] [--only TEXT]

Prints Markdown tables, and exits with 1 if a target is missed. Times are log-normal, share an
effect of their seed, and are rounded up to whole epochs and censored at τ.
"""

import argparse
import math
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import optimize, stats

from groksweep.analysis.inference.estimate import ALPHA, Floats
from groksweep.analysis.inference.sequential import looks_for
from groksweep.analysis.survival.contrasts import compare_times
from groksweep.analysis.survival.until_decided import Pairs, Standing, standing_of
from groksweep.analysis.survival.verdicts import SAME_TIMING, UNDECIDED

SEEDS = 40
PILOT = Path(__file__).parents[1] / "docs/results/comparison.csv"


@dataclass(frozen=True)
class World:
    """Of the log times. Arm 0 is the control."""

    means: Floats
    covariance: Floats
    tau: float

    def simulate(self, rng: np.random.Generator) -> Floats:
        """Return min(time, τ) by arm and seed."""
        logs = rng.multivariate_normal(self.means, self.covariance, SEEDS, method="cholesky")
        return np.minimum(np.ceil(np.exp(logs.T)), self.tau)

    @property
    def ratios(self) -> Floats:
        spreads = np.sqrt(np.diag(self.covariance))
        means = np.array([rmst(*arm, self.tau) for arm in zip(self.means, spreads, strict=True)])
        return (means[1:] / means[0]).round(6)


def rmst(mean: float, spread: float, tau: float) -> float:
    return 1 + float(stats.norm.sf(np.log(np.arange(1, tau)), mean, spread).sum())


def with_ratios(ratios: list[float], spread: float, censored: float, own: float = 0) -> World:
    """`censored` is that share of the control. The other arms may have a spread of their `own`."""
    tau, own = round(100 * math.exp(spread * stats.norm.isf(censored))), own or spread
    control = rmst(math.log(100), spread, tau)
    means = [
        optimize.brentq(lambda m, r=ratio: rmst(m, own, tau) - r * control, 0, 12)
        for ratio in ratios
    ]
    spreads = np.array([spread, *[own] * len(ratios)])
    covariance = np.outer(spreads, spreads) * (0.4 + 0.6 * np.eye(len(spreads)))
    return World(np.array([math.log(100), *means]), covariance, tau)


def like_the_comparison() -> tuple[World, list[str]]:
    runs = pd.read_csv(PILOT)
    logs = np.log(runs.pivot(index="seed", columns="arm", values="time")[runs["arm"].unique()])
    return World(logs.mean().to_numpy(), logs.cov().to_numpy(), 5000), list(logs.columns[1:])


def worlds() -> dict[str, World]:
    """A ratio on the edge of "same timing" is where that verdict is most often false."""
    found = {}
    for arms in (1, 4, 24):
        found[f"{arms}, no effect"] = with_ratios([1] * arms, 0.5, 0.25)
        found[f"{arms}, all on the edge"] = with_ratios(([1.25, 0.8] * arms)[:arms], 0.3, 0.05)
        if arms > 1:
            mixed = [1, 1.25, 0.5, 0.8] * (arms // 4)
            found[f"{arms}, a mixture"] = with_ratios(mixed, 0.4, 0.1)
        found[f"{arms}, equal means, half the spread"] = with_ratios([1] * arms, 0.5, 0.1, 0.25)
    return found


def decided(times: Floats, tau: float) -> Standing:
    arms = {str(n): Pairs("0", own, times[0], tau, SEEDS) for n, own in enumerate(times) if n}
    return standing_of(arms, looks_for(SEEDS, len(arms)))


def fixed(times: Floats, tau: float) -> list[str]:
    arm, seed = (index.ravel() for index in np.indices(times.shape))
    runs = pd.DataFrame({"arm": arm.astype(str), "seed": seed, "time": times.ravel()})
    contrasts = compare_times(runs.assign(event=runs["time"] < tau), control="0", tau=tau)
    return [contrast.verdict for contrast in contrasts.arms.values()]


def is_true(verdict: str, ratio: float) -> bool:
    low, high = SAME_TIMING
    return {"sooner": ratio < 1, "later": ratio > 1, "same timing": low < ratio < high}[verdict]


def errors(world: World, studies: int, rng: np.random.Generator) -> tuple[float, float]:
    """The share of studies with a false verdict, and that of intervals which cover the truth."""
    ratios, wrong, covered = world.ratios, 0, []
    for _ in range(studies):
        found = decided(world.simulate(rng), world.tau).decisions
        pairs = [(found[str(arm)], ratio) for arm, ratio in enumerate(ratios, start=1)]
        wrong += any(one.verdict != UNDECIDED and not is_true(one.verdict, r) for one, r in pairs)
        covered += [not one.time_ratio.excludes(ratio) for one, ratio in pairs]
    return wrong / studies, float(np.mean(covered))


def savings(world: World, studies: int, rng: np.random.Generator) -> tuple[float, Floats]:
    """The mean number of runs, and each arm's share of true verdicts: by the rule, and fixed."""
    ratios, runs, found = world.ratios, [], []
    for _ in range(studies):
        standing = decided(times := world.simulate(rng), world.tau)
        runs.append(sum(standing.seeds_of(str(arm)) for arm in range(len(times))))
        by_rule = [standing.decisions[str(arm)].verdict for arm in range(1, len(times))]
        found.append(
            [
                [v != UNDECIDED and is_true(v, r) for v, r in zip(verdicts, ratios, strict=True)]
                for verdicts in (by_rule, fixed(times, world.tau))
            ]
        )
    return float(np.mean(runs)), np.mean(found, axis=0)


def main(studies: int, only: str) -> int:
    allowed, is_met = ALPHA + 2 * math.sqrt(ALPHA * (1 - ALPHA) / studies), True
    print("| Comparisons | Studies with a false verdict | Intervals that cover |\n|---|---|---|")
    for place, (name, world) in enumerate(worlds().items()):
        if only in name:
            wrong, covered = errors(world, studies, np.random.default_rng(place))
            is_met &= wrong <= allowed
            print(f"| {name} | {wrong:.1%} | {covered:.1%} |", flush=True)
    world, names = like_the_comparison()
    runs, (ours, theirs) = savings(world, studies, np.random.default_rng(0))
    most = SEEDS * len(world.means)
    print(f"\n| | Runs | {' | '.join(names)} |\n{'|---' * (len(names) + 2)}|")
    for name, size, powers in ((f"{SEEDS} seeds", most, theirs), ("Until decided", runs, ours)):
        print(f"| {name} | {size:.0f} | {' | '.join(f'{one:.0%}' for one in powers)} |")
    return 0 if is_met and runs <= 0.7 * most and (theirs - ours).max() <= 0.1 else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Calibrate the rule of --until-decided.")
    parser.add_argument("--studies", type=int, default=1000, help="simulated studies per case")
    parser.add_argument("--only", default="", help="run the cases whose name holds this text")
    sys.exit(main(**vars(parser.parse_args())))
