"""What the report says of its seeds: what they could see, and when each arm was decided."""

from dataclasses import replace

from groksweep.analysis.errors import LeftOut
from groksweep.analysis.inference.permutation import (
    MOST_SEEDS,
    POWER,
    seeds_for,
    seeds_needed,
    visible_ratio,
)
from groksweep.analysis.report.blocks.cells import Number, Worded
from groksweep.analysis.report.blocks.document import Section, Table
from groksweep.analysis.report.blocks.wording import number
from groksweep.analysis.results import Results
from groksweep.analysis.survival.contrasts import TimeContrast, TimeContrasts
from groksweep.analysis.survival.until_decided import Decision, Standing
from groksweep.analysis.survival.verdicts import SAME_TIMING, UNDECIDED
from groksweep.analysis.words import count, listing

_WORTH_A_CAUTION = 3
"""With fewer seeds there is no verdict that could have led anyone to stop."""


def as_decided(contrasts: TimeContrasts, standing: Standing | None) -> TimeContrasts:
    """Put the rule's verdicts and intervals in the place of those for fixed seeds.

    An arm that is still open is not compared: that would be a look outside the rule.
    """
    if standing is None or not standing.against:
        return contrasts
    arms = {
        arm: _overruled(contrast, standing.decisions[arm])
        for arm, contrast in contrasts.arms.items()
        if arm in standing.decisions
    }
    warnings = tuple(one for one in contrasts.warnings if not isinstance(one, LeftOut))
    return replace(contrasts, arms=arms, logrank=None, warnings=warnings)


def _overruled(contrast: TimeContrast, decision: Decision) -> TimeContrast:
    ratio = decision.time_ratio
    return replace(
        contrast,
        pairs=min(contrast.pairs, decision.seeds),
        rmst_difference=decision.rmst_difference or contrast.rmst_difference,
        time_ratio=ratio,
        verdict=decision.verdict,
        leaning=contrast.leaning if ratio and ratio.excludes(1) else None,
        permutation=replace(contrast.permutation, p=decision.p, holm_p=decision.p, exact=True),
        logrank=None,
        mann_whitney_p=None,
    )


def add_decisions(section: Section, results: Results) -> None:
    if (standing := results.standing) is None or not standing.decisions:
        return
    most, used = standing.looks[-1], results.runs["arm"].value_counts()
    rows = [
        (
            arm,
            used[arm],
            most - used[arm],
            *(
                (one.seeds, one.verdict)
                if one
                else (None, "open" if arm in standing.against else "")
            ),
        )
        for arm in results.arms
        for one in [standing.decisions.get(arm)]
    ]
    section.numbers["until_decided"] = standing
    section.blocks.append(
        Table(
            "When each arm was decided",
            ("arm", "runs", "runs saved", "stopped at seed", "verdict"),
            rows,
            f"The looks are at {listing(standing.looks)} seeds. An arm goes on for as long as "
            "another is compared with it. The chance of any false verdict, over all arms and "
            "looks, is at most 5%, if the most seeds were set in advance. The ratios' intervals "
            "allow for the looks.",
        )
    )
    if standing.next_look is None:
        fixed = most * len(results.arms)
        section.findings.append(
            f"Seeds were added until each arm was decided. That took {count(used.sum(), 'run')}, "
            f"where {most} seeds for every arm are {fixed:,}: {1 - used.sum() / fixed:.0%} fewer."
        )


def add_power(section: Section, results: Results, contrasts: TimeContrasts) -> None:
    comparisons = len(contrasts.arms)
    if (seeds := results.runs["seed"].nunique()) < (fewest := seeds_needed(comparisons)):
        section.findings.append(
            f"{count(seeds, 'seed')} cannot confirm any difference. That takes at least {fewest}, "
            f"for {count(comparisons, 'comparison')} with {results.control}. {_WAYS_ON}"
        )
        return
    visible = {
        arm: ratio
        for arm, one in contrasts.arms.items()
        if one.spread and (ratio := visible_ratio(one.pairs, one.spread, comparisons))
    }
    if visible and results.standing is None:
        section.numbers["visible_ratios"] = visible
        section.blocks.append(_power_table(contrasts, visible))
    if open_arms := [arm for arm in visible if contrasts.arms[arm].verdict == UNDECIDED]:
        widest = max(visible[arm] for arm in open_arms)
        section.findings.append(
            f"In {listing(open_arms)}, these seeds would have shown a ratio below "
            f"{number(1 / widest)} or above {number(widest)} with about {POWER:.0%} power. "
            + ("A larger --seeds goes on." if results.standing else _WAYS_ON)
        )


_WAYS_ON = "`groksweep plan` says how many a ratio needs, and --until-decided adds them as needed."


def _power_table(contrasts: TimeContrasts, visible: dict[str, float]) -> Table:
    rows = [
        (
            arm,
            one.pairs,
            Worded(f"{number(1 / ratio)} or {number(ratio)}", ratio),
            Number(
                seeds_for(SAME_TIMING[0], one.spread or 0, len(contrasts.arms)),
                "d",
                missing=f"over {MOST_SEEDS:,}",
            ),
        )
        for arm, ratio in visible.items()
        for one in [contrasts.arms[arm]]
    ]
    return Table(
        "What these seeds could have seen",
        ("arm", "seeds", "ratio of times", f"seeds for {SAME_TIMING[0]} or {SAME_TIMING[1]}"),
        rows,
        f"With {POWER:.0%} power after the correction, given how the ratio varies between seeds. "
        "An arm is left out unless most of its runs, and of its control's, have grokked.",
    )


def seed_cautions(results: Results) -> list[str]:
    cautions, standing = [], results.standing
    if earlier := [
        n for n in results.record.finished_with if _WORTH_A_CAUTION <= n < results.most_seeds
    ]:
        cautions.append(
            f"Seeds were added after the study had finished with {listing(earlier)}. If its "
            "results led to that, the chance of a false verdict is above 5%."
            + (" --until-decided from the start avoids this." if standing is None else "")
        )
    if standing is not None and standing.next_look and not results.provisional:
        waiting = [arm for arm in standing.against if arm not in standing.decisions]
        cautions.append(
            f"The look at {standing.next_look} seeds waits for runs that have crashed or were "
            f"removed, so there is no verdict yet on {listing(waiting)}."
        )
    if standing is not None and standing.next_look is None:
        exempt = "Only the verdicts, ratios and differences in time to grok allow for that. Other"
        cautions.append(
            "How many seeds an arm has depends on its results. "
            f"{exempt if standing.against else 'These'} intervals and tests take them as fixed."
        )
    return cautions
