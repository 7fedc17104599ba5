"""What `groksweep analyze` prints about a researcher's own table."""

from groksweep.analysis.report.blocks.document import Section, Table
from groksweep.analysis.report.estimate_tables import (
    baron_kenny_rows,
    contrasts_table,
    cox_table,
    landmark_table,
    survival_table,
)
from groksweep.analysis.summary import TableAnalysis
from groksweep.analysis.words import count


def summarize(analysis: TableAnalysis) -> Section:
    survival = analysis.survival
    title = f"{count(survival.n, 'run')}, {count(survival.events, 'event')}"
    section = Section(title, [survival_table(survival)])
    if analysis.contrasts:
        section.blocks.append(contrasts_table(analysis.contrasts))
    fits = {"pooled": analysis.cox, "within arms": analysis.cox_within_arms}
    if models := {label: model for label, model in fits.items() if model}:
        section.blocks.append(cox_table("Cox model", models))
    if analysis.landmark:
        section.blocks.append(landmark_table(analysis.landmark))
    if analysis.baron_kenny:
        rows = [(path, *row) for path, row in baron_kenny_rows(analysis.baron_kenny).items()]
        section.blocks.append(
            Table("Baron–Kenny mediation (biased)", ("path", "estimate", "p"), rows)
        )
    section.note(analysis.warnings)
    return section
