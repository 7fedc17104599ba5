"""A report with all of our own sections rendered, and gaps for a user's.

It is plain data, so after an edit to a user's section nothing else is computed or drawn again.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from groksweep.analysis.report.blocks.document import Paragraph, Picture, Section, Table
from groksweep.analysis.report.blocks.table_files import table_files
from groksweep.analysis.report.page.render import page
from groksweep.analysis.report.provenance import provenance_section
from groksweep.trainables.record.study import StudyRecord


@dataclass(frozen=True)
class Draft:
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
        return replace(self, document=document, files=self.files | files_of(sections, self.files))

    def finished(self, digest: str) -> dict[str, bytes]:
        """Return all files by relative path. `digest` identifies what the report is made of."""
        document = self.document | {"files": [*self.files, "report.html"], "digest": digest}
        as_json = json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False)
        as_page = page(document, self.files, self.data)
        return self.files | {"report.html": as_page.encode(), "report.json": as_json.encode()}


def gap(name: str) -> Section:
    mark = f"\0{name}"
    return Section(mark, [Paragraph(mark)], findings=[mark], cautions=[mark])


def files_of(sections: Sequence[Section], taken: dict[str, bytes]) -> dict[str, bytes]:
    blocks = [block for section in sections for block in section.blocks]
    pictures = [block for block in blocks if isinstance(block, Picture)]
    files = table_files((block for block in blocks if isinstance(block, Table)), taken)
    files |= {f"figures/{picture.name}.png": picture.png for picture in pictures}
    return files | {f"figures/{picture.name}.pdf": picture.pdf for picture in pictures}
