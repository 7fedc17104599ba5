"""Recognize a table's format by its content, and read Parquet files and Excel workbooks."""

import datetime
import io
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import filterfalse, islice
from pathlib import Path
from typing import Any

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

from groksweep.analysis.errors import DataError
from groksweep.analysis.tables.cells import Cell, Unusable, quote
from groksweep.analysis.tables.json_text import is_json, read_json
from groksweep.analysis.tables.layout import (
    HEADER_SEARCH_ROWS,
    MAX_ROWS,
    RawTable,
    Row,
    collect_runs,
    find_header,
    gather_columns,
    is_blank,
    too_large,
)
from groksweep.analysis.tables.text import decode, read_delimited

MAX_FILE_MB = 50
MAX_UNPACKED_MB = 200

_DATE = Unusable("is a date or a time of day. Format the column as numbers, and check its values.")
_UNCALCULATED = Unusable(
    "is a formula whose result is not stored. Open the workbook in a spreadsheet and save it."
)


def read_raw_table(path: Path, names: Sequence[str]) -> RawTable:
    """Read the runs in a file of any supported format, and locate the columns `names`."""
    content = _read_bytes(path)
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise DataError(
            f"{path} is an old .xls workbook, or one with a password. "
            "Save it as .xlsx without a password, or as CSV."
        )
    if content.startswith(b"PK\x03\x04"):
        kind, read = "an xlsx workbook", _read_workbook
    elif content.startswith(b"PAR1\x15"):
        kind, read = "a Parquet file", _read_parquet
    else:
        text = decode(content)
        return read_json(text, names) if is_json(text) else read_delimited(text, names)
    try:
        return read(content, names)
    except DataError:
        raise
    except Exception as error:  # a damaged file fails with any exception of zip, XML or Arrow
        raise DataError(
            f"{path} cannot be read as {kind}: it is damaged, or of another kind. "
            "Export the table again, as CSV, JSON, Parquet or xlsx."
        ) from error


def _read_bytes(path: Path) -> bytes:
    limit = MAX_FILE_MB * 10**6
    try:
        if path.is_dir():
            raise DataError(f"{path} is a folder. Name the table in it, such as runs.csv.")
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except FileNotFoundError as error:
        raise DataError(f"There is no file {path}. Check the path.") from error
    except OSError as error:
        raise DataError(f"{path} cannot be opened: {error.strerror}.") from error
    if len(content) > limit:
        raise too_large(f"{MAX_FILE_MB} MB")
    if not content:
        raise DataError(f"{path} is empty. It needs a header, then one row for each run.")
    return content


def _refuse_beyond_limits(*, rows: int = 0, unpacked_bytes: int = 0) -> None:
    if rows > MAX_ROWS:
        raise too_large(f"{MAX_ROWS:,} rows")
    if unpacked_bytes > MAX_UNPACKED_MB * 10**6:
        raise too_large(f"{MAX_UNPACKED_MB} MB when unpacked")


def _read_parquet(content: bytes, names: Sequence[str]) -> RawTable:
    """Read just the requested columns. The header counts as row 1, as in the other formats."""
    file = pq.ParquetFile(pa.BufferReader(content))
    metadata, schema = file.metadata, file.schema_arrow
    groups = [metadata.row_group(at) for at in range(metadata.num_row_groups)]
    _refuse_beyond_limits(
        rows=metadata.num_rows, unpacked_bytes=sum(group.total_byte_size for group in groups)
    )
    # As dictionaries, texts that repeat are not unpacked once for every row. Arrow cannot
    # read a delta-encoded column that way.
    chunks = (group.column(at) for group in groups for at in range(group.num_columns))
    deltas = {chunk.path_in_schema for chunk in chunks if "DELTA" in "".join(chunk.encodings)}

    def read_column(at: int) -> Sequence[Cell]:
        field = schema.field(at)
        kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        if pa.types.is_temporal(kind) or pa.types.is_nested(kind):
            problem = f"has the type {kind}. Store the column as numbers or as text."
            return [Unusable(problem)] * int(metadata.num_rows)
        shared = [] if field.name in deltas else [field.name]
        table = pq.ParquetFile(pa.BufferReader(content), read_dictionary=shared).read([field.name])
        return _python_values(table[field.name])

    return gather_columns(schema.names, range(2, metadata.num_rows + 2), read_column, names)


def _python_values(column: pa.ChunkedArray) -> list[Cell]:
    values: list[Cell] = []
    for chunk in column.chunks:
        if pa.types.is_dictionary(chunk.type):
            distinct = _python_values(pa.chunked_array([chunk.dictionary]))
            values += [None if at is None else distinct[at] for at in chunk.indices.to_pylist()]
        elif pa.types.is_float32(chunk.type) or pa.types.is_decimal(chunk.type):
            # By way of text, so that a float32 of 0.1 does not become 0.10000000149.
            values += chunk.cast(pa.string()).cast(pa.float64()).to_pylist()
        elif pa.types.is_binary(chunk.type):
            values += chunk.cast(pa.string()).to_pylist()
        else:
            values += chunk.to_pylist()
    return values


def _read_workbook(content: bytes, names: Sequence[str]) -> RawTable:
    _refuse_large_workbook(content)

    @cache
    def workbook(results: bool) -> Any:
        return openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=results)

    with warnings.catch_warnings():
        # openpyxl warns about each feature that it would lose on saving, and we never save.
        warnings.filterwarnings("ignore", module="openpyxl")
        title, header = _choose_sheet(workbook, names)
        body = (row for row in _sheet_rows(workbook, title) if row.number > header.number)
        return collect_runs(header, body, names)


def _refuse_large_workbook(content: bytes) -> None:
    """Measure a workbook without parsing it, which would take many seconds."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        _refuse_beyond_limits(unpacked_bytes=sum(part.file_size for part in archive.infolist()))
        for name in archive.namelist():
            if name.startswith("xl/worksheets/"):
                xml = archive.read(name)
                filled_rows = xml.count(b"</c></row>")
                _refuse_beyond_limits(rows=filled_rows - HEADER_SEARCH_ROWS)


def _choose_sheet(workbook: Callable[[bool], Any], names: Sequence[str]) -> tuple[str, Row]:
    """Return the title and header of the sheet with the most of `names`, a visible one if tied."""
    headers, merits = {}, {}
    for sheet in workbook(False).worksheets:
        rows = islice(_sheet_rows(workbook, sheet.title), MAX_ROWS)
        if top := list(islice(filterfalse(is_blank, rows), HEADER_SEARCH_ROWS)):
            headers[sheet.title], found = find_header(top, names)
            merits[sheet.title] = (found, sheet.sheet_state == "visible")
    if not headers:
        raise DataError("The workbook is empty. It needs a header, then one row for each run.")
    best = max(merits.values())
    title, *rivals = (title for title, merit in merits.items() if merit == best)
    if rivals and best[0] == len(names):
        raise DataError(
            f"The sheets {quote(title)} and {quote(rivals[0])} both have the requested columns. "
            "Hide one of them, or save the right one as a file of its own."
        )
    return title, headers[title]


def _sheet_rows(workbook: Callable[[bool], Any], title: str) -> Iterator[Row]:
    """Yield a sheet's rows, with each formula replaced by its stored result.

    openpyxl shows either formulas or results, and only the two together tell an empty cell from
    a formula that was never calculated. The second pass starts at the first formula, if any.
    """

    def rows_from(first: int, *, results: bool) -> Iterator[Any]:
        sheet = workbook(results)[title]
        sheet.reset_dimensions()  # some programs state a wrong size, which would cut rows off
        yield from sheet.iter_rows(min_row=first)

    result_rows = None
    for number, cells in enumerate(rows_from(1, results=False), start=1):
        if result_rows is None and any(cell.data_type == "f" for cell in cells):
            result_rows = rows_from(number, results=True)
        results = cells if result_rows is None else next(result_rows)
        yield Row(number, list(map(_cell_value, cells, results)))


def _cell_value(written: Any, result: Any) -> Cell:
    if written.data_type == "f" and result.value is None and result.data_type != "str":
        return _UNCALCULATED
    if result.data_type == "e":
        return Unusable(f"holds the error {result.value}. Correct the cell, or empty it.")
    if isinstance(result.value, datetime.date | datetime.time | datetime.timedelta):
        return _DATE
    value: Cell = result.value
    return value
