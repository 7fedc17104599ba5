"""A claim is a rule applied to each seed's runs. This module turns the readings into verdicts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from groksweep.analysis.report.blocks.document import Section, Table
from groksweep.analysis.report.coherence.runs import MOVE_RULE, ScoredRun

HOLDS, FAILS, UNKNOWN = "holds", "does not hold", "cannot tell"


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
    """By seed."""

    @property
    def tally(self) -> tuple[int, int]:
        """In how many seeds the claim holds, and in how many it does not."""
        said = [reading.holds for reading in self.readings.values()]
        return said.count(True), said.count(False)

    @property
    def outcome(self) -> str:
        """Decided if more than half of the seeds agree, and none says the opposite."""
        held, failed = self.tally
        if (held and failed) or 2 * (held + failed) <= len(self.readings):
            return UNKNOWN
        return HOLDS if held else FAILS

    def row(self) -> tuple[str, str, str, str]:
        if not self.readings:
            return self.claim, self.paper, "an arm has no scored run", self.outcome
        seed, first = next(iter(self.readings.items()))
        if len(self.readings) == 1:
            return self.claim, self.paper, first.numbers, self.outcome
        tally = "{} for, {} against, of {}".format(*self.tally, len(self.readings))
        return self.claim, self.paper, f"seed {seed}: {first.numbers}", f"{self.outcome} ({tally})"


def judge(rule: Rule, paper: str, *arms: Sequence[ScoredRun], about: str = "") -> Verdict:
    """Apply `rule` to every seed that all of `arms` have."""
    by_seed = [{run.seed: run for run in runs} for runs in arms]
    seeds = sorted(set.intersection(*map(set, by_seed)))
    readings = {seed: rule.check(*(runs[seed] for runs in by_seed)) for seed in seeds}
    return Verdict(f"{rule.name} ({about})" if about else rule.name, paper, rule, readings)


def add_verdicts(section: Section, name: str, subject: str, verdicts: Sequence[Verdict]) -> None:
    """Add the table of claims with its rules, their finding, and the numbers under `name`."""
    several = any(len(verdict.readings) > 1 for verdict in verdicts)
    section.blocks.append(
        Table(
            "The paper's claims",
            ("claim", "paper", "here", "verdict"),
            [verdict.row() for verdict in verdicts],
            "The paper states its claims in words; the rules below are ours. Three numbers in a "
            f"row are the overall, attention and MLP flows. {MOVE_RULE} "
            + (
                "A verdict needs more than half of the seeds, and none against it."
                if several
                else "Each verdict rests on one seed and one sample of N pairs. Another of either "
                "can turn a verdict that hangs on a point or two of GCS."
            ),
        )
    )
    section.note(f"{verdict.rule.name}: {verdict.rule.wording}" for verdict in verdicts)
    claims = {
        outcome: [verdict.claim for verdict in verdicts if verdict.outcome == outcome]
        for outcome in (HOLDS, FAILS, UNKNOWN)
    }
    failed = f" Not borne out: {'; '.join(claims[FAILS])}." * bool(claims[FAILS])
    undecided = f" The data cannot tell on {len(claims[UNKNOWN])}." * bool(claims[UNKNOWN])
    section.findings.append(
        f"{'The runs bear' if several else 'One seed bears'} out {len(claims[HOLDS])} of the "
        f"paper's {len(verdicts)} claims on {subject}.{undecided}{failed}"
    )
    section.numbers[name] = [
        {
            "claim": verdict.claim,
            "paper": verdict.paper,
            "verdict": verdict.outcome,
            "seeds": {seed: reading._asdict() for seed, reading in verdict.readings.items()},
        }
        for verdict in verdicts
    ]
