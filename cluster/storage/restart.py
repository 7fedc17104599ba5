"""Where a run goes on from, and how it starts again without losing what it has stored.

A run that cannot go on from its latest commit trains in `restart/`, while its old record stays the
one that is read. Once the new record has passed the old, or has ended, `restart/` is renamed to
`passed/`. That one rename is the swap: readers prefer `passed/`, and the moves that follow can be
cut short anywhere and done again. An old record that the new one does not repeat goes to
`earlier/`.
"""

import hashlib
import shutil
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from groksweep.cluster.storage.atomic import move, write_atomically
from groksweep.cluster.storage.history_file import StoredHistory
from groksweep.cluster.storage.run_folder import PASSED, Commit, RunFolder
from groksweep.cluster.storage.written_files import FILES
from groksweep.trainables.record.checkpoint import Checkpoint, Evidence, Trail
from groksweep.trainables.record.events import Events
from groksweep.trainables.record.progress import Progress

RESTART, EARLIER, _SPENT = "restart", "earlier", ".spent"
_EARLY_SECONDS = 60


@dataclass(frozen=True)
class Origin:
    """What a run's next attempt goes on from."""

    commit: Commit | None = None
    """None is the run's start."""
    missing: tuple[str, ...] = ()
    """The files of later commits that are absent, as an export's tensors are."""
    damaged: tuple[str, ...] = ()
    unsaved: str | None = None
    """What a later commit lacks of the state of the user's code."""
    outdated: str | None = None
    """Why a later commit, though whole, is no place to go on from."""
    is_in_restart: bool = False

    @property
    def progress(self) -> Progress:
        return self.commit.summary.progress if self.commit else Progress()

    @property
    def obstacle(self) -> str | None:
        """Why the run cannot go on from its latest commit."""
        if self.outdated:
            return self.outdated
        if self.unsaved:
            return f"its checkpoint lacks {self.unsaved}"
        if self.damaged:
            return f"its checkpoint is damaged ({', '.join(self.damaged)})"
        return "its checkpoint has no weights" if self.missing else None


def origin_of(folder: RunFolder, events: Events, horizon: int) -> Origin:
    """Find the furthest commit that training can go on from. Nothing is written."""
    passed = RunFolder(folder.path / PASSED)
    old = _newest_usable(passed if passed.commit_files() else folder, events, horizon)
    new = _newest_usable(restart_of(folder), events, horizon) if old.obstacle else Origin()
    if new.commit is None or new.progress.age < old.progress.age:
        return old
    return replace(old, commit=new.commit, is_in_restart=True)


def evidence_for(folder: RunFolder, origin: Origin, horizon: int) -> Evidence:
    """Find the checkpoint before the one that a run goes on from. Call it before `prepare`."""
    source, newer = restart_of(folder) if origin.is_in_restart else folder, origin.commit
    assert newer is not None
    source.settle_files()
    history = source.history(newer)
    for older in (source.commit_at(age) for age in source.ages() if age < newer.age):
        if older and not older.summary.unsaved and older.summary.holds_for(horizon):
            checkpoint = source.checkpoint(older)
            if checkpoint and history.begins_with(older.history):
                return Evidence(horizon, checkpoint, list(history.rows(older.history.size)))
    return Evidence(horizon, is_early=newer.seconds <= _EARLY_SECONDS)


def restart_of(folder: RunFolder) -> RunFolder:
    return RunFolder(folder.path / RESTART)


def prepare(folder: RunFolder, origin: Origin) -> tuple[RunFolder, Checkpoint | None]:
    """Return the folder that the attempt commits to, and the checkpoint that it goes on from."""
    restart, commit = restart_of(folder), origin.commit
    source = restart if origin.is_in_restart else folder
    source.settle_files()
    checkpoint = source.checkpoint(commit) if commit else None
    if commit and not checkpoint:
        raise OSError(0, "it has changed while it was being read", str(source.path))
    if origin.is_in_restart:
        for file in restart.commit_files():
            if int(file.stem) > origin.progress.age:
                file.unlink()
        return restart, checkpoint
    discard(restart.path)
    if not origin.obstacle and (commit or not folder.history_file.exists()):
        return folder, checkpoint
    restart.checkpoints.mkdir(parents=True)
    if commit:
        folder.history(commit).copy_to(restart.history_file)
    if checkpoint:
        restart.commit(commit, checkpoint, Trail())
    return restart, checkpoint


def swap(folder: RunFolder) -> Path | None:
    """Make the restart the run's record. Return where the old one is kept, if it differs."""
    move(restart_of(folder).path, folder.path / PASSED)
    return finish_swap(folder)


def finish_swap(folder: RunFolder) -> Path | None:
    passed, kept = RunFolder(folder.path / PASSED), None
    folder.settle_files()
    if (commit := passed.latest_commit()) is not None:
        kept = _retire(folder, passed, commit)
        passed.history(commit).copy_to(folder.history_file)
        for snapshot in passed.snapshot_files():
            move(snapshot, folder.snapshots / snapshot.name)
        folder.checkpoints.mkdir(exist_ok=True)
        for file in passed.commit_files():
            for part in filter(Path.exists, (file.with_suffix(".safetensors"), file)):
                write_atomically(folder.checkpoints / part.name, part.read_bytes())
    discard(passed.path)
    return kept


def _retire(old: RunFolder, new: RunFolder, commit: Commit) -> Path | None:
    """Clear the old record away. Its history goes last, since all is decided from that."""
    progress = commit.summary.progress
    with old.history_file.open("rb") if old.history_file.exists() else BytesIO() as old_history:
        digest = hashlib.file_digest(old_history, "sha256").hexdigest()
        old_history.seek(0)
        is_repeated = _repeats(new.history(commit), old_history)
    went_further = any(int(file.stem) > progress.age for file in old.commit_files())
    kept, is_needless = old.path / EARLIER / digest[:8], is_repeated and not went_further
    _swap_files(old, new, commit, kept, is_needless=is_needless)
    if is_needless:
        discard(old.checkpoints)
        return kept if (kept / FILES).exists() else None
    # The snapshots from before a checkpoint that the run fell back to belong to both records.
    snapshots = [
        file
        for file in old.snapshot_files()
        if int(file.stem) > progress.step or (new.snapshots / file.name).exists()
    ]
    rest = [*old.path.glob("follow_ups/*/*/*"), *old.checkpoints.glob("*"), old.history_file]
    for file in filter(Path.exists, snapshots + rest):
        move(file, kept / file.relative_to(old.path))
    return kept if kept.exists() else None


def _swap_files(
    old: RunFolder, new: RunFolder, commit: Commit, kept: Path, *, is_needless: bool
) -> None:
    new.settle_files()
    if commit.summary.written and not new.files.path.exists():
        return  # that was done before a kill
    written = next((one.summary.written for _, one, _ in old.commits() if one), {})
    if not (is_needless and old.files.holds_only(written)):
        for file in filter(Path.is_file, list(old.files.path.rglob("*"))):
            move(file, kept / file.relative_to(old.path))
    discard(old.files.path)
    if new.files.path.exists():
        move(new.files.path, old.files.path)


def _repeats(new: StoredHistory, old: BinaryIO) -> bool:
    """Whether the old history has anything, and the new one begins with all of it."""
    agrees = all(block.startswith(old.read(len(block))) for block in new.blocks())
    return agrees and old.tell() > 0 and not old.read(1)


def _newest_usable(folder: RunFolder, events: Events, horizon: int) -> Origin:
    missing: list[str] = []
    damaged: list[str] = []
    found, unsaved, outdated = None, None, None
    for file, commit, has_history in folder.commits():
        tensors = file.with_suffix(".safetensors")
        if commit is None or not has_history:
            damaged.append(folder.history_file.name if commit else file.name)
        elif not commit.summary.holds_for(horizon):
            outdated = f"it has read run.horizon, which was {commit.summary.horizon:,}"
        elif commit.summary.unsaved:
            unsaved = unsaved or commit.summary.unsaved
        elif not tensors.exists():
            missing.append(tensors.name)
        elif hashlib.sha256(folder.tensors(commit)).hexdigest() != commit.tensors_sha256:
            damaged.append(tensors.name)
        elif name := folder.files.first_lacking(commit.summary.written):
            outdated = outdated or f"its {FILES}/{name} is not as it was at its checkpoint"
        else:
            found = folder.watched(commit, events)
            break
    return Origin(found, tuple(missing), tuple(dict.fromkeys(damaged)), unsaved, outdated)


def discard(path: Path) -> None:
    """By a rename first, so that a kill cannot leave a part that passes for the whole."""
    spent = path.with_name(_SPENT)
    shutil.rmtree(spent, ignore_errors=True)
    if path.exists():
        move(path, spent)
        shutil.rmtree(spent, ignore_errors=True)
