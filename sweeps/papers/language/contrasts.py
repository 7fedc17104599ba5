"""Each arm against the control, on perplexity and κ, by Welch's test as in the paper."""

import math
from dataclasses import dataclass, replace

from groksweep.analysis.inference.design import comparisons_of
from groksweep.analysis.inference.estimate import Sample, Welch, holm_correction, welch
from groksweep.analysis.report.blocks.cells import Cell, Number, P, Reference, Worded
from groksweep.analysis.report.blocks.document import Table
from groksweep.analysis.report.blocks.wording import NONE, number, percent
from groksweep.analysis.results import Results
from groksweep.sweeps.papers.language.perplexities import Perplexities


@dataclass(frozen=True)
class Change:
    relative: float
    """The change of the mean: −0.25 is a quarter below the control's."""
    test: Welch | None
    holm_p: float | None = None


Changes = dict[str, dict[str, Change]]
"""Each arm's changes, by column."""


def controls_of(results: Results) -> dict[str, str]:
    """A fork is compared with its parent."""
    parents = {arm: parent for arm, (parent, _) in results.record.forks.items()}
    return comparisons_of(results.arms, results.control, parents)


def changes_from_control(results: Results, language: Perplexities) -> Changes:
    """Cover the arms that have a completed run, if the control has one too."""
    done, controls = set(language.completed["arm"]), controls_of(results)
    arms = [arm for arm, control in controls.items() if {arm, control} <= done]
    changes: Changes = {arm: {} for arm in arms}
    for column in language.names:
        found = {
            arm: _change(language.sample(arm, column), language.sample(controls[arm], column))
            for arm in arms
        }
        if results.provisional:
            found = {arm: replace(change, test=None) for arm, change in found.items()}
        tests = {arm: change.test.difference for arm, change in found.items() if change.test}
        raw = {arm: test.p for arm, test in tests.items() if test.p is not None}
        corrected = dict(zip(raw, holm_correction(list(raw.values())), strict=True))
        for arm, change in found.items():
            changes[arm][column] = replace(change, holm_p=corrected.get(arm))
    return changes


def paper_change(results: Results, language: Perplexities, arm: str, column: str) -> Change:
    return _change(*(language.paper_arm(name).sample(column) for name in (arm, results.control)))


def changes_table(results: Results, language: Perplexities, changes: Changes) -> Table:
    has_tests = any(change.test for own in changes.values() for change in own.values())
    rows = []
    for arm, own in changes.items():
        for column, change in own.items():
            paper, test = paper_change(results, language, arm, column), change.test
            row: dict[str | Reference, Cell] = {"arm": arm, "measure": language.names[column]}
            row["change"] = Number(change.relative, signed)
            if language.paper:
                row[Reference()] = Number(paper.relative, signed)
            if has_tests:
                row["difference"] = test.difference if test else None
                row["t (df)"] = _statistic(test)
                row["p"] = P(test.difference.p if test else None)
                row["Holm p"] = P(change.holm_p)
            if has_tests and language.paper:
                row["paper's t (df)"] = _statistic(paper.test)
            rows.append(row)
    caption = "The change is that of the mean over seeds."
    caption += " A fork's is from its parent." if results.record.forks else ""
    if has_tests:
        caption += (
            " Differences have 95% intervals. Welch's test assumes normal means and ignores that "
            "arms share seeds. Holm's correction is over the arms, for each measure."
        )
        caption += language.remark(
            "The paper's t and df are computed from its Table 7: it writes t(8), the degrees of "
            "freedom of equal variances."
        )
    title = f"{'Welch tests against' if has_tests else 'Against'} {results.control}"
    return Table(title, list(rows[0]), [list(row.values()) for row in rows], caption)


def signed(share: float) -> str:
    """Write a relative change in percent, or as a factor where percent would hide its size."""
    if not math.isfinite(share):
        return NONE
    if not -0.9 <= share < 10:
        return f"×{number(1 + share)}"
    return f"{'+' if share > 0 else ''}{percent(share)}"


def _change(sample: Sample, control: Sample) -> Change:
    return Change(sample.mean / control.mean - 1, welch(sample, control))


def _statistic(test: Welch | None) -> Worded | None:
    return Worded(f"{number(test.t)} ({test.df:.1f})", test.t, {"df": test.df}) if test else None
