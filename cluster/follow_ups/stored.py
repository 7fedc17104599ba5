"""Rebuild follow-ups, settings and snapshots from a results folder, without the study's file."""

from dataclasses import fields
from typing import Any

from cluster.follow_ups.definition import FollowUp, Snapshot
from cluster.follow_ups.gcs import GCS
from cluster.record import ArmRecord, FollowUpRecord, StudyRecord
from cluster.study_folder import RunState, StudyFolder
from trainables.corpus import Corpus
from trainables.definition import snake_case
from trainables.errors import InputError
from trainables.language_model import LanguageModel
from trainables.settings import Settings, as_stored
from trainables.snapshots import weights_at
from trainables.tasks import ModularArithmetic
from trainables.transformer import Transformer
from trainables.user_code import UserCode, code_of, fingerprint


def record_of(follow_up: FollowUp, *, is_standing: bool = True) -> FollowUpRecord:
    settings = {f.name: as_stored(f.name, getattr(follow_up, f.name)) for f in fields(follow_up)}
    code = UserCode(follow_up).text
    identity = fingerprint(f"{code}\n{settings}") if code else ""
    return FollowUpRecord(type(follow_up).__name__, settings, is_standing, identity)


def standing_follow_ups(record: StudyRecord) -> dict[str, FollowUp]:
    return {
        name: GCS(**one.settings)
        for name, one in record.follow_ups.items()
        if one.is_gcs and one.is_standing
    }


def stored_architecture(arm: ArmRecord, own: Settings | None = None) -> Settings:
    """The arm's task and model, with the user's classes from `own`. All else is a default."""
    if arm.unit == "step":
        classes: dict[str, Any] = {"task": Corpus, "model": LanguageModel}
    else:
        classes = {"task": ModularArithmetic, "model": Transformer}
    parts = {}
    for part, cls in classes.items():
        if (kind := arm.settings.get(part)) is not None:
            cls = type(getattr(own, part, None))
            if snake_case(cls) != kind:
                raise InputError(
                    f"The {part} {kind} is a user's own, and results hold no code. To load its "
                    "weights, give groksweep.load the study in place of its name."
                )
        stored = {
            f.name: arm.settings.get(f"{part}.{f.name}", arm.settings.get(f.name, f.default))
            for f in fields(cls)
        }
        lists = [f.name for f in fields(cls) if isinstance(f.default, tuple)]
        parts[part] = cls(**stored | {name: tuple(stored[name]) for name in lists})
        if kind is not None and code_of(parts[part]) not in (arm.other_code or ""):
            raise InputError(
                f"The code or the examples of the {part} {kind} have changed since the run was "
                "trained. Restore them to load it: study.json holds the code as it was."
            )
    return Settings(**parts, grok_accuracy=None)


def most_pairs(record: StudyRecord) -> int:
    return max(stored_architecture(arm).task.size for arm in record.arms.values())


def stored_snapshot(study: StudyFolder, settings: Settings, state: RunState, step: int) -> Snapshot:
    assert state.commit is not None
    data = study.run_folder(state.run).weights(state.commit, step)
    weights = weights_at(step, data, state.commit.summary)
    return Snapshot(settings.task, settings.model, state.run.seed, step, weights)
