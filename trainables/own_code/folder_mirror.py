"""A scratch folder that looks like the command's, and through which no write reaches that.

Small files are copies, which holds for any writer. The rest are links, each of which is replaced
just before Python, `torch.save` or safetensors would write through it.
"""

import fcntl
import hashlib
import os
import shutil
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, wraps
from pathlib import Path
from typing import Any, Literal

import safetensors.torch
import torch

from groksweep.trainables.errors import MachineError
from groksweep.trainables.own_code.folder_listing import (
    MAX_COPIED_BYTES,
    MAX_COPIED_ENTRIES,
    SCRATCH_PREFIX,
    Listing,
    Stamp,
    entries_of,
    is_entered,
    stamp_of,
    tree_of,
)
from groksweep.trainables.own_code.undo import before_write

Use = Literal["look up", "read", "name", "overwrite", "change"]
"""What a call does with a path. To "name" is to make, remove or replace it as a whole."""

USES: dict[str, tuple[Use | None, ...]] = {
    **dict.fromkeys(("os.listdir", "os.scandir"), ("read",)),
    **dict.fromkeys(("os.mkdir", "os.remove"), ("name",)),
    **dict.fromkeys(("os.chdir", "os.chmod", "os.chown", "os.rmdir"), ("change",)),
    **dict.fromkeys(("os.truncate", "os.utime", "shutil.rmtree", "sqlite3.connect"), ("change",)),
    **dict.fromkeys(("os.link", "os.rename"), ("change", "name")),
    "os.symlink": (None, "name"),
}
"""By audit event, for each of its arguments."""

_PREFIX, _ROOT = f"{SCRATCH_PREFIX}folder-", "root"

_entered: list["Mirror"] = []
_own_work = threading.local()


@dataclass(frozen=True)
class Source:
    """The command's folder, as a process on any node can get at it."""

    listing: Listing
    fetch: Callable[[Path], bytes | None] | None = field(default=None, compare=False)
    """Gets a copied file from the driver's node, unless it is gone. The driver needs none."""
    sharers: int = 1
    """The runs of a pack divide the bytes that are copied among them."""


class Mirror:
    """`path` is the command's folder's own path, below a scratch folder that stands for `/`."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._scratch = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
        fcntl.flock(held := os.open(self._scratch, os.O_RDONLY), fcntl.LOCK_EX)
        weakref.finalize(self, _let_go, held)
        self._root = self._scratch / _ROOT
        self.path = self.place_of(source.listing.folder)
        self._lock = threading.Lock()
        self._built: dict[Path, Stamp | None] = {}
        self.reset()

    @contextmanager
    def entered(self) -> Iterator[None]:
        _watch_calls()
        with chdir(self.path):
            _entered.append(self)
            try:
                yield
            finally:
                _entered.pop()

    def has(self, path: Path) -> bool:
        return path.is_relative_to(self._root)

    def place_of(self, original: Path) -> Path:
        return self._root / original.relative_to(original.anchor)

    def original_of(self, path: Path) -> Path | None:
        """The user's file that a path shows. None if it was written here."""
        is_shown = not self.has(path.resolve()) or self._shown.get(path, ()) == stamp_of(path)
        return "/" / path.relative_to(self._root) if is_shown else None

    def reset(self) -> None:
        """Undo all that was written. That is quick if nothing was."""
        with self._unwatched():
            if self._built and self._entries() == self._built:
                return
            # The folder itself stays, since the process may be in it.
            for folder in filter(self.has, (self.path, *self.path.parents)):
                for entry in list(entries_of(folder)):
                    if entry.is_symlink() or not entry.is_dir():
                        entry.unlink()
                    elif not self.path.is_relative_to(entry):
                        shutil.rmtree(entry)
            self._build()
            self._built = self._entries()

    def changes(self) -> dict[Path, Stamp | None]:
        """The files that were written, and without a stamp, new folders that are empty."""
        found: dict[Path, Stamp | None] = {}
        with self._unwatched():
            for path, stamp in self._entries().items():
                if self._shown.get(path, ()) == stamp:
                    continue
                if path.is_symlink():  # one of the run's own counts as the file that it names
                    stamp = stamp_of(path) if path.is_file() and self.has(path.resolve()) else None
                elif path.is_dir() and not any(path.iterdir()):
                    found[path] = None
                if stamp:
                    found[path] = stamp
        return found

    def prepare(self, file: object, use: Use) -> None:
        """Call it before `file` is used."""
        writes = use not in ("look up", "read")
        if not isinstance(file, str | bytes | os.PathLike) or not (writes or self._absent):
            return
        *parts, last = Path(os.fsdecode(file)).absolute().parts
        folder = Path()
        for part in parts:
            folder = folder.parent if part == ".." else folder / part
            self._require_present(folder)
            if writes:
                self._replace_link(folder, keeps_content=True)
        if use in ("read", "change"):
            self._require_present(folder / last)
        if use in ("overwrite", "change"):
            self._absent.discard(folder / last)
            self._replace_link(folder / last, keeps_content=use == "change")

    def _build(self) -> None:
        listing = self.source.listing
        self._shown: dict[Path, Stamp | None] = {}
        """What stands for the user's own. Folders and links have no stamp."""
        self._absent: set[Path] = set()
        """Empty stand-ins for what this node lacks. Or else code would take its fallback."""
        for place in map(self.place_of, listing.folders):
            self._show_folder(place)
        room = MAX_COPIED_BYTES // self.source.sharers
        for original, stamp in listing.copied.items():
            with suppress(FileNotFoundError):  # it was deleted after it was listed
                room -= stamp[0]
                show = self._show_copy if room >= 0 else self._show_link
                show(self.place_of(original), self._on_this_node(original, stamp))
        for original, is_folder in listing.linked.items():
            place = self.place_of(original)
            if self.source.fetch is None or os.path.lexists(original):
                self._show_link(place, original)
                continue
            _watch_look_ups()
            self._absent.add(place)
            if is_folder:
                self._show_folder(place)
            else:
                place.touch()
                self._shown[place] = stamp_of(place)

    def _show_folder(self, place: Path) -> None:
        place.mkdir(exist_ok=True)
        self._shown[place] = None

    def _show_copy(self, place: Path, file: Path) -> None:
        shutil.copy2(file, place)
        self._shown[place] = stamp_of(place)

    def _show_link(self, place: Path, original: Path) -> None:
        place.symlink_to(original)
        self._shown[place] = None

    def _on_this_node(self, file: Path, stamp: Stamp) -> Path:
        if self.source.fetch is None or stamp_of(file) == stamp:
            return file
        fetched = self._scratch / hashlib.sha256(os.fsencode(file)).hexdigest()
        if not fetched.exists() and (content := self.source.fetch(file)) is not None:
            fetched.write_bytes(content)
        return fetched

    def _replace_link(self, link: Path, *, keeps_content: bool) -> None:
        """By a copy of the file, or by folders with a link for each file."""
        if not (self.has(link) and link.is_symlink()):
            return
        with self._unwatched():
            if self.has(original := link.resolve()):
                return
            if original.is_dir():
                link.unlink()
                self._show_folder(link)
                for one in (one for entry in entries_of(original) for one in tree_of(entry)):
                    place = link / one.relative_to(original)
                    if is_entered(one):
                        self._show_folder(place)
                    else:
                        self._show_link(place, one)
            elif original.is_file() and keeps_content:
                link.unlink()
                self._show_copy(link, original)
            elif original.is_file() or not original.exists():  # a pipe or a device stays
                link.unlink()
                link.touch()

    def _require_present(self, path: Path) -> None:
        if path in self._absent:
            raise MachineError(
                f"{'/' / path.relative_to(self._root)} is not on this node. Of the command's "
                f"folder, a node is sent {MAX_COPIED_ENTRIES:,} files with "
                f"{MAX_COPIED_BYTES // 10**6} MB in all, and nothing from above it. Put what is "
                "missing on each node, at the same path."
            )

    def _entries(self) -> dict[Path, Stamp | None]:
        found, waiting = {}, [self._root]
        while waiting:
            with suppress(FileNotFoundError), os.scandir(folder := waiting.pop()) as entries:
                for entry in (one for one in entries if one.name != "__pycache__"):
                    path = folder / entry.name
                    found[path] = stamp_of(path) if entry.is_file(follow_symlinks=False) else None
                    if entry.is_dir(follow_symlinks=False):
                        waiting.append(path)
        return found

    @contextmanager
    def _unwatched(self) -> Iterator[None]:
        with self._lock:
            _own_work.is_on = True
            try:
                yield
            finally:
                _own_work.is_on = False


def _let_go(held: int) -> None:
    """Remove every mirror that no process holds, and so those of killed processes too."""
    os.close(held)
    for root in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_ROOT}"):
        with suppress(OSError), ExitStack() as stack:
            stack.callback(os.close, folder := os.open(root.parent, os.O_RDONLY))
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(root.parent)


def is_mirroring() -> bool:
    """Whether this thread opens files for a mirror, and not for the user's code."""
    return bool(getattr(_own_work, "is_on", False))


def _prepare(file: object, use: Use) -> None:
    if _entered and not is_mirroring():
        _entered[-1].prepare(file, use)
        if use not in ("look up", "read"):
            before_write(file, use)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        file, _, flags = arguments
        if flags & os.O_ACCMODE == os.O_RDONLY:
            _prepare(file, "read")
        else:
            _prepare(file, "overwrite" if flags & os.O_TRUNC else "change")
    elif event in USES:
        if event in ("os.rename", "os.rmdir", "shutil.rmtree") and _entered:
            _prepare(arguments[0], "change")
            before_write(arguments[0], is_taken_away=True)
        for file, use in zip(arguments, USES[event], strict=False):
            if use:
                _prepare(file, use)


@cache
def _watch_calls() -> None:
    sys.addaudithook(_on_event)
    # These two open their files without Python's knowledge.
    _watch(torch.serialization, "_open_zipfile_writer", 0, "overwrite")
    _watch(safetensors.torch, "serialize_file", 1, "overwrite")


@cache
def _watch_look_ups() -> None:
    """`exists` raises no audit event."""
    plain = os.stat
    _watch(os, "stat", 0, "look up")
    for functions in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
        if plain in functions:
            functions.add(os.stat)


def _watch(module: object, name: str, place: int, use: Use) -> None:
    """`place` is that of the path among the function's arguments."""
    function = getattr(module, name)

    @wraps(function)
    def watched(*arguments: object, **keywords: object) -> object:
        for file in arguments[place : place + 1]:
            _prepare(file, use)
        return function(*arguments, **keywords)

    setattr(module, name, watched)
