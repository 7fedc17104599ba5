"""Assemble a study's report, as the files that go into its folder."""

from collections.abc import Callable, Sequence

from groksweep.analysis.report.assembly import Report, provenance_section
from groksweep.analysis.report.blocks.document import Paragraph, Section
from groksweep.analysis.report.blocks.table_files import latex
from groksweep.analysis.report.blocks.wording import number
from groksweep.analysis.report.cautions import cautions, verification_sections
from groksweep.analysis.report.factors import factor_sections
from groksweep.analysis.report.figures.canvas import house_style
from groksweep.analysis.report.kappa import kappa_section
from groksweep.analysis.report.methods import (
    methods_paragraph,
    settings_section,
    what_was_run,
)
from groksweep.analysis.report.own_measures import own_measure_sections
from groksweep.analysis.report.page.explorer import explorer_data
from groksweep.analysis.report.question import question_sections
from groksweep.analysis.report.search import candidates_csv, search_sections
from groksweep.analysis.report.timing import (
    curves_section,
    further_event_sections,
    overview_sections,
    timing_section,
)
from groksweep.analysis.results import Results
from groksweep.analysis.serializing import plain
from groksweep.analysis.words import count

Analysis = Callable[[Results], list[Section]]


def report_of(
    results: Results, asked: Sequence[Analysis] = (), plug_ins: Sequence[Analysis] = ()
) -> Report:
    """What the study has `asked` leads the report, and `plug_ins` follow the standard sections."""
    with house_style():
        sections = [] if results.is_search else _sections(results, asked, plug_ins)
        sections += search_sections(results)
    methods = methods_paragraph(results, sections)
    files = {"tables/methods.tex": f"{latex(methods)}\n".encode()}
    if results.search is not None:
        files["tables/candidates.csv"] = candidates_csv(results.search)
    return Report(
        name=results.name,
        description=results.record.description,
        design=what_was_run(results),
        findings=[_outcome_finding(results), *(one for s in sections for one in s.findings)],
        cautions=[*cautions(results), *(text for s in sections for text in s.cautions)],
        summary=next((section.summary for section in sections if section.summary), None),
        sections=sections,
        appendix=[
            settings_section(results),
            Section("Methods", [Paragraph(methods)]),
            provenance_section(results.record),
        ],
        data=explorer_data(results, sections),
        facts={
            "provisional": results.provisional,
            "outcomes": plain(results.runs["outcome"].value_counts().to_dict()),
        },
        further_files=files,
    )


def _sections(
    results: Results, asked: Sequence[Analysis], plug_ins: Sequence[Analysis]
) -> list[Section]:
    replaced: set[object] = set()  # of two sections that replace the same one, the first counts
    added = []
    for section in (one for analysis in asked for one in analysis(results)):
        if replaced.isdisjoint(section.replaces):
            added.append(section)
            replaced.update(section.replaces)

    def standard(*parts: Analysis) -> list[Section]:
        return [section for part in parts if part not in replaced for section in part(results)]

    return [
        *standard(factor_sections, question_sections, overview_sections),
        *added,
        *standard(_grokking_sections, *plug_ins, own_measure_sections, verification_sections),
    ]


def _grokking_sections(results: Results) -> list[Section]:
    if not results.record.kind.can_grok:
        return []
    kappa = [kappa_section(results)] if results.has_kappa else []
    is_timed = not results.record.question or results.event_names
    return [
        *([timing_section(results)] if is_timed else []),
        curves_section(results),
        *further_event_sections(results),
        *kappa,
    ]


def _outcome_finding(results: Results) -> str:
    runs = results.runs
    counts = runs["outcome"].value_counts()
    horizons = results.horizons[runs["outcome"] == "censored"]
    horizon = " to ".join(dict.fromkeys(map(number, (horizons.min(), horizons.max()))))
    past = results.words.past
    phrases = {
        "grokked": past,
        "censored": f"censored (not {past} by {results.time_unit} {horizon})",
        "diverged": "diverged (counted as censored)",
        "completed": "completed (no event to time)",
        "crashed": "crashed",
        "pending": "pending",
        "pruned": "pruned (stopped by the search, without a result)",
    }
    if results.cut_short:
        phrases["pending"] = "not trained far enough"
    if not results.awaited or results.record.question:
        phrases |= {"diverged": "diverged", "completed": "completed"}
    parts = [f"{counts[name]} {phrase}" for name, phrase in phrases.items() if name in counts]
    return f"Of {count(len(runs), 'run')}: {', '.join(parts)}."
