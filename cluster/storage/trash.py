"""Arms that were taken out of a study: `trash/N/`, with `arm.json` and the runs' folders.

`arm.json` is written first, the runs are moved one by one, and `study.json` changes last. A kill
in between leaves runs here that the study still lists, and those come back like any others.
Emptying the trash keeps each `arm.json`, since the report names what was removed.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from datetime import date
from pathlib import Path
from typing import Literal

from groksweep.cluster.storage.atomic import move, write_json
from groksweep.cluster.storage.differences import is_same_computation
from groksweep.cluster.storage.history_file import Prefix
from groksweep.cluster.storage.run_folder import Commit
from groksweep.cluster.storage.study_folder import RunState, StudyFolder
from groksweep.trainables.errors import InputError
from groksweep.trainables.record.study import (
    FORMAT_VERSION,
    ArmRecord,
    RunRecord,
    StudyRecord,
    from_json,
)
from groksweep.trainables.record.upgrades import upgraded_arm

TRASH, MANIFEST = "trash", "arm.json"
FORK_POINTS = "fork_points"
_HISTORY = "history"

Reason = Literal["removed", "replaced", "renamed"]


@dataclass(frozen=True)
class Entry:
    name: str
    arm: ArmRecord
    runs: list[RunRecord]
    trained: dict[str, list[str]]
    """By each seed that had a checkpoint: what tells its run from another of the same code."""
    reason: Reason
    day: str

    @classmethod
    def of(cls, arm: ArmRecord, states: Sequence[RunState], reason: Reason) -> "Entry":
        name, runs = states[0].run.arm, [state.run for state in states]
        trained = {
            str(state.run.seed): _marks(arm, state.commit) for state in states if state.commit
        }
        return cls(name, arm, runs, trained, reason, date.today().isoformat())


def entries(folder: StudyFolder) -> dict[Path, Entry]:
    """By their folders, the latest first."""
    found = {}
    for file in sorted(folder.path.glob(f"{TRASH}/*/{MANIFEST}"), reverse=True):
        try:
            content = json.loads(file.read_bytes())
            if (version := content.pop("format_version")) > FORMAT_VERSION:
                raise ValueError(f"it is in format {version}, which is newer than this groksweep")
            found[file.parent] = from_json(Entry, content | {"arm": upgraded_arm(content["arm"])})
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"Cannot read {file}: {error}. It says which runs were taken out of the study. "
                f"Restore it, or move {file.parent} elsewhere to go on without them."
            ) from None
    return found


def throw_away(folder: StudyFolder, entry: Entry) -> Path:
    """Call it under the lock, and before `study.json` is written without these runs."""
    place = new_place(folder)
    write_json(place / MANIFEST, {"format_version": FORMAT_VERSION, **asdict(entry)})
    for run in entry.runs:
        if (path := folder.run_folder(run).path).exists():
            move(path, place / "runs" / run.run_id)
    return place


def new_place(folder: StudyFolder) -> Path:
    numbers = (int(one.name) for one in folder.path.glob(f"{TRASH}/[0-9]*") if one.name.isdigit())
    place = folder.path / TRASH / f"{max(numbers, default=0) + 1:05d}"
    place.mkdir(parents=True)
    return place


def contents(folder: StudyFolder, record: StudyRecord) -> Iterator[Path]:
    """What emptying the trash deletes. A run that the study still lacks is to come back."""
    lacking = [run for run in record.runs if not folder.run_folder(run).commit_files()]
    known = entries(folder)
    for place in sorted(folder.path.glob(f"{TRASH}/*")):
        wanted = set()
        if entry := known.get(place):
            fitting = (
                run for run in lacking if is_same_computation(entry.arm, record.arms[run.arm])
            )
            seeds = {run.seed for run in fitting}
            wanted = {run.run_id for run in entry.runs if run.seed in seeds}
        yield from (path for path in sorted(place.glob("runs/*")) if path.name not in wanted)
        yield from (path for path in place.glob("*") if path.name not in (MANIFEST, "runs"))


def dropped(folder: StudyFolder, record: StudyRecord) -> list[tuple[Entry, int]]:
    """Each entry that had results which the study now lacks, with their number."""
    runs, found = {(run.arm, str(run.seed)): run for run in record.runs}, []
    named: list[Entry] = []

    def is_held(arm: str, seed: str, inputs: list[str]) -> bool:
        """Whether the study has the run that these `_marks` are of."""
        if (run := runs.get((arm, seed))) is None or not inputs:
            return run is not None
        if (commit := (own := folder.run_folder(run)).latest_commit()) is None:
            return False
        if inputs[0].startswith(_HISTORY):
            return own.history(commit).begins_with(Prefix(*map(int, inputs[0].split()[1:])))
        return set(inputs) <= {*commit.summary.files.values(), commit.summary.split}

    for entry in entries(folder).values():
        same = [name for name, arm in record.arms.items() if is_same_computation(entry.arm, arm)]
        later = [one for one in named if is_same_computation(entry.arm, one.arm)]
        lost = sum(
            not any(one.trained.get(seed) == inputs for one in later)
            and not any(is_held(name, seed, inputs) for name in same)
            for seed, inputs in entry.trained.items()
        )
        if lost:
            found.append((entry, lost))
            named.append(entry)
    return found[::-1]


def _marks(arm: ArmRecord, commit: Commit) -> list[str]:
    """Own code may have any input, so its history stands for them. Format 4 has files' digests."""
    history, is_own = commit.history, arm.code or arm.other_code or arm.is_loop
    return [f"{_HISTORY} {history.size} {history.crc32}"] if is_own else []
