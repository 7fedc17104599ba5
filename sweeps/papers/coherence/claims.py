"""A claim is a rule applied to each seed's runs. This module says in how many it holds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from scipy import stats

from groksweep.analysis.inference.estimate import Estimate
from groksweep.analysis.report.blocks.cells import Cell, Percent
from groksweep.analysis.report.blocks.document import Section, Table
from groksweep.analysis.words import count
from groksweep.sweeps.papers.coherence.runs import MOVE_RULE, ScoredRun

SEEN, NOT_SEEN, UNKNOWN = "seen in this seed", "not seen in this seed", "cannot tell"


class Reading(NamedTuple):
    holds: bool | None
    """None if these runs cannot decide it."""
    numbers: str
    """What was measured, or why nothing was."""


@dataclass(frozen=True)
class Rule:
    name: str
    wording: str
    check: Callable[..., Reading]
    """Takes one seed's run of each arm that the claim is about."""


@dataclass(frozen=True)
class Verdict:
    claim: str
    paper: str
    rule: Rule
    readings: dict[int, Reading]
    """What the rule found in each seed."""

    def seeds(self, holds: bool | None) -> list[int]:
        return [seed for seed, reading in self.readings.items() if reading.holds is holds]

    @property
    def share(self) -> Estimate | None:
        """Its share of the seeds that can tell, with an exact interval. One seed gives none."""
        held, failed = len(self.seeds(True)), len(self.seeds(False))
        if len(self.readings) < 2 or not held + failed:
            return None
        test = stats.binomtest(held, held + failed)
        return Estimate(test.statistic, *map(float, test.proportion_ci()))

    @property
    def outcome(self) -> str:
        held, failed, unknown = (len(self.seeds(holds)) for holds in (True, False, None))
        if not held + failed:
            return UNKNOWN
        if len(self.readings) == 1:
            return SEEN if held else NOT_SEEN
        others = f"; {unknown} cannot tell" if unknown else ""
        return f"holds in {held} of {count(held + failed, 'seed')}{others}"

    @property
    def evidence(self) -> str:
        """What was measured: of several seeds, in the first for the claim and the first against."""
        if len(self.readings) < 2:
            return next((one.numbers for one in self.readings.values()), "an arm has no scored run")
        shown = [*self.seeds(True)[:1], *self.seeds(False)[:1]] or self.seeds(None)[:1]
        return ". ".join(f"Seed {seed}: {self.readings[seed].numbers}" for seed in shown)


def judge(rule: Rule, paper: str, *arms: Sequence[ScoredRun], about: str = "") -> Verdict:
    """Apply `rule` to every seed that all of `arms` have."""
    by_seed = [{run.seed: run for run in runs} for runs in arms]
    seeds = sorted(set.intersection(*map(set, by_seed)))
    found = {seed: rule.check(*(runs[seed] for runs in by_seed)) for seed in seeds}
    readings = {  # a rule may answer with NumPy's bool
        seed: Reading(None if holds is None else bool(holds), numbers)
        for seed, (holds, numbers) in found.items()
    }
    return Verdict(f"{rule.name} ({about})" if about else rule.name, paper, rule, readings)


def add_verdicts(section: Section, name: str, subject: str, verdicts: Sequence[Verdict]) -> None:
    """Add the table of claims with its rules, their finding, and the numbers under `name`."""
    several = any(len(verdict.readings) > 1 for verdict in verdicts)
    header = ["claim", "paper", "here", "verdict"]
    rows: list[list[Cell]] = [[one.claim, one.paper, one.evidence, one.outcome] for one in verdicts]
    if several:
        header.append("share of seeds")
        rows = [[*row, Percent(one.share)] for row, one in zip(rows, verdicts, strict=True)]
    section.blocks.append(
        Table(
            "The paper's claims",
            header,
            rows,
            "The paper states its claims in words; the rules below are ours. Three numbers in a "
            f"row are the overall, attention and MLP flows. {MOVE_RULE} "
            + (
                "Shown are the first seed for a claim and the first against it. A share has its "
                "exact 95% interval."
                if several
                else "This describes one seed and one sample of N pairs, and is no verdict on the "
                "claims. Add seeds with --seeds."
            ),
        )
    )
    section.note(f"{verdict.rule.name}: {verdict.rule.wording}" for verdict in verdicts)
    section.findings.append(_finding(subject, verdicts, several=several))
    section.numbers[name] = [
        {
            "claim": verdict.claim,
            "paper": verdict.paper,
            "verdict": verdict.outcome,
            "share": verdict.share,
            "seeds": {seed: reading._asdict() for seed, reading in verdict.readings.items()},
        }
        for verdict in verdicts
    ]


def _finding(subject: str, verdicts: Sequence[Verdict], *, several: bool) -> str:
    told = [one for one in verdicts if one.outcome != UNKNOWN]
    always = [one for one in told if not one.seeds(False)]
    never = "; ".join(one.claim for one in told if not one.seeds(True))
    some = "; ".join(
        f"{one.claim}, {len(one.seeds(True))} of {len(one.seeds(True) + one.seeds(False))}"
        for one in told
        if one.seeds(True) and one.seeds(False)
    )
    claims = f"{len(always)} of the paper's {len(verdicts)} claims on {subject}"
    unknown = (
        f" The data cannot tell on {len(verdicts) - len(told)}."
        if len(told) < len(verdicts)
        else ""
    )
    if not several:
        return f"This one seed shows {claims}.{unknown}" + (f" Not seen: {never}." if never else "")
    return (
        f"Every seed that can tell shows {claims}.{unknown}"
        + (f" Only some seeds show: {some}." if some else "")
        + (f" No seed shows: {never}." if never else "")
    )
