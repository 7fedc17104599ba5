"""Read a run's history a block at a time, so that memory does not grow with its length."""

import json
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from groksweep.cluster.storage.atomic import replacing
from groksweep.trainables.record.progress import Row

_BLOCK_BYTES = 1 << 20
_PARSED_BYTES = 1 << 15
"""Small, since the report reads all the runs of an arm side by side."""


@dataclass(frozen=True)
class Prefix:
    """The beginning of a history file."""

    size: int = 0
    crc32: int = 0

    def extended(self, data: bytes) -> "Prefix":
        return Prefix(self.size + len(data), zlib.crc32(data, self.crc32))


@dataclass(frozen=True)
class StoredHistory:
    """The rows that a commit covers. It can be iterated many times, and keeps no file open."""

    files: tuple[Path, ...] = ()
    """The first of them that exists holds the rows."""
    prefix: Prefix = Prefix()

    def __iter__(self) -> Iterator[Row]:
        return self.rows()

    def rows(self, start: int = 0) -> Iterator[Row]:
        """From the row that begins at byte `start`."""
        for block in self.blocks(start, _PARSED_BYTES):
            yield from json.loads(b"[" + b",".join(block.splitlines()) + b"]")

    def rows_before(self, end: int) -> Iterator[tuple[int, Row]]:
        """Yield the rows that end by byte `end`, last first, each after the byte it begins at."""
        for start in reversed(range(0, end, _PARSED_BYTES)):
            place, block = self._block(start, min(start + _PARSED_BYTES, end))
            place += len(block)
            for line in reversed(block.splitlines(keepends=True)):
                place -= len(line)
                yield place, json.loads(line)

    def blocks(self, start: int = 0, size: int = _BLOCK_BYTES) -> Iterator[bytes]:
        """Yield whole lines, about `size` bytes at a time."""
        for place in range(start, self.prefix.size, size):
            yield self._block(place, min(place + size, self.prefix.size))[1]

    def is_whole(self) -> bool:
        return self.begins_with(Prefix())

    def begins_with(self, earlier: Prefix) -> bool:
        """Only what follows is read: no other beginning would lead to this history's checksum."""
        return reduce(Prefix.extended, self.blocks(earlier.size), earlier) == self.prefix

    def copy_to(self, file: Path) -> None:
        with replacing(file) as copy:
            copy.writelines(self.blocks())

    def _block(self, start: int, end: int) -> tuple[int, bytes]:
        """Return the lines that begin from byte `start` to before `end`, after where they begin.

        They are whole even if a swap has put another history in this one's place.
        """
        with self._open() as file:
            if start:
                file.seek(start - 1)
                file.readline(end - start + 1)
            place = file.tell()
            block = file.read(end - place)
            if block and not block.endswith(b"\n"):
                block += file.readline(self.prefix.size - end)
        return place, block[: block.rfind(b"\n") + 1]

    def _open(self) -> BinaryIO:
        for file in self.files:
            with suppress(FileNotFoundError):
                return file.open("rb")
        return BytesIO()
