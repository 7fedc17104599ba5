"""Read delimited text, whatever its encoding and its separator."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

import chardet

from groksweep.analysis.errors import DataError
from groksweep.analysis.tables.layout import (
    HEADER_SEARCH_ROWS,
    RawTable,
    Row,
    collect_runs,
    find_header,
    is_blank,
)

_SEPARATORS = ",;\t|"
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t ]*(?=[\r\n])', re.IGNORECASE)
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
# Text may hold DOS's end-of-file mark and colour codes, which chardet takes for signs of binary.
_AS_SPACES = bytes.maketrans(b"\x1a\x1b", b"  ")


def decode(content: bytes) -> str:
    encoding = chardet.detect(
        content.translate(_AS_SPACES), include_encodings=_ENCODINGS, max_bytes=len(content)
    )["encoding"]
    if encoding is not None:
        with suppress(UnicodeDecodeError):
            return content.decode(encoding).rstrip("\x1a")
    raise DataError(
        "The file is not readable as text, Parquet or xlsx. Save the table as CSV in UTF-8."
    )


def read_delimited(text: str, names: Sequence[str]) -> RawTable:
    """Read the table under the separator that splits some row into the most of `names`."""
    candidates = []
    for separator in _plausible_separators(text):
        if top := _top_rows(text, separator):
            header, found = find_header(top, names)
            candidates.append((found, len(header.cells), separator, header))
    if not candidates:
        raise DataError("The file holds no table. It needs a header, then one row for each run.")
    *_, separator, header = max(candidates, key=lambda candidate: candidate[:2])
    body = islice(_rows(text, separator, start=header.number, strict=True), 1, None)
    top_lines = islice(io.StringIO(text, newline=""), header.number - 1, header.number + 1)
    quoted = all(line.startswith('"') for line in top_lines)
    return collect_runs(header, body, names, separator, quoted=quoted)


def _plausible_separators(text: str) -> str:
    if declared := _SEPARATOR_LINE.match(text):
        return declared[1].strip('"\r') or _SEPARATORS
    lines = list(islice(filter(str.strip, io.StringIO(text, newline="")), HEADER_SEARCH_ROWS))
    separated = sum(any(separator in line for separator in _SEPARATORS) for line in lines)
    # Spaces are a last resort: they would split a title such as "time to event" into a header.
    return _SEPARATORS if separated >= len(lines) / 2 else _SEPARATORS + " "


def _top_rows(text: str, separator: str) -> list[Row]:
    """Return the rows that may be the header. Bad quoting here may be due to a wrong separator."""
    top = []
    with suppress(DataError):
        for row in _rows(text, separator, start=1, strict=False):
            if not is_blank(row):
                top.append(row)
            if len(top) == HEADER_SEARCH_ROWS:
                break
    return top


def _rows(text: str, separator: str, *, start: int, strict: bool) -> Iterator[Row]:
    """Yield the records from line `start` on, each numbered by the line on which it begins."""
    lines: Iterator[str] = islice(io.StringIO(text, newline=""), start - 1, None)
    if separator == " ":
        lines = map(str.strip, lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    number = start
    try:
        for cells in reader:
            if cells:
                yield Row(number, cells)
            number = start + reader.line_num
    except csv.Error as error:
        raise DataError(
            f"Row {number} cannot be split into cells ({error}). Close every quoted value "
            'right before the separator, and write a quote inside it as "".'
        ) from error
