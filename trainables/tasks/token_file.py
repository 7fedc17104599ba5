"""A tokenized corpus on disk: a header, then the training and the validation tokens as int32."""

import hashlib
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

Tokens = NDArray[np.int32]

_COUNTS = struct.Struct("<3q")
_DIGEST_BYTES = 32
_HEADER_BYTES = _DIGEST_BYTES + _COUNTS.size
_TOKEN = np.dtype("<i4")


class Counts(NamedTuple):
    vocabulary: int
    train: int
    validation: int


def write_tokens(
    file: BinaryIO, vocabulary: int, train: Iterable[list[int]], validation: Iterable[list[int]]
) -> None:
    """Fill an empty file, open for reading too, from each split's tokens as they come."""
    file.write(bytes(_HEADER_BYTES))
    sizes = [
        sum(file.write(np.array(piece, _TOKEN).tobytes()) for piece in split) // _TOKEN.itemsize
        for split in (train, validation)
    ]
    file.seek(_DIGEST_BYTES)
    file.write(_COUNTS.pack(vocabulary, *sizes))
    digest = _digest(file)
    file.seek(0)
    file.write(digest)


def is_whole(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(_DIGEST_BYTES) == _digest(file)
    except OSError:
        return False


def read_counts(path: Path) -> Counts:
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    if len(header) < _HEADER_BYTES:
        raise OSError(f"The tokenized corpus {path} is cut short.")
    return Counts(*_COUNTS.unpack(header[_DIGEST_BYTES:]))


def map_tokens(path: Path) -> tuple[Tokens, Tokens]:
    """Map both splits into memory, where all processes of a machine share their pages."""
    # Copy-on-write, since torch has no read-only tensors.
    tokens = np.memmap(path, _TOKEN, mode="c", offset=_HEADER_BYTES)
    train = read_counts(path).train
    return tokens[:train], tokens[train:]


def _digest(file: BinaryIO) -> bytes:
    file.seek(_DIGEST_BYTES)
    digest = hashlib.sha256()
    while block := file.read(1 << 20):
        digest.update(block)
    return digest.digest()
