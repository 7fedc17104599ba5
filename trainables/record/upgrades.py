"""Read what earlier formats stored as today's format would have stored it.

Only their tensors are read elsewhere, by `old_checkpoints`: that takes torch.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import takewhile
from typing import Any

from groksweep.trainables.credentials import hidden, note_secrets, without_secrets
from groksweep.trainables.record.progress import Progress
from groksweep.trainables.record.redaction import in_every_text, masked

_Content = dict[str, Any]

_CODE = ("code", "other_code", "details")
_ARM_NAMES = ("arm", "control", "name")
_NO_SETTINGS = (
    "named_events",
    "analyses",
    "mediator",
    "compare",
    "objective",
    "classes",
    "versions",
    "copy",
    "digests",
    "inputs",
)
_SINCE_FORMAT_2 = {
    "schedule": "constant",
    "warmup_fraction": 0.0,
    "micro_batch_size": None,
    "evaluate_every": 1,
    "snapshot_every": None,
    "loss_precision": "float32",
    "precision": "float32",
    "threads": 1,
}
_CLASSES_OF_FORMAT_3 = {
    "epoch": {"task": "ModularArithmetic", "model": "Transformer"},
    "step": {"task": "Corpus", "model": "LanguageModel"},
}
_YIELDED = (
    *("loss", "accuracy", "label_noise", "init_scale", "eps", "warmup_steps"),
    "snapshots_per_decade",
)
"""Format 4 brought these settings, and `tf32` last. They left their names to a part's field."""
_SINCE_FORMAT_5 = {"seed_of_split", "seed_of_weights", "seed_of_batches", "penalty_reduction"}
_OPTIONAL_PARTS = ("optimizer", "measures")
_GENERATED_VALUE = re.compile(r"\S+\.(__init__ = <compiled |_[a-z]\w*[a-z]_[ \[])")
_GENERATED_METHODS = (
    *("__annotate_func__", "__replace__", "__subclasshook__"),
    *("_generate_next_value_", "_new_member_"),
)


def upgraded_study(content: _Content) -> _Content:
    """`content` is that of `study.json`."""
    if content["format_version"] < 5 and content.get("until_decided"):
        content = content | {"keeps_finished": True}
    for upgrade in _STEPS[content["format_version"] - 1 :]:
        content = upgrade(content)
    return content


def upgraded_arm(arm: _Content) -> _Content:
    """Give its settings today's names. An arm in the trash does not say which format it has."""
    names = {} if arm.get("is_loop") else _new_names(arm["settings"], arm["code"])
    keys = arm.keys() & {"settings", "unused", "defaults"}
    if fork := arm.get("fork"):
        arm = arm | {"fork": fork | {"parent": upgraded_arm(fork["parent"])}}
    return arm | {key: _renamed(arm[key], names) for key in keys}


def _new_names(settings: _Content, regularizers_code: str) -> dict[str, list[str]]:
    """Up to format 4, a part's field could take a name of ours, which became `settings.NAME`."""
    named_parts = list(takewhile(lambda name: name != "lr", settings))
    is_before_format_4 = not settings.keys() >= set(_YIELDED)
    has_seeds = settings.keys() >= _SINCE_FORMAT_5 - {"penalty_reduction"}
    never_ours = {*_OPTIONAL_PARTS, *(() if has_seeds else _SINCE_FORMAT_5)}
    names = {}
    for name in settings.keys() & {*_YIELDED, "tf32", *never_ours} - set(named_parts):
        if has_ours := f"settings.{name}" in settings:
            names[f"settings.{name}"] = [name]
        if has_ours or is_before_format_4 or name in never_ours:
            parts = [part for part in _parts_near(name, settings) if part in named_parts]
            is_regularizers = f"self.{name}" in regularizers_code and parts == ["optimizer"]
            parts = ["regularizer"] if is_regularizers or not parts else parts
            names[name] = [f"{part}.{name}" for part in parts]
    return names


def _parts_near(name: str, settings: _Content) -> list[str]:
    """Only its place says whose field it is: a task's and a model's come before `layers`.

    If both are the user's, both get the value. A name that no part has is never compared.
    """
    order = list(settings)
    layers = order.index("regularizer.layers" if "regularizer.layers" in order else "layers")
    parts = ["task", "model"] if order.index(name) < layers else ["optimizer"]
    return [part for part in parts if f"{part}.{name}" not in settings]


def _renamed(values: _Content, names: Mapping[str, list[str]]) -> _Content:
    return {new: value for old, value in values.items() for new in names.get(old, [old])}


def has_secrets(content: Any) -> bool:
    """Whether a stored record has credentials, which are then hidden wherever they turn up."""
    texts = set()

    def collect(name: str, text: str) -> str:
        texts.add((name, text))
        return text

    _in_every_entry(collect, {**content, "runs": []})  # they are many, and only repeat arms' names
    found = [note_secrets(text, name, is_code=name in _CODE) for name, text in texts]
    names = [*content.get("arms", ()), content.get("name", "")]
    return any(found) or hidden(names) != names


def cleaned(content: Any) -> Any:
    """Hide the credentials in a stored record. Earlier releases recognized fewer."""
    if isinstance(content, dict) and content.get("format_version") in (1, 2, 3):
        # First, or its code would be masked with a digest in the place of a credential.
        content = upgraded_study(content) | {"format_version": FORMAT_VERSION}
    return _in_every_entry(
        lambda name, text: without_secrets(text) if name in _CODE else hidden(text, name), content
    )


def _in_every_entry(change: Callable[[str, str], str], content: Any, name: str = "") -> Any:
    """`change` gets each text with its key. An arm's name is a key itself."""
    if name in _NO_SETTINGS:
        return content
    if isinstance(content, dict):
        inherited = name if name in _CODE else ""
        return {
            change(inherited, key): _in_every_entry(change, value, inherited or key)
            for key, value in content.items()
        }
    if isinstance(content, list):
        return [_in_every_entry(change, item, name) for item in content]
    name = "" if name in _ARM_NAMES else name  # as where it is a key
    return change(name, content) if isinstance(content, str) else content


def upgraded_progress(progress: Progress, steps_per_epoch: int) -> Progress:
    """Format 1 counted only epochs."""
    return progress if progress.step else replace(progress, step=progress.epoch * steps_per_epoch)


def without_old_events(progress: _Content) -> _Content:
    """Up to format 3, a commit had two events, without their thresholds. Its history has more."""
    old = ("grok_epoch", "memorized_epoch", "lost_grok")
    return {key: value for key, value in progress.items() if key not in old}


def upgraded_step(step: int, steps: list[int]) -> int:
    """Of a follow-up's row. Format 2 stored the end of a run of format 1 as step 0."""
    return steps[0] if step == 0 and len(steps) == 1 else step


def is_same_fingerprint(stored: str, today: str) -> bool:
    """Up to format 3, it ended before the part that stands for the details."""
    return stored in (today, today[:16])


def without_caches(code: str, details: Mapping[str, str]) -> str:
    """Up to format 3, code was written down after a model's `build` had filled its caches."""
    empty = tuple(
        f"{key.split(': ', 1)[1]}[" for key, value in details.items() if value == "0 items"
    )
    return "\n".join(line for line in code.split("\n") if not line.startswith(empty))


def without_generated(code: str, today: str) -> str:
    """Up to format 4, code had what Python generates in a class, and that Python's own quotes."""
    todays, kept = set(masked(today).split("\n")), []
    requoted = {line.replace('"', "'"): line for line in today.split("\n") if 'f"' in line}
    for line in code.split("\n"):
        if masked(line) in todays:
            kept.append(line)
        elif re.fullmatch(r"\w+( \w+)*", line):  # the names of a class's methods
            kept.append(" ".join(name for name in line.split() if name not in _GENERATED_METHODS))
        elif not _GENERATED_VALUE.match(line):
            kept.append(requoted.get(line, line))
    return "\n".join(kept)


def _to_format_2(content: _Content) -> _Content:
    def with_later_settings(settings: _Content) -> _Content:
        own = {f"regularizer.{name}": settings[name] for name in settings.keys() & _SINCE_FORMAT_2}
        return settings | own | _SINCE_FORMAT_2

    arms = {
        name: arm | {"unit": "epoch", "settings": with_later_settings(arm["settings"])}
        for name, arm in content["arms"].items()
    }
    return content | {"base": with_later_settings(content["base"]), "arms": arms, "follow_ups": {}}


def _to_format_3(content: _Content) -> _Content:
    return {"search": None, "tuned_by": None} | content


def _to_format_4(content: _Content) -> _Content:
    """Code was stored with all its values, keys from the environment too."""
    arms = {}
    for name, arm in content["arms"].items():
        classes = _CLASSES_OF_FORMAT_3[arm["unit"]].items()
        arms[name] = arm | {key: masked(arm[key]) for key in ("code", "other_code") if arm.get(key)}
        arms[name]["classes"] = {part: cls for part, cls in classes if part not in arm["settings"]}
    for name in ("search", "tuned_by"):
        for candidate in content[name]["candidates"] if content[name] else ():
            candidate["closeness"] = candidate.pop("val_accuracy", 0)
    texts = {key: content[key] for key in ("base", "design", "follow_ups")}
    return content | dict(in_every_text(without_secrets, texts | {"arms": arms}))


def _to_format_5(content: _Content) -> _Content:
    """Settings have one rule for their names. Commits may also list files, and a loop's horizon."""
    for one in content["follow_ups"].values():
        is_gcs = one["kind"] == "GCS" and not one.get("fingerprint")
        one |= dict.fromkeys(("is_built_in", "needs_snapshots", "has_section"), is_gcs)
    arms = content["arms"]
    if any(arm.get("is_loop") for arm in arms.values()) or not arms:
        return content
    by_arm = {name: _new_names(arm["settings"], arm["code"]) for name, arm in arms.items()}
    of_any = {old: new for names in by_arm.values() for old, new in names.items()}
    for search in filter(None, (content["search"], content["tuned_by"])):
        for arm, space in search["spaces"].items():
            found = by_arm.get(arm, by_arm.get(f"{arm}#0", of_any))
            names = {old: new[-1:] for old, new in found.items()}  # no task's field is searched
            search["spaces"][arm] = _renamed(space, names)
            for candidate in (one for one in search["candidates"] if one["arm"] == arm):
                candidate["values"] = _renamed(candidate["values"], names)
    base, design = content["base"], content["design"]
    code = "".join(
        arm["code"] for arm in arms.values() if arm["settings"]["method"] == base["method"]
    )
    return content | {
        "base": _renamed(base, _new_names(base, code)),
        "design": design | {"changes": _renamed(design["changes"], of_any)},
    }


_STEPS = (_to_format_2, _to_format_3, _to_format_4, _to_format_5)
FORMAT_VERSION = len(_STEPS) + 1
