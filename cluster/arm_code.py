"""An arm's own code as `study.json` holds it, and how it differs from today's."""

import difflib
from collections.abc import Mapping

from cluster.record import ArmRecord
from trainables.settings import Settings
from trainables.user_code import UserCode, code_of, fingerprint


def arm_record(settings: Settings, factors: Mapping[str, str]) -> ArmRecord:
    code = UserCode(settings.regularizer).text
    others = (part for part in settings.own_parts if part is not settings.regularizer)
    other_code = "\n".join(map(code_of, others))
    return ArmRecord(
        settings.flat(),
        settings.steps_per_epoch,
        code,
        fingerprint(code + other_code),
        settings.task.unit,
        other_code,
        dict(factors),
    )


def code_differences(stored: ArmRecord, asked: ArmRecord) -> list[str]:
    differences = []
    for whose, before, now in (
        ("the regularizer's", stored.code, asked.code),
        ("its own parts'", stored.other_code, asked.other_code),
    ):
        if before is not None and now is not None and before != now:
            diff = difflib.unified_diff(before.splitlines(), now.splitlines(), n=0)
            lines = [line for line in list(diff)[2:] if not line.startswith("@@")]
            differences.append("\n    ".join([f"{whose} code:", *lines[:20]]))
    return differences


def has_fingerprint(arm: ArmRecord, stored: str) -> bool:
    """Say whether a run's `settings.json` was written for this code."""
    return stored == arm.fingerprint
