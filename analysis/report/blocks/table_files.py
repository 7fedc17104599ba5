"""The report's tables as files for a paper: CSV with plain numbers, and LaTeX."""

import itertools
import re
from collections.abc import Container, Iterable, Iterator

from groksweep.analysis.csv_text import csv_bytes
from groksweep.analysis.report.blocks.cells import Reference, typed
from groksweep.analysis.report.blocks.document import Table
from groksweep.analysis.report.blocks.latex import latex

_RESERVED = ("methods", "candidates")
"""The report has files of these names that are none of its tables."""


def table_files(tables: Iterable[Table]) -> dict[str, bytes]:
    """By relative path."""
    files: dict[str, bytes] = {}
    stems = {*_RESERVED}
    for table in tables:
        words = "_".join(re.findall("[a-z0-9]+", _spelt(table.title)))[:60].strip("_")
        stems.add(stem := _unused(words or "table", stems))
        files[f"tables/{stem}.csv"] = _as_csv(table)
        files[f"tables/{stem}.tex"] = _as_latex(table).encode()
    return files


def _as_csv(table: Table) -> bytes:
    """Each part of a column's cells, such as an interval's limit, gets a column of its own."""
    columns: dict[str, list[object]] = {}
    for place, title in enumerate(_titles(table)):
        name = _unused(title, columns)
        cells = [typed(row[place]).fields() for row in table.rows]
        parts = dict.fromkeys(["", *(part for cell in cells for part in cell)])
        for part in sorted(parts, key=lambda part: part == "note"):
            own = _unused(f"{name}, {part}", columns) if part else name
            columns[own] = [cell.get(part) for cell in cells]
    return csv_bytes([columns, *zip(*columns.values(), strict=True)])


def _titles(table: Table) -> Iterator[str]:
    left = ""
    for title in table.header:
        if isinstance(title, Reference):
            yield ", ".join(filter(None, (title.of or left, title.source)))
        else:
            yield (left := str(title))


def _unused(name: str, taken: Container[str]) -> str:
    names = itertools.chain([name], (f"{name}_{n}" for n in itertools.count(2)))
    return next(name for name in names if name not in taken)


def _as_latex(table: Table) -> str:
    header, *rows = (" & ".join(map(latex, row)) + r" \\" for row in table.shown())
    lines = [
        r"% Needs \usepackage{booktabs}.",
        r"\begin{table}",
        r"\centering\small",
        f"\\caption{{{latex(f'{table.title}. {table.caption}'.strip())}}}",
        f"\\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _spelt(title: str) -> str:
    return title.lower().replace("κ", "kappa").replace("λ", "lambda").replace("'", "")
