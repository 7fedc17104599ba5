"""Note the files that a user's code reads, since they decide its results as its source does."""

import hashlib
import inspect
import os
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from pathlib import Path
from threading import local
from typing import Any

from groksweep.trainables.own_code import working_folder
from groksweep.trainables.own_code.folder_mirror import is_mirroring
from groksweep.trainables.own_code.user_code import is_users_file, users_lines

_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/", "/run/", "/System/", "/private/etc/")
_CODE = (".py", ".pyc")
_NATIVE_READERS = (".safetensors", ".parquet", ".feather", ".arrow", ".h5", ".hdf5", ".onnx")
"""Their libraries open them without Python's knowledge."""
_PACKAGE_METADATA = (".egg-info", ".dist-info")
"""A library that looks for its plugins reads every package's, also in an editable install."""

_active = local()


class OwnFiles:
    """Files are named from the folder of the user's code, so that both can move together."""

    def __init__(self, parts: Iterable[object], *, is_lazy: bool = False) -> None:
        """If it `is_lazy`, it notes only names, and hashes nothing before `digests_now`."""
        self._folder, self._is_lazy = _folder_of(parts), is_lazy
        self.has_written = False
        self._digests: dict[str, str] = {}
        self._written: set[str] = set()
        self._opened: set[tuple[str, bool]] = set()

    @property
    def read(self) -> dict[str, str]:
        """The digest of each when it was first read. One that the code also writes is output."""
        return {name: d for name, d in sorted(self._digests.items()) if name not in self._written}

    def resume(self, read: Mapping[str, str]) -> None:
        self._digests |= read

    def digests_now(self, read: Mapping[str, str]) -> dict[str, str]:
        """Of files read earlier. One that is missing here cannot mislead: reading it would fail."""
        for name in (name for name in read if not self._digests.get(name)):
            self._hash(name, self._folder / Path(name).expanduser())
        return {name: self._digests[name] for name in read if self._digests.get(name)}

    def noting(self) -> AbstractContextManager[None]:
        return noted_by(self)

    def note_named(self, values: Iterable[object]) -> None:
        """Count the files that these values name, if a library would read them unseen."""
        for value in values:
            if isinstance(value, str | Path) and str(value).endswith(_NATIVE_READERS):
                self.note(Path(value), is_written=False)

    def note(self, file: Path, *, is_written: bool) -> None:
        path = opened = Path(os.path.normpath(file.absolute()))
        if (folder := working_folder.current()) and folder.mirror.has(opened):
            # What is written there leaves the user's file as it is, and so an input.
            self.has_written |= is_written
            if is_written or (original := folder.mirror.original_of(opened)) is None:
                return
            path = original
        name = self._name_of(path)
        # Hidden folders hold the caches and credentials of libraries.
        folders = (part for part in Path(name).parent.parts if part != "..")
        is_a_cache = any(part.startswith((".", "torchinductor")) for part in folders)
        is_elsewhere = not path.is_relative_to(self._folder) and (
            is_a_cache or path.name.startswith(".") or str(path).startswith(_SYSTEM)
        )
        if is_elsewhere or not is_users_file("", str(path)):
            return
        if path.parent.suffix in _PACKAGE_METADATA:
            return
        if is_written:
            self._written.add(name)
            self.has_written = True
        elif self._is_lazy:
            self._digests[name] = ""
        elif name not in self._digests:
            self._hash(name, opened)

    def _hash(self, name: str, path: Path) -> None:
        with suppress(OSError):
            if path.is_file():
                with path.open("rb") as file:
                    self._digests[name] = hashlib.file_digest(file, "sha256").hexdigest()[:16]

    def _name_of(self, path: Path) -> str:
        """Without the home folder's own name."""
        home, shared = Path.home(), Path(os.path.commonpath([path, self._folder]))
        if path.is_relative_to(home) and not shared.is_relative_to(home):
            return f"~/{path.relative_to(home)}"
        return os.path.relpath(path, self._folder) if shared != shared.parent else str(path)


@contextmanager
def noted_by(files: OwnFiles | None) -> Iterator[None]:
    _listen()
    earlier, _active.files = getattr(_active, "files", None), files
    try:
        yield
    finally:
        _active.files = earlier


def _folder_of(parts: Iterable[object]) -> Path:
    """Code from a notebook has none."""
    for part in parts:
        if isinstance(part, os.PathLike):  # a folder, or a command, which stands for its own
            return Path(part)
        for member in [getattr(part, "func", part), *vars(type(part)).values()]:
            names = getattr(inspect.unwrap(member), "__globals__", {}) if callable(member) else {}
            if (file := names.get("__file__")) and is_users_file(names["__name__"], file):
                return Path(file).absolute().parent
    return Path.home()


@cache
def _listen() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or (files := getattr(_active, "files", None)) is None:
        return
    file, _, flags = arguments
    is_written = flags & os.O_ACCMODE != os.O_RDONLY
    key = file, is_written
    if isinstance(file, int) or key in files._opened or is_mirroring():
        return
    if not os.fsdecode(file).endswith(_CODE) and users_lines(traceback.walk_stack(sys._getframe())):
        files._opened.add(key)
        with noted_by(None):  # hashing opens it too
            files.note(Path(os.fsdecode(file)), is_written=is_written)
