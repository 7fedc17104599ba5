"""The one rule for verdicts: an arm is lower, higher or the same, by the order within each seed.

It serves times and any other number, at one look or many, with one error for all arms and looks.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Final, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from groksweep.analysis.inference.design import Look, Looks
from groksweep.analysis.inference.estimate import ALPHA, Estimate, Floats, Integers
from groksweep.analysis.inference.signs import DECISIVE_P, one_sided_p, outliers_allowed, tail
from groksweep.trainables.record.questions import Question

SAME_TIMING = (0.8, 1.25)
UNDECIDED: Final = "not enough evidence"

Bound = Literal["at least", "at most"]


@dataclass(frozen=True)
class Scale:
    """What is compared, with its words for the verdicts."""

    lower: str = "lower"
    higher: str = "higher"
    same: str = "same"
    margin: float | None = None
    """Arms are the same if in most seeds neither exceeds the other by this share."""
    is_ratio: bool = False
    """Whether effects are ratios, or else differences."""


TIMES = Scale("sooner", "later", "same timing", SAME_TIMING[1] - 1, is_ratio=True)


def scale_of(question: Question, *, is_ratio: bool = False) -> Scale:
    return Scale(margin=question.margin, is_ratio=is_ratio)


class Values(NamedTuple):
    """Each run's number as it was recorded, between the least and the most that it can truly be."""

    least: Floats
    recorded: Floats
    most: Floats

    def at(self, chosen: slice | Integers) -> "Values":
        return Values(*(values[chosen] for values in self))


@dataclass(frozen=True, eq=False)
class Pairs:
    """An arm's runs beside those that it is compared `against`.

    Without shared seeds, every run meets every other, and a pair counts as only `weight` of a
    seed. That is the mean count over all ways to pair them, which varies less than any one.
    """

    against: str
    own: Values
    theirs: Values
    places: Integers | None = None
    """Of each pair's seed among the study's, in rising order. None if they share no seeds."""
    weight: float = 1
    finished: float = math.inf
    """In so many of the first seeds, both runs have ended."""
    copies: int = 0
    """So many of the first pairs are all the same two runs."""
    are_twins: bool = False
    """Whether in every pair, both are the very same run."""

    def size_at(self, look: Look) -> int:
        if self.places is None:
            return len(self.own.recorded)
        size = int(self.places.searchsorted(look.seeds))
        return min(size, 1) if size <= self.copies else size

    def counts(self, marks: NDArray[np.bool_], looks: Sequence[Look]) -> list[float]:
        """How many seeds have the mark, by each look."""
        return [int(marks[: self.size_at(look)].sum()) * self.weight for look in looks]

    @cached_property
    def is_lower(self) -> NDArray[np.bool_]:
        return self.own.most < self.theirs.least

    @cached_property
    def is_higher(self) -> NDArray[np.bool_]:
        return self.own.least > self.theirs.most


@dataclass(frozen=True)
class SignTest:
    """In how many seeds the arm was `lower`, and `higher`. The others are ties, and do not count.

    `p` is the plain two-sided test's, and `smallest_p` the least that so many seeds could give.
    `holm_p` allows for the other arms and the looks, and decides at `DECISIVE_P`.
    """

    lower: float
    higher: float
    p: float
    holm_p: float
    smallest_p: float
    exact: bool


@dataclass(frozen=True)
class Contrast:
    """An arm `against` another, at the look that decided it, which had so many `seeds`.

    `pairs` counts the seeds that it rests on, and is 0 if the runs are not paired. `effect` is the
    median of their ratios or differences, whose limits are 0 or infinite where the data leave them
    open. It is only a `bound` if censoring hides the median itself. `leaning` is the side on which
    its interval lies. `spread` is that of the log ratios, which a power calculation needs.
    """

    against: str
    seeds: int
    pairs: int
    verdict: str
    p: float
    permutation: SignTest
    effect: Estimate
    bound: Bound | None
    leaning: str | None
    spread: float | None
    is_one_run: bool
    """All seeds of each arm are one run, so they count once."""
    is_same_run: bool
    """In every seed, the two arms are the very same run."""


@dataclass(frozen=True)
class Standing:
    """`next_look` is the seeds that the open arms need now, or None once all have stopped."""

    looks: tuple[int, ...]
    against: dict[str, str]
    decisions: dict[str, Contrast] = field(default_factory=dict)
    next_look: int | None = None
    kept: dict[str, int] = field(default_factory=dict)
    """By arm: so many seeds are shown even if no look needs them."""

    def seeds_of(self, arm: str, *, ahead: int = 0) -> int:
        """How many it needs so far, or may need so many looks further on."""
        needs = [self.kept.get(arm, 0)]
        for name, other in self.against.items():
            if arm in (name, other) and name in self.decisions:
                needs.append(self.decisions[name].seeds)
            elif arm in (name, other) and self.next_look:
                needs.append(self.looks[self.looks.index(self.next_look) :][: ahead + 1][-1])
        return max(needs)


def standing_of(arms: Mapping[str, Pairs], scale: Scale, looks: Looks) -> Standing:
    """Take every look that the finished runs allow. No later run changes what one has found."""
    each = list(looks)
    first = max(len(looks.fixed) - 1, 0)  # an earlier fixed stage has spent error, and stops no arm
    decisions: dict[str, Contrast] = {}
    next_look = None
    for last in range(first, len(each)):
        taken, seeds = each[: last + 1], each[last].seeds
        waiting = {arm: pairs for arm, pairs in arms.items() if arm not in decisions}
        if looks.most and any(pairs.finished < seeds for pairs in waiting.values()):
            next_look = seeds
            break
        strength = {
            arm: sign_test(one, taken, 1 / len(arms)).holm_p for arm, one in waiting.items()
        }
        largest_p = 0.0
        for arm in sorted(waiting, key=strength.__getitem__):
            pairs, verdicts = arms[arm], [one.verdict for one in decisions.values()]
            differing = verdicts.count(scale.lower) + verdicts.count(scale.higher)
            test = sign_test(pairs, taken, _share(len(arms), differing))
            largest_p = max(largest_p, test.holm_p)  # it has its share only thanks to those before
            test = replace(test, holm_p=largest_p)
            verdict = _verdict(pairs, scale, taken, test, len(arms))
            is_one_run = pairs.copies >= seeds
            if verdict != UNDECIDED or last == len(each) - 1 or is_one_run:
                decisions[arm] = _contrast(pairs, scale, taken, test, verdict)
    return Standing(
        tuple(look.seeds for look in each[first:]),
        {arm: pairs.against for arm, pairs in arms.items()},
        {arm: decisions[arm] for arm in arms if arm in decisions},
        next_look,
    )


def _share(comparisons: int, differing: int) -> float:
    """Of the error, for an open arm. As in Holm's method, an arm that differs passes its own on.

    It passes on only half: with the other half, it could have been called the same by mistake.
    """
    return (1 - differing / (2 * comparisons)) / (comparisons - differing)


def sign_test(pairs: Pairs, looks: Sequence[Look], share: float) -> SignTest:
    """At the last of the `looks`, for a comparison that has this `share` of the error."""
    lower, higher = (pairs.counts(marks, looks) for marks in (pairs.is_lower, pairs.is_higher))
    trials = [below + above for below, above in zip(lower, higher, strict=True)]
    wins, seeds = max(lower[-1], higher[-1]), pairs.size_at(looks[-1]) * pairs.weight
    corrected = 2 * one_sided_p(wins, trials, looks, share * ALPHA / 2) / share
    return SignTest(
        lower=lower[-1],
        higher=higher[-1],
        p=min(1.0, 2 * tail(wins, trials[-1])),
        holm_p=min(1.0, corrected),
        smallest_p=min(1.0, 2 * tail(seeds, seeds)),
        exact=pairs.places is not None,
    )


def _verdict(
    pairs: Pairs, scale: Scale, looks: Sequence[Look], test: SignTest, comparisons: int
) -> str:
    if scale.margin is not None:
        trials = [pairs.size_at(look) * pairs.weight for look in looks]
        sides = (pairs.own, pairs.theirs), (pairs.theirs, pairs.own)
        wins = min(pairs.counts(_is_within(*side, scale.margin), looks)[-1] for side in sides)
        p = one_sided_p(wins, trials, looks, ALPHA / comparisons / 2)
        if 2 * p * comparisons <= DECISIVE_P:
            return scale.same
    if test.holm_p > DECISIVE_P:
        return UNDECIDED
    return scale.lower if test.lower > test.higher else scale.higher


def _is_within(one: Values, other: Values, margin: float) -> NDArray[np.bool_]:
    """Whether `one` is known not to exceed `other` by the margin. Two censored runs never are."""
    with np.errstate(invalid="ignore"):
        excess = one.most - other.least
    room = margin * np.where(np.isfinite(other.least), np.abs(other.least), 0)
    return np.asarray((excess < room) | (excess <= 0))


def _contrast(
    pairs: Pairs, scale: Scale, looks: Sequence[Look], test: SignTest, verdict: str
) -> Contrast:
    size = pairs.size_at(looks[-1])
    own, theirs = pairs.own.at(slice(size)), pairs.theirs.at(slice(size))
    none, floor = (1.0, 0.0) if scale.is_ratio else (0.0, -math.inf)

    def gaps(first: Floats, second: Floats, unknown: float) -> Floats:
        with np.errstate(all="ignore"):
            found = first.clip(0) / second.clip(0) if scale.is_ratio else first - second
        return np.where(np.isnan(found), unknown, found)

    trials = [pairs.size_at(look) * pairs.weight for look in looks]
    outliers = outliers_allowed(size, pairs.weight, trials, looks)
    least, most = gaps(own.least, theirs.most, floor), gaps(own.most, theirs.least, math.inf)
    low, high = floor, math.inf
    if outliers >= 0:
        low, high = float(np.sort(least)[outliers]), float(np.sort(most)[-1 - outliers])

    is_tie = ~(pairs.is_lower | pairs.is_higher)[:size]
    seen = np.where(is_tie, none, gaps(own.recorded, theirs.recorded, none))
    is_censored = np.isinf(own.most) | np.isinf(theirs.most)
    at_least, at_most = (np.where(is_censored, bounds, seen) for bounds in (least, most))
    value, bound = _median_between(at_least, seen, at_most, floor)
    logs = np.log(seen[(seen > 0) & np.isfinite(seen)]) if scale.is_ratio else np.zeros(0)
    has_spread = pairs.places is not None and len(logs) > 2 and math.isfinite(value) and not bound
    return Contrast(
        against=pairs.against,
        seeds=looks[-1].seeds,
        pairs=0 if pairs.places is None else size,
        verdict=verdict,
        p=test.holm_p,
        permutation=test,
        effect=Estimate(value, low, high, test.p),
        bound=bound,
        leaning=scale.lower if high < none else scale.higher if low > none else None,
        spread=(float(logs.std(ddof=1)) or None) if has_spread else None,
        is_one_run=size == 1 < pairs.copies,
        is_same_run=pairs.are_twins,
    )


def _median_between(
    at_least: Floats, seen: Floats, at_most: Floats, floor: float
) -> tuple[float, Bound | None]:
    """The median, or the one bound that censored runs leave it. NaN if they leave none."""
    if not len(seen):
        return math.nan, None
    with np.errstate(invalid="ignore"):
        least, middle, most = (float(np.median(one)) for one in (at_least, seen, at_most))
    if least == most:
        return least, None
    if least > floor and most < math.inf:
        return min(max(middle, least), most), None
    if least > floor:
        return least, "at least"
    return (most, "at most") if most < math.inf else (math.nan, None)
