"""Read a researcher's table of runs into a frame that the statistics can trust.

The forms that programs and locales give to the same table all yield the same frame. Whatever
could mean two things ends in a `DataError` or a warning that names the column and the row.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from analysis.errors import DataError
from analysis.tables.cells import as_label, quote
from analysis.tables.columns import ColumnReader
from analysis.tables.files import read_raw_table

__all__ = ["Table", "as_label", "read_table"]


@dataclass(frozen=True)
class Table:
    frame: pd.DataFrame
    """The requested columns, named as the caller spelt them and indexed by the file's rows."""
    warnings: tuple[str, ...]


def read_table(
    path: Path,
    *,
    time: str,
    event: str,
    numbers: Sequence[str] = (),
    labels: Sequence[str] = (),
    covariates: Sequence[str] = (),
) -> Table:
    """Read the named columns from a CSV, TSV, Parquet or xlsx file with one row for each run.

    `time` (finite, not negative), `event` (1 or 0) and `numbers` (infinity allowed) become floats,
    with NaN where a cell is empty. `labels` become text spelt by `as_label`, or None. Each of
    `covariates` becomes floats if it holds numbers or yes and no, and text if it holds only text.

    A name in several roles takes the first of: time, event, number, label, covariate. So an arm
    that is also a covariate stays a label, from which `float` recovers a numeric value exactly.
    A label cannot also be the time, the event or a number.
    """
    _require_compatible_roles(time, event, numbers, labels)
    names = list(dict.fromkeys([time, event, *numbers, *labels, *covariates]))
    raw = read_raw_table(path, names)
    if raw.positions[time] == raw.positions[event]:
        raise DataError(f"The time and the event are both column {quote(time)}. Name two columns.")

    reader = ColumnReader(raw, quantities=[name for name in names if name not in labels])
    columns = {time: reader.times(time), event: reader.events(event)}
    for name in names[2:]:
        if name in numbers:
            columns[name] = reader.numbers(name)
        elif name in labels:
            columns[name] = reader.labels(name)
        else:
            columns[name] = reader.covariates(name)
    frame = pd.DataFrame(columns)
    return Table(frame, (*raw.warnings, *reader.warnings, *_half_outcomes(frame, time, event)))


def _require_compatible_roles(
    time: str, event: str, numbers: Sequence[str], labels: Sequence[str]
) -> None:
    for name in labels:
        if name in (time, event, *numbers):
            raise DataError(
                f"Column {quote(name)} cannot both label the runs and be a measurement. "
                "Name another column, or copy this one under a second name."
            )


def _half_outcomes(frame: pd.DataFrame, time: str, event: str) -> list[str]:
    """Warn of runs with a time or an event but not both: often just those that never grokked."""
    warnings = []
    for empty, filled in ((time, event), (event, time)):
        rows = frame.index[frame[empty].isna() & frame[filled].notna()]
        if len(rows):
            others = f" and {len(rows) - 1} more" if len(rows) > 1 else ""
            warnings.append(
                f"Column {quote(empty)} is empty in row {rows[0]}{others}, though "
                f"{quote(filled)} is not. A run that ended without the event needs its last "
                "time and an event of 0; leaving such runs out flatters their arm."
            )
    return warnings
