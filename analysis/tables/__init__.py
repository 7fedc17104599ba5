"""Read a researcher's table of runs into a frame that the statistics can trust.

The forms that programs and locales give to the same table all yield the same frame. Whatever
could mean two things ends in a `DataError` that names the column and the row.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from groksweep.analysis.errors import Caveat, DataError, LeftOut
from groksweep.analysis.tables.cells import as_label, quote, tidy
from groksweep.analysis.tables.columns import ColumnReader
from groksweep.analysis.tables.files import read_raw_table
from groksweep.analysis.tables.layout import RawTable, read_frame
from groksweep.analysis.tables.outcomes import WrittenOutcomes, settle_outcomes
from groksweep.analysis.tables.run_identity import (
    is_of_a_study,
    study_columns,
    without_repeats,
    without_untimed,
)

__all__ = ["Table", "as_label", "read_table"]

_DERIVED_EVENT = "(event)"


@dataclass(frozen=True)
class Table:
    frame: pd.DataFrame
    """The requested columns, named as the caller spelt them and indexed by the table's rows."""
    event: str
    """The frame's column of events, which it has even if the table has none."""
    warnings: tuple[Caveat, ...]
    of_study: pd.DataFrame | None = None
    """If it is a study's own runs.csv: the further columns that verdicts go by."""


def read_table(
    source: Path | pd.DataFrame,
    *,
    time: str,
    event: str | None,
    horizon: float | str | None = None,
    numbers: Sequence[str] = (),
    labels: Sequence[str] = (),
    covariates: Sequence[str] = (),
    seed: str | None = None,
) -> Table:
    """Read the named columns from a file or a DataFrame with one row for each run.

    `time` (finite, not negative) and `event` (1 or 0) become floats, both NaN for an unfinished
    run. A run that never grokked and has no time gets `horizon`, a number or a column.
    `numbers` (infinity allowed) become floats, with NaN where a cell is empty. `labels` become
    text spelt by `as_label`, or None. Each of `covariates` becomes floats if it holds numbers or
    yes and no, and text if it holds only text.

    A name in several roles takes the first of: time, event, number, label, covariate. So an arm
    that is also a covariate stays a label, from which `float` recovers a numeric value exactly.
    A label cannot also be the time, the event or a number. `seed` names one of the labels.
    """
    if event is None and horizon is None:
        raise DataError(
            "Name the column that says whether each run grokked, with --event. Or, if a run that "
            "never did has no time, say how long runs were trained, with --horizon."
        )
    horizon = _number_or_column(horizon)
    _require_compatible_roles(time, event, numbers, labels)
    others = [*numbers, *labels, *covariates]
    names = list(dict.fromkeys(n for n in (time, event, horizon, *others) if isinstance(n, str)))
    raw = read_raw_table(source, names) if isinstance(source, Path) else read_frame(source, names)
    if event is None and "event" in raw.hints and raw.hints.get("time") == raw.positions[time]:
        # These two are a pair, in which a run that never grokked has a time too.
        event = "event"
        raw = replace(raw, positions=raw.positions | {event: raw.hints[event]})
    if event is not None and raw.positions[time] == raw.positions[event]:
        raise DataError(f"The time and the event are both column {quote(time)}. Name two columns.")

    warnings = _leave_out_notes(raw, labels if horizon is not None else ())
    raw = without_repeats(raw, seed, warnings)
    if is_of_a_study(raw):
        raw = without_untimed(raw, warnings)
    reader = ColumnReader(raw, quantities=[name for name in names if name not in labels])
    written = WrittenOutcomes(
        reader.times(time),
        None if event is None else reader.events(event),
        reader.horizons(horizon) if isinstance(horizon, str) else horizon,
        reader.states(),
    )
    event = _DERIVED_EVENT if event is None else event
    columns = dict(zip((time, event), settle_outcomes(written, warnings), strict=True))
    for name in others:
        if name in columns:
            continue
        if name in numbers:
            columns[name] = reader.numbers(name)
        elif name in labels:
            columns[name] = reader.labels(name)
        else:
            columns[name] = reader.covariates(name)
    of_study = study_columns(raw, time) if is_of_a_study(raw) else None
    return Table(pd.DataFrame(columns), event, tuple(warnings), of_study)


def _number_or_column(horizon: float | str | None) -> float | str | None:
    if horizon is None:
        return None
    try:
        number = float(str(horizon))
    except ValueError:
        return str(horizon)
    if not 0 < number < math.inf:
        raise DataError(f"--horizon is {horizon}, but must be a positive number or a column.")
    return number


def _require_compatible_roles(
    time: str, event: str | None, numbers: Sequence[str], labels: Sequence[str]
) -> None:
    for name in labels:
        if name in (time, event, *numbers):
            raise DataError(
                f"Column {quote(name)} cannot both label the runs and be a measurement. "
                "Name another column, or copy this one under a second name."
            )


def _leave_out_notes(raw: RawTable, enough_for_a_run: Sequence[str]) -> list[Caveat]:
    """Name the notes below the table. Refuse one in a column that could alone make it a run."""
    warnings: list[Caveat] = []
    for number, cells in raw.notes:
        [(position, note)] = [(at, tidy(c)) for at, c in enumerate(cells) if tidy(c) is not None]
        if any(raw.positions[name] == position for name in enough_for_a_run):
            raise DataError(
                f"Row {number} ({quote(note)}) may be a note, or a run that never grokked. "
                "Delete the row if it is a note, or else the empty rows above it."
            )
        warnings.append(
            LeftOut(
                f"Row {number} ({quote(note)}) was taken for a note below the table, and left out.",
                (number,),
            )
        )
    return warnings[:3]
