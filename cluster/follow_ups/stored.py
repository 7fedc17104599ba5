"""Rebuild follow-ups, settings and snapshots from a results folder, without the study's file."""

from dataclasses import asdict, fields

from cluster.follow_ups.definition import FollowUp, Snapshot
from cluster.follow_ups.gcs import GCS
from cluster.record import ArmRecord, FollowUpRecord, StudyRecord
from cluster.study_folder import RunState, StudyFolder
from trainables.errors import InputError
from trainables.settings import Settings
from trainables.snapshots import weights_at


def record_of(follow_up: FollowUp, *, is_standing: bool = True) -> FollowUpRecord:
    return FollowUpRecord(type(follow_up).__name__, asdict(follow_up), is_standing)


def standing_follow_ups(record: StudyRecord) -> dict[str, FollowUp]:
    return {
        name: GCS(**one.settings)
        for name, one in record.follow_ups.items()
        if one.kind == "GCS" and one.is_standing
    }


def stored_architecture(arm: ArmRecord) -> Settings:
    """The arm's task and model. All else is left at its default."""
    if arm.unit != "epoch":
        raise InputError("GCS is defined for the arithmetic studies, and this one models language.")
    default = Settings()
    names = [field.name for part in (default.task, default.model) for field in fields(part)]
    return default.changed({name: arm.settings[name] for name in names})


def most_pairs(record: StudyRecord) -> int:
    return max(stored_architecture(arm).task.size for arm in record.arms.values())


def stored_snapshot(
    study: StudyFolder, record: StudyRecord, state: RunState, step: int
) -> Snapshot:
    assert state.commit is not None
    settings = stored_architecture(record.arms[state.run.arm])
    data = study.run_folder(state.run).weights(state.commit, step)
    weights = weights_at(step, data, state.commit.summary)
    return Snapshot(settings.task, settings.model, state.run.seed, step, weights)
