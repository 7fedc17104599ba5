"""Read a table written as JSON Lines, or as one JSON document."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from groksweep.analysis.errors import DataError
from groksweep.analysis.tables.cells import Cell, Unusable, quote
from groksweep.analysis.tables.layout import (
    MAX_ROWS,
    RawTable,
    Row,
    find_header,
    gather_columns,
    too_large,
)

Record = dict[str, Any]

# A comment or a code fence on top is not JSON, but the message should still be about JSON.
_START = re.compile(r"""(?:\s*+(?://|```).*+)?\s*+(?:\[\s*[\[{\]]|\{\s*["'}])""")
_SPACE = re.compile(r"\s*")
_LIST = Unusable("is a list. A table has one value for each run and column.")


def is_json(text: str) -> bool:
    return bool(_START.match(text))


def read_json(text: str, names: Sequence[str]) -> RawTable:
    """Rows are numbered by their line in JSON Lines, and from 1 in a single document."""
    try:
        values = list(_values(text))
        if len(values) == 1:
            values = list(enumerate(_records(values[0][1], names), start=1))
        if len(values) > MAX_ROWS:
            raise too_large(f"{MAX_ROWS:,} rows")
        runs = [_run(number, value) for number, value in values]
    except json.JSONDecodeError as error:
        raise DataError(
            f"The file is not valid JSON in line {error.lineno}, column {error.colno}: "
            f"{error.msg.removesuffix(' at')}. Correct it, or write the table with json.dump."
        ) from error
    except RecursionError as error:
        raise DataError("The JSON is nested too deeply to be a table of runs.") from error
    titles = list(dict.fromkeys(title for run in runs for title in run))
    return gather_columns(
        titles, [row for row, _ in values], lambda at: [run.get(titles[at]) for run in runs], names
    )


def _values(text: str) -> Iterator[tuple[int, Any]]:
    """Yield the JSON values that follow one another, each with the line on which it begins."""
    # Whole numbers stay text, which keeps every digit of a seed and has no limit on its length.
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_int=str)
    line, start, end = 1, 0, 0
    for _ in range(MAX_ROWS + 1):
        space = _SPACE.match(text, end)
        if space is None or space.end() == len(text):
            return
        line += text.count("\n", start, space.end())
        start = space.end()
        value, end = decoder.raw_decode(text, start)
        yield line, value


def _without_repeats(pairs: list[tuple[str, Any]]) -> Record:
    record = dict(pairs)
    if len(record) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise DataError(f"A JSON object has the key {quote(key)} twice. Rename or remove one.")
    return record


def _records(document: Any, names: Sequence[str]) -> list[Any]:
    """Find the runs in a document, in the shapes that `json.dump` and pandas' `to_json` give."""
    if isinstance(document, list):
        if document and _all(document, list):
            return _zip_rows(document[0], document[1:])
        return document
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        return _zip_rows(document["columns"], document["data"])
    parts = list(document.values())
    lists = [key for key, part in document.items() if isinstance(part, list) and _all(part, dict)]
    if len(lists) > 1:
        raise DataError(
            f"The JSON has lists of records under both {quote(lists[0])} and {quote(lists[1])}. "
            "Make one list of all runs, in which each record names its arm."
        )
    if lists:
        return list(document[lists[0]])
    if _all(parts, list):
        if len(set(map(len, parts))) > 1:
            raise DataError("The JSON's columns differ in length. Write null where a run has none.")
        return _zip_rows(list(document), [list(row) for row in zip(*parts, strict=True)])
    if not _all(parts, dict):
        return [document]
    if not find_header([Row(0, list(document))], names)[1]:
        return parts  # the keys name runs, not columns
    rows: dict[str, Record] = {}
    for title, column in document.items():
        for row, value in column.items():
            rows.setdefault(row, {})[title] = value
    return list(rows.values())


def _all(values: list[Any], kind: type) -> bool:
    return bool(values) and all(isinstance(value, kind) for value in values)


def _zip_rows(titles: list[Any], rows: list[Any]) -> list[Record]:
    for number, row in enumerate(rows, start=1):
        if not isinstance(row, list) or len(row) != len(titles):
            raise DataError(f"Row {number} is not a list of {len(titles)} values, one per column.")
    return [_without_repeats(list(zip(map(str, titles), row, strict=True))) for row in rows]


def _run(number: int, value: Any) -> dict[str, Cell]:
    if not isinstance(value, dict):
        raise DataError(f"Row {number} is not a JSON object. Write each run as one.")
    return _without_repeats(list(_flatten(value)))


def _flatten(record: Record, prefix: str = "") -> Iterator[tuple[str, Cell]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, _LIST if isinstance(value, list) else value
