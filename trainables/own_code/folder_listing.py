"""What the command's folder holds, for the working folders that show it."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

MAX_COPIED_BYTES = 256 * 10**6
MAX_COPIED_ENTRIES = 2_000
SCRATCH_PREFIX = "groksweep-"

Stamp = tuple[int, int]
"""A file's size, and when it was changed."""

_MARKERS = ("pyvenv.cfg", "conda-meta", "study.json")
"""Of environments and of stored results."""


@dataclass(frozen=True)
class Listing:
    """All paths are absolute. The folders above are listed too, so that `../data` is found.

    Attributes:
        copied: the files that each run gets a copy of, the smallest first.
        linked: all else that is shown, and whether it is a folder.
    """

    folder: Path
    folders: list[Path]
    copied: dict[Path, Stamp]
    linked: dict[Path, bool]

    @classmethod
    def of(cls, folder: Path) -> "Listing":
        """A folder in it is taken whole or linked whole: `rglob` would skip a link within it."""
        own = list(entries_of(folder))
        trees = {one: list(islice(tree_of(one), MAX_COPIED_ENTRIES + 1)) for one in own}
        taken: list[Path] = []
        others = [one for above in folder.parents for one in entries_of(above)]
        for top in sorted(trees, key=lambda one: (len(trees[one]), one)):
            if len(taken) + len(trees[top]) <= MAX_COPIED_ENTRIES:
                taken += trees[top]
            else:
                others.append(top)
        folders = [*reversed(folder.parents), folder, *filter(is_entered, taken)]
        copied = _smallest(taken)
        linked = {*taken, *others} - {*folders, *copied}
        return cls(folder, folders, copied, {one: os.path.isdir(one) for one in linked})  # noqa: PTH112


def stamp_of(file: Path) -> Stamp | None:
    with suppress(OSError):
        facts = file.stat()
        return facts.st_size, facts.st_mtime_ns
    return None


def entries_of(folder: Path) -> Iterator[Path]:
    """Without our own scratch folders. None if it cannot be read."""
    is_temporary = folder == Path(tempfile.gettempdir())
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if not (is_temporary and entry.name.startswith(SCRATCH_PREFIX)):
                yield folder / entry.name


def tree_of(path: Path) -> Iterator[Path]:
    """Itself and all below it, each folder before its content."""
    yield path
    for entry in entries_of(path) if is_entered(path) else ():
        yield from tree_of(entry)


def is_entered(path: Path) -> bool:
    """Whether it is a folder of the user's own files."""
    with suppress(OSError):
        if path.is_dir() and not (path.is_symlink() or path.name.startswith((".", "__pycache__"))):
            return not any((path / marker).exists() for marker in _MARKERS)
    return False


def _smallest(paths: list[Path]) -> dict[Path, Stamp]:
    files = (one for one in paths if not one.name.startswith("mlflow.db"))
    readable = (one for one in files if os.access(one, os.R_OK) and one.is_file())
    chosen, total = {}, 0
    for stamp, file in sorted((stamp, one) for one in readable if (stamp := stamp_of(one))):
        if (total := total + stamp[0]) <= MAX_COPIED_BYTES:
            chosen[file] = stamp
    return chosen
