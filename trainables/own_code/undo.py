"""Undo what a trial writes to absolute paths, which no working folder stands in for.

A replay would otherwise leave the weights of its twentieth step in place of the user's best.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from groksweep.trainables.own_code.folder_listing import SCRATCH_PREFIX

_LEFT_ALONE = (SCRATCH_PREFIX, ".cache", "__pycache__", "torchinductor", ".triton")
_MOST_CHANGED_BYTES = 64 * 10**6
"""A larger file that is opened for changes is data, as a database or a `np.memmap` is."""

_journals: list[dict[Path, Path | None]] = []
"""By each path that was written: where its original lies meanwhile, or None if it is new."""


@contextmanager
def undoing_writes() -> Iterator[None]:
    """It sees what a `Mirror` sees: not the writes of other programs, or of libraries in C."""
    _journals.append({})
    try:
        yield
    finally:
        for path, original in reversed(_journals.pop().items()):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
            if original:
                original.rename(path)


def before_write(file: object, use: str = "name", *, is_taken_away: bool = False) -> None:
    """`use` is as a `Mirror` has it. An empty folder stands in for one that `is_taken_away`."""
    if not (_journals and isinstance(file, str | bytes | os.PathLike)):
        return
    journal, path = _journals[-1], Path(os.fsdecode(file))
    is_of_a_link = use == "name" and path.is_symlink()
    path = path.parent.resolve() / path.name if is_of_a_link else path.resolve()
    is_known = any(one in journal for one in (path, *path.parents))
    if is_known or any(part.startswith(_LEFT_ALONE) for part in path.parts):
        return
    if not os.path.lexists(path):
        if path.parent.is_dir():
            journal[path] = None
    elif is_of_a_link or (path.is_dir() and is_taken_away):
        _set_aside(path)
    elif path.is_file():
        is_data = path.stat().st_size > _MOST_CHANGED_BYTES or not os.access(path.parent, os.W_OK)
        if use != "change" or not is_data:
            _set_aside(path)


def _set_aside(path: Path) -> None:
    """Beside its place, so that not even a kill loses it."""
    original = path.with_name(f".{SCRATCH_PREFIX}kept-{os.getpid()}-{path.name}")
    journal = _journals.pop()  # or these writes would be noted too
    try:
        journal[path] = path.rename(original)
        if original.is_dir() and not original.is_symlink():
            path.mkdir()
        else:
            shutil.copy2(original, path, follow_symlinks=False)
    finally:
        _journals.append(journal)
