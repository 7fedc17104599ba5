"""The report's tables as files for a paper: CSV with plain numbers, and LaTeX."""

import re
import unicodedata
from collections.abc import Collection, Iterable

from groksweep.analysis.csv_text import csv_bytes
from groksweep.analysis.report.document import Table
from groksweep.analysis.report.wording import NONE

_NUMBER = re.compile(r"[−+]?\d[\d,]*(\.\d+)?(e−?\d+)?")
_WITH_INTERVAL = re.compile(r"(.+) \[(\S+), (\S+)\]")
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


def table_files(tables: Iterable[Table], names: Collection[str]) -> dict[str, bytes]:
    """By relative path. `names` are the user's, which stay text even if they look like numbers."""
    files: dict[str, bytes] = {}
    for table in tables:
        stem = "_".join(re.findall("[a-z0-9]+", _spelt(table.title)))[:60].strip("_") or "table"
        while f"tables/{stem}.csv" in files:
            stem += "_2"
        files[f"tables/{stem}.csv"] = _as_csv(table, names)
        files[f"tables/{stem}.tex"] = _as_latex(table).encode()
    return files


def latex(text: str) -> str:
    return "".join(_LATEX.get(letter, letter) for letter in text)


def _as_csv(table: Table, names: Collection[str]) -> bytes:
    """A column with intervals becomes three."""

    def value(cell: str) -> object:
        if cell in names or not _NUMBER.fullmatch(cell):
            return None if cell in (NONE, "?") and cell not in names else cell
        plain = cell.replace("−", "-").replace(",", "")
        return int(plain) if plain.lstrip("+-").isdigit() else float(plain)

    columns: list[list[object]] = []
    for title, *cells in zip(table.header, *table.rows, strict=True):
        found = [None if cell in names else _WITH_INTERVAL.fullmatch(cell) for cell in cells]
        estimates = (match[1] if match else cell for match, cell in zip(found, cells, strict=True))
        columns.append([title, *map(value, estimates)])
        for group, limit in enumerate(("low", "high") if any(found) else (), start=2):
            columns.append([f"{title}, {limit}", *(m and value(m[group]) for m in found)])
    return csv_bytes(zip(*columns, strict=True))


def _as_latex(table: Table) -> str:
    header, *rows = (" & ".join(map(latex, row)) + r" \\" for row in (table.header, *table.rows))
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
