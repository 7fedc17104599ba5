"""Add seeds look by look, until each arm is sooner, later or the same, with one error for all."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from groksweep.analysis.inference.estimate import ALPHA, Estimate, Floats, mean
from groksweep.analysis.inference.sequential import SignFlips, nominal_errors, spent
from groksweep.analysis.survival.verdicts import (
    UNDECIDED,
    Verdict,
    is_informative,
    paired_ratio,
    verdict_on,
)


@dataclass(frozen=True)
class Pairs:
    """An arm beside the one that it is compared `against`: min(time, τ), seed by seed.

    A seed that says nothing has NaN. In the first `finished` seeds, both runs have ended.
    """

    against: str
    own: Floats
    theirs: Floats
    tau: float
    finished: int


@dataclass(frozen=True)
class Decision:
    """An arm at the look that stopped it. Its intervals hold over all of its looks.

    `p` is corrected for the arms and the looks.
    """

    against: str
    seeds: int
    verdict: Verdict
    time_ratio: Estimate | None
    rmst_difference: Estimate | None
    p: float


@dataclass(frozen=True)
class Standing:
    """`next_look` is the seeds that the open arms need now, or None once all have stopped."""

    looks: tuple[int, ...]
    against: dict[str, str]
    decisions: dict[str, Decision] = field(default_factory=dict)
    next_look: int | None = None

    def seeds_of(self, arm: str, *, ahead: int = 0) -> int:
        """How many it needs so far, or may need so many looks further on."""
        needs = [0]
        for name, other in self.against.items():
            if arm in (name, other) and name in self.decisions:
                needs.append(self.decisions[name].seeds)
            elif arm in (name, other) and self.next_look:
                needs.append(self.looks[self.looks.index(self.next_look) :][: ahead + 1][-1])
        return max(needs)


def standing_of(arms: Mapping[str, Pairs], looks: tuple[int, ...]) -> Standing:
    """Take every look that the finished runs allow. No later run changes what one has found."""
    against = {arm: pairs.against for arm, pairs in arms.items()}
    tests = {
        arm: SignFlips(np.nan_to_num(pairs.own - pairs.theirs), len(arms))
        for arm, pairs in arms.items()
    }
    decisions: dict[str, Decision] = {}
    for seeds in looks:
        if any(arms[arm].finished < seeds for arm in tests):
            return Standing(looks, against, decisions, seeds)
        needed = {arm: test.look(seeds) for arm, test in tests.items()}
        for arm in sorted(needed, key=needed.__getitem__):
            error = _share(len(arms), decisions) * spent(seeds, looks[-1])
            found = _judged(arms[arm], looks, seeds, len(arms), p=min(1.0, needed[arm] / error))
            if found.verdict != UNDECIDED or seeds == looks[-1]:
                decisions[arm] = found
                del tests[arm]
        for test in tests.values():
            test.spend(ALPHA * _share(len(arms), decisions) * spent(seeds, looks[-1]))
    return Standing(looks, against, decisions)


def _share(comparisons: int, decisions: Mapping[str, Decision]) -> float:
    """Of the error, for an open arm. As in Holm's method, an arm that differs passes its own on.

    It passes on only half: with the other half, it could have been called the same by mistake.
    """
    differing = sum(one.verdict in ("sooner", "later") for one in decisions.values())
    return (1 - differing / (2 * comparisons)) / (comparisons - differing)


def _judged(
    pairs: Pairs, looks: Sequence[int], seeds: int, comparisons: int, *, p: float
) -> Decision:
    is_usable = np.isfinite(pairs.own + pairs.theirs)[:seeds]
    own, theirs = pairs.own[:seeds][is_usable], pairs.theirs[:seeds][is_usable]
    if len(own) < 2:
        return Decision(pairs.against, seeds, UNDECIDED, None, None, p)
    error, of_all = (
        nominal_errors(looks, total)[looks.index(seeds)] for total in (ALPHA, ALPHA / comparisons)
    )
    ratio, widest = paired_ratio(own, theirs, error), paired_ratio(own, theirs, of_all)
    is_comparable = all(is_informative(one < pairs.tau) for one in (own, theirs))
    verdict = verdict_on(ratio, p=p, equivalence=widest if is_comparable else None)
    difference = mean(own - theirs, scale=float(theirs.max()), error=error)
    return Decision(pairs.against, seeds, verdict, ratio, difference, p)
