"""Where a study came from, each time that it was run: its code, its commit and the command."""

import os
import platform
import subprocess
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from importlib import metadata
from pathlib import Path

from groksweep.cluster.storage.atomic import write_if_changed
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.trainables.credentials import without_secrets
from groksweep.trainables.record.redaction import fingerprint, without_home
from groksweep.trainables.record.study import Invocation, StudyRecord

SOURCES = "sources"
CONSTRAINTS = "constraints.txt"
_GIT_SECONDS = 10


@dataclass(frozen=True)
class Provenance:
    invocation: Invocation
    texts: Mapping[str, str]
    """Of the study's file and the user's modules, by their paths from that file's folder."""
    inputs: Callable[[], dict[str, str]] = dict
    """Hashes the data that the file has read, which is worth it only for a new invocation."""

    @classmethod
    def of(cls, file: Path | None, modules: Mapping[str, Path], command: str) -> "Provenance":
        now = datetime.now().astimezone().isoformat(timespec="seconds")
        invocation = Invocation(now, without_secrets(command))
        if file is None:
            return cls(invocation, {})
        texts = {name: without_secrets(_text_of(modules[name])) for name in sorted(modules)}
        commit, is_dirty = _git_state(file.resolve())
        invocation = replace(
            invocation,
            file=file.name,
            folder=_as_seen_from_here(file.parent),
            digests={name: _digest(text) for name, text in texts.items()},
            git_commit=commit,
            git_dirty=is_dirty,
        )
        return cls(invocation, texts)

    def added_to(
        self, folder: StudyFolder, record: StudyRecord, due: Container[str], *, is_news: bool
    ) -> StudyRecord:
        """Unless it has nothing to do, and is the last one over again. `due` are run ids."""
        new, place = self.invocation, len(record.invocations)
        runs = [replace(r, invocation=place) if r.run_id in due else r for r in record.runs]
        origins = [
            (one.file, one.digests, one.git_commit, one.git_dirty)
            for one in (*record.invocations[-1:], new)
        ]
        is_repeated = origins[:-1] == origins[-1:]
        if is_repeated and not (due or is_news):
            return record
        texts = {**self.texts, CONSTRAINTS: _constraints()}
        copies = f"{SOURCES}/{fingerprint(repr(texts))[:8]}"
        for name, text in texts.items():
            (file := folder.path / copies / name).parent.mkdir(parents=True, exist_ok=True)
            write_if_changed(file, text.encode(errors="surrogateescape"))
        new = replace(new, copy=new.file and f"{copies}/{new.file}", inputs=self.inputs())
        return replace(record, runs=runs, invocations=[*record.invocations, new])


def altered_sources(folder: StudyFolder, invocation: Invocation) -> list[str]:
    """Name the copies that are missing, or are not as they were stored."""
    copies = Path(invocation.copy or "").parent
    files = {folder.path / copies / name: digest for name, digest in invocation.digests.items()}
    return [
        file.relative_to(folder.path).as_posix()
        for file, digest in files.items()
        if not file.is_file() or _digest(_text_of(file)) != digest
    ]


def _text_of(file: Path) -> str:
    return file.read_text("utf-8", errors="surrogateescape")


def _digest(text: str) -> str:
    """It holds for an export too, which has no home paths."""
    return fingerprint(without_home(text))


def _as_seen_from_here(folder: Path) -> str:
    """A relative path would spell out the home folder's name from outside it."""
    is_near = Path.cwd().is_relative_to(Path.home()) or not folder.is_relative_to(Path.home())
    return os.path.relpath(folder) if is_near else without_home(str(folder))


def _constraints() -> str:
    """Without a build's label, as in 2.13.0+cpu, which an index would not have."""
    found = (one.metadata for one in metadata.distributions())
    versions = {one["Name"]: one["Version"] for one in reversed(list(found)) if "Version" in one}
    pins = sorted(f"{name}=={version.partition('+')[0]}" for name, version in versions.items())
    return "\n".join([f"# Python {platform.python_version()}", *pins, ""])


def _git_state(file: Path) -> tuple[str | None, bool | None]:
    """Neither, without git or a commit, or for an ignored file such as an installed one."""

    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(file.parent), *arguments]
        ended = subprocess.run(command, capture_output=True, check=True, timeout=_GIT_SECONDS)
        return ended.stdout.decode(errors="replace").strip()

    try:
        commit = git("rev-parse", "HEAD")
        changes = "status", "--porcelain"
        own = git(*changes, "--ignored", "--untracked-files=all", "--", f":(literal){file.name}")
        others = git(*changes, "--untracked-files=no", "--", ":/*.py")
    except (OSError, subprocess.SubprocessError):
        return None, None
    return (None, None) if own.startswith("!!") else (commit, bool(own or others))
