"""Rebuild follow-ups, settings and snapshots from a results folder, without the study's file."""

import importlib
from dataclasses import fields, replace
from typing import Any

from groksweep.cluster.follow_ups.definition import FollowUp, files_read_by
from groksweep.cluster.follow_ups.snapshots import SNAPSHOT_SETTINGS, Snapshot, snapshot_maker
from groksweep.cluster.planning.arm_code import (
    arm_record,
    details_of,
    fingerprint_of,
)
from groksweep.cluster.storage.differences import (
    code_differences,
    comparable,
    detail_differences,
    is_same,
)
from groksweep.cluster.storage.study_folder import RunState, StudyFolder
from groksweep.trainables.config.names import as_stored
from groksweep.trainables.config.run_settings import RunSettings
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.credentials import revealed
from groksweep.trainables.errors import InputError
from groksweep.trainables.loop.snapshots import weights_at
from groksweep.trainables.optimizers.built_in import SGD, Adam, Muon
from groksweep.trainables.own_code.code_text import CodeText
from groksweep.trainables.own_loop.settings import LoopSettings
from groksweep.trainables.parts.part import code_in_fields, is_built_in, snake_case
from groksweep.trainables.record.redaction import fingerprint
from groksweep.trainables.record.study import ArmRecord, FollowUpRecord, StudyRecord
from groksweep.trainables.record.upgrades import without_generated


def record_of(
    follow_up: FollowUp, arm: RunSettings | None = None, *, is_standing: bool = True
) -> FollowUpRecord:
    """A user's own is tried on the `arm`, for the files that it reads."""
    settings = {f.name: as_stored(f.name, getattr(follow_up, f.name)) for f in fields(follow_up)}
    code = CodeText(follow_up)
    identity = fingerprint(f"{code.unmasked}\n{revealed(settings)}") if code.text else ""
    files = files_read_by(follow_up, arm) if code.text and arm else {}
    identity += fingerprint_of(code.details | {name: f"<{one}>" for name, one in files.items()})
    for given in map(CodeText, code_in_fields(follow_up)):
        identity += fingerprint(given.unmasked) + fingerprint_of(given.details)
    is_ours = is_built_in(follow_up)
    return FollowUpRecord(
        type(follow_up).__name__,
        settings,
        is_standing,
        identity,
        is_built_in=is_ours,
        needs_snapshots=is_ours and follow_up._needs_snapshots,
        has_section=is_ours and follow_up._has_section,
    )


def standing_follow_ups(record: StudyRecord) -> dict[str, FollowUp]:
    return {
        name: _offered(one.kind)(**one.settings)
        for name, one in record.follow_ups.items()
        if one.is_built_in and one.is_standing
    }


def stored_architecture(arm: ArmRecord, own: RunSettings | None = None) -> Settings:
    """The arm's task and model, with the user's classes from `own`, and what decides its data."""
    parts = {}
    for part in ("task", "model"):
        is_own = part not in arm.classes
        cls: Any = type(getattr(own, part, None)) if is_own else _offered(arm.classes[part])
        if is_own and snake_case(cls) != arm.settings[part]:
            raise InputError(
                f"The {part} {arm.settings[part]} is a user's own, and results hold no code. To "
                "load its weights, give groksweep.load the study in place of its name."
            )
        stored = {
            f.name: arm.settings.get(f"{part}.{f.name}", arm.settings.get(f.name, f.default))
            for f in fields(cls)
        }
        lists = [f.name for f in fields(cls) if isinstance(f.default, tuple)]
        values = stored | {name: tuple(stored[name]) for name in lists}
        if is_own:  # a key is stored as its digest
            given = {name: getattr(getattr(own, part), name) for name in values}
            values |= {n: v for n, v in given.items() if is_same(stored[n], as_stored(n, v))}
        parts[part] = cls(**values)
        codes = [parts[part], *code_in_fields(parts[part])] if is_own else []
        if not all(_is_as_stored(CodeText(code), arm) for code in codes):
            raise InputError(
                f"The code or the examples of the {part} {arm.settings[part]} have changed since "
                "the run was trained. Restore them to load it: study.json holds the code as it was."
            )
    others = {name: arm.settings[name] for name in SNAPSHOT_SETTINGS if name in arm.settings}
    return Settings(**parts, **others, grok_accuracy=None)


def stored_parts(arm: ArmRecord) -> Settings:
    """The same with the arm's optimizer, which has to be a built-in one."""
    settings, name = stored_architecture(arm), arm.settings.get("optimizer")
    chosen = [cls for cls in (SGD, Adam, Muon) if snake_case(cls) == name]
    return replace(settings, optimizer=chosen[0]()) if chosen else settings


def stored_loop(arm: ArmRecord, own: RunSettings | None) -> RunSettings:
    """The user's function from `own`, with the keywords that the arm was trained with."""
    if arm.is_command:
        raise InputError(
            "Only its script can build a command's model. The last weights are under weights/ in "
            "the run's checkpoint, a safetensors file."
        )
    if not isinstance(own, LoopSettings):
        raise InputError(
            "The model is built by a loop of your own, and results hold no code. To load its "
            "weights, give groksweep.load the study in place of its name."
        )
    now = own.flat()
    others = {k: v for k, v in arm.settings.items() if k in own.values and not is_same(v, now[k])}
    settings = own.restored(others)
    if code_differences(arm, arm_record(settings, {})):
        raise InputError(
            "The loop's code has changed since the run was trained. Restore it to load the model: "
            "study.json holds the code as it was."
        )
    return settings


def _offered(name: str) -> Any:
    return getattr(importlib.import_module("groksweep"), name)


def _is_as_stored(code: CodeText, arm: ArmRecord) -> bool:
    stored = without_generated(arm.other_code or "", code.text)
    has_text = comparable(code.text) in comparable(stored)
    return has_text and not detail_differences(arm.details, details_of([code]))


def stored_snapshot(
    study: StudyFolder, settings: RunSettings, state: RunState, step: int
) -> Snapshot:
    assert state.commit is not None
    if (split := state.commit.summary.split) and split != settings.split_digest(state.run.seed):
        raise InputError(f"The task now splits otherwise than when {state.run.name} was trained.")
    data = study.run_folder(state.run).weights(state.commit, step)
    weights = weights_at(step, data, state.commit.summary)
    return snapshot_maker(settings)(state.run.seed, step, weights)
