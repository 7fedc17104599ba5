"""The report on a researcher's own table."""

from collections.abc import Mapping
from dataclasses import dataclass

from groksweep.analysis.report.assembly import Report
from groksweep.analysis.report.blocks.document import Paragraph, Section
from groksweep.analysis.report.estimate_tables import summarize, summary_table
from groksweep.analysis.report.figures.canvas import house_style
from groksweep.analysis.report.figures.curves import kaplan_meier_picture
from groksweep.analysis.report.figures.dots import overview_picture
from groksweep.analysis.report.figures.mediation import forest_picture
from groksweep.analysis.report.page.explorer import table_data
from groksweep.analysis.report.timing import timing_findings
from groksweep.analysis.summary import TableAnalysis
from groksweep.analysis.words import GROKKING, count


@dataclass(frozen=True)
class _TableArms:
    arms: list[str]
    control: str
    time_unit: str
    methods: Mapping[str, str]

    def method_of(self, arm: str) -> str:
        return str(self.methods.get(arm, ""))


def table_report(name: str, time: str, analysis: TableAnalysis, cautions: list[str]) -> Report:
    """`time` is the name of that column."""
    survival, contrasts, runs = analysis.survival, analysis.contrasts, analysis.runs
    methods = dict(zip(runs["arm"], runs["method"], strict=True)) if "method" in runs else {}
    names = list(survival.arms)
    arms = _TableArms(names, analysis.control or names[0], "time", methods)
    findings = [
        f"Of {count(survival.n, 'run')}: {survival.events:,} grokked, "
        f"{survival.n - survival.events:,} censored."
    ]
    details, figures = summarize(analysis), Section("Figures")
    details.title, details.numbers = "Estimates", analysis.as_json()
    if survival.events:
        findings += timing_findings(contrasts, survival, GROKKING) if contrasts else []
        dots = runs.assign(
            arm=runs["arm"].astype(str), seed=runs.groupby("arm", observed=True).cumcount()
        )
        with house_style():
            figures.blocks += [
                kaplan_meier_picture(arms, survival),
                overview_picture(arms, dots, runs.head(0), ""),
            ]
            if analysis.landmark:
                figures.blocks.append(forest_picture(arms, analysis.landmark, "the mediator"))
    else:
        details.blocks = [Paragraph("No run grokked, so there is nothing to estimate.")]
    shown = runs.loc[:, ~runs.columns.duplicated()].reset_index()
    return Report(
        name=name,
        description="",
        design=f"A table of {count(len(names), 'arm')}. Times are those of its column {time}.",
        findings=findings,
        cautions=cautions,
        summary=summary_table(survival, contrasts, "time") if survival.events else None,
        sections=[figures, details],
        data={"runs": table_data(shown), "views": []},
    )
