"""What a run has written to its working folder: `files/`, as of its latest commit.

New content waits in `incoming/` until the commit that lists it is written. So a kill at any moment
leaves the files of one commit, whole.
"""

import hashlib
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from groksweep.cluster.storage.atomic import move, write_atomically

FILES, INCOMING = "files", "incoming"

Digests = Mapping[str, str]
"""By file name. An empty folder is listed too, with a slash at the end of its name."""


class WrittenFiles:
    def __init__(self, run: Path) -> None:
        self.path, self.incoming = run / FILES, run / INCOMING

    def stage(self, written: Digests, contents: Mapping[str, bytes]) -> None:
        self.incoming.mkdir(exist_ok=True)
        for name, content in contents.items():
            write_atomically(self._staged(name, written[name]), content)

    def settle(self, written: Digests, before: Digests) -> None:
        """After the commit. It can be cut short and done again."""
        for name in before.keys() - written.keys():
            remove = Path.rmdir if name.endswith("/") else Path.unlink
            with suppress(OSError):
                remove(self.path / name)
        for name, digest in written.items():
            if name.endswith("/"):
                (self.path / name).mkdir(parents=True, exist_ok=True)
            elif (staged := self._staged(name, digest)).exists():
                if (self.path / name).is_dir():
                    shutil.rmtree(self.path / name)
                move(staged, self.path / name)
        shutil.rmtree(self.incoming, ignore_errors=True)

    def read(self, name: str, digest: str) -> bytes | None:
        """None if it is gone, or has other content by now."""
        if name.endswith("/"):
            return b""
        if Path(name).is_absolute() or ".." in Path(name).parts:  # results may be someone else's
            return None
        for file in (self._staged(name, digest), self.path / name):
            with suppress(OSError):
                if hashlib.sha256(content := file.read_bytes()).hexdigest() == digest:
                    return content
        return None

    def first_lacking(self, written: Digests) -> str | None:
        return next((name for name, one in written.items() if self.read(name, one) is None), None)

    def holds_only(self, written: Digests) -> bool:
        """Not if the user has added or edited a file."""
        files = (file for file in self.path.rglob("*") if file.is_file())
        names = (file.relative_to(self.path).as_posix() for file in files)
        return all(self.read(name, written.get(name, "")) is not None for name in names)

    def _staged(self, name: str, digest: str) -> Path:
        return self.incoming / hashlib.sha256(ascii((name, digest)).encode()).hexdigest()
