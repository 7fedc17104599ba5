"""How a stored arm differs from one that is asked for. Without any, they are one computation."""

import difflib
from collections.abc import Mapping
from typing import Any, NamedTuple

from groksweep.trainables.credentials import revealed, stands_for
from groksweep.trainables.record.redaction import masked, without_home
from groksweep.trainables.record.study import ArmRecord
from groksweep.trainables.record.upgrades import (
    without_caches,
    without_generated,
)

THRESHOLD = "grok_accuracy"
"""An event, and so read from the histories: it may change."""

_SHOWN_LINES = 20


class Differences(NamedTuple):
    settings: list[str]
    code: list[str]

    def __bool__(self) -> bool:
        return bool(self.settings or self.code)


def arm_differences(stored: ArmRecord, asked: ArmRecord) -> Differences:
    # An arm's settings name these only if they are the user's own.
    absent = dict.fromkeys(("task", "model", "optimizer", "measures"))
    if asked.kind.has_open_settings:
        absent = dict.fromkeys((*stored.settings, *asked.settings))
    before = absent | asked.defaults | stored.asked_settings
    settings = setting_differences(before, absent | asked.asked_settings)
    if asked.has_kappa > stored.has_kappa:
        settings.append("kappa: stored False, now True")
    if (stored.kind, stored.classes) != (asked.kind, asked.classes) and not settings:
        settings.append("it is another kind of run")
    code = code_differences(stored, asked)
    old_age, new_age = (arm.fork and arm.fork.age for arm in (stored, asked))
    if old_age != new_age:
        settings.append(f"the age of its fork: stored {old_age}, now {new_age}")
    elif stored.fork and asked.fork:
        earlier = arm_differences(stored.fork.parent, asked.fork.parent)
        settings += [f"before its fork, {one}" for one in earlier.settings if one not in settings]
        code += [f"before its fork, {one}" for one in earlier.code if one not in code]
    return Differences(settings, code)


def is_same_computation(stored: ArmRecord, asked: ArmRecord) -> bool:
    """Quick for arms whose settings differ, as most do."""
    theirs, ours = stored.asked_settings, asked.asked_settings
    for name, value in theirs.items():
        if ours.get(name, value) != value and name != THRESHOLD and isinstance(value, int | float):
            return False
    return stored.method == asked.method and not arm_differences(stored, asked)


def setting_differences(stored: dict[str, Any], asked: dict[str, Any]) -> list[str]:
    # A setting that only `asked` has is at its default, or came with new code of the user's.
    return [
        f"{name}: stored {value!r}, now {asked[name]!r}"
        for name, value in stored.items()
        if name in asked and name != THRESHOLD and not is_same(value, asked[name])
    ]


def is_same(stored: Any, asked: Any) -> bool:
    """Which credentials are hidden depends on the environment, and an export has no home paths."""
    if stored == asked:
        return True
    if isinstance(stored, list) and isinstance(asked, list):
        return len(stored) == len(asked) and all(map(is_same, stored, asked))
    if isinstance(stored, dict) and isinstance(asked, dict):
        return stored.keys() == asked.keys() and all(is_same(stored[k], asked[k]) for k in stored)
    if not (isinstance(stored, str) and isinstance(asked, str)):
        return False
    real = revealed(asked)
    return stands_for(stored, real) or stands_for(stored, without_home(real))


def code_differences(stored: ArmRecord, asked: ArmRecord) -> list[str]:
    differences = []
    for whose, before, now in (
        ("the regularizer's code", stored.code, asked.code),
        (asked.kind.name_of_code, stored.other_code, asked.other_code),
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
    return without_home(masked(revealed(code)))


def _changed_lines(before: str, now: str) -> list[str]:
    before = without_generated(before, now)
    old, new = before.split("\n"), now.split("\n")
    matcher = difflib.SequenceMatcher(
        a=comparable(before).split("\n"), b=comparable(now).split("\n")
    )
    lines = []
    for kind, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        removed, added = old[old_start:old_end], new[new_start:new_end]
        if kind != "equal" and not is_same(removed, added):
            lines += [*(f"-{line}" for line in removed), *(f"+{line}" for line in added)]
    return lines[:_SHOWN_LINES]
