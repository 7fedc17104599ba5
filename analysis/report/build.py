"""Assemble a study's report, as the files that go into its folder."""

import base64
import json
from importlib import resources
from typing import Any

import jinja2

from groksweep.analysis.report.blocks.document import Paragraph, Picture, Section, Table, plain
from groksweep.analysis.report.blocks.latex import latex
from groksweep.analysis.report.blocks.table_files import table_files
from groksweep.analysis.report.blocks.wording import number
from groksweep.analysis.report.cautions import cautions
from groksweep.analysis.report.coherence.section import coherence_sections
from groksweep.analysis.report.figures.canvas import house_style
from groksweep.analysis.report.further_events import further_event_sections
from groksweep.analysis.report.kappa import kappa_section
from groksweep.analysis.report.language.sections import language_sections
from groksweep.analysis.report.methods import (
    methods_paragraph,
    provenance_section,
    settings_section,
)
from groksweep.analysis.report.overview import overview_sections
from groksweep.analysis.report.own_measures import own_sections
from groksweep.analysis.report.phase_diagram import phase_diagram_sections
from groksweep.analysis.report.results import Analysis, StudyResults
from groksweep.analysis.report.search import candidates_csv, search_sections
from groksweep.analysis.report.timing import timing_section
from groksweep.analysis.words import count

_LONGEST_ESTIMATE = 36
"""In characters, with its interval. A longer cell is text, and may wrap."""


def report_files(results: StudyResults, digest: str) -> dict[str, bytes]:
    """Return the report's files by their relative path. `digest` identifies what it is made of."""
    with house_style():
        sections = [*([] if results.is_search else _sections(results)), *search_sections(results)]
    all_cautions = [*cautions(results), *(text for s in sections for text in s.cautions)]
    numbers = {key: plain(value) for s in sections for key, value in s.numbers.items()}
    tables = [block for s in sections for block in s.blocks if isinstance(block, Table)]
    methods = methods_paragraph(results, numbers)
    sections += [settings_section(results), Section("Methods", [Paragraph(methods)])]
    sections.append(provenance_section(results))
    files = table_files(tables) | {"tables/methods.tex": f"{latex(methods)}\n".encode()}
    if results.search is not None:
        files["tables/candidates.csv"] = candidates_csv(results.search)
    pictures = [block for s in sections for block in s.blocks if isinstance(block, Picture)]
    files |= {f"figures/{picture.name}.png": picture.png for picture in pictures}
    files |= {f"figures/{picture.name}.pdf": picture.pdf for picture in pictures}
    document = {
        "name": results.name,
        "description": results.description,
        "provisional": results.provisional,
        "outcomes": plain(results.runs["outcome"].value_counts().to_dict()),
        "cautions": all_cautions,
        "findings": [
            *_meaning_of_grokking(results),
            _outcome_finding(results),
            *(f for s in sections for f in s.findings),
        ],
        "sections": [section.as_json() for section in sections if section.blocks],
        "numbers": numbers,
        "files": [*files, "report.html"],
        "digest": digest,
    }
    return files | {
        "report.html": _page(document, pictures).encode(),
        "report.json": json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False).encode(),
    }


def _sections(results: StudyResults) -> list[Section]:
    """The study's own question comes first, so that it also leads the findings."""
    asked = [section for analysis in results.analyses for section in analysis(results)]
    replaced: set[object] = set()
    added = []
    for section in asked:
        if replaced.isdisjoint(section.replaces):
            added.append(section)
            replaced.update(section.replaces)

    def standard(*parts: Analysis) -> list[Section]:
        return [section for part in parts if part not in replaced for section in part(results)]

    return [
        *standard(phase_diagram_sections, overview_sections),
        *added,
        *standard(language_sections, _grokking_sections, coherence_sections, own_sections),
    ]


def _grokking_sections(results: StudyResults) -> list[Section]:
    if results.language:
        return []
    kappa = [kappa_section(results)] if results.has_kappa else []
    return [timing_section(results), *further_event_sections(results), *kappa]


def _meaning_of_grokking(results: StudyResults) -> list[str]:
    own = results.events[results.arms[0]].awaited
    return [f"To grok is here to have {own[0]}."] if results.event_names else []


def _outcome_finding(results: StudyResults) -> str:
    runs = results.runs
    counts = runs["outcome"].value_counts()
    horizons = results.horizons[runs["outcome"] == "censored"]
    horizon = " to ".join(dict.fromkeys(map(number, (horizons.min(), horizons.max()))))
    phrases = {
        "grokked": "grokked",
        "censored": f"censored (not grokked by {results.time_unit} {horizon})",
        "diverged": "diverged (counted as not grokked)",
        "completed": "completed (no grok target)",
        "crashed": "crashed",
        "pending": "pending",
        "pruned": "pruned (stopped by the search, without a result)",
    }
    if results.cut_short:
        phrases["pending"] = "not trained far enough"
    if results.language is not None:
        phrases |= {"diverged": "diverged", "completed": "completed"}
    parts = [f"{counts[name]} {phrase}" for name, phrase in phrases.items() if name in counts]
    return f"Of {count(len(runs), 'run')}: {', '.join(parts)}."


def _page(document: dict[str, Any], pictures: list[Picture]) -> str:
    template = (
        resources.files("groksweep.analysis.report")
        .joinpath("page.html")
        .read_text(encoding="utf-8")
    )
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    images = {picture.name: base64.b64encode(picture.png).decode() for picture in pictures}
    page = environment.from_string(template)
    return page.render(report=document, images=images, text_columns=_text_columns)


def _text_columns(rows: list[list[str]]) -> set[int]:
    return {
        column for row in rows for column, cell in enumerate(row) if len(cell) > _LONGEST_ESTIMATE
    }
