"""How often the mediation estimators are right, on simulated studies whose truth is known.

    python benchmarks/calibration.py [--studies 400] [--only TEXT]

Prints Markdown tables, and exits with 1 if a target is missed. With M = log₁₀ κ at the landmark,
u ~ N(0, 1) per seed and e ~ N(0, 1) per run, every case draws

    M = 2 + shift[arm] + 0.3·shared·u + spread[arm]·e₁
    P(ever groks) = expit(odds[arm] − 1.5·effect·(M − 2) − 1.5·shared·u)
    log T = log median + delay[arm] + 0.8·effect·(M − 2) + 0.3·u + 0.4·e₂

Grokking lowers κ, so the final value that the paper uses is M − 0.5·[grokked] + 0.1·e₃.

It takes about five minutes on one core, and last gave the figures below, by arms × seeds. A rate
near 95% or 5% has a simulation error of 1.1 points. The all-or-nothing case imitates a real sweep:
nine arms never grok, and M ranges from about 0 to 6 between arms, but by 0.1 or less within them.

Where κ has an effect: the true and the mean estimated indirect effect in epochs; how often the
intervals cover it, the direct effect and the mediated share; how often the share's is unbounded;
the power; and the coverage of the paper's estimator, which is Sobel's interval on the final κ.

                            True     Mean  Covers  Direct  Share  Unbounded  Power   Paper
    2 × 60               -1052.4  -1133.5   93.8%   95.8%  95.2%       0.5%  50.5%    1.0%
    2 × 20               -1052.4  -1071.6   96.8%   97.0%  98.0%      29.8%  11.0%   38.2%
    2 × 5                -1052.4   -975.3   92.5%   91.0%  94.5%      83.8%   1.5%   94.0%
    25 × 5                -993.9  -1084.3   95.8%   93.8%  98.2%      77.8%  19.2%   74.2%
    25 × 5, all or none     -6.1    -11.3   97.2%   96.2%  98.2%      92.0%   1.5%  100.0%

Where κ has none: how often mediation is found overall and by arm, and how often the paper's
estimator finds it with the final κ and with the landmark's.

                                       Overall  By arm  Paper, final  Paper, landmark
    25 × 5, plain                         1.2%    0.4%         84.0%             2.0%
    25 × 5, shared seed effect            0.8%    0.1%         69.5%            52.2%
    25 × 5, strength moves κ and time     1.0%    0.2%         95.2%            69.5%
    2 × 60, plain                         2.2%    2.2%        100.0%             4.0%
    2 × 60, shared seed effect            2.5%    2.5%        100.0%            99.5%
    25 × 5, all-or-nothing arms           1.0%    0.3%          0.0%             0.0%

At 2 × 60 and 25 × 5, the mean estimate overstates the indirect effect by 8 to 9%. In the
all-or-nothing case it is 5 epochs too far from 0, on a horizon of 300. One arm there groks half of
the time, with a κ far from the control's, and is marked as an extrapolation.
"""

import argparse
import sys
import time
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import expit

from groksweep.analysis.errors import DataError
from groksweep.analysis.inference.estimate import ALPHA, Estimate, Floats
from groksweep.analysis.mediation.baron_kenny import baron_kenny
from groksweep.analysis.mediation.landmark import landmark_mediation


@dataclass(frozen=True)
class World:
    """The parameters above. Arrays have one entry per arm, and arm 0 is the control."""

    seeds: int
    shift: Floats
    odds: Floats
    delay: Floats
    spread: Floats
    effect: float = 1.0
    shared: float = 0.0
    median: float = 1500.0
    tau: float = 5000.0

    def simulate(self, rng: np.random.Generator) -> pd.DataFrame:
        """Draw one study, as a table of runs."""
        u = rng.normal(size=(self.seeds, 1))
        e1, e2, e3 = rng.normal(size=(3, self.seeds, len(self.shift)))
        kappa = 2 + self.shift + 0.3 * self.shared * u + self.spread * e1
        chance, when = self._outcome(kappa, u, e2)
        grokked = (rng.random(kappa.shape) < chance) & (when <= self.tau)
        seed, arm = np.indices(kappa.shape)
        columns = {
            "arm": arm.astype(str),
            "seed": seed,
            "time": np.where(grokked, when, self.tau),
            "event": grokked.astype(float),
            "landmark_kappa": kappa,
            "final_kappa": kappa - 0.5 * grokked + 0.1 * e3,
        }
        return pd.DataFrame({name: values.ravel() for name, values in columns.items()})

    def truth(self) -> tuple[Floats, Floats]:
        """Return each treated arm's indirect and direct effect, by Gauss–Hermite quadrature."""
        nodes, weights = np.polynomial.hermite_e.hermegauss(40)
        u, e1, e2 = (grid[..., None] for grid in np.meshgrid(nodes, nodes, nodes))
        weight = np.einsum("i,j,k->ijk", weights, weights, weights) / weights.sum() ** 3

        def rmst(shift: Floats, spread: Floats) -> Floats:
            chance, when = self._outcome(2 + shift + 0.3 * self.shared * u + spread * e1, u, e2)
            times = self.tau + chance * (np.minimum(when, self.tau) - self.tau)
            return np.asarray(np.tensordot(weight, times, axes=3))

        own, with_control_kappa = (
            rmst(self.shift, self.spread),
            rmst(self.shift[:1], self.spread[:1]),
        )
        return (own - with_control_kappa)[1:], with_control_kappa[1:] - own[0]

    def _outcome(self, kappa: Floats, u: Floats, e2: Floats) -> tuple[Floats, Floats]:
        excess = self.effect * (kappa - 2)
        log_factor = self.delay + 0.8 * excess + 0.3 * u + 0.4 * e2
        chance = expit(self.odds - 1.5 * excess - 1.5 * self.shared * u)
        return chance, self.median * np.exp(log_factor)


def graded(doses: Floats, seeds: int) -> World:
    """Treat each arm with a dose; a dose of 1 is the example with a known answer."""
    x = np.concatenate([[0.0], doses])
    return World(seeds, shift=-0.6 * x, odds=0.4 * x, delay=-0.2 * x, spread=np.full(len(x), 0.3))


def two_arms(seeds: int) -> World:
    """The example with a known answer: indirect effect −1052 epochs, direct effect −482."""
    return graded(np.ones(1), seeds)


def full_design() -> World:
    """A control and six methods at four strengths, with five seeds."""
    return graded(np.tile([0.4, 0.8, 1.2, 1.6], 6), seeds=5)


def all_or_nothing() -> World:
    """Like a real sweep: strong settings never grok, and κ differs far more between arms."""
    shift = np.array([0, *[-1, -2, -2.2, -2.2], *[0.1, 1, 3, 3.8] * 2, *[0, 0.05, 0.1, 0.2] * 3])
    groks = np.array([1, *[1, 1, 0, 0], *[1, 0, 0, 0] * 2, *[1, 1, 1, 0] * 3])
    odds = np.where(groks, 20.0, -20.0)
    odds[[3, 16]] = 0
    spread = np.where(shift <= -2, 0.005, 0.1)
    return World(5, shift, odds, np.zeros(25), spread, effect=0.25, median=80, tau=300)


def null_worlds(world: World, size: str) -> dict[str, World]:
    """Three ways for κ to have no effect."""
    treated = np.asarray(world.shift != 0, dtype=np.float64)
    plain = replace(world, effect=0, odds=0.4 * treated, delay=-0.2 * treated)
    worlds = {
        f"{size}, plain": plain,
        f"{size}, shared seed effect": replace(plain, shared=1),
    }
    if treated.sum() > 1:
        strength = replace(world, effect=0, odds=-3 * world.shift - 1, delay=1.5 * world.shift)
        worlds[f"{size}, strength moves κ and time"] = strength
    return worlds


@dataclass(frozen=True)
class Case:
    """A world, and the range in which its headline figure should lie."""

    name: str
    world: World
    target: tuple[float, float] | None = None


def cases() -> list[Case]:
    """List the cases. A case's position seeds its simulation."""
    real = all_or_nothing()
    nulls = null_worlds(full_design(), "25 × 5") | null_worlds(two_arms(60), "2 × 60")
    nulls["25 × 5, all-or-nothing arms"] = replace(real, effect=0)
    return [
        Case("2 × 60, the known answer", two_arms(60), (0.92, 0.98)),
        Case("2 × 20", two_arms(20)),
        Case("2 × 5", two_arms(5)),
        Case("25 × 5", full_design(), (0.90, 1.0)),
        Case("25 × 5, all-or-nothing arms", real, (0.90, 1.0)),
        *(Case(name, world, (0.0, 0.08)) for name, world in nulls.items()),
    ]


def covers(estimate: Estimate, truth: float) -> bool:
    """An estimate without an interval counts as a miss."""
    return estimate.low is not None and not estimate.excludes(truth)


def score(runs: pd.DataFrame, tau: float, indirect: Floats, direct: Floats) -> dict[str, float]:
    """Analyze one study both ways. A refused study neither covers the truth nor finds anything."""
    scores = {}
    for moment in ("final", "landmark"):
        try:
            paper = baron_kenny(runs, mediator=f"{moment}_kappa", control="0", resamples=0).sobel
        except DataError:
            continue
        scores[f"{moment} covers"] = float(covers(paper, indirect.mean()))
        scores[f"{moment} finds"] = float(paper.p is not None and paper.p < ALPHA)
    try:
        ours = landmark_mediation(runs, mediator="landmark_kappa", control="0", landmark=0, tau=tau)
    except DataError:
        return scores | {"refused": 1.0}
    by_arm = [effects.indirect for effects in ours.arms.values()]
    split = [int(arm) - 1 for arm in ours.arms]  # the estimand leaves out arms that never grok
    indirect, direct = indirect[split], direct[split]
    share, true_share = ours.overall.proportion_mediated, indirect.sum() / (indirect + direct).sum()
    return scores | {
        "truth": indirect.mean(),
        "estimate": ours.overall.indirect.value,
        "covers": covers(ours.overall.indirect, indirect.mean()),
        "direct covers": covers(ours.overall.direct, direct.mean()),
        "arms cover": float(np.mean(list(map(covers, by_arm, indirect)))),
        "share covers": share is not None and covers(share, true_share),
        "share is open": share is not None and share.low == -np.inf,
        "finds": ours.overall.indirect.excludes(0),
        "arms find": float(np.mean([estimate.excludes(0) for estimate in by_arm])),
    }


EFFECT_COLUMNS = {
    "covers": "Covers",
    "arms cover": "Covers, by arm",
    "direct covers": "Covers direct effect",
    "share covers": "Covers share",
    "share is open": "Share unbounded",
    "finds": "Power",
    "refused": "Refused",
    "final covers": "Paper covers",
    "final finds": "Paper's power",
}
NULL_COLUMNS = {
    "finds": "False positives",
    "arms find": "By arm",
    "refused": "Refused",
    "final finds": "Paper, final κ",
    "landmark finds": "Paper, landmark κ",
}


def measure(case: Case, studies: int, rng: np.random.Generator) -> tuple[dict[str, str], bool]:
    """Return the case's row of the table, and whether it meets its target."""
    world = case.world
    indirect, direct = world.truth()
    scores = pd.DataFrame(
        score(world.simulate(rng), world.tau, indirect, direct) for _ in range(studies)
    )
    columns = EFFECT_COLUMNS if world.effect else NULL_COLUMNS
    rates = scores.reindex(columns=list(columns)).astype(float).fillna(0).mean()
    row = {"Arms × seeds": case.name}
    if world.effect:
        row["True indirect"] = f"{scores['truth'].mean():.1f}"
        row["Mean estimate"] = f"{scores['estimate'].mean():.1f}"
    row |= {title: f"{rates[key]:.1%}" for key, title in columns.items()}
    if case.target is None:
        return row | {"Target": ""}, True
    low, high = case.target
    met = bool(low <= rates.iloc[0] <= high)
    return row | {"Target": f"{low * 100:.0f}–{high:.0%}, {'met' if met else '**missed**'}"}, met


def main() -> int:
    """Run the cases and print a table row as each one ends."""
    parser = argparse.ArgumentParser(description="Calibrate the mediation estimators.")
    parser.add_argument("--studies", type=int, default=400, help="simulated studies per case")
    parser.add_argument("--only", default="", help="run the cases whose name holds this text")
    options = parser.parse_args()
    started, all_met = time.process_time(), True
    header: list[str] = []
    for position, case in enumerate(cases()):
        if options.only not in case.name:
            continue
        row, met = measure(case, options.studies, np.random.default_rng(position))
        all_met &= met
        if list(row) != header:
            header = list(row)
            print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
        print(f"| {' | '.join(row.values())} |", flush=True)
    print(f"\n{options.studies} studies per case, {time.process_time() - started:.0f} s of CPU.")
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
