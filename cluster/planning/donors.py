"""Find, in any study of a results folder, runs that have computed what others are to train."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from groksweep.cluster.planning.forks import ForkPoints
from groksweep.cluster.planning.inputs import Inputs, StoredRun
from groksweep.cluster.storage.copying import copy_by_products, take_over
from groksweep.cluster.storage.differences import is_same_computation
from groksweep.cluster.storage.run_folder import Commit, RunFolder
from groksweep.cluster.storage.study_folder import RunState, StudyFolder, by_arm, run_state
from groksweep.trainables.errors import InputError
from groksweep.trainables.loop.old_checkpoints import lacks_own_state
from groksweep.trainables.record.study import ArmRecord, RunRecord, StudyRecord
from groksweep.trainables.record.upgrades import is_same_fingerprint

Conditions = Callable[[Mapping[str, str]], bool]
"""Whether a run that was trained under these has the bits that it would get now."""


class _StoredArm(NamedTuple):
    study: StudyFolder
    arm: ArmRecord
    runs: dict[int, RunRecord]
    """By seed."""
    points: ForkPoints


class _Overlap(NamedTuple):
    """The arm computes the same as ours, after one age and up to another."""

    other: _StoredArm
    start: int
    end: float


@dataclass(frozen=True)
class Takeover:
    run: RunRecord
    study: str
    donor: StoredRun
    """Its commit is as if it had been watched for the run's events."""
    is_final: bool

    def carry_out(self, target: RunFolder, arm: ArmRecord) -> bool:
        """False if the donor has changed meanwhile. The run is then trained."""
        if not _is_as_recorded(self.donor):
            return False
        target.start(self.run.identity(arm))
        if self.is_final:  # first, since nothing looks at a run again once it is finished
            copy_by_products(self.donor.folder, target)
        return take_over(self.donor.folder, self.donor.commit, target)


class DonorIndex:
    """The runs of all studies beside `folder`, and of its own `record`."""

    def __init__(
        self, folder: StudyFolder, record: StudyRecord, fits: Conditions, inputs: Inputs
    ) -> None:
        self._folder, self._record, self._fits, self._inputs = folder, record, fits, inputs
        self._arms: list[_StoredArm] = []
        for study, stored in self._studies():
            runs: defaultdict[str, dict[int, RunRecord]] = defaultdict(dict)
            for run in stored.runs:
                runs[run.arm][run.seed] = run
            points = ForkPoints(study.path, stored)
            self._arms += (
                _StoredArm(study, stored.arms[name], runs[name], points) for name in runs
            )

    def takeovers(self, states: Sequence[RunState]) -> list[Takeover]:
        """For each run, the furthest commit that it can take, if that is beyond its own."""
        found: list[Takeover] = []
        for name, own in by_arm(states).items():
            overlaps = list(self._overlaps(self._record.arms[name]))
            found += filter(None, (self._best(state, overlaps) for state in own))
        return found

    def _studies(self) -> Iterator[tuple[StudyFolder, StudyRecord]]:
        yield self._folder, self._record
        for study in StudyFolder.all_in(self._folder.results):
            with suppress(InputError):  # damaged, or of a newer format
                if study.name != self._folder.name:
                    yield study, study.read()

    def _overlaps(self, ours: ArmRecord) -> Iterator[_Overlap]:
        for other in self._arms:
            if other.arm.accepted_on or ours.accepted_on:
                continue
            for theirs, _, their_end in other.arm.stretches():
                for stretch, start, end in ours.stretches():
                    measures_alike = theirs.has_kappa == stretch.has_kappa
                    if measures_alike and is_same_computation(theirs, stretch):
                        yield _Overlap(other, start, min(end, their_end))

    def _best(self, state: RunState, overlaps: list[_Overlap]) -> Takeover | None:
        best, stop = None, state.run.stop
        reached, too_far = state.progress.age, stop.horizon + 1
        for (study, arm, runs, points), start, end in overlaps:
            run = runs.get(state.run.seed)
            if run is None or run is state.run or run.stop.horizon <= reached:
                continue
            if arm.depends_on_horizon and run.stop.horizon != stop.horizon:
                continue
            folder = study.run_folder(run)
            for age in folder.ages():  # names are quick to read, and commits are not
                if not (max(start, reached) < age < too_far and age <= end):
                    continue
                if (commit := self._commit_at(folder, age, state)) is None:
                    continue
                progress = commit.summary.progress
                donor = StoredRun(arm, run, folder, commit, points.of_its_fork(run))
                if age > stop.last_age(progress):
                    too_far = age
                elif self._can_take(state.run, donor):
                    best, reached = Takeover(state.run, study.name, donor, stop.ends(progress)), age
                    if best.is_final:
                        return best
        return best

    def _commit_at(self, folder: RunFolder, age: int, state: RunState) -> Commit | None:
        """None if it is damaged, or has other bits than training would give now."""
        commit = folder.commit_at(age)
        if commit is None or commit.summary.is_mixed or not self._fits(commit.summary.conditions):
            return None
        if not folder.history(commit).is_whole():
            return None
        watched = folder.watched(commit, self._record.arms[state.run.arm].events)
        return run_state(self._record, state.run, watched, crashed=False).commit

    def _can_take(self, run: RunRecord, donor: StoredRun) -> bool:
        arm, commit = self._record.arms[run.arm], donor.commit
        summary, settings = commit.summary, self._inputs.lineages[run.arm].at(commit.age)
        is_final = run.stop.ends(summary.progress)
        if summary.numerics_version != settings.numerics_version:
            return False
        if not (_is_as_recorded(donor) and _is_whole(donor, arm)):
            return False
        if is_final and not (arm.kind.is_quickly_evaluated and not settings.own_parts):
            # Its last evaluation, or the lines after its loop, come only where it has ended itself.
            theirs = donor.folder.watched(commit, donor.arm.events).summary.progress
            if not donor.run.stop.ends(theirs):
                return False
        if summary.unsaved and not is_final:
            return False
        is_saved = settings.own_parts and not summary.unsaved
        if is_saved and lacks_own_state(donor.folder.tensors(commit)):
            return False  # in formats 1 to 3, own code could go wrong at a resume
        return self._inputs.check(run.arm, [donor]).can_be_shared


def _is_as_recorded(donor: StoredRun) -> bool:
    """Its study may have replaced it since its record was read."""
    stored = donor.folder.fingerprint()
    return stored is not None and is_same_fingerprint(stored, donor.arm.fingerprint)


def _is_whole(donor: StoredRun, arm: ArmRecord) -> bool:
    """An export has no weights, snapshots and files can be pruned, and κ can be switched off."""
    commit = donor.commit
    if not donor.folder.has_tensors(commit):
        return False
    if donor.folder.files.first_lacking(commit.summary.written):
        return False
    kept = {int(file.stem) for file in donor.folder.snapshot_files()} if arm.snapshots else set()
    has_had_kappa = "kappa" in next(donor.folder.history(commit).rows(), {})
    return (
        kept.issuperset(arm.snapshots.before(commit.summary.progress.step))
        and has_had_kappa <= arm.has_kappa
    )
