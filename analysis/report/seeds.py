"""What the report says of its seeds: what they could see, and when each arm was decided."""

from collections.abc import Mapping

from groksweep.analysis.factors.asking import is_about_factors
from groksweep.analysis.inference.signs import (
    MOST_SEEDS,
    POWER,
    seeds_for,
    seeds_needed,
    visible_ratio,
)
from groksweep.analysis.inference.verdicts import UNDECIDED, Contrast, Scale
from groksweep.analysis.report.blocks.cells import Number, Worded
from groksweep.analysis.report.blocks.document import Section, Table
from groksweep.analysis.report.blocks.wording import number
from groksweep.analysis.results import Results
from groksweep.analysis.words import count, listing

_WAYS_ON = "`groksweep plan` says how many a ratio needs, and --until-decided adds them as needed."


def add_seeds(
    section: Section, results: Results, contrasts: Mapping[str, Contrast], scale: Scale
) -> None:
    if contrasts:
        _add_unread_settings(section, results, contrasts)
        if not is_about_factors(results):
            _add_power(section, results, contrasts, scale)
        _add_decisions(section, results, contrasts)


def _add_decisions(section: Section, results: Results, contrasts: Mapping[str, Contrast]) -> None:
    if (standing := results.standing) is None or not standing.decisions:
        return
    most, used = standing.looks[-1], results.runs["arm"].value_counts()
    rows = []
    for arm in results.arms:
        one, without = standing.decisions.get(arm), "open" if arm in standing.against else ""
        stop = (one.seeds, one.verdict) if one else (None, without)
        rows.append((arm, used[arm], most - used[arm], *stop))
    section.numbers["until_decided"] = vars(standing) | {"decisions": contrasts}
    section.blocks.append(
        Table(
            "When each arm was decided",
            ("arm", "runs", "runs saved", "stopped at seed", "verdict"),
            rows,
            f"The looks are at {listing(standing.looks)} seeds. An arm goes on for as long as "
            "another is compared with it. The chance of any false verdict, over all arms and "
            "looks, is at most 5%. The effects' intervals allow for the looks.",
        )
    )
    if standing.next_look is None:
        fixed = most * len(results.arms)
        section.findings.append(
            f"Seeds were added until each arm was decided. That took {count(used.sum(), 'run')}, "
            f"where {most} seeds for every arm are {fixed:,}: {1 - used.sum() / fixed:.0%} fewer."
        )


def _add_unread_settings(
    section: Section, results: Results, contrasts: Mapping[str, Contrast]
) -> None:
    """Two arms that are the same run differ only in settings that do nothing."""
    names = dict.fromkeys(
        name
        for arm, one in contrasts.items()
        if one.is_same_run and arm not in results.record.forks
        for name in results.settings[arm] | results.settings[one.against]
        if results.settings[arm].get(name) != results.settings[one.against].get(name)
    )
    if names:
        section.cautions.append(
            f"Some arms are the very same run, so {listing(names)} changed nothing there. Check "
            "the spelling, and that the code uses it."
        )


def _add_power(
    section: Section, results: Results, contrasts: Mapping[str, Contrast], scale: Scale
) -> None:
    comparisons = len(contrasts)
    if (seeds := results.runs["seed"].nunique()) < (fewest := seeds_needed(comparisons)):
        section.findings.append(
            f"{count(seeds, 'seed')} cannot confirm any difference. That takes at least {fewest}, "
            f"for {count(comparisons, 'comparison')}, and then all must agree. {_WAYS_ON}"
        )
        return
    undecided = [
        arm
        for arm, one in contrasts.items()
        if one.verdict == UNDECIDED and not (one.is_one_run or one.is_same_run)
    ]
    if results.looks.are_several:  # the power below is that of a single look
        if undecided and not results.provisional:
            section.findings.append(f"To go on with {listing(undecided)}, raise --seeds.")
        return
    visible = {
        arm: ratio
        for arm, one in contrasts.items()
        if one.spread and (ratio := visible_ratio(one.pairs, one.spread, comparisons))
    }
    if visible:
        section.numbers["visible_ratios"] = visible
        section.blocks.append(_power_table(contrasts, visible, 1 + (scale.margin or 0)))
    if open_arms := [arm for arm in undecided if arm in visible]:
        widest = max(visible[arm] for arm in open_arms)
        section.findings.append(
            f"In {listing(open_arms)}, these seeds would have shown a ratio below "
            f"{number(1 / widest)} or above {number(widest)} in about {POWER:.0%} of studies. "
            f"{_WAYS_ON}"
        )


def _power_table(contrasts: Mapping[str, Contrast], visible: dict[str, float], aim: float) -> Table:
    rows = []
    for arm, ratio in visible.items():
        needed = seeds_for(aim, contrasts[arm].spread or 0, len(contrasts))
        seen = Worded(f"{number(1 / ratio)} or {number(ratio)}", ratio)
        rows.append((arm, contrasts[arm].pairs, seen, Number(needed, "d", f"over {MOST_SEEDS:,}")))
    return Table(
        "What these seeds could have seen",
        ("arm", "seeds", "typical ratio", f"seeds for {number(1 / aim)} or {number(aim)}"),
        rows,
        f"With {POWER:.0%} power after the correction, if the seeds' ratios are log-normal and "
        "vary as they do here. An arm is left out unless its typical ratio is known.",
    )


def seed_cautions(results: Results) -> list[str]:
    cautions, standing = [], results.standing
    seeds = results.runs["seed"].nunique()
    if earlier := [n for n in results.record.finished_with if seeds_needed(1) <= n < seeds]:
        cautions.append(
            f"Seeds were added after the study had finished with {listing(earlier)}. The verdicts "
            "allow for that, and so need more evidence than those of a single look."
        )
    if standing is not None and standing.next_look and not results.provisional:
        waiting = [arm for arm in standing.against if arm not in standing.decisions]
        cautions.append(
            f"The look at {standing.next_look} seeds waits for runs that have crashed, were "
            f"removed or have no value, so there is no verdict yet on {listing(waiting)}."
        )
    if standing is not None and standing.next_look is None:
        exempt = "The verdicts on the study's question and their intervals allow for that. Other"
        cautions.append(
            "How many seeds an arm has depends on its results. "
            f"{exempt if standing.against else 'These'} intervals and tests take them as fixed."
        )
    return cautions
