"""The section that a user's function fills, from the things that a notebook has at hand."""

import base64
import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from groksweep.analysis.errors import DataError
from groksweep.analysis.report.blocks import document
from groksweep.analysis.report.blocks.cells import typed
from groksweep.analysis.report.blocks.document import Block, Paragraph, Picture, Table
from groksweep.analysis.report.figures.canvas import PALETTE, WIDTH, house_style, picture

MAX_CELLS = 100_000
_STYLE: dict[Any, Any] = {
    "axes.prop_cycle": f"cycler(color={['black', *PALETTE]})",
    "figure.figsize": (WIDTH, 3),
    "savefig.bbox": "tight",
    "text.parse_math": True,  # Matplotlib's own labels of a logarithmic axis need it
}


class Section(document.Section):
    """A part of the report. It shows its text, tables and figures in the order of the calls."""

    def __init__(self, title: str) -> None:
        super().__init__(_text("title", title))

    def text(self, text: str) -> None:
        """Add a paragraph of plain text."""
        self.blocks.append(Paragraph(_text("text", text)))

    def finding(self, text: str) -> None:
        """Add a sentence to the findings, at the top of the report."""
        self.findings.append(_text("finding", text))

    def table(self, title: str, table: pd.DataFrame | pd.Series, caption: str = "") -> None:
        """Add a table, which also goes to `tables/`. An index that only numbers it is left out."""
        title, frame = _text("title", title), pd.DataFrame(table)
        if frame.size > MAX_CELLS:
            raise DataError(
                f"The table {title!r} has {frame.size:,} cells, and the limit is {MAX_CELLS:,}. "
                "Summarize it, or write it to a file of its own."
            )
        index = frame.index
        is_numbering = index.names == [None] and pd.api.types.is_integer_dtype(index)
        columns = [(name, index.get_level_values(at)) for at, name in enumerate(index.names)]
        columns = [*([] if is_numbering else columns), *frame.items()]
        rows = zip(*(map(_value, values) for _, values in columns), strict=True)
        header = [_heading(name) for name, _ in columns] or [""]
        self.blocks.append(Table(title, header, list(rows), _text("caption", caption)))

    def figure(self, figure: Figure | Axes, caption: str = "") -> None:
        """Add a Matplotlib figure, or that of some axes, as it is now. It goes to `figures/`."""
        drawn = getattr(figure, "figure", figure)
        if not isinstance(drawn, Figure):
            raise DataError(f"figure takes a Matplotlib Figure or Axes, not {figure!r:.60}.")
        self.blocks.append(replace(picture(drawn, "", _text("caption", caption)), figure=None))
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close(drawn)  # or the next Series.plot() would draw into it


@contextmanager
def own_style() -> Iterator[None]:
    with house_style(), mpl.rc_context(_STYLE):
        yield


def as_stored(section: Section) -> dict[str, Any]:
    """Plain JSON, from which the section comes back without the user's code."""
    blocks = [{"kind": type(block).__name__, **vars(block)} for block in section.blocks]
    content = {"title": section.title, "findings": section.findings, "blocks": blocks}
    return dict(json.loads(json.dumps(content, default=_encoded)))


def from_stored(content: dict[str, Any], stem: str) -> document.Section:
    """Its figures' files are `stem` with a number, whatever a shared folder may say."""
    stem = "_".join(re.findall(r"\w+", stem))
    names = (f"{stem}_{number}" for number in count(1))
    blocks = [_block(stored, names) for stored in content["blocks"]]
    return document.Section(content["title"], blocks, list(content["findings"]))


def _block(stored: dict[str, Any], names: Iterator[str]) -> Block:
    if stored["kind"] == "Table":
        return Table(stored["title"], stored["header"], stored["rows"], stored["caption"])
    if stored["kind"] == "Picture":
        png, pdf = (base64.urlsafe_b64decode(stored[kind]) for kind in ("png", "pdf"))
        return Picture(next(names), stored["caption"], png, pdf)
    return Paragraph(stored["text"])


def _encoded(content: bytes) -> str:
    return base64.urlsafe_b64encode(content).decode()  # no slash, which export takes for a path


def _text(role: str, text: object) -> str:
    if not isinstance(text, str):
        raise DataError(f"The {role} must be a str, not a {type(text).__name__}.")
    return text.encode(errors="backslashreplace").decode()


def _heading(name: object) -> str:
    levels = name if isinstance(name, tuple) else (name,)
    return ", ".join(str(level) for level in levels if level not in (None, ""))


def _value(content: object) -> str | float | None:
    return typed(content).fields()[""]
