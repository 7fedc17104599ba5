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


def before_write(file: object, *, is_taken_away: bool = False) -> None:
    """A folder is set aside only if it `is_taken_away`. An empty one then stands in for it."""
    if not (_journals and isinstance(file, str | bytes | os.PathLike)):
        return
    journal, path = _journals[-1], Path(os.fsdecode(file)).resolve()
    is_known = any(one in journal for one in (path, *path.parents))
    if is_known or any(part.startswith(_LEFT_ALONE) for part in path.parts):
        return
    # Beside it, so that not even a kill loses it.
    original = path.parent / f".{SCRATCH_PREFIX}kept-{os.getpid()}-{path.name}"
    if not path.exists():
        if path.parent.is_dir():
            journal[path] = None
    elif path.is_file() or (is_taken_away and path.is_dir()):
        _journals.pop()  # or this would be noted too
        try:
            path.rename(original)
        finally:
            _journals.append(journal)
        journal[path] = original
        if original.is_dir():
            path.mkdir()
        else:
            shutil.copy2(original, path)
