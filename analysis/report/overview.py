"""The figure that opens a report: a dot for every run."""

from groksweep.analysis.report.blocks.document import Section
from groksweep.analysis.report.figures.dots import overview_picture
from groksweep.analysis.report.results import StudyResults


def overview_sections(results: StudyResults) -> list[Section]:
    if not results.has_times or not (results.has_kappa or results.has_events):
        return []
    aged = results.aged if results.has_kappa else results.runs.head(0)
    picture = overview_picture(results, results.timed, aged, f"{results.epoch_name} {results.age}")
    return [Section("Every run", [picture])]
