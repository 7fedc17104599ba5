"""Find the table in a grid of cells: its header, the requested columns, and the rows of runs."""

import difflib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from groksweep.analysis.errors import DataError
from groksweep.analysis.tables.cells import Cell, quote, readings, tidy

MAX_ROWS = 100_000
MAX_CELLS = 5_000_000
HEADER_SEARCH_ROWS = 50

STATE_COLUMNS = ("outcome", "status", "state")
STUDY_NUMBERS = ("time_steps", "earliest_time", "fork_age", "before_fork", "compared")
STUDY_LABELS = ("run_id", "seed", "same_as", "weights_sha256", "fork_of", "looks")
"""With `STUDY_NUMBERS`, the columns of a study's own runs.csv that its verdicts go by."""

_MLFLOW_PREFIX = re.compile(r"^(?:metrics|params|tags)\.")
_UNIT = re.compile(r"[-–—=]+|\(\D*\)|\[\D*\]")
_TOTAL = re.compile(r"(?:grand |sub-?)?totals?:?", re.IGNORECASE)
_STATISTIC = re.compile(r"(?:sum|mean|average|avg|median|overall):?", re.IGNORECASE)


class Row(NamedTuple):
    number: int
    cells: Sequence[Cell]


@dataclass(frozen=True)
class RawTable:
    """The runs in a file, with their cells not yet interpreted."""

    rows: list[Row]
    positions: dict[str, int]
    """Where each requested column is within a row."""
    hints: dict[str, int]
    """The same for the columns that are used without being requested, by their bare titles."""
    separator: str | None = None
    """None for a format whose cells have types."""
    localized: bool = False
    """Whether a spreadsheet may have written the numbers, in the way of its user's country."""
    notes: Sequence[Row] = ()
    """The lone phrases below the table."""
    read_whole: Callable[[], Iterable[Sequence[Cell]]] | None = None
    """Gives every cell of each row, if `rows` has only the columns that are needed."""


def too_large(what: str) -> DataError:
    return DataError(
        f"The table is too large: the limit is {what}. "
        "Keep one row for each run, and only the columns that the analysis needs."
    )


def is_blank(row: Row) -> bool:
    return all(tidy(cell) is None for cell in row.cells)


def find_header(top: Sequence[Row], names: Sequence[str]) -> tuple[Row, int]:
    """Return the row that has the most of `names`, and how many it has.

    Among equals the first of the widest wins, since a title fills fewer cells than a header.
    """

    def merit(row: Row) -> tuple[int, int]:
        titles = _titles(row.cells)
        return sum(bool(_matches(titles, name)) for name in names), sum(map(bool, titles))

    header = max(top, key=merit)
    return header, merit(header)[0]


def locate_columns(
    header: Sequence[Cell], names: Sequence[str], row: int | None = None
) -> dict[str, int]:
    """Return the position of each name in the header, or say which name does not fit."""
    titles = _titles(header)
    place = "table" if row is None else f"header in row {row}"
    positions = {}
    for name in names:
        matches = _matches(titles, name)
        if not matches:
            raise _unknown_column(name, titles, place)
        if len(matches) > 1:
            first, second = matches[:2]
            way_out = "Rename one" if titles[first] == titles[second] else "Name one exactly"
            raise DataError(
                f"{quote(name)} fits more than one column of the {place}: "
                f"{quote(titles[first])} (column {first + 1}) and "
                f"{quote(titles[second])} (column {second + 1}). {way_out}."
            )
        positions[name] = matches[0]
    return positions


def locate_hints(header: Sequence[Cell]) -> dict[str, int]:
    """Return the positions of the columns that tell which run it is and how it ended, if any."""
    titles = _titles(header)
    names = (*STATE_COLUMNS, "time", "event", *STUDY_NUMBERS, *STUDY_LABELS)
    found = {name: _matches(titles, name) for name in names}
    return {name: matches[0] for name, matches in found.items() if matches}


def collect_runs(
    header: Row,
    body: Iterable[Row],
    names: Sequence[str],
    separator: str | None = None,
    *,
    quoted: bool = False,
) -> RawTable:
    """Gather the rows below the header, less empty rows, units, repeated headers and notes.

    `quoted` says that the header and the line below it both begin with a quote.
    """
    positions = locate_columns(header.cells, names, header.number)
    is_one_column = len(_filled(header)) == 1
    rows: list[Row] = []
    cell_count = 0
    for row in body:
        cell_count += max(len(row.cells), 1)
        if cell_count > MAX_CELLS:
            raise too_large(f"{MAX_CELLS:,} cells")
        if is_one_column and row.cells == [""]:  # how a CSV writer marks a row as not blank
            row = Row(row.number, ["NA"])
        if row.cells != header.cells and not is_blank(row):
            rows.append(row)
        if len(rows) > MAX_ROWS:
            raise too_large(f"{MAX_ROWS:,} rows")

    if rows and all(_UNIT.fullmatch(str(cell)) for cell in _filled(rows[0])):
        del rows[0]
    rows, notes = _split_off_notes(rows)
    if not rows:
        raise DataError(f"The table has no runs below its header in row {header.number}.")
    _refuse_summary_rows(header, rows)
    if is_one_column:
        _refuse_gaps(header, rows)
    if separator is not None:
        if _has_row_names(header, rows, separator, quoted):
            rows = [Row(number, cells[1:]) for number, cells in rows]
        _refuse_ragged_rows(header, rows, separator)
    localized = separator in (None, ";", "\t")
    return RawTable(rows, positions, locate_hints(header.cells), separator, localized, notes)


def _titles(cells: Sequence[Cell]) -> list[str]:
    return ["" if (title := tidy(cell)) is None else str(title) for cell in cells]


def _fold(title: str) -> str:
    return "_".join(title.casefold().split())


def _bare(title: str) -> str:
    return _MLFLOW_PREFIX.sub("", _fold(title))


def _matches(titles: Sequence[str], name: str) -> list[int]:
    """Match exactly if possible, else in any letter case, else behind one of MLflow's prefixes."""
    for spell, wanted in ((str, name.strip()), (_fold, _fold(name)), (_bare, _fold(name))):
        if found := [at for at, title in enumerate(titles) if title and spell(title) == wanted]:
            return found
    return []


def _unknown_column(name: str, titles: Sequence[str], place: str) -> DataError:
    named = [title for title in titles if title]
    by_bare_title = {_bare(title): title for title in named}
    nearest = difflib.get_close_matches(_bare(name), by_bare_title, n=1, cutoff=0)
    hint = f" The nearest is {quote(by_bare_title[nearest[0]])}." if nearest else ""
    listed = ", ".join(map(quote, named[:20])) + (", …" if len(named) > 20 else "")
    return DataError(f"There is no column {quote(name)}.{hint} The {place} has: {listed}.")


def _filled(row: Row) -> list[Cell]:
    return [cell for cell in map(tidy, row.cells) if cell is not None]


def _split_off_notes(rows: list[Row]) -> tuple[list[Row], list[Row]]:
    """Separate the lone phrases that end a table, if an empty row sets them apart from it."""

    def is_phrase(row: Row) -> bool:
        first, *others = _filled(row)
        return not others and isinstance(first, str) and " " in first and not readings(first)

    end = len(rows)
    while end > 1 and is_phrase(rows[end - 1]):
        end -= 1
    while end < len(rows) and rows[end].number == rows[end - 1].number + 1:
        end += 1
    return rows[:end], rows[end:]


def _refuse_summary_rows(header: Row, rows: Sequence[Row]) -> None:
    """Stop at a row of totals or means, while letting an arm be called "total" or "mean"."""
    openers = [next(cell for cell in map(tidy, row.cells) if cell is not None) for row in rows]
    uses = Counter(openers)
    for above, row, opener in zip(rows, rows[1:], openers[1:], strict=False):
        if not isinstance(opener, str) or uses[opener] > 1:
            continue
        if _TOTAL.fullmatch(opener) or (
            _STATISTIC.fullmatch(opener) and len(_filled(row)) < len(_filled(above))
        ):
            position = _titles(row.cells).index(opener)
            title = "".join(_titles(header.cells)[position : position + 1])
            raise DataError(
                f"Column {quote(title or position + 1)}, row {row.number}: {quote(opener)} looks "
                "like a summary of the runs. Delete the row, or rename it if it is a run."
            )


def _refuse_gaps(header: Row, rows: Sequence[Row]) -> None:
    for number, row in enumerate(rows, start=header.number + 1):
        if row.number != number:
            raise DataError(
                f"Row {number} has no value, and in a table of one column it may still be a run. "
                "Write inf if it is one that never grokked, or else delete the row."
            )


def _has_row_names(header: Row, rows: Sequence[Row], separator: str, quoted: bool) -> bool:
    """Tell whether each line begins with a name that has no title, as R writes a table.

    One cell too many in every line is no proof: an unquoted decimal comma gives that too.
    """
    if any(len(row.cells) != len(header.cells) + 1 for row in rows):
        return False
    names = [str(row.cells[0]) for row in rows]
    counted = any(names == list(map(str, range(first, first + len(rows)))) for first in (0, 1))
    if all(tidy(row.cells[-1]) is None for row in rows):
        if quoted and counted:
            raise _untitled_column(header)
        return False
    if (quoted and len(set(names)) == len(names)) or (counted and separator != ","):
        return True
    raise _untitled_column(header, f" If a value contains {separator!r}, put quotes around it.")


def _untitled_column(header: Row, advice: str = "") -> DataError:
    return DataError(
        f"Every row has one cell more than the header in row {header.number}. Give that column a "
        f"title: at the start of the header if it holds row names, or else at its end.{advice}"
    )


def _refuse_ragged_rows(header: Row, rows: Sequence[Row], separator: str) -> None:
    """Stop at a line whose cells may have slipped into the wrong columns."""
    titles = _titles(header.cells)
    width = max(position for position, title in enumerate(titles, start=1) if title)
    # Some programs end every line but the header with a separator.
    padded = all(len(row.cells) == len(titles) + 1 and tidy(row.cells[-1]) is None for row in rows)
    for number, cells in rows:
        if len(cells) < width:
            raise DataError(
                f"Row {number} has {len(cells)} of the header's {width} cells: it ends with "
                f"{quote(cells[-1])}, before column {quote(titles[len(cells)])}. "
                "Complete the row, if need be with empty cells, or delete it."
            )
        if len(cells) > len(titles) and not padded:
            raise DataError(
                f"Row {number} has {len(cells)} cells, but the header has {len(titles)}: "
                f"{quote(cells[len(titles)])} comes after the last column, "
                f"{quote(titles[width - 1])}. Put quotes around any value that contains "
                f"{separator!r}, or remove the extra cell."
            )


def gather_columns(
    titles: Sequence[str],
    row_numbers: Sequence[int],
    read_column: Callable[[int], Sequence[Cell]],
    names: Sequence[str],
) -> RawTable:
    """Read only the columns that the analysis needs. `read_column` takes a position in `titles`."""
    if not row_numbers:
        raise DataError("The table has no runs.")
    positions, hints = locate_columns(titles, names), locate_hints(titles)
    kept = sorted({*positions.values(), *hints.values()})
    cells = zip(*map(read_column, kept), strict=True)
    return RawTable(
        [Row(*row) for row in zip(row_numbers, cells, strict=True)],
        {name: kept.index(at) for name, at in positions.items()},
        {name: kept.index(at) for name, at in hints.items()},
        read_whole=lambda: zip(*map(read_column, range(len(titles))), strict=True),
    )


def read_frame(frame: pd.DataFrame, names: Sequence[str]) -> RawTable:
    """Rows are numbered by position, as `iloc` takes them."""

    def read_column(at: int) -> list[Cell]:
        column = frame.iloc[:, at]
        pairs = zip(column.array, column.isna(), strict=True)
        return [None if missing else _as_cell(value) for value, missing in pairs]

    return gather_columns(list(map(str, frame.columns)), range(len(frame)), read_column, names)


def _as_cell(value: object) -> Cell:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, int | np.integer) and not isinstance(value, np.timedelta64):
        return int(value)
    if isinstance(value, float | np.floating):
        return float(str(value))  # so that a float32 of 0.1 does not become 0.10000000149
    return str(value)
