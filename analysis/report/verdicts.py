"""Verdicts in sentences and in tables, for times and for any other number."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from groksweep.analysis.inference.estimate import Estimate
from groksweep.analysis.inference.signs import DECISIVE_P
from groksweep.analysis.inference.verdicts import TIMES, UNDECIDED, Contrast, Scale
from groksweep.analysis.report.blocks.cells import Cell, Number, P, Worded
from groksweep.analysis.report.blocks.wording import NONE, cell, clause, p_clause, percent
from groksweep.analysis.survival.contrasts import TimeContrast
from groksweep.analysis.words import EventWords, count, listing

ONE_BY_ONE = 7
"""With so many comparisons, the findings group them."""
RULE = (
    "A verdict goes by how often an arm is ahead, seed by seed. The typical effect is the median "
    "over the seeds, and its brackets hold a 95% interval. A corrected p allows for the other "
    f"arms, and decides at {DECISIVE_P:g}: the rest of 5% is kept for seeds that are added later."
)


@dataclass(frozen=True)
class Subject:
    """What the arms are compared in: the time to an `event`, or else the number of this `name`."""

    scale: Scale = TIMES
    event: EventWords | None = None
    name: str = "timing"

    @property
    def header(self) -> tuple[str, str, str]:
        """Of the `cells`."""
        effect = "typical ratio" if self.scale.is_ratio else "typical difference"
        return "times as long" if self.event else effect, "corrected p", "verdict"

    def claim(self, verdict: str, against: str) -> str:
        """It follows the names of arms."""
        if verdict == self.scale.same:
            return f"has the same {self.name} as {against}"
        if self.event:
            return f"{self.event.present} {verdict} than {against}"
        return f"has a {verdict} {self.name} than {against}"

    def cells(self, arm: str, contrasts: Mapping[str, Contrast], control: str) -> tuple[Cell, ...]:
        if (one := contrasts.get(arm)) is None:
            return None, None, "control" if arm == control else ""
        against = f" (against {one.against})" if one.against != control else ""
        return self.effect_cell(one), P(one.p), one.verdict + against

    def effect_cell(self, one: Contrast) -> Cell:
        if not math.isfinite(one.effect.value):
            return Number(None, missing=NONE if math.isnan(one.effect.value) else "diverged")
        text = " ".join(filter(None, (one.bound, cell(self._shown(one.effect)))))
        parts = {"low": one.effect.low, "high": one.effect.high}
        return Worded(
            text, one.effect.value, {**parts, **({"note": one.bound} if one.bound else {})}
        )

    def findings(self, contrasts: Mapping[str, Contrast]) -> list[str]:
        odd = {arm: text for arm, one in contrasts.items() if (text := _sameness(arm, one))}
        others = {arm: one for arm, one in contrasts.items() if arm not in odd}
        if len(contrasts) < ONE_BY_ONE:
            return [odd.get(arm) or self.finding(arm, one) for arm, one in contrasts.items()]
        return [*self._grouped(others), *list(odd.values())[:ONE_BY_ONE]]

    def finding(self, arm: str, one: Contrast) -> str:
        opening = f"{arm} {self.claim(one.verdict, one.against)}"
        if one.verdict == UNDECIDED:
            opening = f"{arm}: not enough evidence on its {self.name} against {one.against}"
        return f"{opening}. {self.evidence(one)}"

    def evidence(self, one: Contrast) -> str:
        is_ordered = one.permutation.lower + one.permutation.higher > 0
        sentences = [self._tally(one), self._size(one) if is_ordered else ""]
        if isinstance(one, TimeContrast) and self.event:
            sentences.append(_failures(one, self.event))
        return " ".join(filter(None, sentences))

    def _tally(self, one: Contrast) -> str:
        test = one.permutation
        if one.verdict == self.scale.same:
            margin = 1 + (self.scale.margin or 0)
            return f"In most seeds, the two are within a factor of {margin:g}."
        if not one.pairs:
            return f"The runs are not paired; corrected {p_clause(one.p)}."
        if not test.lower + test.higher:
            return "Every seed is a tie: in none can the two runs be ordered."
        side = self.scale.lower if test.lower >= test.higher else self.scale.higher
        wins = max(test.lower, test.higher)
        ties = one.pairs - int(test.lower + test.higher)
        return (
            f"It was {side} in {wins:.0f} of {count(one.pairs, 'seed')}"
            + (f", with {count(ties, 'tie')}" if ties else "")
            + f" (corrected {p_clause(one.p)})."
        )

    def _size(self, one: Contrast) -> str:
        if not math.isfinite(one.effect.value) or (self.scale.is_ratio and not one.effect.value):
            cause = "are censored" if self.event else "diverged"
            return f"Too many runs {cause} to say by how much."
        bound, effect = f"{one.bound} " if one.bound else "", self._shown(one.effect)
        if self.event and effect.value == 1 and not bound:
            return f"Its typical ratio of times is {clause(effect)}."
        if self.event:
            return f"It typically takes {bound}{clause(effect, ' times as long')}."
        if self.scale.is_ratio:
            return f"The typical ratio is {bound}{clause(effect)}."
        return f"The typical difference is {bound}{clause(effect)}."

    def _shown(self, effect: Estimate) -> Estimate:
        """A ratio's lower limit of 0 is none."""
        return replace(effect, low=effect.low or None) if self.scale.is_ratio else effect

    def _grouped(self, contrasts: Mapping[str, Contrast]) -> list[str]:
        """Only the first findings are in view, and a verdict matters more than a leaning."""
        order = [self.scale.lower, self.scale.higher, self.scale.same, UNDECIDED]
        groups: dict[str, list[str]] = {}
        for arm, one in sorted(contrasts.items(), key=lambda item: order.index(item[1].verdict)):
            if one.verdict != UNDECIDED:
                opening = f"Each of these {self.claim(one.verdict, one.against)}"
            elif one.leaning:
                opening = f"These lean {one.leaning} than {one.against}, without enough evidence"
            else:
                continue
            groups.setdefault(opening, []).append(f"{arm} {self.effect_cell(one)}")
        findings = [
            f"{opening} ({self.header[0]}, with the 95% interval): {listing(arms)}."
            for opening, arms in groups.items()
        ]
        if undecided := len(contrasts) - sum(map(len, groups.values())):
            findings.append(
                f"On the {self.name} of {count(undecided, 'arm')} there is not enough evidence."
            )
        timed = {arm: one for arm, one in contrasts.items() if isinstance(one, TimeContrast)}
        for direction in ("more often", "less often"):
            arms = [arm for arm, one in timed.items() if one.failures.verdict == direction]
            if arms and self.event:
                findings.append(
                    f"These fail to {self.event.infinitive} {direction}: {listing(arms)}."
                )
        if same := [one for one in timed.values() if one.verdict == self.scale.same]:
            highest = percent(max(one.failures.highest_rate for one in same))
            findings.append(f"With the same timing, up to {highest} of runs may still fail.")
        return findings


def decided(contrasts: Mapping[str, Contrast]) -> dict[str, Contrast]:
    """Those worth a finding in a grid, where an open one only shows that it has many cells."""
    items = contrasts.items()
    return {arm: one for arm, one in items if one.verdict != UNDECIDED or _sameness(arm, one)}


def _sameness(arm: str, one: Contrast) -> str | None:
    if one.is_same_run:
        return f"{arm} is the very same run as {one.against}, in every seed."
    if one.is_one_run:
        return (
            f"{arm}: not enough evidence against {one.against}. In both, all seeds are one and "
            "the same run, so they count once. Let the code draw its random numbers from run.seed."
        )
    return None


def _failures(one: TimeContrast, event: EventWords) -> str:
    failures, sentences = one.failures, []
    counts = (
        f"in {failures.own} of {count(failures.of, 'run')}, against {failures.theirs} of "
        f"{failures.of_theirs} in {one.against}"
    )
    if failures.verdict:
        sentences.append(
            f"It fails to {event.infinitive} {failures.verdict}: {counts} (corrected "
            f"{p_clause(failures.p)})."
        )
    elif failures.own or failures.theirs:
        doubt = ", which may be chance" if failures.own != failures.theirs else ""
        sentences.append(f"It failed to {event.infinitive} {counts}{doubt}.")
    if one.verdict == TIMES.same:
        sentences.append(
            f"These seeds cannot rule out that up to {percent(failures.highest_rate)} of its runs "
            f"fail to {event.infinitive}."
        )
    return " ".join(sentences)
