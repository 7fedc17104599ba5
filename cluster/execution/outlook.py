"""What a folder will hold before anything is trained: corrected, extended, with runs taken over."""

import platform
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import torch

from groksweep.analysis.words import count, listing
from groksweep.cluster.execution.claim import Claim
from groksweep.cluster.machines.slots import Machines
from groksweep.cluster.storage.arm_code import OwnInputs
from groksweep.cluster.storage.correction import Correction, Wishes, corrected
from groksweep.cluster.storage.deciding import possibly_needed
from groksweep.cluster.storage.extension import extended
from groksweep.cluster.storage.fork_points import ForkPoints
from groksweep.cluster.storage.provenance import Provenance
from groksweep.cluster.storage.record import StudyRecord
from groksweep.cluster.storage.sharing import Market, Offer
from groksweep.cluster.storage.study_folder import FolderReading, RunState
from groksweep.trainables.numerics.determinism import conditions
from groksweep.trainables.runs import Lineage


@dataclass(frozen=True)
class Outlook:
    """Making one writes nothing. The folder's reading assumes it until it is carried out."""

    record: StudyRecord
    states: list[RunState]
    """Of the runs that were asked for."""
    correction: Correction
    offers: list[Offer]

    @classmethod
    def of(
        cls,
        folder: FolderReading,
        asked: StudyRecord,
        lineages: Mapping[str, Lineage],
        wishes: Wishes,
        machines: Machines,
    ) -> "Outlook":
        inputs = {arm: OwnInputs(lineage) for arm, lineage in lineages.items()}
        correction = corrected(folder, asked, wishes, inputs)
        record, offers = extended(folder, asked), []
        if unfinished := [s for s in asked_states(folder, record, asked) if not s.outcome.finished]:
            offers = Market(folder, record, partial(_fits, machines)).offers(unfinished, inputs)
            points = ForkPoints(folder.path, record)
            correction.outdates_points |= any(
                inputs[run.arm].changed(record.arms[run.arm], run.seed, commit.summary)
                for run in (state.run for state in unfinished if lineages[state.run.arm].own_parts)
                for commit in points.commits(run)
            )
        for offer in offers:
            folder.assume_commit(offer.run, offer.source, offer.commit)
        return cls(record, asked_states(folder, record, asked), correction, offers)

    @property
    def notes(self) -> list[str]:
        if not self.offers:
            return self.correction.notes
        studies = Counter(offer.study for offer in self.offers)
        partly = sum(not offer.is_final for offer in self.offers)
        taken = (
            f"Taking over {count(len(self.offers), 'run')} from "
            + listing(
                f"{name} ({runs:,})" if len(studies) > 1 else name for name, runs in studies.items()
            )
            + f"; {partly:,} of them will train on" * bool(partly)
        )
        return [*self.correction.notes, f"{taken}."]

    def carry_out(
        self, folder: FolderReading, claim: Claim, provenance: Provenance | None
    ) -> StudyRecord:
        """Return the record as it is stored."""
        due = {state.run.run_id for state in self.states if not state.outcome.finished}
        due |= {offer.run.run_id for offer in self.offers}
        if folder.has_assumptions:
            folder.forget()
        with claim.writing():
            record = self.record
            if provenance is not None:
                record = provenance.added_to(folder, record, due, is_news=bool(self.correction))
            self.correction.carry_out(folder, record)
            for offer in self.offers:
                offer.accept(folder.run_folder(offer.run), record.arms[offer.run.arm])
        return record


def asked_states(folder: FolderReading, record: StudyRecord, asked: StudyRecord) -> list[RunState]:
    """Pick the runs that were asked for out of the extended study, but none of a decided arm's."""
    wanted = {(run.arm, run.seed) for run in asked.runs}
    runs = (run for run in possibly_needed(folder, record) if (run.arm, run.seed) in wanted)
    return [folder.state(record, run) for run in runs]


def _fits(machines: Machines, trained_under: Mapping[str, str]) -> bool:
    """A cluster's nodes are not known yet, so there any GPU counts as the same."""
    is_local, here = machines.address is None, conditions(torch.device("cpu"))
    if is_local and machines.device != "cpu" and torch.cuda.is_available():
        return all(trained_under[k] == v for k, v in conditions(torch.device("cuda")).items())
    if trained_under == here:
        return machines.device != "cuda"
    was_on_a_gpu = not trained_under["processor"].startswith(platform.machine())
    is_same_torch = trained_under["torch"] == here["torch"]
    return not is_local and machines.device != "cpu" and was_on_a_gpu and is_same_torch
