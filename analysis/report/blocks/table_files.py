"""The report's tables as files for a paper: CSV with plain numbers, and LaTeX."""

import itertools
import re
import unicodedata
from collections.abc import Container, Iterable, Iterator
from pathlib import PurePath
from string import ascii_letters

from groksweep.analysis.report.blocks.cells import Reference, typed
from groksweep.analysis.report.blocks.document import Table
from groksweep.analysis.serializing import csv_bytes

_RESERVED = ("methods", "candidates")
"""The report has files of these names that are none of its tables."""
# Signs are set as mathematics: their text forms need fonts that a small installation lacks.
_SIGNS = {
    "$": "mathdollar", "£": "mathsterling", "§": "mathsection", "†": "dagger", "‡": "ddagger",
    "×": "times", "÷": "div", "·": "cdot", "±": "pm", "√": "surd", "∞": "infty", "∂": "partial",
    "∇": "nabla", "‖": "|", "≥": "geq", "≤": "leq", "≈": "approx", "≠": "neq", "→": "to",
    "←": "gets", "↑": "uparrow", "↓": "downarrow", "ℓ": "ell", "…": "ldots",
    "\N{MICRO SIGN}": "mu", "\\": "backslash", "{": "{", "}": "}",
}  # fmt: skip
_PUNCTUATION = {
    "–": "{--}", "—": "{---}", "“": "{``}", "”": "{''}", "‘": "{`}", "’": "{'}", "~": r"\~{}",
    "^": r"\^{}", '"': r"\texttt{\char34}", "°": r"$^\circ$", "|": "$|$", "−": "$-$", "′": "$'$",
    "<": r"\textless{}", ">": r"\textgreater{}",
}  # fmt: skip
_LETTERS = dict(zip("ßæÆœŒøØłŁ", ("ss", "ae", "AE", "oe", "OE", "o", "O", "l", "L"), strict=True))
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc", strict=True)
)  # fmt: skip
_SCRIPTS = {"<super>": "textsuperscript", "<sub>": "textsubscript"}


def table_files(tables: Iterable[Table], taken: Iterable[str] = ()) -> dict[str, bytes]:
    """Return each table's two files, by their relative path, which is none of the `taken`."""
    files: dict[str, bytes] = {}
    stems = {*_RESERVED, *(PurePath(name).stem for name in taken if name.startswith("tables/"))}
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


def _greek(letter: str) -> str:
    name = unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    return name.capitalize() if letter.isupper() else name


_LATEX = {
    **_PUNCTUATION,
    **{sign: f"\\{sign}" for sign in "#%&_"},
    **{sign: f"{{{sign}}}" for sign in "[]*-`'"},  # options of \\, and ligatures
    **{sign: f"$\\{name}$" for sign, name in _SIGNS.items()},
    **{letter: f"$\\{_greek(letter)}$" for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"},
    **{letter: f"\\{name}{{}}" for letter, name in _LETTERS.items()},
}


def latex(text: str) -> str:
    """Write any text as ASCII that pdflatex compiles with no package, in its default fonts.

    A character that those fonts lack is written by its code, as <U+4E2D>.
    """
    return "".join(map(_character, unicodedata.normalize("NFC", text)))


def _character(character: str) -> str:
    if character in _LATEX:
        return _LATEX[character]
    if character.isspace():
        return " "
    if character.isascii() and character.isprintable():
        return character
    if script := _SCRIPTS.get(unicodedata.decomposition(character).partition(" ")[0]):
        return f"\\{script}{{{latex(unicodedata.normalize('NFKC', character))}}}"
    match list(unicodedata.normalize("NFD", character)):
        case [letter, mark] if letter in ascii_letters and mark in _ACCENTS:
            return f"\\{_ACCENTS[mark]}{{{letter}}}"
    return latex(f"<U+{ord(character):04X}>")
