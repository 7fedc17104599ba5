"""What a table says unasked: which rows repeat a run, and whether a study wrote it."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from groksweep.analysis.errors import Caveat, DataError, Doubtful, LeftOut
from groksweep.analysis.runs import in_steps
from groksweep.analysis.tables.cells import Cell, tidy
from groksweep.analysis.tables.columns import ColumnReader
from groksweep.analysis.tables.layout import STUDY_LABELS, STUDY_NUMBERS, RawTable
from groksweep.analysis.words import count, listing

_TOO_MANY_TO_BE_CHANCE = 6


def without_repeats(raw: RawTable, seed: str | None, warnings: list[Caveat]) -> RawTable:
    """Two runs may have equal times, so it takes a run's id or its seed to know a repeat."""
    seed_at = raw.positions[seed] if seed else raw.hints.get("seed")
    id_at = raw.hints.get("run_id", seed_at)
    places = [*raw.positions.values(), *([] if id_at is None else [id_at])]
    keys = [tuple(str(_cell(cells, at)) for at in places) for _, cells in raw.rows]
    copies = Counter(keys).values()
    if id_at is None:
        if len(copies) >= _TOO_MANY_TO_BE_CHANCE and (times := math.gcd(*copies)) > 1:
            sentence = (
                f"The table looks like {times} copies of itself, and every row is counted as a "
                "run. If they are copies, delete them, or name the seeds with --seed."
            )
            warnings.append(Doubtful(sentence))
        return raw
    if len(copies) < len(keys) and "run_id" not in raw.hints:  # they may differ in another setting
        whole = raw.read_whole() if raw.read_whole else (cells for _, cells in raw.rows)
        keys = [tuple(map(str, cells)) for cells in whole]
    has_id = pd.Series([_cell(cells, id_at) is not None for _, cells in raw.rows])
    is_repeat = pd.Series(keys).duplicated() & has_id
    return _without(raw, list(is_repeat), "as repeats of earlier rows", warnings)


def is_of_a_study(raw: RawTable) -> bool:
    return {"run_id", "seed", "outcome", "time", "event", "time_steps"} <= raw.hints.keys()


def without_untimed(raw: RawTable, warnings: list[Caveat]) -> RawTable:
    """A study calls a run "completed" if it had no event to wait for. That is no failure."""
    is_untimed = [_cell(cells, raw.hints["outcome"]) == "completed" for _, cells in raw.rows]
    if all(is_untimed):
        raise DataError(
            "No run of this study had an event to time. To compare another number, use "
            "`groksweep report NAME --compare 'Final(val_loss)'`."
        )
    return _without(raw, is_untimed, "as runs without an event to time", warnings)


def study_columns(raw: RawTable, time: str) -> pd.DataFrame:
    """`steps_per_epoch` is by what the asked `time` is multiplied to count steps."""
    names = [name for name in ("time", *STUDY_NUMBERS, *STUDY_LABELS) if name in raw.hints]
    numbers = [name for name in names if name not in STUDY_LABELS]
    reader = ColumnReader(replace(raw, positions=raw.hints), quantities=numbers)
    frame = pd.DataFrame({name: reader.numbers(name) for name in numbers})
    for name in (name for name in names if name in STUDY_LABELS):
        is_id = name in ("run_id", "same_as", "weights_sha256")  # which may look like a number
        texts = (_cell(cells, raw.hints[name]) for _, cells in raw.rows)
        frame[name] = [text and str(text) for text in texts] if is_id else reader.labels(name)
    frame["steps_per_epoch"] = frame.pop("time_steps") / frame["time"]
    if raw.positions[time] == raw.hints["time_steps"]:
        frame = in_steps(frame, frame["steps_per_epoch"]).assign(steps_per_epoch=1)
    return frame


def _cell(cells: Sequence[Cell], at: int) -> Cell:
    return tidy(cells[at]) if at < len(cells) else None


def _without(raw: RawTable, is_out: list[bool], reason: str, warnings: list[Caveat]) -> RawTable:
    if numbers := tuple(row.number for row, out in zip(raw.rows, is_out, strict=True) if out):
        sentence = f"Left out {count(len(numbers), 'row')} {reason}: {listing(numbers)}."
        warnings.append(LeftOut(sentence, numbers))
    kept = [row for row, out in zip(raw.rows, is_out, strict=True) if not out]
    return replace(raw, rows=kept, read_whole=None)
