"""Read a split as one text, however it is stored, so that the same text has the same hash.

That text has no byte order mark and no blank lines, and each of its lines ends in one "\\n". Blank
lines go because the hub's Parquet files do not keep them.
"""

import bz2
import codecs
import gzip
import hashlib
import io
import json
import lzma
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from groksweep.sweeps.corpus.files import LOCAL_OPTION, is_json_lines
from groksweep.trainables.errors import InputError

MAX_CHARACTERS = 1_000_000_000
"""Per split. WikiText-103 has about half as many."""
LONGEST_PIECE = 1 << 16
"""A longer line is tokenized in parts, since a tokenizer needs a hundred times its size."""
LONGEST_RECORD = 100_000_000
"""Characters in a line of JSON, which has to be parsed whole."""


def _open_zstd(raw: BinaryIO) -> BinaryIO:
    import pyarrow

    return io.BufferedReader(pyarrow.CompressedInputStream(raw, "zstd"))


_OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ": lzma.open,
    b"BZh[1-9]1AY&SY": bz2.open,
    rb"\x28\xb5\x2f\xfd": _open_zstd,
}
_LFS_POINTER = b"version https://git-lfs"
_SNIFFED = 32


def text_hash(files: Sequence[Path]) -> str:
    digest, is_empty = hashlib.sha256(), True
    for piece in pieces(files):
        digest.update(piece.encode())
        is_empty = False
    if is_empty:
        raise InputError(f"{files[0]} is empty: it holds no text. {LOCAL_OPTION}")
    return digest.hexdigest()


def are_alike(files: Sequence[Path]) -> bool:
    """Say whether each file holds the same text as the first. It stops at the first difference."""
    pairs = (zip_longest(pieces(files[:1]), pieces([other])) for other in files[1:])
    return all(first == other for pair in pairs for first, other in pair)


def pieces(files: Sequence[Path], limit: int = MAX_CHARACTERS) -> Iterator[str]:
    """Yield the text line by line, and a long line in parts, in bounded memory."""
    size, is_mid_line = 0, False
    for file in files:
        for piece in _read(file):
            size += len(piece)
            if size > limit:
                raise InputError(
                    f"{file} takes its split beyond the limit of {limit:,} characters. "
                    "Give --set data=PATH a folder with a part of it."
                )
            if is_mid_line or not piece.isspace():
                yield piece
                is_mid_line = not piece.endswith("\n")


def _read(file: Path) -> Iterator[str]:
    try:
        for stream in _streams(file):
            yield from _lines(stream)
    except UnicodeError:
        raise InputError(
            f"{file} is not text in UTF-8. Save it in that encoding. {LOCAL_OPTION}"
        ) from None
    except (OSError, EOFError, ValueError, lzma.LZMAError, zlib.error) as error:
        cause = str(getattr(error, "strerror", None) or error).rstrip(".")
        raise InputError(f"Cannot read {file}: {cause}. {LOCAL_OPTION}") from None


def _lines(stream: TextIO) -> Iterator[str]:
    rest, is_open = "", False
    while line := stream.readline(LONGEST_PIECE):
        if "\0" in line:
            raise UnicodeError
        is_last = len(line) < LONGEST_PIECE and not line.endswith("\n")
        line = rest + line + ("\n" if is_last else "")
        is_open = not line.endswith("\n")
        # Cut before a space if there is one, so that no word is torn.
        cut = space if is_open and (space := line.rfind(" ")) > 0 else len(line)
        yield line[:cut]
        rest = line[cut:]
    if is_open:
        yield rest + "\n"


def _streams(file: Path) -> Iterator[TextIO]:
    """Tell the format by the content: browsers unpack a download, and keep its name."""
    if file.exists() and not file.is_file():
        raise ValueError("it is not a regular file")
    with file.open("rb") as raw:
        start = raw.peek(_SNIFFED)
        if start.startswith(_LFS_POINTER):
            raise ValueError("it is only a Git LFS pointer. Fetch its content with `git lfs pull`")
        if start.startswith(b"PAR1") or (start and file.suffix.lower() == ".parquet"):
            yield from _parquet_rows(file)
            return
        unpack = next((o for magic, o in _OPENERS.items() if re.match(magic, start)), None)
        data = unpack(raw) if unpack else raw
        is_utf16 = data.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        with io.TextIOWrapper(data, encoding="utf-16" if is_utf16 else "utf-8-sig") as stream:
            yield from _json_records(stream) if is_json_lines(file) else [stream]


def _json_records(stream: TextIO) -> Iterator[TextIO]:
    """The field `text` of each record is one or more lines, as a row of a Parquet file is."""
    for number, line in enumerate(iter(lambda: stream.readline(LONGEST_RECORD + 1), ""), 1):
        if line.isspace():
            continue
        if len(line) > LONGEST_RECORD:
            raise ValueError(f"line {number} is beyond the limit of {LONGEST_RECORD:,} characters")
        try:
            record = json.loads(line.removeprefix("\ufeff"))
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise ValueError(
                f"line {number} is not one whole JSON object. "
                'Each line has to be like {"text": "..."}'
            )
        if "text" not in record:
            fields = ", ".join(map(repr, list(record)[:8])) or "none"
            raise ValueError(f"line {number} has no field 'text'. Its fields: {fields}")
        text = record["text"]
        if not isinstance(text, str | None):
            raise ValueError(f"the field 'text' in line {number} does not hold text")
        if odd := re.search("[\0\ud800-\udfff]", text or ""):
            raise ValueError(f"line {number} holds {json.dumps(odd[0])}, which is no text")
        yield _row(text)


def _parquet_rows(file: Path) -> Iterator[TextIO]:
    """Each row of the column `text`, or of the only column, is one or more lines."""
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(file) as table:
        names = table.schema_arrow.names
        if "text" not in names and len(names) != 1:
            raise ValueError(f"it has no column 'text', only {', '.join(map(repr, names))}")
        column = "text" if "text" in names else names[0]
        for batch in table.iter_batches(1024, columns=[column], use_threads=False):
            for row in batch.column(0).to_pylist():
                if not isinstance(row, str | None):
                    raise ValueError(f"its column {column!r} does not hold text")
                yield _row(row)


def _row(text: str | None) -> TextIO:
    return io.StringIO((text or "").removeprefix("\ufeff"), newline=None)
