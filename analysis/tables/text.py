"""Read delimited text, whatever its encoding and its separator."""

import codecs
import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from analysis.errors import DataError
from analysis.tables.layout import (
    HEADER_SEARCH_ROWS,
    RawTable,
    Row,
    collect_runs,
    find_header,
    is_blank,
)

_SEPARATORS = ",;\t|"
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t ]*(?=[\r\n])', re.IGNORECASE)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x19]")

# UTF-32 comes first, because its little-endian mark begins with that of UTF-16.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def read_text(content: bytes, names: Sequence[str]) -> RawTable:
    """Read the table under the separator that splits some row into the most of `names`."""
    text = _decode(content).rstrip("\x1a")  # the end-of-file mark of DOS
    candidates = []
    for separator in _plausible_separators(text):
        if top := _top_rows(text, separator):
            header, found = find_header(top, names)
            candidates.append((found, len(header.cells), separator, header))
    if not candidates:
        raise DataError("The file holds no table. It needs a header, then one row for each run.")
    *_, separator, header = max(candidates, key=lambda candidate: candidate[:2])
    body = islice(_rows(text, separator, start=header.number, strict=True), 1, None)
    return collect_runs(header, body, names, separator)


def _decode(content: bytes) -> str:
    for encoding in _plausible_encodings(content):
        with suppress(UnicodeDecodeError):
            text = content.decode(encoding)
            if not _CONTROL_CHARACTER.search(text):
                return text
    raise DataError(
        "The file is not readable as text, Parquet or xlsx. Save the table as CSV in UTF-8."
    )


def _plausible_encodings(content: bytes) -> list[str]:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if content.startswith(mark):
            return [encoding]
    # Without a mark, UTF-16 shows in the zero byte that goes with every ASCII character.
    start = content[:1000]
    for encoding, high_bytes in (("utf-16-le", start[1::2]), ("utf-16-be", start[::2])):
        if high_bytes.count(0) > len(high_bytes) / 2:
            return [encoding]
    return ["utf-8", "cp1252"]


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
