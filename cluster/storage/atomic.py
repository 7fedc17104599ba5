"""Write a file so that a kill, a power cut or a full disk leaves either the old one or the new."""

import fnmatch
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import psutil


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` once it is whole and on the disk."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        if partial.exists():
            partial.unlink()
    _sync(path.parent)


def move(path: Path, target: Path) -> None:
    """Rename a file or a folder, and return once that is on the disk."""
    target.parent.mkdir(parents=True, exist_ok=True)
    path.replace(target)
    _sync(target.parent)


def _sync(path: Path) -> None:
    folder = os.open(path, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def partial_files(folder: Path, *, but_in: str) -> Iterator[Path]:
    """Those that are being written below `folder`, or were when their writer was killed."""
    for place, folders, names in os.walk(folder):
        folders[:] = (name for name in folders if name != but_in)
        yield from (Path(place, name) for name in fnmatch.filter(names, ".*.partial"))


def is_abandoned(partial: Path) -> bool:
    writer = partial.name.split(".")[-2]
    return writer.isdecimal() and not psutil.pid_exists(int(writer))


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


def as_json(content: object) -> bytes:
    return (json.dumps(content, indent=1, ensure_ascii=False) + "\n").encode()


def write_json(path: Path, content: object) -> None:
    write_atomically(path, as_json(content))


def write_if_changed(path: Path, data: bytes) -> None:
    if not path.is_file() or path.read_bytes() != data:
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, data)
