"""One run on disk: its history, and the commits that say how much of the history counts.

A commit is the file `checkpoints/AGE.json`. It is written last, and holds checksums of itself,
of the tensors beside it and of the history up to that age. Snapshots are never pruned.
"""

import hashlib
import json
import os
import zlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from cluster.atomic import as_json, write_atomically, write_json
from trainables.checkpoint import Checkpoint, Summary, Trail
from trainables.progress import Progress

KEPT_COMMITS = 2


@dataclass(frozen=True)
class Prefix:
    """The beginning of a history file."""

    size: int = 0
    crc32: int = 0

    def extended(self, data: bytes) -> "Prefix":
        return Prefix(self.size + len(data), zlib.crc32(data, self.crc32))

    def begins(self, history: bytes) -> bool:
        return Prefix().extended(history[: self.size]) == self


@dataclass(frozen=True)
class Commit:
    summary: Summary
    history: Prefix
    tensors_sha256: str


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.crash_file = path / "crash.txt"
        self._history = path / "history.jsonl"
        self._checkpoints = path / "checkpoints"
        self._snapshots = path / "snapshots"

    def latest_commit(self) -> Commit | None:
        """Return the newest commit whose history is whole. It is safe beside a running writer."""
        while True:
            files = self._commit_files()
            history = _read(self._history) if files else b""
            for file in files:
                commit = _parse_commit(_read(file))
                if commit is not None and commit.history.begins(history):
                    return commit
            if files == self._commit_files():  # or else the writer pruned them meanwhile
                return None

    def history_bytes(self, commit: Commit) -> bytes:
        return _read(self._history)[: commit.history.size]

    def weights(self, commit: Commit, step: int) -> bytes:
        """Return a snapshot, or at the commit's own step its tensors. Empty if there is none."""
        if step == commit.summary.progress.step:
            return _read(self._commit_file(commit.summary).with_suffix(".safetensors"))
        return _read(self._snapshot_file(step))

    def without_weights(self, commit: Commit | None) -> Iterator[tuple[str, bytes]]:
        """Yield the files that say what a run's result is, by their path in its folder."""
        for pattern in ("settings.json", self.crash_file.name, "follow_ups/*/*/[!.]*"):
            for file in sorted(self.path.glob(pattern)):
                yield file.relative_to(self.path).as_posix(), _read(file)
        if commit is not None:
            yield self._history.name, self.history_bytes(commit)
            file = self._commit_file(commit.summary)
            yield file.relative_to(self.path).as_posix(), as_json(_with_checksum(commit))

    def recover(self) -> tuple[Commit | None, Checkpoint | None, list[str]]:
        """Find the newest commit that is whole, tensors included, and discard what follows it.

        Also returns the names of the damaged files that were passed over.
        """
        damaged: list[str] = []
        history = _read(self._history)
        for file in self._commit_files():
            commit = _parse_commit(_read(file))
            tensors = _read(file.with_suffix(".safetensors"))
            if commit is None:
                damaged.append(file.name)
            elif not commit.history.begins(history):
                damaged.append(self._history.name)
            elif hashlib.sha256(tensors).hexdigest() != commit.tensors_sha256:
                damaged.append(file.with_suffix(".safetensors").name)
            else:
                return commit, Checkpoint(commit.summary, tensors), list(dict.fromkeys(damaged))
            file.unlink()
        return None, None, list(dict.fromkeys(damaged))

    def start(self, settings: dict[str, Any]) -> None:
        self._checkpoints.mkdir(parents=True, exist_ok=True)
        self.crash_file.unlink(missing_ok=True)
        for leftover in self.path.rglob(".*.partial"):
            leftover.unlink()
        write_json(self.path / "settings.json", settings)

    def discard_commits(self) -> None:
        for file in self._commit_files():
            file.unlink()

    def commit(self, previous: Commit | None, checkpoint: Checkpoint, trail: Trail) -> Commit:
        """Publish a checkpoint, with the rows and snapshots since the `previous` commit."""
        for step, snapshot in trail.snapshots.items():
            self._snapshots.mkdir(exist_ok=True)
            write_atomically(self._snapshot_file(step), snapshot)

        prefix = previous.history if previous else Prefix()
        lines = "".join(json.dumps(row) + "\n" for row in trail.rows).encode()
        with self._history.open("ab") as history:
            history.truncate(prefix.size)
            history.write(lines)
            history.flush()
            os.fsync(history.fileno())

        tensors_sha256 = hashlib.sha256(checkpoint.tensors).hexdigest()
        commit = Commit(checkpoint.summary, prefix.extended(lines), tensors_sha256)
        file = self._commit_file(checkpoint.summary)
        write_atomically(file.with_suffix(".safetensors"), checkpoint.tensors)
        write_json(file, _with_checksum(commit))
        self._prune()
        return commit

    def log_failure(self, text: str, *, gave_up: bool) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / "failures.log").open("a", encoding="utf-8") as log:
            log.write(text + "\n")
        if gave_up:
            write_atomically(self.crash_file, text.encode())

    def _commit_file(self, summary: Summary) -> Path:
        return self._checkpoints / f"{summary.progress.age:09d}.json"

    def _snapshot_file(self, step: int) -> Path:
        return self._snapshots / f"{step:09d}.safetensors"

    def _commit_files(self) -> list[Path]:
        """Newest first."""
        return sorted(self._checkpoints.glob("[0-9]" * 9 + ".json"), reverse=True)

    def _prune(self) -> None:
        kept = {file.stem for file in self._commit_files()[:KEPT_COMMITS]}
        # Sorted, so that a commit goes before its tensors.
        for file in sorted(self._checkpoints.iterdir()):
            is_ours = file.stem.isdigit() or file.suffix == ".partial"
            if is_ours and file.stem not in kept:
                file.unlink()


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""


def _with_checksum(commit: Commit) -> dict[str, Any]:
    content = asdict(commit)
    return content | {"sha256": _checksum(content)}


def _checksum(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _parse_commit(data: bytes) -> Commit | None:
    try:
        content = json.loads(data)
    except ValueError:
        return None
    if not isinstance(content, dict) or content.pop("sha256", None) != _checksum(content):
        return None
    summary = content["summary"]
    return Commit(
        Summary(**summary | {"progress": Progress(**summary["progress"])}),
        Prefix(**content["history"]),
        content["tensors_sha256"],
    )
