"""The report's tables as files for a paper: CSV with plain numbers, and LaTeX."""

import itertools
import re
import unicodedata
from collections.abc import Container, Iterable, Iterator

from groksweep.analysis.csv_text import csv_bytes
from groksweep.analysis.report.cells import Reference, typed
from groksweep.analysis.report.document import Table

_LATEX = {
    **{sign: f"\\{sign}" for sign in "#$%&_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*-`'"},  # options of \\, and ligatures
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    '"': r"\texttt{\char34}",
    "−": "$-$",
    "×": r"$\times$",
    "±": r"$\pm$",
    "≥": r"$\geq$",
    "≤": r"$\leq$",
    "≈": r"$\approx$",
    "→": r"$\to$",
    "∞": r"$\infty$",
    "′": "$'$",
    "Δ": r"$\Delta$",
    **dict(zip("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", (f"$^{{{sign}}}$" for sign in "-0123456789"), strict=True)),
    **dict(zip("₀₁₂₃₄₅₆₇₈₉", (f"$_{digit}$" for digit in range(10)), strict=True)),
    **{
        letter: f"$\\{unicodedata.name(letter).split()[-1].lower().replace('lamda', 'lambda')}$"
        for letter in "αβγδεζηθικλμνξπρστυφχψω"
    },
}


def table_files(tables: Iterable[Table]) -> dict[str, bytes]:
    """By relative path."""
    files: dict[str, bytes] = {}
    for table in tables:
        stem = "_".join(re.findall("[a-z0-9]+", _spelt(table.title)))[:60].strip("_") or "table"
        while f"tables/{stem}.csv" in files:
            stem += "_2"
        files[f"tables/{stem}.csv"] = _as_csv(table)
        files[f"tables/{stem}.tex"] = _as_latex(table).encode()
    return files


def latex(text: str) -> str:
    return "".join(_LATEX.get(letter, letter) for letter in text)


def _as_csv(table: Table) -> bytes:
    """Each part of a column's cells, such as an interval's limit, gets a column of its own."""
    columns: dict[str, list[object]] = {}
    for place, title in enumerate(_titles(table)):
        cells = [typed(row[place]).fields() for row in table.rows]
        parts = dict.fromkeys(["", *(part for cell in cells for part in cell)])
        for part in sorted(parts, key=lambda part: part == "note"):
            name = _unused(f"{title}, {part}" if part else title, columns)
            columns[name] = [cell.get(part) for cell in cells]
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
