"""Bring a stored study in line with its file: rename, replace, accept new code, or bring back.

Deciding writes nothing, and changes nothing that it is given.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import NamedTuple

from groksweep.analysis.words import count
from groksweep.cluster.planning.extension import changes_to, refusal, stored_study
from groksweep.cluster.planning.forks import ForkPoints
from groksweep.cluster.planning.inputs import Inputs, StoredRun
from groksweep.cluster.storage import trash
from groksweep.cluster.storage.atomic import move, write_json
from groksweep.cluster.storage.differences import Differences, is_same_computation
from groksweep.cluster.storage.run_folder import RunFolder
from groksweep.cluster.storage.study_folder import (
    DamagedStudyError,
    PlannedFolder,
    StudyFolder,
    by_arm,
)
from groksweep.trainables.record.horizons import horizons_of
from groksweep.trainables.record.study import ArmRecord, ForkRecord, RunRecord, StudyRecord


@dataclass(frozen=True)
class CorrectionFlags:
    replace: bool = False
    accept_code_changes: bool = False
    arms_in_file: Collection[str] | None = None
    """All that the study's file lists. Without them, no arm counts as renamed."""


class _Return(NamedTuple):
    """A run that gets the folder of an `old` one from the trash."""

    run: RunRecord
    old: RunRecord
    entry: trash.Entry
    place: Path


@dataclass
class Correction:
    folder: StudyFolder
    """As it will read afterwards."""
    notes: list[str] = field(default_factory=list)
    """What the user should be told."""
    outdates_points: bool = False
    """Whether the states that are kept for forks may have come from other code or files."""
    _leaving: list[trash.Entry] = field(default_factory=list)
    _returns: list[_Return] = field(default_factory=list)
    _is_damaged: bool = False

    def __bool__(self) -> bool:
        return bool(self.notes)

    def carry_out(self, folder: StudyFolder, record: StudyRecord) -> None:
        """Call it under the lock. It also writes the `record`."""
        if self._is_damaged:
            move(folder.path / "study.json", trash.new_place(folder) / "study.json")
        places = {id(entry): trash.throw_away(folder, entry) for entry in self._leaving}
        if self.outdates_points and (points := folder.path / trash.FORK_POINTS).exists():
            move(points, trash.new_place(folder) / trash.FORK_POINTS)
        # Before the runs come back, or the old record could take them for its own.
        folder.write(record)
        for run, old, entry, place in self._returns:
            source = (places[id(entry)] / "runs" if id(entry) in places else place) / old.run_id
            if (target := folder.run_folder(run).path).exists():  # without a checkpoint
                move(target, source.with_name(f"{run.run_id}.untrained"))
            write_json(source / "settings.json", run.identity(record.arms[run.arm]))
            move(source, target)


def corrected(
    folder: StudyFolder, asked: StudyRecord, flags: CorrectionFlags, inputs: Inputs
) -> Correction:
    """Changes that no flag allows are refused."""
    return _Decision(folder, asked, flags, inputs).correction


class _Decision:
    def __init__(
        self,
        folder: StudyFolder,
        asked: StudyRecord,
        flags: CorrectionFlags,
        inputs: Inputs,
    ) -> None:
        self._folder, self._asked, self._flags, self._inputs = folder, asked, flags, inputs
        self.correction = Correction(folder)
        self._stored = self._read()
        if self._stored.search:
            return  # `extended` refuses it
        self._arms = dict(self._stored.arms)
        self._states = by_arm(self._folder.states(self._stored))
        self._runs = {(run.arm, run.seed): run for run in self._stored.runs}
        self._places: dict[str, Path] = {}
        self._trash = [(entry, place / "runs") for place, entry in trash.entries(folder).items()]
        self._new_names = dict(self._renames())
        self._settle_changes()
        self._rename()
        self._bring_back()
        if self.correction:
            record = replace(self._stored, arms=self._arms, runs=list(self._runs.values()))
            self.correction.folder = PlannedFolder(folder, record, self._places)

    def _read(self) -> StudyRecord:
        try:
            return stored_study(self._folder, self._asked)
        except DamagedStudyError:
            if not self._flags.replace:
                raise
        self._folder = PlannedFolder(self._folder, None)
        self.correction._is_damaged = True
        self.correction.notes.append("study.json is damaged, and goes to the trash. Its runs stay.")
        return stored_study(self._folder, self._asked)

    def _settle_changes(self) -> None:
        changes = changes_to(self._stored, self._asked) if self._arms else {}
        changes = {name: found for name, found in changes.items() if name not in self._new_names}
        refused, points = {}, ForkPoints(self._folder.path, self._stored)
        for name, states in self._states.items():
            if name not in self._arms:
                continue
            arm, asked_name = self._arms[name], self._new_names.get(name, name)
            runs = [
                StoredRun(arm, run, self._folder.run_folder(run), commit, points.of_its_fork(run))
                for run, commit in ((state.run, state.commit) for state in states)
                if commit
            ]
            if not runs:
                if name in changes:
                    self._forget(name)
                continue
            found = changes.get(name, Differences([], []))
            accepts = self._flags.accept_code_changes and not found.settings
            is_settled = found and not accepts
            inputs = self._inputs.check(asked_name, [] if is_settled else runs, accepts=accepts)
            found.code.extend(inputs.changes)
            if not found:
                self._inputs.keep(asked_name, inputs)
                continue
            self.correction.outdates_points = True
            if accepts:
                self._accept(name, inputs.to_accept)
            elif self._flags.replace:
                self._replace(name)
            else:
                refused[name] = found
        if refused:
            raise refusal(self._folder, self._asked, refused)

    def _accept(self, name: str, digests: dict[str, str]) -> None:
        old, today = self._arms[name], date.today().isoformat()
        self._arms[name] = replace(
            self._asked.arms[self._new_names.get(name, name)],
            accepted_on=list(dict.fromkeys([*old.accepted_on, today])),
            accepted_files=old.accepted_files | digests,
        )
        self.correction.notes.append(f"The arm {name!r} goes on, although its code has changed.")

    def _replace(self, name: str) -> None:
        """Its forks go too. Those that are asked for count as changed, and get their own turn."""
        self._throw_away(name, "replaced")
        self.correction.notes.append(f"The arm {name!r} has changed, and goes to the trash.")
        for other, arm in list(self._arms.items()):
            is_left_out = other not in self._asked.arms and other in self._arms
            if is_left_out and arm.fork and arm.fork.arm == name:
                self._replace(other)

    def _throw_away(self, name: str, reason: trash.Reason) -> None:
        entry = trash.Entry.of(self._arms[name], self._states[name], reason)
        self.correction._leaving.append(entry)
        self._trash.insert(0, (entry, self._folder.path / "runs"))
        self._forget(name)
        self._places |= {run.run_id: self._folder.path / "runs" / "none" for run in entry.runs}

    def _forget(self, name: str) -> None:
        del self._arms[name]
        for state in self._states[name]:
            del self._runs[name, state.run.seed]

    def _renames(self) -> Iterator[tuple[str, str]]:
        """Yield each stored arm that the file has under a new name, with that."""
        in_file = self._flags.arms_in_file
        gone = [name for name in self._states if in_file is not None and name not in in_file]
        for name in (name for name in self._asked.arms if name not in self._arms):
            fitting = (
                was for was in gone if self._fits(was, self._arms[was], self._stored.runs, name)
            )
            if (was := next(fitting, None)) is not None:
                gone.remove(was)
                yield was, name

    def _rename(self) -> None:
        for was, name in self._new_names.items():
            if was in self._arms:
                self._throw_away(was, "renamed")
                self.correction.notes.append(f"The arm {was!r} is now called {name!r}.")
                self._take_back(self._trash[0], name, {s.run.seed for s in self._states[was]})
        self._arms = {name: self._with_new_names(arm) for name, arm in self._arms.items()}

    def _with_new_names(self, arm: ArmRecord) -> ArmRecord:
        if not (fork := arm.fork):
            return arm
        parent = self._new_names.get(fork.arm, fork.arm)
        return replace(arm, fork=ForkRecord(parent, fork.age, self._with_new_names(fork.parent)))

    def _bring_back(self) -> None:
        states = (state for own in self._states.values() for state in own if state.commit)
        has_commit = {(state.run.arm, state.run.seed) for state in states} & self._runs.keys()
        wanted: dict[str, set[int]] = {}
        for run in self._asked.runs if self._trash else ():
            if (run.arm, run.seed) not in has_commit:
                wanted.setdefault(run.arm, set()).add(run.seed)
        for name, seeds in wanted.items():
            found = sum(
                self._take_back(one, name, seeds)
                for one in self._trash
                if self._fits(one[0].name, one[0].arm, one[0].runs, name)
            )
            if found:
                self.correction.notes.append(
                    f"The arm {name!r} gets {count(found, 'run')} back from the trash."
                )

    def _fits(self, was: str, arm: ArmRecord, runs: list[RunRecord], name: str) -> bool:
        """Whether a stored arm computes what the one of this `name` is asked to."""
        if not is_same_computation(arm, self._asked.arms[name]):
            return False
        before, now = horizons_of(runs).get(was), horizons_of(self._asked.runs)[name]
        return before == now or not arm.depends_on_horizon

    def _take_back(self, source: tuple[trash.Entry, Path], name: str, seeds: set[int]) -> int:
        (entry, place), returns, inputs = source, self.correction._returns, self._inputs
        before = len(returns)
        taken = {(id(one.entry), one.old.run_id) for one in returns}
        served = {one.run.seed for one in returns if one.run.arm == name}
        for old in entry.runs:
            if old.seed not in seeds - served or (id(entry), old.run_id) in taken:
                continue
            if (commit := (folder := RunFolder(place / old.run_id)).latest_commit()) is None:
                continue
            point = ForkPoints(self._folder.path, self._asked).of_its_fork(replace(old, arm=name))
            found = inputs.check(name, [StoredRun(entry.arm, old, folder, commit, point)])
            if found.changes:
                continue
            inputs.keep(name, found)
            kept, lineage = self._runs.get((name, old.seed)), inputs.lineages[name]
            run_id = kept.run_id if kept else lineage.run_id(name, old.seed, old.stop.horizon)
            self._runs[name, old.seed] = run = replace(old, arm=name, run_id=run_id)
            self._places[run_id] = place / old.run_id
            returns.append(_Return(run, old, entry, place))
        if len(returns) > before:
            self._arms[name] = self._asked.arms[name].accepting_as(entry.arm)
        return len(returns) - before
