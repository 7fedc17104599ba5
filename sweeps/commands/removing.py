"""`groksweep rm` and `groksweep prune`: move runs to a study's trash, and empty that."""

import shlex
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

from rich.filesize import decimal

from groksweep.analysis.words import count, listing
from groksweep.cluster.execution.claim import claimed, reserved
from groksweep.cluster.storage import trash
from groksweep.cluster.storage.restart import discard
from groksweep.cluster.storage.study_folder import (
    FolderReading,
    RunState,
    StudyFolder,
    by_arm,
    size_of,
)
from groksweep.cluster.tracking.client import checked_uri
from groksweep.cluster.tracking.tracker import Tracker
from groksweep.cluster.views.deciding import comparisons
from groksweep.cluster.views.follow_up_tables import due_follow_ups
from groksweep.sweeps.reporting.writing import current_report
from groksweep.sweeps.terminal.output import dir_option, tell
from groksweep.trainables.errors import InputError, unknown
from groksweep.trainables.record.study import ArmRecord, StudyRecord


def rm_command(folder: StudyFolder, *options: str) -> str:
    return shlex.join(["groksweep", "rm", folder.name, *options]) + dir_option(folder.results)


def remove(
    results: Path, name: str, arms: Collection[str] | None, from_seed: int | None, uri: str | None
) -> None:
    if not arms and from_seed is None:
        raise InputError("Say what to take out, with --arms A,B or --from-seed N.")
    uri = checked_uri(uri, results)
    with reserved(FolderReading.existing(results, name)) as folder:
        _chosen(folder, arms, from_seed)  # so that a refusal comes before anything is written
        with claimed(folder) as claim:
            folder.forget()
            before, leaving = folder.read(), _chosen(folder, arms, from_seed)
            record = _without(before, leaving)
            if record.until_decided and not comparisons(record):  # no rule is left to ask for more
                trained = [state.run for state in folder.states(record) if state.commit]
                record = replace(record, runs=trained or record.runs, until_decided=False)
            with claim.writing():
                for arm, states in by_arm(leaving).items():
                    trash.throw_away(folder, trash.Entry.of(before.arms[arm], states, "removed"))
                folder.write(record)
            has_new_control = record.control != before.control
            print(
                f"Moved {count(len(leaving), 'run')} of {listing(by_arm(leaving))} to the trash. "
                "Asking for them again brings them back, until "
                f"`groksweep prune {shlex.quote(name)}{dir_option(folder.results)}`."
                + (f" The control is now {record.control}." if has_new_control else "")
            )
            tracker = Tracker(folder, record, uri, tell)
            try:
                current_report(folder, rebuild=False)
            finally:
                tracker.close(in_a_hurry=False)


def _chosen(
    folder: StudyFolder, arms: Collection[str] | None, from_seed: int | None
) -> list[RunState]:
    record = folder.read()
    if record.search:
        raise InputError(
            f"{folder.name!r} is a search, whose candidates depend on each other. Begin another "
            "with `groksweep tune` and a new --name."
        )
    for arm in arms or ():
        if arm not in record.arms:
            raise unknown("arm", arm, record.arms)
    names = list(arms or record.arms)
    forks = [n for n, arm in record.arms.items() if n not in names and _parents(arm) & {*names}]
    if forks:
        options = ["--arms", ",".join([*names, *forks])]
        if from_seed:
            options += ["--from-seed", str(from_seed)]
        raise InputError(
            f"Forks are compared with their parent, and {listing(forks)} would have none. Take "
            f"them out too: `{rm_command(folder, *options)}`."
        )
    runs = [run for run in record.runs if run.arm in names and run.seed >= (from_seed or 0)]
    if not runs:
        raise InputError(
            f"No seed is {from_seed} or more. `groksweep status {folder.name}` has the runs."
        )
    if len(runs) == len(record.runs):
        raise InputError(
            "That would leave no run. To train other arms in their place, edit the study, and "
            "use `groksweep run` with --replace, or `groksweep rm` once they are there."
        )
    return [folder.state(record, run) for run in runs]


def _parents(arm: ArmRecord) -> set[str]:
    return {one.fork.arm for one, _, _ in arm.stretches() if one.fork}


def _without(record: StudyRecord, leaving: list[RunState]) -> StudyRecord:
    gone = {state.run.run_id for state in leaving}
    runs = [run for run in record.runs if run.run_id not in gone]
    arms = {name: record.arms[name] for name in dict.fromkeys(run.arm for run in runs)}
    control = next(iter(arms)) if record.control in record.arms.keys() - arms else record.control
    return replace(record, arms=arms, runs=runs, control=control)


def prune(
    results: Path, name: str, *, snapshots: bool, files: bool, agrees: Callable[[], bool]
) -> int:
    """Return the bytes that were freed."""
    with reserved(FolderReading.existing(results, name)) as folder, claimed(folder) as claim:
        folder.forget()
        record = folder.read()
        rubbish = list(trash.contents(folder, record))
        groups = {f"the trash{_in_the_trash(folder, rubbish)}": rubbish}
        if snapshots:
            groups |= _snapshots(folder, record)
        if files:
            groups |= _written_files(folder, record)
        sizes = {what: sum(map(size_of, paths)) for what, paths in groups.items() if paths}
        if not sizes:
            print(f"{name} has nothing to prune.")
            return 0
        print(f"This deletes for good, from {folder.path}:")
        for what, size in sizes.items():
            print(f"  {what}: {decimal(size)}")
        if not agrees():
            raise InputError("Nothing was deleted. To go ahead without the question, add --yes.")
        with claim.writing():
            for path in (path for paths in groups.values() for path in paths):
                if path.is_dir():
                    discard(path)
                else:
                    path.unlink(missing_ok=True)
        print(f"Freed {decimal(sum(sizes.values()))}.")
        return sum(sizes.values())


def _snapshots(folder: StudyFolder, record: StudyRecord) -> dict[str, list[Path]]:
    """A run that is unfinished, or lacks a follow-up, still needs its own."""
    states = [state for state in folder.states(record) if state.outcome.finished]
    due = due_follow_ups(folder, record, states)
    needy = {one.state.run.run_id for one in due if not one.is_complete()}
    paths = (folder.run_folder(s.run).snapshots for s in states if s.run.run_id not in needy)
    found = list(filter(Path.exists, paths))
    return {
        f"the snapshots of {count(len(found), 'run')}, which no later follow-up can measure": found,
        "the states that forks start from": list(folder.path.glob(trash.FORK_POINTS)),
    }


def _written_files(folder: StudyFolder, record: StudyRecord) -> dict[str, list[Path]]:
    finished = (state.run for state in folder.states(record) if state.outcome.finished)
    found = [path for run in finished if (path := folder.run_folder(run).files.path).exists()]
    return {f"the files of {count(len(found), 'run')}, which start again if extended": found}


def _in_the_trash(folder: StudyFolder, paths: list[Path]) -> str:
    places = Counter(path.parents[1] for path in paths)
    arms = (
        f"{entry.name} ({count(places[place], 'run')})"
        for place, entry in trash.entries(folder).items()
        if places[place]
    )
    return f", with {listed}" if (listed := listing(arms)) else ""
