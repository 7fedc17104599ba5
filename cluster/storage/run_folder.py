"""One run on disk: its history, and the commits that say how much of the history counts.

A commit is the file `checkpoints/AGE.json`. It is written last, and holds checksums of itself,
of the tensors beside it and of the history up to that age. Snapshots are never pruned.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from groksweep.cluster.storage.atomic import as_json, partial_files, write_atomically, write_json
from groksweep.cluster.storage.history_file import Prefix, StoredHistory
from groksweep.cluster.storage.written_files import FILES, WrittenFiles
from groksweep.trainables.record.checkpoint import Checkpoint, Summary, Trail
from groksweep.trainables.record.events import Events, Sighting
from groksweep.trainables.record.progress import Progress, Unit
from groksweep.trainables.record.upgrades import without_old_events

KEPT_COMMITS = 2
MAX_OUTPUT_BYTES = 10**6
_COMMIT = re.compile(r"\d{9}\.json")
_CUT = b"[Earlier output was dropped.]\n"
PASSED = "passed"
"""Holds the record while it takes an older one's place: see `groksweep.cluster.storage.restart`."""


@dataclass(frozen=True)
class Commit:
    summary: Summary
    history: Prefix
    tensors_sha256: str
    seconds: float = field(default=0, compare=False, repr=False)
    """How long the run has trained, by the clock. Formats 1 to 3 do not say."""

    @property
    def age(self) -> int:
        return self.summary.progress.age


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = path / "checkpoints"
        self.files = WrittenFiles(path)

    @property
    def crash_file(self) -> Path:
        return self.path / "crash.txt"

    @property
    def history_file(self) -> Path:
        return self.path / "history.jsonl"

    @property
    def snapshots(self) -> Path:
        return self.path / "snapshots"

    def latest_commit(self) -> Commit | None:
        """Return the newest commit whose history is whole. It is safe beside a running writer."""
        places = (RunFolder(self.path / PASSED), self)
        while True:
            files = [place.commit_files() for place in places]
            for place, own in zip(places, files, strict=True):
                for _, commit, has_history in place.commits() if own else ():
                    if has_history:
                        return commit
            if files == [place.commit_files() for place in places]:  # or else a writer moved them
                return None

    def commits(self) -> Iterator[tuple[Path, Commit | None, bool]]:
        """Newest first: the file, its commit unless damaged, and whether its history is whole."""
        for file in self.commit_files():
            commit = _parse_commit(_read(file))
            history = StoredHistory((self.history_file,), commit.history) if commit else None
            yield file, commit, history is not None and history.is_whole()

    def commit_at(self, age: int) -> Commit | None:
        """Its history and tensors are not checked."""
        return _parse_commit(_read(self._commit_file(age)))

    def fingerprint(self) -> str | None:
        """Of the code that the run was begun with, unless `settings.json` is missing or damaged."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            found = json.loads((self.path / "settings.json").read_bytes())["fingerprint"]
            return found if isinstance(found, str) else None
        return None

    def has_tensors(self, commit: Commit) -> bool:
        return self._commit_file(commit.age).with_suffix(".safetensors").exists()

    def history(self, commit: Commit) -> StoredHistory:
        files = (self.path / PASSED / self.history_file.name, self.history_file)
        return StoredHistory(files, commit.history)

    def watched(self, commit: Commit, events: Events) -> Commit:
        """The commit as if its run had been watched for these events from its start."""
        progress = commit.summary.progress
        if progress.events == events:
            return commit
        seen = _folded(self.history(commit), progress.unit, events)
        progress = replace(progress, sightings=seen.sightings, memorizing=seen.memorizing)
        return replace(commit, summary=replace(commit.summary, progress=progress))

    def tensors(self, commit: Commit) -> bytes:
        return self._current(self._commit_file(commit.age).with_suffix(".safetensors"))

    def checkpoint(self, commit: Commit) -> Checkpoint | None:
        """None unless its tensors and files are as they were committed."""
        tensors, files = self.tensors(commit), {}
        for name, digest in commit.summary.written.items():
            for place in (WrittenFiles(self.path / PASSED), self.files):
                if (content := place.read(name, digest)) is not None:
                    files[name] = content
                    break
            else:
                return None
        is_whole = hashlib.sha256(tensors).hexdigest() == commit.tensors_sha256
        return Checkpoint(commit.summary, tensors, files) if is_whole else None

    def settle_files(self) -> None:
        """Complete what a killed store had begun."""
        if self.files.incoming.exists():
            written = [commit.summary.written for _, commit, _ in self.commits() if commit]
            written += [{}, {}]  # where there are fewer than two commits
            self.files.settle(written[0], before=written[1])

    def weights(self, commit: Commit, step: int) -> bytes:
        """Return a snapshot, or at the commit's own step its tensors. Empty if there is none."""
        if step == commit.summary.progress.step:
            return self.tensors(commit)
        return self._current(self._snapshot_file(step))

    def without_weights(self, commit: Commit | None) -> Iterator[tuple[str, bytes | StoredHistory]]:
        """Yield the files that say what a run's result is, by their path in its folder."""
        for pattern in ("settings.json", self.crash_file.name, "follow_ups/*/*/[!.]*"):
            for file in sorted(self.path.glob(pattern)):
                yield file.relative_to(self.path).as_posix(), _read(file)
        if commit is not None:
            yield self.history_file.name, self.history(commit)
            file = self._commit_file(commit.age)
            yield file.relative_to(self.path).as_posix(), as_json(_with_checksum(commit))

    def start(self, settings: dict[str, Any]) -> None:
        self.checkpoints.mkdir(parents=True, exist_ok=True)
        self.crash_file.unlink(missing_ok=True)
        for leftover in partial_files(self.path, but_in=FILES):
            leftover.unlink()
        write_json(self.path / "settings.json", settings)

    def commit(
        self, previous: Commit | None, checkpoint: Checkpoint, trail: Trail, seconds: float = 0
    ) -> Commit:
        """Publish a checkpoint, with the rows, snapshots and time since the `previous` one."""
        for step, snapshot in trail.snapshots.items():
            self.snapshots.mkdir(exist_ok=True)
            write_atomically(self._snapshot_file(step), snapshot)

        prefix = previous.history if previous else Prefix()
        lines = "".join(json.dumps(row) + "\n" for row in trail.rows).encode()
        with self.history_file.open("ab") as history:
            history.truncate(prefix.size)
            history.write(lines)
            history.flush()
            os.fsync(history.fileno())

        tensors_sha256 = hashlib.sha256(checkpoint.tensors).hexdigest()
        seconds = round(seconds + (previous.seconds if previous else 0), 3)
        commit = Commit(checkpoint.summary, prefix.extended(lines), tensors_sha256, seconds)
        file = self._commit_file(commit.age)
        write_atomically(file.with_suffix(".safetensors"), checkpoint.tensors)
        written, before = commit.summary.written, previous.summary.written if previous else {}
        if has_files := bool(checkpoint.files) or written != before:
            self.files.stage(written, checkpoint.files)
        write_json(file, _with_checksum(commit))
        if has_files:
            self.files.settle(written, before)
        self._prune()
        return commit

    def mark_as_lacking(self, unsaved: str) -> None:
        """The commits stay valid as results, but training no longer goes on from them."""
        for file, commit, _ in self.commits():
            if commit is not None:
                summary = replace(commit.summary, unsaved=unsaved)
                write_json(file, _with_checksum(replace(commit, summary=summary)))

    def log_failure(self, text: str, *, gave_up: bool) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / "failures.log").open("a", encoding="utf-8") as log:
            log.write(text + "\n")
        if gave_up:
            write_atomically(self.crash_file, text.encode())

    def log_output(self, text: str) -> None:
        """At the limit, the older half goes: the end is what explains a failure."""
        with (file := self.path / "output.log").open("ab") as log:
            size = log.tell() + log.write(text.encode())
        if size > MAX_OUTPUT_BYTES:
            write_atomically(file, _CUT + file.read_bytes()[-MAX_OUTPUT_BYTES // 2 :])

    def commit_files(self) -> list[Path]:
        """Newest first."""
        return [self._commit_file(age) for age in self.ages()]

    def ages(self) -> list[int]:
        """Of the commit files, newest first."""
        with suppress(FileNotFoundError, NotADirectoryError):
            names = os.listdir(self.checkpoints)  # noqa: PTH208
            return sorted((int(n[:9]) for n in names if _COMMIT.fullmatch(n)), reverse=True)
        return []

    def snapshot_files(self) -> list[Path]:
        return sorted(self.snapshots.glob("[0-9]" * 9 + ".safetensors"))

    def _commit_file(self, age: int) -> Path:
        return self.checkpoints / f"{age:09d}.json"

    def _snapshot_file(self, step: int) -> Path:
        return self.snapshots / f"{step:09d}.safetensors"

    def _current(self, file: Path) -> bytes:
        return _read(self.path / PASSED / file.relative_to(self.path)) or _read(file)

    def _prune(self) -> None:
        kept = {file.stem for file in self.commit_files()[:KEPT_COMMITS]}
        # Sorted, so that a commit goes before its tensors.
        for file in sorted(self.checkpoints.iterdir()):
            is_ours = file.stem.isdigit() or file.suffix == ".partial"
            if is_ours and file.stem not in kept:
                file.unlink()


@lru_cache(maxsize=10_000)
def _folded(history: StoredHistory, unit: Unit, events: Events) -> Progress:
    return Progress.of(unit, events, history)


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
    progress = without_old_events(summary["progress"])
    progress["sightings"] = tuple(Sighting(**one) for one in progress.get("sightings", ()))
    progress["memorizing"] = (one := progress.get("memorizing")) and Sighting(**one)
    return Commit(
        Summary(**summary | {"progress": Progress(**progress)}),
        Prefix(**content["history"]),
        content["tensors_sha256"],
        content.get("seconds", 0),
    )
