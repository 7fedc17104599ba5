"""The figure that opens a report: a dot for every run."""

from groksweep.analysis.report.blocks.document import Section
from groksweep.analysis.report.figures.dots import overview_picture
from groksweep.analysis.report.results import StudyResults


def overview_sections(results: StudyResults) -> list[Section]:
    return [Section("Every run", [overview_picture(results)])] if results.has_times else []
