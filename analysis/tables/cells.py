"""What one cell of a table can mean, before its column and its file are taken into account."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from groksweep.analysis.errors import DataError


@dataclass(frozen=True)
class Unusable:
    """A cell that has no value for us, such as a date. It matters only in a requested column."""

    problem: str


Cell = str | int | float | bool | Unusable | None

NOT_AVAILABLE = frozenset({"na", "n/a", "#n/a", "<na>", "nan"})
_NO_NUMBER = NOT_AVAILABLE | {"none", "null", "-", "–", "—"}
_FLAGS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}

# MLflow's SQL store has no infinity, and keeps the largest float in its place.
_STORED_INFINITY = 1.797e308

# The minus sign and the full-width digits and marks of East Asian keyboards.
_TO_ASCII = str.maketrans("−－＋．，０１２３４５６７８９", "--+.,0123456789")

# Colour codes, control characters and spaces without width.
_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1b\u200b\ufeff]")
_INFINITY = re.compile(r"[+-]?(?:inf|infinity|∞)", re.IGNORECASE)
_PLAIN_DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+(?:e[+-]?[0-9]+)?|e[+-][0-9]+)", re.I)


def _number_pattern(decimal_mark: str, group_mark: str) -> re.Pattern[str]:
    mark, group = re.escape(decimal_mark), f"[{group_mark} '’]"
    grouped = rf"[1-9]\d{{0,2}}(?:{group}\d{{3}})+(?:{mark}\d*)?"
    plain = rf"(?:\d+(?:{mark}\d*)?|{mark}\d+)(?:[eE][+-]?\d+)?"
    return re.compile(rf"[+-]?(?:{plain}|{grouped})", re.ASCII)


_NUMBER_FORMS = {
    ".": (_number_pattern(".", ","), str.maketrans("", "", ", '’")),
    ",": (_number_pattern(",", "."), str.maketrans(",", ".", ". '’")),
}


@dataclass(frozen=True)
class Column:
    """The cells of one requested column, with the file's row number for each."""

    name: str
    rows: Sequence[int]
    cells: Sequence[Cell]

    def describe(self, position: int) -> str:
        """Say where a cell is and what it holds, as the start of a message."""
        cell = self.cells[position]
        shown = "" if isinstance(cell, Unusable) else f": {quote(cell)}"
        return f"Column {quote(self.name)}, row {self.rows[position]}{shown}"

    def error(self, position: int, complaint: str) -> DataError:
        return DataError(f"{self.describe(position)} {complaint}")


def quote(cell: Cell) -> str:
    """Show a value in a message: on one line, and cut short if it is long."""
    text = str(cell)
    return repr(text if len(text) <= 60 else text[:60] + "…")


def tidy(cell: Cell) -> Cell:
    """Drop what is no part of a value: stray spaces and the apostrophe that disarms a formula."""
    if isinstance(cell, float) and math.isnan(cell):
        return None
    if not isinstance(cell, str):
        return cell
    text = " ".join(_INVISIBLE.sub("", cell).split())
    if text.startswith(("'=", "'+", "'-", "'@")):
        return text[1:]
    return text or None


def is_missing(cell: Cell) -> bool:
    """Tell whether a tidy cell in a column of numbers stands for "no value"."""
    return cell is None or (isinstance(cell, str) and cell.casefold() in _NO_NUMBER)


def as_flag(cell: Cell) -> float | None:
    """Return 1.0 for true or yes, 0.0 for false or no, and None for anything else."""
    return _FLAGS.get(str(cell).casefold())


def readings(cell: Cell) -> dict[str, float]:
    """Return the number that a tidy cell spells under each decimal mark that fits it.

    "0,5" has one reading, "12" two equal ones, "1,234" two that differ, and a word has none.
    """
    if isinstance(cell, bool) or not isinstance(cell, str | int | float):
        return {}
    if not isinstance(cell, str):
        return dict.fromkeys(".,", _restore_infinity(float(cell)))
    text = cell if cell.isascii() else cell.translate(_TO_ASCII)
    if _INFINITY.fullmatch(text):
        return dict.fromkeys(".,", -math.inf if text.startswith("-") else math.inf)
    return {
        mark: _restore_infinity(float(text.translate(to_python)))
        for mark, (pattern, to_python) in _NUMBER_FORMS.items()
        if pattern.fullmatch(text)
    }


def proven_marks(cells: Iterable[Cell]) -> set[str]:
    """Return the decimal marks that a column of tidy cells proves: none if it holds text."""
    marks: set[str] = set()
    for cell in set(cells):
        options = readings(cell)
        if len(options) == 1:
            marks.update(options)
        elif not options and not is_missing(cell):
            return set()
    return marks


def as_label(value: str | float) -> str:
    """Spell a label the same way whatever file it came from: 1, 1.0 and "1.0" all give "1".

    Pass a label from elsewhere, such as the name of the control arm, through this too.
    """
    text = unicodedata.normalize("NFC", " ".join(str(value).split()))
    if text.casefold() in ("true", "false"):
        return text.capitalize()
    if not _PLAIN_DECIMAL.fullmatch(text) or math.isinf(number := float(text)):
        return text
    return repr(number + 0.0).removesuffix(".0")


def _restore_infinity(number: float) -> float:
    return math.copysign(math.inf, number) if abs(number) >= _STORED_INFINITY else number
