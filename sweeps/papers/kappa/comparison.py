"""The comparison beside the paper's Table 1."""

import pandas as pd

from groksweep.analysis.errors import DataError
from groksweep.analysis.inference.estimate import Estimate, median_of
from groksweep.analysis.report.blocks.cells import Number, P, Percent, Reference
from groksweep.analysis.report.blocks.document import Paragraph, Section, Table
from groksweep.analysis.report.blocks.wording import clause, ratio_of
from groksweep.analysis.report.estimate_tables import grokked_of
from groksweep.analysis.results import LOG_KAPPA, Results
from groksweep.analysis.survival.contrasts import compare_column, compare_times
from groksweep.analysis.survival.kaplan_meier import survival_by_arm
from groksweep.sweeps.papers.kappa import paper


def comparison_sections(results: Results) -> list[Section]:
    if not results.has_times:
        return []
    section = Section("Beside the paper's Table 1")
    runs, aged, age = results.observed, results.aged, results.age
    survival, rounded = survival_by_arm(runs), survival_by_arm(paper.on_grid(runs))
    rows = []
    for name, arm in survival.arms.items():
        reported, own = paper.TABLE_1.get(name, paper.NOT_REPORTED), aged[aged["arm"] == name]
        so_far = grokked_of(runs[runs["arm"] == name])
        median_on_grid = rounded.arms[name].median
        rows.append(
            (
                name,
                so_far if results.provisional else Percent(arm.grok_rate),
                reported.share,
                Number(arm.shown_median, missing="not reached"),
                Number(median_on_grid.value if median_on_grid else None),
                reported.epoch,
                median_of(own["kappa"]),
                Number(own["kappa_arithmetic"].median()),
                reported.kappa,
            )
        )
    section.blocks.append(
        Table(
            "Table 1: grokking and κ by method",
            (
                "arm",
                "grok rate",
                Reference(),
                "median epoch",
                "rounded up",
                Reference(of="epoch"),
                f"median κ at {age}",
                "arithmetic",
                Reference(of="κ"),
            ),
            rows,
            f"The paper is {paper.TITLE}. Brackets hold 95% intervals. Its epochs are all "
            "multiples of 100, so we also give the median of our runs rounded up to those. It "
            "does not say how it averages κ over matrices: ours is the geometric mean, with the "
            "arithmetic mean beside it.",
        )
    )
    if not results.provisional:
        _add_claims(section, runs, aged, age)
    return [section]


def kappa_factor(aged: pd.DataFrame, *, of: str, over: str) -> Estimate | None:
    """How many times one arm's κ is another's: the geometric mean of the seeds' ratios."""
    try:
        pair = aged[aged["arm"].isin([of, over])]
        difference = compare_column(pair, column=LOG_KAPPA, control=over).arms[of].difference
    except DataError:
        return None
    return difference and ratio_of(difference)


def _add_claims(section: Section, runs: pd.DataFrame, aged: pd.DataFrame, age: int) -> None:
    if (factor := kappa_factor(aged, of="baseline", over="srip")) is not None:
        section.blocks.append(
            Paragraph(
                f"The paper has the baseline's κ at {paper.BASELINE_OVER_SRIP} times SRIP's. "
                f"Here, at epoch {age}, it is {clause(factor, ' times')}."
            )
        )
    try:
        exact, rounded = (compare_times(r, control="baseline") for r in (runs, paper.on_grid(runs)))
    except DataError:
        return  # the section on timing says why
    rows = [
        (arm, P(c.mann_whitney_p), P(rounded.arms[arm].mann_whitney_p), paper.TIMING_P)
        for arm, c in exact.arms.items()
    ]
    section.blocks.append(
        Table(
            "The paper's test of timing: Mann–Whitney p against the baseline",
            ("arm", "checked every epoch", "rounded up to 100", "paper"),
            rows,
            "Uncorrected."
            + (
                " “–” means that all the times are equal."
                if any(P(None) in row for row in rows)
                else ""
            ),
        )
    )
