"""What a folder will hold before anything is trained: corrected, extended, with runs taken over."""

import platform
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

import torch

from groksweep.analysis.words import count, listing
from groksweep.cluster.machines.slots import Machines
from groksweep.cluster.planning.correction import Correction, CorrectionFlags, corrected
from groksweep.cluster.planning.donors import DonorIndex, Takeover
from groksweep.cluster.planning.extension import extended
from groksweep.cluster.planning.forks import ForkPoints
from groksweep.cluster.planning.inputs import Inputs, StoredRun
from groksweep.cluster.storage.provenance import Provenance
from groksweep.cluster.storage.study_folder import (
    FolderReading,
    PlannedFolder,
    RunState,
    StudyFolder,
)
from groksweep.cluster.views.deciding import possibly_needed
from groksweep.trainables.numerics.determinism import conditions
from groksweep.trainables.record.study import StudyRecord
from groksweep.trainables.runs import Lineage


@dataclass(frozen=True)
class Plan:
    """What is asked, less what is stored. Making one writes nothing, and may end in a refusal.

    Attributes:
        folder: as it will read before anything is trained.
        states: of the runs that were asked for, in that folder. The unfinished are to train.
        correction: the arms that retire to the trash, and the runs that come back from it.
        takeovers: the runs that are copied from other runs.
        warnings: of stored runs that could not be checked.
    """

    folder: StudyFolder
    record: StudyRecord
    states: list[RunState]
    correction: Correction
    takeovers: list[Takeover]
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        stored: StudyFolder,
        asked: StudyRecord,
        lineages: Mapping[str, Lineage],
        flags: CorrectionFlags,
        machines: Machines,
    ) -> "Plan":
        with Inputs(lineages, machines) as inputs:
            correction = corrected(stored, asked, flags, inputs)
            folder = correction.folder
            record, takeovers = extended(folder, asked), []
            states = asked_states(folder, record, asked)
            if unfinished := [state for state in states if not state.outcome.finished]:
                donors = DonorIndex(folder, record, partial(_fits, machines), inputs)
                takeovers, points = donors.takeovers(unfinished), ForkPoints(folder.path, record)
                # The states that are kept for forks are replayed too, unless they go anyway.
                correction.outdates_points = correction.outdates_points or any(
                    inputs.check(run.arm, [StoredRun(arm, run, point, commit)]).changes
                    for run in (one.run for one in unfinished if lineages[one.run.arm].own_parts)
                    for arm, point, commit in points.kept_for(run)
                )
        if takeovers:
            places = {takeover.run.run_id: takeover.donor.folder.path for takeover in takeovers}
            commits = {takeover.run.run_id: takeover.donor.commit for takeover in takeovers}
            folder = PlannedFolder(folder, record, places, commits)
            states = asked_states(folder, record, asked)
        return cls(folder, record, states, correction, takeovers, inputs.warnings)

    @classmethod
    def without_training(cls, stored: StudyFolder, asked: StudyRecord) -> "Plan":
        record = extended(stored, asked, trains=False)
        return cls(stored, record, asked_states(stored, record, asked), Correction(stored), [])

    @property
    def unfinished(self) -> list[RunState]:
        return [state for state in self.states if not state.outcome.finished]

    @property
    def notes(self) -> list[str]:
        if not self.takeovers:
            return [*self.correction.notes, *self.warnings]
        studies = Counter(takeover.study for takeover in self.takeovers)
        partly = sum(not takeover.is_final for takeover in self.takeovers)
        sources = [f"{name} ({runs:,})" for name, runs in studies.items()]
        taken = f"Taking over {count(len(self.takeovers), 'run')} from "
        taken += listing(sources if len(studies) > 1 else studies)
        if partly:
            taken += f"; {partly:,} of them will train on"
        return [*self.correction.notes, *self.warnings, f"{taken}."]

    def carry_out(self, folder: FolderReading, provenance: Provenance | None) -> StudyRecord:
        """Call it under the lock. Return the record as it is stored."""
        due = {state.run.run_id for state in self.unfinished}
        due |= {takeover.run.run_id for takeover in self.takeovers}
        if self.notes:
            folder.forget()
        record = self.record
        if provenance is not None:
            record = provenance.added_to(folder, record, due, is_news=bool(self.correction))
        self.correction.carry_out(folder, record)
        for takeover in self.takeovers:
            takeover.carry_out(folder.run_folder(takeover.run), record.arms[takeover.run.arm])
        return record


def asked_states(folder: StudyFolder, record: StudyRecord, asked: StudyRecord) -> list[RunState]:
    """Pick the runs that were asked for out of the extended study, but none of a decided arm's."""
    wanted = {(run.arm, run.seed) for run in asked.runs}
    runs = (run for run in possibly_needed(folder, record) if (run.arm, run.seed) in wanted)
    return [folder.state(record, run) for run in runs]


def _fits(machines: Machines, trained_under: Mapping[str, str]) -> bool:
    """Whether training here gives the same bits. On a cluster, any GPU counts as the same."""
    is_local, here = machines.address is None, conditions(torch.device("cpu"))
    if is_local and machines.device != "cpu" and torch.cuda.is_available():
        return all(trained_under[k] == v for k, v in conditions(torch.device("cuda")).items())
    if trained_under == here:
        return machines.device != "cuda"
    was_on_a_gpu = not trained_under["processor"].startswith(platform.machine())
    is_same_torch = trained_under["torch"] == here["torch"]
    return not is_local and machines.device != "cpu" and was_on_a_gpu and is_same_torch
