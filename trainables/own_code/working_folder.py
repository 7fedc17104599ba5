"""The folder in which a user's code runs, and the files that it writes there."""

import gc
import hashlib
import io
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from groksweep.trainables.errors import LastingError
from groksweep.trainables.own_code.folder_listing import Listing, Stamp
from groksweep.trainables.own_code.folder_mirror import Mirror, Source

MAX_WRITTEN_BYTES = 10**9
MAX_WRITTEN_FILES = 10_000

ABOVE = "__parent__"
"""Stands for `..` in the name of a stored file."""
_CLOCK_GRAIN = 2 * 10**9
"""In nanoseconds. A file that is younger could change again, and keep its stamp."""
_WRITERS = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, io.FileIO)

_entered: list["WorkingFolder | None"] = []
_spare: list[Mirror] = []


class WorkingFolder:
    """Files are named by their path from it. An empty folder's name ends in a slash."""

    mirror: Mirror

    def __init__(
        self, source: Source | None = None, files: Mapping[str, bytes] | None = None
    ) -> None:
        """By default, it shows what the present one shows, or else the process's own folder.

        `files` are those of the checkpoint that the run goes on from.
        """
        if source is None:
            source = now.mirror.source if (now := current()) else Source(Listing.of(Path.cwd()))
        if _spare and (spare := _spare.pop()).source == source and spare.path.exists():
            self.mirror, spare.source = spare, source
            spare.reset()
        else:
            self.mirror = Mirror(source)
        self._restored = files or {}
        self._collected: dict[str, tuple[Stamp | None, str]] = {
            name: (None, _digest(content)) for name, content in self._restored.items()
        }

    def give_back(self) -> None:
        """The next one may use its copies."""
        _spare[:] = [self.mirror]

    @contextmanager
    def entered(self) -> Iterator[None]:
        with self.mirror.entered(), _counting_as_entered(self):
            yield

    def collect(self) -> tuple[dict[str, str], dict[str, bytes]]:
        """Return each written file's digest, and the content of those that have changed since."""
        found = self.mirror.changes()
        if _flushed(found):
            found = self.mirror.changes()
        changes = {self._name_of(*one): one for one in sorted(found.items())}
        _require_room({name: stamp[0] if stamp else 0 for name, (_, stamp) in changes.items()})
        earlier, self._collected, self._restored = self._collected, {}, {}
        contents, settled_before = {}, time.time_ns() - _CLOCK_GRAIN
        for name, (path, stamp) in changes.items():
            earlier_stamp, digest = earlier.get(name, (None, ""))
            if stamp is None or stamp != earlier_stamp:
                content = path.read_bytes() if stamp else b""
                if (now := _digest(content)) != digest:
                    digest, contents[name] = now, content
            self._collected[name] = stamp if stamp and stamp[1] < settled_before else None, digest
        return {name: digest for name, (_, digest) in self._collected.items()}, contents

    def restore(self, of_the_set_up: Mapping[str, bytes] | None = None) -> None:
        """Put in what the run had written at its checkpoint.

        A fork gives the files of its parent's set-up. Where those are unchanged, its own stay.
        """
        open_files = _flushed(self.mirror.changes()) if self._restored else []
        for name, content in self._restored.items():
            path = self._path_of(name)
            if of_the_set_up and of_the_set_up.get(name) == content and path.exists():
                continue
            self.mirror.prepare(path, "name" if name.endswith("/") else "overwrite")
            if name.endswith("/"):
                path.mkdir(parents=True, exist_ok=True)
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
        for file in open_files:
            file.seek(0, os.SEEK_END)

    def withhold(self) -> bool:
        """Take the restored files out again. Return whether there are any."""
        if self._restored:
            self.mirror.reset()
        return bool(self._restored)

    def _name_of(self, path: Path, stamp: Stamp | None) -> str:
        name = stored_name(path, self.mirror.path)
        return name if stamp else f"{name}/"

    def _path_of(self, name: str) -> Path:
        parts = (".." if part == ABOVE else part for part in name.split("/"))
        path = Path(os.path.normpath(self.mirror.path.joinpath(*parts)))
        if not self.mirror.has(path):
            raise LastingError(
                f"The run has written {name}, and this folder has too few above it. Run the "
                "command where you ran it before."
            )
        return path


def stored_name(path: Path, folder: Path) -> str:
    """Its path from the `folder`, written so that a copy of that name stays within another."""
    parts = Path(os.path.relpath(path, folder)).parts
    return "/".join(ABOVE if part == ".." else part for part in parts)


def current() -> WorkingFolder | None:
    return _entered[-1] if _entered else None


def is_settled() -> bool:
    """Whether the place has been chosen in which a user's code is to run."""
    return bool(_entered)


def is_the_users() -> bool:
    return is_settled() and current() is None


@contextmanager
def throwaway(
    source: Source | None = None, files: Mapping[str, bytes] | None = None
) -> Iterator[WorkingFolder]:
    """What the block writes to relative paths is dropped."""
    folder = WorkingFolder(source, files)
    try:
        with folder.entered():
            yield folder
    finally:
        folder.give_back()


def in_a_working_folder() -> AbstractContextManager[object]:
    """The run's. Code that is only being tried gets a throwaway."""
    return nullcontext() if is_settled() else throwaway()


def in_the_users_folder() -> AbstractContextManager[None]:
    """For `debug`, where code runs as its script would."""
    return _counting_as_entered(None)


@contextmanager
def _counting_as_entered(folder: WorkingFolder | None) -> Iterator[None]:
    _entered.append(folder)
    try:
        yield
    finally:
        _entered.pop()


def _flushed(paths: Iterable[Path]) -> list[Any]:
    """Flush the file objects that are writing to these paths, and return them."""
    written = set(map(_identity, paths)) - {None}
    descriptors = map(int, os.listdir("/dev/fd")) if written else ()  # noqa: PTH208
    if not (numbers := {number for number in descriptors if _identity(number) in written}):
        return []
    found = []
    for file in (one for one in gc.get_objects() if type(one) in _WRITERS):
        with suppress(ValueError, OSError):  # it is closed, or has no descriptor
            if file.fileno() in numbers and file.writable():
                found.append(file)
    for file in found:
        file.flush()
    return found


def _require_room(sizes: Mapping[str, int]) -> None:
    if len(sizes) > MAX_WRITTEN_FILES or sum(sizes.values()) > MAX_WRITTEN_BYTES:
        raise LastingError(
            f"The run has written {len(sizes):,} files with {sum(sizes.values()) / 10**6:,.0f} MB, "
            f"the largest of them {max(sizes, key=sizes.__getitem__)}. A run keeps up to "
            f"{MAX_WRITTEN_FILES:,} files with {MAX_WRITTEN_BYTES // 10**6:,} MB. Write less, or "
            "to an absolute path, which is left alone."
        )


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _identity(file: Path | int) -> tuple[int, int] | None:
    with suppress(OSError):
        facts = os.stat(file)  # noqa: PTH116
        return facts.st_dev, facts.st_ino
    return None
