"""Give a run the record of another that has computed the same, up to one of its commits."""

import shutil
from contextlib import suppress
from pathlib import Path

from groksweep.cluster.storage.atomic import replacing
from groksweep.cluster.storage.restart import discard, restart_of, swap
from groksweep.cluster.storage.run_folder import Commit, RunFolder
from groksweep.trainables.record.checkpoint import Trail


def copy_record(source: RunFolder, commit: Commit, target: RunFolder) -> bool:
    """Into a folder without commits, whose own is written last. False if the source lacks it now.

    The files are copied, not linked, so that damage to one study cannot reach another.
    """
    history, checkpoint = source.history(commit), source.checkpoint(commit)
    if not (checkpoint and history.is_whole()):
        return False
    target.checkpoints.mkdir(parents=True, exist_ok=True)
    try:
        for file in source.snapshot_files():
            if int(file.stem) <= commit.summary.progress.step:
                _copy(file, target.snapshots / file.name)
    except FileNotFoundError:
        return False
    history.copy_to(target.history_file)
    if not target.history(commit).is_whole():  # the source was replaced meanwhile
        target.history_file.unlink()
        return False
    target.commit(commit, checkpoint, Trail())
    return True


def take_over(source: RunFolder, commit: Commit, target: RunFolder) -> bool:
    """A record that the target has stays until the copy has passed it."""
    if not target.commit_files():
        return copy_record(source, commit, target)
    discard((restart := restart_of(target)).path)
    if not copy_record(source, commit, restart):
        return False
    if (own := target.latest_commit()) is None or own.age <= commit.age:
        swap(target)
    return True


def copy_by_products(source: RunFolder, target: RunFolder) -> None:
    """Follow-ups are filed under the weights that they are of, so none can be mistaken."""
    for pattern in ("output.log", "follow_ups/*/*/[!.]*.json"):
        for file in source.path.glob(pattern):
            with suppress(FileNotFoundError):
                _copy(file, target.path / file.relative_to(source.path))


def _copy(file: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with file.open("rb") as content, replacing(target) as copy:
        shutil.copyfileobj(content, copy)
