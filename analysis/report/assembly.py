"""A report's parts, and the files that are made of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from groksweep.analysis.report.blocks.document import Picture, Section, Table, block_json
from groksweep.analysis.report.draft import Draft, files_of
from groksweep.analysis.report.page.render import glance
from groksweep.analysis.serializing import plain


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
        return [one for part in self.sections for one in part.blocks if isinstance(one, Picture)]

    @property
    def _tables(self) -> list[Table]:
        return [one for part in self.sections for one in part.blocks if isinstance(one, Table)]

    def document(self) -> dict[str, Any]:
        summary = self.summary or next(iter(self._tables), None)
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

    def draft(self) -> Draft:
        files = files_of(self.sections, self.further_files) | self.further_files
        return Draft(self.document(), self.data, files)

    def files(self, digest: str = "") -> dict[str, bytes]:
        return self.draft().finished(digest)


def numbers_of(sections: Sequence[Section]) -> dict[str, Any]:
    return {key: plain(value) for section in sections for key, value in section.numbers.items()}
