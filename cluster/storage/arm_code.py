"""An arm's own code as `study.json` holds it, and how it differs from today's."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any

from groksweep.cluster.storage.record import ArmRecord
from groksweep.cluster.storage.study_folder import RunState, StudyFolder
from groksweep.cluster.storage.upgrades import is_same_fingerprint, without_caches
from groksweep.trainables.config.run_settings import RunSettings
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.custom.code_text import CodeText
from groksweep.trainables.custom.own_files import OwnFiles
from groksweep.trainables.custom.redaction import fingerprint, masked, without_home
from groksweep.trainables.errors import InputError
from groksweep.trainables.loop.used_settings import used_in_place_of
from groksweep.trainables.own_loop.settings import LoopSettings
from groksweep.trainables.parts.part import is_built_in

_SHOWN_LINES = 20


def arm_record(settings: RunSettings, factors: Mapping[str, str]) -> ArmRecord:
    if isinstance(settings, Settings):
        regularizer = [CodeText(settings.regularizer)]
        others = [CodeText(part) for part in settings.own_parts if part is not settings.regularizer]
        parts, details = {"task": settings.task, "model": settings.model}, {}
    else:
        assert isinstance(settings, LoopSettings)
        regularizer, others = [], [CodeText(code) for code in settings.code]
        parts, details = {}, {"torch's defaults": ", ".join(map(str, settings.torch_defaults))}
    details |= details_of([*regularizer, *others])
    text = "".join(c.unmasked for c in regularizer) + "\n".join(c.unmasked for c in others)
    return ArmRecord(
        code="".join(code.text for code in regularizer),
        other_code="\n".join(code.text for code in others),
        details=details,
        fingerprint=fingerprint(text) + fingerprint_of(details),
        unit=settings.kind.unit,
        is_loop=isinstance(settings, LoopSettings),
        classes={name: type(part).__name__ for name, part in parts.items() if is_built_in(part)},
        factors=dict(factors),
        named_events={name: str(event) for name, event in settings.named_events.items()},
        has_kappa=settings.has_kappa,
        **recorded_settings(settings),
    )


def recorded_settings(settings: RunSettings) -> dict[str, Any]:
    """The fields of an `ArmRecord` that follow from the values of the settings."""
    asked = settings.flat()
    used = used_in_place_of(settings) if isinstance(settings, Settings) else {}
    return {
        "settings": asked | used,
        "unused": {name: asked[name] for name in used},
        "defaults": settings.departures(),
        "steps_per_epoch": settings.steps_per_epoch,
    }


def details_of(codes: Iterable[CodeText]) -> dict[str, str]:
    """Each under its part's name, since two parts may use one name for different things."""
    return {f"{code.name}: {key}": value for code in codes for key, value in code.details.items()}


def fingerprint_of(details: Mapping[str, str]) -> str:
    return fingerprint(masked("\n".join(map(" = ".join, details.items())))) if details else ""


def has_fingerprint(arm: ArmRecord, stored: str) -> bool:
    """Say whether a run's `settings.json` was written for this code."""
    return is_same_fingerprint(stored, arm.fingerprint)


def code_differences(stored: ArmRecord, asked: ArmRecord) -> list[str]:
    differences = []
    for whose, before, now in (
        ("the regularizer's code", stored.code, asked.code),
        (
            "its code" if asked.is_loop else "its own parts' code",
            stored.other_code,
            asked.other_code,
        ),
    ):
        if before is not None and now is not None:
            before = before if stored.details else without_caches(before, asked.details)
            if lines := _changed_lines(before, now):
                differences.append("\n    ".join([f"{whose}:", *lines]))
    return differences or detail_differences(stored.details, asked.details)


def detail_differences(stored: Mapping[str, str], asked: Mapping[str, str]) -> list[str]:
    return [
        "\n    ".join([f"the code of {name}:", *lines])
        for name in stored
        if name in asked and (lines := _changed_lines(stored[name], asked[name]))
    ]


def comparable(code: str) -> str:
    """The same whether or not its values were masked, and whether or not it was exported."""
    return without_home(masked(code))


def refuse_changed_files(
    folder: StudyFolder, states: Iterable[RunState], arms: Mapping[str, RunSettings]
) -> None:
    files = {arm: OwnFiles(settings.own_parts) for arm, settings in arms.items()}
    for state in states:
        if state.commit is None or state.run.arm not in files:
            continue
        summary = state.commit.summary
        changed = files[state.run.arm].changed(summary.files)
        if summary.split and summary.split != arms[state.run.arm].split_digest(state.run.seed):
            changed.append(f"split for seed {state.run.seed}")
        if changed:
            raise InputError(
                f"The results in {folder.path} were trained with another {', '.join(changed)}, "
                f"which the code of the arm {state.run.arm!r} uses. Restore it to go on with "
                "them, or keep both by storing this study under another --name."
            )


def _changed_lines(before: str, now: str) -> list[str]:
    old, new = before.split("\n"), now.split("\n")
    matcher = difflib.SequenceMatcher(
        a=comparable(before).split("\n"), b=comparable(now).split("\n")
    )
    lines = []
    for kind, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        if kind != "equal":
            lines += [f"-{line}" for line in old[old_start:old_end]]
            lines += [f"+{line}" for line in new[new_start:new_end]]
    return lines[:_SHOWN_LINES]
