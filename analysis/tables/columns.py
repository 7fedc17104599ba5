"""Interpret each column of a table by its role: time, event, number, label or covariate."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache, cached_property

import pandas as pd

from groksweep.analysis.errors import DataError
from groksweep.analysis.tables.cells import (
    NOT_AVAILABLE,
    Cell,
    Column,
    Unusable,
    as_flag,
    as_label,
    is_missing,
    proven_marks,
    quote,
    readings,
    tidy,
)
from groksweep.analysis.tables.layout import STATE_COLUMNS, RawTable

_NEVER = frozenset({"never", "not grokked", "not reached"})
_FRACTION = re.compile(r"-?[0-9]+\.[0-9]*[1-9]0*")


class ColumnReader:
    """Interprets the columns of one table by their roles."""

    def __init__(self, raw: RawTable, quantities: Sequence[str]) -> None:
        self._raw = raw
        self._quantities = quantities
        self._rows = [row.number for row in raw.rows]
        self._index = pd.Index(self._rows, name="row")
        # Most columns repeat a few values, so each is worked on once.
        self._tidy_text = cache(tidy)

    def times(self, name: str) -> pd.Series:
        """Return NaN for an empty cell, and infinity for each way to write "never"."""
        written = self._column(name)
        cells = [math.inf if str(cell).casefold() in _NEVER else cell for cell in written.cells]
        times = self._parse_numbers(Column(name, self._rows, cells), counts=True)
        for position, time in enumerate(times):
            if time < 0 and time != -1:
                raise written.error(
                    position,
                    "is a negative time. If the run never grokked, empty the cell, and say with "
                    "--horizon how long it was trained.",
                )
        return pd.Series(times, self._index, float, name).replace(-1.0, math.inf)

    def horizons(self, name: str) -> pd.Series:
        horizons = self._parse_numbers(self._column(name), counts=True)
        return pd.Series(horizons, self._index, float, name)

    def states(self) -> dict[str, pd.Series]:
        """Return the words, in lower case, of each column that may tell how a run ended."""
        return {
            name: pd.Series([str(cell).casefold() for cell in self._cells(at)], self._index)
            for name, at in self._raw.hints.items()
            if name in STATE_COLUMNS
        }

    def events(self, name: str) -> pd.Series:
        column = self._column(name)
        events = [_zero_or_one(cell) for cell in column.cells]
        if None in events:
            position = events.index(None)
            raise column.error(
                position,
                "is not an event. Write 1, true or yes where the event happened, and 0, false or "
                "no where it did not. Codes such as 1/2 are refused: they are used both ways round."
                + (" If this row holds totals, delete it." if position == len(events) - 1 else ""),
            )
        return pd.Series(events, self._index, float, name)

    def numbers(self, name: str) -> pd.Series:
        return pd.Series(self._parse_numbers(self._column(name)), self._index, float)

    def labels(self, name: str) -> pd.Series:
        return pd.Series(self._parse_labels(self._column(name)), self._index, object)

    def covariates(self, name: str) -> pd.Series:
        column = self._column(name)
        present = [at for at, cell in enumerate(column.cells) if not is_missing(cell)]
        flags = [_zero_or_one(cell) for cell in column.cells]
        if None not in flags:
            return pd.Series(flags, self._index, float)
        numeric = [at for at in present if readings(column.cells[at])]
        textual = [at for at in present if not readings(column.cells[at])]
        if not textual:
            return pd.Series(self._parse_numbers(column), self._index, float)
        if numeric:
            rare, usual = sorted((textual, numeric), key=len)
            raise column.error(
                rare[0],
                f"is {'text among numbers' if rare is textual else 'a number among text'}, such "
                f"as {quote(column.cells[usual[0]])} in row {column.rows[usual[0]]}. "
                "A covariate must be all numbers or all text; leave unknown values empty.",
            )
        known = [None if str(cell).casefold() in NOT_AVAILABLE else cell for cell in column.cells]
        levels = self._parse_labels(Column(name, column.rows, known))
        return pd.Series(levels, self._index, object)

    def _cells(self, at: int) -> list[Cell]:
        # A sheet's rows end at their last filled cell.
        written = (cells[at] if at < len(cells) else None for _, cells in self._raw.rows)
        return [self._tidy_text(c) if isinstance(c, str) else tidy(c) for c in written]

    def _column(self, name: str) -> Column:
        column = Column(name, self._rows, self._cells(self._raw.positions[name]))
        for position, cell in enumerate(column.cells):
            if isinstance(cell, Unusable):
                raise column.error(position, cell.problem)
        return column

    def _parse_numbers(self, column: Column, *, counts: bool = False) -> list[float]:
        """`counts` says that the column is likely to hold whole numbers, as steps are."""
        options = [readings(cell) for cell in column.cells]
        proofs: dict[str, int] = {}
        doubtful = []
        for position, (cell, option) in enumerate(zip(column.cells, options, strict=True)):
            if not option and not is_missing(cell):
                raise column.error(
                    position, "is not a number. Write a plain number, or leave the cell empty."
                )
            if len(option) == 1:
                proofs.setdefault(next(iter(option)), position)
            elif option and option["."] != option[","]:
                doubtful.append(position)
        if len(proofs) > 1:
            first, second = proofs.values()
            raise column.error(
                second,
                f"has another decimal mark than {quote(column.cells[first])} in row "
                f"{column.rows[first]}. Use one mark throughout the column.",
            )
        mark = next(iter(proofs), ".")
        if doubtful and not proofs:
            has_plain = any(str(cell).isdigit() for cell in column.cells)
            mark = self._settle_decimal_mark(column, doubtful, counts or has_plain)
        return [option.get(mark, math.nan) for option in options]

    def _settle_decimal_mark(self, column: Column, doubtful: Sequence[int], whole: bool) -> str:
        """Decide what 1.234 or 1,234 means in a column where no other number shows it."""
        position = next((at for at in doubtful if "," in str(column.cells[at])), doubtful[0])
        has_comma = "," in str(column.cells[position])
        marks = self._marks_in_file
        if marks == {"."} or (marks == {","} and (has_comma or whole)):
            return next(iter(marks))
        if not marks and not has_comma and not self._raw.localized:
            return "."
        small, large = sorted(readings(column.cells[position]).values(), key=abs)
        raise column.error(
            position,
            f"could be {small:.3f} or {large:.0f}, and the file does not settle it. "
            "Save the table without thousands separators, or with four decimals.",
        )

    @cached_property
    def _marks_in_file(self) -> set[str]:
        """The decimal marks that the file's columns of numbers prove."""
        requested = {self._raw.positions[name] for name in self._quantities}
        distinct: defaultdict[int, set[Cell]] = defaultdict(set)
        for row in self._raw.rows:
            for position, cell in enumerate(row.cells):
                distinct[position].add(cell)
        marks: set[str] = set()
        for position, cells in distinct.items():
            found = proven_marks(map(tidy, cells))
            if position not in requested and self._raw.separator in (",", None):
                found.discard(",")  # here "1,2" is more likely a list than a number
            marks |= found
        return marks

    def _parse_labels(self, column: Column) -> list[str | None]:
        cells = column.cells
        if self._raw.separator not in (",", None) and proven_marks(cells) == {","}:
            cells = [cell.replace(",", ".") if isinstance(cell, str) else cell for cell in cells]
        spell = cache(as_label)
        labels = [None if cell is None else spell(str(cell)) for cell in cells]
        _refuse_near_twins(column, labels)
        _refuse_merged_cells(column, labels)
        return labels


def _zero_or_one(cell: Cell) -> float | None:
    """Return 1.0 or 0.0 for a yes or a no in any spelling, NaN if missing, and otherwise None."""
    if is_missing(cell):
        return math.nan
    if (flag := as_flag(cell)) is not None:
        return flag
    return next((abs(value) for value in readings(cell).values() if value in (0, 1)), None)


def _refuse_near_twins(column: Column, labels: Sequence[str | None]) -> None:
    """Stop at a pair like "SVB" and "svb", or "1.1" and "1.10": it may be one label or two."""
    first_uses: dict[str, int] = {}
    for position, label in enumerate(labels):
        if label is None:
            continue
        folded = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        first = first_uses.setdefault(folded, position)
        spellings = {str(column.cells[first]), str(column.cells[position])}
        if label != labels[first]:
            difference = "letter case" if label.lower() == str(labels[first]).lower() else "typing"
        elif len(spellings) > 1 and all(map(_FRACTION.fullmatch, spellings)):
            difference = "its last zeros"
        else:
            continue
        raise column.error(
            position,
            f"differs from {quote(column.cells[first])} in row {column.rows[first]} only in "
            f"{difference}. Write them alike if they are one label, or else rename one.",
        )


def _refuse_merged_cells(column: Column, labels: Sequence[str | None]) -> None:
    """Stop if each label heads a block of empty cells, which is how merged cells are stored."""
    uses = Counter(labels)
    gaps = uses.pop(None, 0)
    if labels[0] is not None and 1 < len(uses) <= gaps and max(uses.values()) == 1:
        raise DataError(
            f"Column {quote(column.name)} has each label once and then empty cells, first in row "
            f"{column.rows[labels.index(None)]}, as merged cells do. Write the label in every row."
        )
