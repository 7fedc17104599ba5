"""Tables whose columns are named and whose cells have types, such as a DataFrame."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from groksweep.analysis.errors import DataError
from groksweep.analysis.tables.cells import Cell
from groksweep.analysis.tables.layout import RawTable, Row, locate_columns, locate_hints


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
