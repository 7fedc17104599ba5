"""One follow-up's results for one finished run: `runs/ID/follow_ups/NAME/SOURCE/`.

SOURCE identifies the run's final weights and a user's own code, so that results from before either
changed are never taken for current ones. Each task's result is one file, written whole.
"""

import hashlib
import json
import shutil
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from groksweep.cluster.storage.atomic import write_atomically
from groksweep.cluster.storage.study_folder import RunState, StudyFolder
from groksweep.trainables.credentials import without_secrets
from groksweep.trainables.record.redaction import in_every_text
from groksweep.trainables.record.study import StudyRecord
from groksweep.trainables.record.upgrades import upgraded_step

_REFERENCE = "reference.json"


@dataclass(frozen=True)
class Measured:
    step: int
    rows: list[dict[str, Any]]
    metrics: dict[str, float]


class FollowUpFolder:
    def __init__(self, study: StudyFolder, record: StudyRecord, state: RunState, name: str) -> None:
        assert state.commit is not None
        self.name, self.state = name, state
        self.is_standing = record.follow_ups[name].is_standing
        self.source = state.commit.summary.weights_sha256[:16] + record.follow_ups[name].fingerprint
        self._path = study.run_folder(state.run).path / "follow_ups" / name / self.source
        self.failure_file = self._path / "failure.txt"
        last = state.progress.step
        self.steps = [*record.arms[state.run.arm].snapshots.before(last), last]
        """Those of the run's snapshots, and its last."""

    def measured(self) -> list[Measured]:
        """In the order of steps. A damaged file counts as missing, and is computed again."""
        files = self._path.glob("[0-9]*.json")
        entries = (Measured(**entry) for file in files for entry in _read(file) or [])
        upgraded = (replace(one, step=upgraded_step(one.step, self.steps)) for one in entries)
        found = {one.step: one for one in upgraded}
        return [found[step] for step in self.steps if step in found]

    def missing_steps(self) -> list[int]:
        done = {measured.step for measured in self.measured()}
        return [step for step in self.steps if step not in done]

    def description(self) -> list[dict[str, Any]] | None:
        return _read(self._path / _REFERENCE)

    def is_complete(self) -> bool:
        return self.description() is not None and not self.missing_steps()

    def start(self, description: list[dict[str, Any]]) -> None:
        for other in self._path.parent.glob("*"):
            if other != self._path:
                shutil.rmtree(other, ignore_errors=True)
        self.failure_file.unlink(missing_ok=True)
        self._write(self._path / _REFERENCE, _encoded(description))

    def keep(self, measured: list[Measured]) -> None:
        file = self._path / f"{measured[0].step:09d}-{measured[-1].step:09d}.json"
        self._write(file, _encoded([asdict(entry) for entry in measured]))

    def fail(self, traceback: str) -> None:
        self._write(self.failure_file, without_secrets(traceback).encode())

    def _write(self, file: Path, data: bytes) -> None:
        self._path.mkdir(parents=True, exist_ok=True)
        write_atomically(file, data)


def follow_ups_of(study: StudyFolder, record: StudyRecord, state: RunState) -> list[FollowUpFolder]:
    """Those that are due: none before the run has finished, nor if it has no final model."""
    has_snapshots = bool(record.arms[state.run.arm].snapshots)
    has_weights = state.commit is not None and state.commit.summary.weights_sha256
    if not (state.outcome.finished and has_weights) or state.progress.diverged_at is not None:
        return []
    names = [
        name for name, one in record.follow_ups.items() if has_snapshots or not one.needs_snapshots
    ]
    return [FollowUpFolder(study, record, state, name) for name in names]


def with_other_texts(data: bytes, change: Callable[[str], str]) -> bytes:
    """Rewrite a task's file. A damaged one stays damaged."""
    content = _decoded(data)
    return b"" if content is None else _encoded(in_every_text(change, content))


def _encoded(content: list[dict[str, Any]]) -> bytes:
    text = json.dumps(content)
    return f'{{"sha256": "{_checksum(text)}", "content": {text}}}\n'.encode()


def _read(file: Path) -> list[dict[str, Any]] | None:
    try:
        return _decoded(file.read_bytes())
    except FileNotFoundError:
        return None


def _decoded(data: bytes) -> list[dict[str, Any]] | None:
    try:
        stored = json.loads(data)
        is_whole = stored["sha256"] == _checksum(json.dumps(stored["content"]))
    except (ValueError, KeyError, TypeError):
        return None
    return list(stored["content"]) if is_whole else None


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
