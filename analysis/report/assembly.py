"""A report's parts, and the files that are made of them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from groksweep.analysis.report.blocks.document import Paragraph, Picture, Section, Table, block_json
from groksweep.analysis.report.blocks.table_files import table_files
from groksweep.analysis.report.page.render import glance, page
from groksweep.analysis.serializing import plain
from groksweep.trainables.record.study import StudyRecord


@dataclass(frozen=True, kw_only=True)
class Report:
    name: str
    description: str
    design: str
    """What was run, in plain words."""
    findings: Sequence[str]
    cautions: Sequence[str]
    summary: Table | None
    sections: Sequence[Section]
    appendix: Sequence[Section] = ()
    """Its tables get no files."""
    data: dict[str, Any]
    """What the page's script is given."""
    facts: dict[str, Any] = field(default_factory=dict)
    """Further keys of `report.json`."""
    further_files: dict[str, bytes] = field(default_factory=dict)

    @property
    def pictures(self) -> list[Picture]:
        return _pictures_in(self.sections)

    def document(self) -> dict[str, Any]:
        summary = self.summary or next(iter(_tables_in(self.sections)), None)
        return {
            "name": self.name,
            "description": self.description,
            "design": self.design,
            **self.facts,
            "cautions": self.cautions,
            "findings": self.findings,
            "summary": summary and block_json(summary),
            "sections": [one.as_json() for one in (*self.sections, *self.appendix) if one.blocks],
            "numbers": numbers_of(self.sections),
        }

    def glance(self) -> str:
        """The findings, the summary and the first curves, as HTML for a notebook."""
        curves = [one for one in self.pictures if one.name.startswith(("val_", "of_"))]
        return glance(self.document(), next(iter(curves or self.pictures), None))

    def draft(self) -> "Draft":
        files = _files_of(self.sections, self.further_files) | self.further_files
        return Draft(self.document(), self.data, files)

    def files(self, digest: str = "") -> dict[str, bytes]:
        return self.draft().finished(digest)


@dataclass(frozen=True)
class Draft:
    """A report with all of our own sections rendered, and gaps for a user's.

    It is plain data, so after an edit to a user's section nothing else is computed or drawn again.
    """

    document: dict[str, Any]
    """What `report.json` is to hold."""
    data: dict[str, Any]
    """What the page's script is given."""
    files: dict[str, bytes]
    """The tables and the figures, by relative path."""

    def with_provenance(self, record: StudyRecord) -> "Draft":
        """An edit to a section is one to the study's file, which adds an invocation."""
        new = provenance_section(record)
        others = [one for one in self.document["sections"] if one["title"] != new.title]
        sections = [*others, new.as_json()] if new.blocks else others
        return replace(self, document=self.document | {"sections": sections})

    def filled(self, name: str, sections: Sequence[Section]) -> "Draft":
        """Put the sections into the `gap` of this name."""
        mark, shown = gap(name), [one.as_json() for one in sections if one.blocks]
        document = dict(self.document)
        for key, stand_in, given in (
            ("findings", mark.title, [text for one in sections for text in one.findings]),
            ("cautions", mark.title, [text for one in sections for text in one.cautions]),
            ("sections", mark.as_json(), shown),
        ):
            document[key] = [
                new for old in document[key] for new in (given if old == stand_in else [old])
            ]
        tables = (block for one in shown for block in one["blocks"] if block["kind"] == "table")
        document["summary"] = document["summary"] or next(tables, None)
        return replace(self, document=document, files=self.files | _files_of(sections, self.files))

    def finished(self, digest: str) -> dict[str, bytes]:
        """Return all files by relative path. `digest` identifies what the report is made of."""
        document = self.document | {"files": [*self.files, "report.html"], "digest": digest}
        as_json = json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False)
        as_page = page(document, self.files, self.data)
        return self.files | {"report.html": as_page.encode(), "report.json": as_json.encode()}


def gap(name: str) -> Section:
    """A stand-in for the sections of a user's function. No real text begins with a NUL."""
    mark = f"\0{name}"
    return Section(mark, [Paragraph(mark)], findings=[mark], cautions=[mark])


def provenance_section(record: StudyRecord) -> Section:
    rows = [
        (
            one.at.replace("T", " "),
            one.command,
            (one.git_commit or "none") + (", with changes" if one.git_dirty else ""),
            one.copy or "none",
        )
        for one in record.invocations
    ]
    header = ("when", "command", "git commit", "the study's file")
    return Section("Provenance", [Table("Each time that it was run", header, rows)] if rows else [])


def numbers_of(sections: Sequence[Section]) -> dict[str, Any]:
    return {key: plain(value) for section in sections for key, value in section.numbers.items()}


def _tables_in(sections: Sequence[Section]) -> list[Table]:
    return [one for section in sections for one in section.blocks if isinstance(one, Table)]


def _pictures_in(sections: Sequence[Section]) -> list[Picture]:
    return [one for section in sections for one in section.blocks if isinstance(one, Picture)]


def _files_of(sections: Sequence[Section], taken: dict[str, bytes]) -> dict[str, bytes]:
    files, pictures = table_files(_tables_in(sections), taken), _pictures_in(sections)
    files |= {f"figures/{picture.name}.png": picture.png for picture in pictures}
    return files | {f"figures/{picture.name}.pdf": picture.pdf for picture in pictures}
