"""Settle each run's time and event from the ways in which tables say "never" and "unfinished".

Leaving out a run that never grokked flatters its arm, and counting a crash as such a run does the
opposite. So a row that could be either is refused.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from groksweep.analysis.errors import Assumed, Caveat, DataError
from groksweep.analysis.runs import name_runs
from groksweep.analysis.tables.cells import quote
from groksweep.analysis.words import count

_NO_RESULT = ("crashed", "pending", "pruned")  # the `outcome` column of runs.csv
_CUT_SHORT = (*_NO_RESULT, "failed", "running", "scheduled")  # as trackers write it
_GIVE_HORIZON = "Say how long runs were trained with --horizon, as a number or a column"


@dataclass(frozen=True)
class WrittenOutcomes:
    """What a table says of its runs. Each series is named after its column, and indexed by row."""

    time: pd.Series
    """NaN where it is empty, and infinite where it says "never"."""
    event: pd.Series | None
    horizon: pd.Series | float | None
    states: Mapping[str, pd.Series]
    """The words, in lower case, of the columns called outcome, status or state."""


def settle_outcomes(
    written: WrittenOutcomes, warnings: list[Caveat]
) -> tuple[pd.Series, pd.Series]:
    """Return each run's finite time and its event of 1 or 0, or NaN twice for an unfinished run."""
    time, event = written.time, written.event
    if event is None:
        event = pd.Series(math.nan, time.index)
    # A run cannot have stopped before it began, so this 0 stands for "never".
    time = time.mask((time == 0) & (event == 0), math.inf)
    finished = ~_unfinished(time, event, written.states)
    time, event = time[finished], event[finished]

    if written.event is not None:
        _refuse_half_outcomes(time, event)
    if written.horizon is None:
        _refuse_missing_times(time, event)
    else:
        horizon = pd.Series(written.horizon, time.index)
        if isinstance(written.horizon, pd.Series):
            _refuse_unfit_horizons(time, event, horizon)
        never = ~np.isfinite(time) | (time > horizon)
        if written.event is None:
            _refuse_doubtful_events(time, horizon, never)
        time, event = time.mask(never, horizon), event.fillna(1.0).mask(never, 0.0)
        if never.any():
            warnings.append(
                Assumed(
                    f"Counted {count(int(never.sum()), 'run')} as not grokked by the horizon: "
                    f"{_rows(never)}."
                )
            )
    return time.reindex(written.time.index), event.reindex(written.time.index)


def _unfinished(time: pd.Series, event: pd.Series, states: Mapping[str, pd.Series]) -> pd.Series:
    """Say which runs crashed or are pending, and so tell nothing about grokking."""
    # Unless the table writes 0 for some run, an empty row may be its way of writing "never".
    unfinished = time.isna() & event.isna() & (event == 0).any()
    timeless = ~np.isfinite(time) & (event != 1)
    for name, state in states.items():
        # A run is often killed because it does not grok. "failed" is a crash where it is a
        # tracker's word, which "finished" beside it shows.
        for word in ("killed",) if (state == "finished").any() else ("killed", "failed"):
            _refuse(
                timeless & ~unfinished & (state == word),
                f"Column {quote(name)} says {word!r} in {{rows}}, which may mean a crash or a run "
                "that did not grok. Write 'crashed' or 'finished' there.",
            )
        unfinished |= timeless & state.isin(_CUT_SHORT)
        if name == "outcome":  # a run that has grokked may still be training
            unfinished |= event.isna() & state.isin(_NO_RESULT)
    return unfinished


def _refuse_half_outcomes(time: pd.Series, event: pd.Series) -> None:
    _refuse(
        (event == 1) & ~np.isfinite(time),
        f"Column {quote(time.name)} has no time in {{rows}}, though {quote(event.name)} says "
        "that the run grokked. Write when it did, or correct the event.",
    )
    _refuse(
        event.isna() & np.isfinite(time),
        f"Column {quote(event.name)} is empty in {{rows}}, though {quote(time.name)} is not. "
        "Write 1 if the run grokked at that time, and 0 if it stopped there without grokking.",
    )


def _refuse_missing_times(time: pd.Series, event: pd.Series) -> None:
    _refuse(
        np.isinf(time) | (time.isna() & (event == 0)),
        f"Column {quote(time.name)} has no time in {{rows}}, where a run did not grok. Such a run "
        f"counts for as long as it was followed. {_GIVE_HORIZON}, or write each one's last time.",
    )
    _refuse(
        time.isna(),
        f"Columns {quote(time.name)} and {quote(event.name)} are empty in {{rows}}, and no run "
        f"has an event of 0. Did those runs never grok? {_GIVE_HORIZON}. If they crashed or are "
        "pending, delete the rows, or write 'crashed' or 'pending' in a column 'outcome'.",
    )


def _refuse_unfit_horizons(time: pd.Series, event: pd.Series, horizon: pd.Series) -> None:
    _refuse(
        (horizon <= 0) | ~(np.isfinite(horizon) | np.isfinite(time)),
        f"Column {quote(horizon.name)}, the --horizon, has no positive, finite number in {{rows}}. "
        "Write how long the run was trained, or delete the row if it crashed.",
    )
    _refuse(
        (event == 1) & (time > horizon),
        f"In {{rows}}, a run grokked after its own --horizon. Check that {quote(time.name)} and "
        f"{quote(horizon.name)} are in the same unit.",
    )


def _refuse_doubtful_events(time: pd.Series, horizon: pd.Series, never: pd.Series) -> None:
    """Without events, stop at the times that some tables write for "never"."""
    if not never.any():  # else the table has another way to say it
        for doubtful, value in ((time == 0, "0"), (time == horizon, "the horizon")):
            _refuse(
                doubtful,
                f"Column {quote(time.name)} equals {value} in {{rows}}, which may mean that the "
                "run never grokked. If so, empty the cell. Or name a column of events, with "
                "--event.",
            )


def _refuse(rows: pd.Series, message: str) -> None:
    if rows.any():
        raise DataError(message.replace("{rows}", _rows(rows)))


def _rows(chosen: pd.Series) -> str:
    return name_runs(chosen[chosen].to_frame())
