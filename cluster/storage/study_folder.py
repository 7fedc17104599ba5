"""A study's folder of results, and the state of each run in it."""

import json
import os
import threading
import unicodedata
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Self

from groksweep.cluster.storage.atomic import (
    as_json,
    is_abandoned,
    partial_files,
    write_atomically,
    write_if_changed,
)
from groksweep.cluster.storage.restart import Origin, finish_swap, origin_of
from groksweep.cluster.storage.run_folder import PASSED, Commit, RunFolder
from groksweep.cluster.storage.written_files import FILES, INCOMING
from groksweep.trainables.errors import InputError, unknown
from groksweep.trainables.record.events import Events
from groksweep.trainables.record.progress import Outcome, Progress, outcome
from groksweep.trainables.record.study import FORMAT_VERSION, RunRecord, StudyRecord
from groksweep.trainables.record.upgrades import cleaned, has_secrets, upgraded_progress

_MAX_NAME_BYTES = 200
_start = cache(Progress.of)


class DamagedStudyError(InputError):
    """Its `study.json` cannot be read."""


@dataclass(frozen=True)
class RunState:
    run: RunRecord
    commit: Commit | None
    outcome: Outcome
    start: Progress = field(default_factory=Progress)
    """Its progress while it has no commit."""

    @property
    def progress(self) -> Progress:
        return self.commit.summary.progress if self.commit else self.start

    @property
    def is_at_rest(self) -> bool:
        """It has finished, or has come to its pause in a search."""
        return self.run.stop.reached(self.progress)

    @property
    def time(self) -> int | None:
        """The grok epoch, else the horizon. None until the run has finished."""
        if not self.outcome.finished:
            return None
        return self.progress.grok_epoch or self.run.stop.horizon


class StudyFolder:
    """Reads the disk at each call. A command uses a `FolderReading`, which does so once."""

    def __init__(self, results: Path, name: str) -> None:
        _check_name(name)
        self.results = results.expanduser().absolute()
        self.name = name
        self.path = self.results / name
        self._record_file = self.path / "study.json"

    @classmethod
    def all_in(cls, results: Path) -> list["StudyFolder"]:
        files = sorted(results.expanduser().glob("[!.]*/study.json"))
        return [cls(results, file.parent.name) for file in files]

    @classmethod
    def existing(cls, results: Path, name: str) -> Self:
        folder = cls(results, name)
        if folder.exists():
            return folder
        names = [found.name for found in cls.all_in(results)]
        if names:
            raise InputError(f"In {results}: {unknown('study', name, names)}")
        raise InputError(
            f"{results} holds no results, so none for {name!r}. "
            "Name the right folder with --dir, or start the study with `groksweep run`."
        )

    def exists(self) -> bool:
        return self._record_file.is_file()

    def read(self) -> StudyRecord:
        try:
            content = json.loads(self.record_bytes().decode("utf-8-sig"))
            version = content["format_version"]
            if version <= FORMAT_VERSION:
                return StudyRecord.from_json(cleaned(content) if has_secrets(content) else content)
        except OSError as error:
            raise InputError(f"Cannot read {self._record_file}: {error.strerror}.") from None
        except (ValueError, KeyError, TypeError, AttributeError):
            raise DamagedStudyError(
                f"{self._record_file} is damaged. Use `groksweep run` with the same options as "
                "before and --replace: the runs in the folder are found and kept."
            ) from None
        raise InputError(
            f"The results {self.name!r} are in format {version}, and this groksweep reads formats "
            f"up to {FORMAT_VERSION}. Upgrade groksweep to open {self.path}."
        )

    def write(self, record: StudyRecord) -> None:
        write_if_changed(self._record_file, as_json(record.as_json()))

    def run_folder(self, run: RunRecord) -> RunFolder:
        return RunFolder(self.path.joinpath("runs", run.run_id))

    def state(self, record: StudyRecord, run: RunRecord) -> RunState:
        commit, crashed = self._latest(run)
        commit = commit and self.run_folder(run).watched(commit, record.arms[run.arm].events)
        return run_state(record, run, commit, crashed=crashed)

    def states(self, record: StudyRecord) -> list[RunState]:
        return [self.state(record, run) for run in record.runs]

    def origins(self, states: Iterable[RunState]) -> dict[str, Origin]:
        """By run id: what those that are unfinished go on from. This checks their tensors."""
        unfinished = (state for state in states if not state.outcome.finished)
        return {one.run.run_id: self._origin(one.run, one.start.events) for one in unfinished}

    def recover(self) -> None:
        """Remove what killed processes were writing, and complete what a killed store had begun."""
        for leftover in filter(is_abandoned, partial_files(self.path, but_in=FILES)):
            leftover.unlink(missing_ok=True)
        for name in (PASSED, INCOMING):
            for unfinished in list(self.path.glob(f"runs/*/{name}")):
                finish_swap(RunFolder(unfinished.parent))

    def live(self) -> "StudyFolder":
        """The same folder, for whoever has to see each write of the store's."""
        return StudyFolder(self.results, self.name)

    def record_bytes(self) -> bytes:
        return self._record_file.read_bytes()

    def _latest(self, run: RunRecord) -> tuple[Commit | None, bool]:
        """The run's commit, and whether it has crashed."""
        folder = self.run_folder(run)
        return folder.latest_commit(), folder.crash_file.exists()

    def _origin(self, run: RunRecord, events: Events) -> Origin:
        return origin_of(self.run_folder(run), events, run.stop.horizon)


class FolderReading(StudyFolder):
    """The folder as one command knows it: each fact is read when first needed, and then kept.

    All parts of the command thus go by the same state. Its own writes and the store's news keep
    that current. MLflow's thread shares it.
    """

    def __init__(self, results: Path, name: str) -> None:
        super().__init__(results, name)
        self._mutex = threading.Lock()
        self.forget()

    def forget(self) -> None:
        """Others may have written."""
        self._bytes: bytes | None = None
        self._record: StudyRecord | None = None
        self.forget_runs()

    def forget_runs(self) -> None:
        with self._mutex:
            self._latests: dict[str, tuple[Commit | None, bool]] = {}
            self._origins: dict[str, Origin] = {}
            self._watched: set[str] = set()

    def note(self, changed: Iterable[RunState]) -> None:
        """Take the store's word for these runs."""
        with self._mutex:
            for state in changed:
                self._latests[state.run.run_id] = state.commit, state.outcome is Outcome.CRASHED
                self._origins.pop(state.run.run_id, None)

    def watch(self, runs: Iterable[RunRecord]) -> None:
        """Read these anew each time, until `forget_runs`: the news of them would come too late."""
        with self._mutex:
            self._watched.update(run.run_id for run in runs)

    def read(self) -> StudyRecord:
        self._record = self._record or super().read()
        return self._record

    def write(self, record: StudyRecord) -> None:
        """It is read back from its JSON, so that it is what any later command will get."""
        if (content := as_json(record.as_json())) != self._bytes:
            write_atomically(self._record_file, content)
            self._bytes, self._record = content, None

    def record_bytes(self) -> bytes:
        self._bytes = self._bytes or super().record_bytes()
        return self._bytes

    def _latest(self, run: RunRecord) -> tuple[Commit | None, bool]:
        with self._mutex:
            if run.run_id not in self._latests or run.run_id in self._watched:
                self._latests[run.run_id] = super()._latest(run)
            return self._latests[run.run_id]

    def _origin(self, run: RunRecord, events: Events) -> Origin:
        if run.run_id not in self._origins:
            self._origins[run.run_id] = super()._origin(run, events)
        return self._origins[run.run_id]


class PlannedFolder(StudyFolder):
    """How a folder will read once a plan is carried out. It is never written to."""

    def __init__(
        self,
        stored: StudyFolder,
        record: StudyRecord | None,
        places: Mapping[str, Path] = {},
        commits: Mapping[str, Commit] = {},
    ) -> None:
        """By run id: where the runs that are to come lie now, and the commits that are copied."""
        super().__init__(stored.results, stored.name)
        self._stored, self._record, self._places, self._commits = stored, record, places, commits

    def exists(self) -> bool:
        return self._record is not None

    def read(self) -> StudyRecord:
        assert self._record is not None
        return self._record

    def run_folder(self, run: RunRecord) -> RunFolder:
        place = self._places.get(run.run_id)
        return RunFolder(place) if place else self._stored.run_folder(run)

    def _latest(self, run: RunRecord) -> tuple[Commit | None, bool]:
        if commit := self._commits.get(run.run_id):
            return commit, False
        return super()._latest(run) if run.run_id in self._places else self._stored._latest(run)

    def _origin(self, run: RunRecord, events: Events) -> Origin:
        if commit := self._commits.get(run.run_id):
            return Origin(commit)
        is_elsewhere = run.run_id in self._places
        return super()._origin(run, events) if is_elsewhere else self._stored._origin(run, events)


def run_state(
    record: StudyRecord, run: RunRecord, commit: Commit | None, *, crashed: bool
) -> RunState:
    """The commit must be one that was watched for the record's events."""
    arm = record.arms[run.arm]
    commit = commit if commit and commit.summary.holds_for(run.stop.horizon) else None
    start = _start(arm.unit, arm.events)
    progress = upgraded_progress(commit.summary.progress if commit else start, arm.steps_per_epoch)
    if commit and progress != commit.summary.progress:
        commit = replace(commit, summary=replace(commit.summary, progress=progress))
    return RunState(run, commit, outcome(progress, run.stop, crashed=crashed), start)


def at_origins(states: Iterable[RunState], origins: Mapping[str, Origin]) -> list[RunState]:
    """The runs as they stand when training begins, from which the work that is left follows."""
    return [replace(state, commit=origins[state.run.run_id].commit) for state in states]


def by_arm(states: Iterable[RunState]) -> dict[str, list[RunState]]:
    arms: dict[str, list[RunState]] = {}
    for state in states:
        arms.setdefault(state.run.arm, []).append(state)
    return arms


def size_of(path: Path) -> int:
    """In bytes, of a file or of all below a folder. It is safe beside a writer."""
    files = (Path(root, name) for root, _, names in os.walk(path) for name in names)
    total = 0
    for file in files if path.is_dir() else [path]:
        with suppress(OSError):
            total += file.lstat().st_size
    return total


def _check_name(name: str) -> None:
    unprintable = any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name)
    if not name.strip() or name.startswith(".") or "/" in name or "\\" in name or unprintable:
        raise InputError(
            f"{name!r} cannot name a study: a name is one folder inside --dir, so it has no slash, "
            "no control character and no leading dot. Choose the place with --dir."
        )
    if len(name.encode()) > _MAX_NAME_BYTES:
        raise InputError(f"The study's name is too long. The limit is {_MAX_NAME_BYTES} bytes.")
    if name.lower().startswith("mlflow.db"):
        raise InputError(f"The name {name!r} belongs to MLflow's database. Choose another --name.")
