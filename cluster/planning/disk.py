"""The room that snapshots take, which a small `snapshot_every` can make vast."""

import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from rich.filesize import decimal

from groksweep.cluster.storage.study_folder import RunState
from groksweep.trainables.config.run_settings import RunSettings
from groksweep.trainables.errors import InputError

MAX_BYTES_PER_EPOCH = 10**9
"""A worker holds an epoch's snapshots in memory, since it commits only between epochs."""


def free_bytes(path: Path) -> int:
    """On the disk that holds `path`, or will once it is made."""
    return shutil.disk_usage(next(one for one in (path, *path.parents) if one.exists())).free


def snapshot_bytes(settings: RunSettings, state: RunState, *, soonest: bool) -> int:
    """What a run has yet to store: if it groks at once, or if it never does."""
    last_age = state.run.stop.last_age(state.progress, soonest=soonest)
    stored = settings.snapshots.count_before(state.progress.step + 1) if state.commit else 0
    due = settings.snapshots.count_before(last_age * settings.steps_per_unit + 1)
    return (due - stored) and (due - stored) * settings.snapshot_bytes


def require_room(
    path: Path, arms: Mapping[str, RunSettings], untrained: Iterable[RunState]
) -> None:
    for arm, settings in arms.items():
        in_an_epoch = settings.snapshots.count_before(settings.steps_per_unit + 1) - 1
        if (held := in_an_epoch * settings.snapshot_bytes) > MAX_BYTES_PER_EPOCH:
            raise InputError(
                f"The arm {arm!r} would take {decimal(held)} of snapshots in one epoch, and the "
                f"limit is {decimal(MAX_BYTES_PER_EPOCH)}. Raise snapshot_every."
            )
    least = sum(snapshot_bytes(arms[state.run.arm], state, soonest=True) for state in untrained)
    if least > (free := free_bytes(path)):
        raise InputError(
            f"The snapshots need at least {decimal(least)}, and {decimal(free)} is free at {path}. "
            "Raise snapshot_every, or choose another --dir."
        )
