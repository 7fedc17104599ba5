"""An arm's own code as `study.json` holds it, and the files that the code reads."""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from functools import partial
from typing import Any

from groksweep.cluster.storage.record import ArmRecord
from groksweep.trainables.checkpoint import Summary
from groksweep.trainables.config.run_settings import RunSettings
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.credentials import without_secrets
from groksweep.trainables.custom.code_text import CodeText
from groksweep.trainables.custom.own_files import OwnFiles
from groksweep.trainables.custom.redaction import fingerprint, masked
from groksweep.trainables.loop.used_settings import used_in_place_of
from groksweep.trainables.own_loop.settings import LoopSettings
from groksweep.trainables.own_loop.switches import DTYPE, MATMUL_PRECISION, departures
from groksweep.trainables.parts.part import Part, is_built_in
from groksweep.trainables.runs import Lineage


def arm_record(settings: RunSettings, factors: Mapping[str, str]) -> ArmRecord:
    if isinstance(settings, Settings):
        regularizer = [CodeText(settings.regularizer)]
        others = [CodeText(part) for part in settings.own_parts if part is not settings.regularizer]
        others += (code for part in settings.own_parts for code in code_in_fields(part))
        parts, details = {"task": settings.task, "model": settings.model}, {}
    else:
        assert isinstance(settings, LoopSettings)
        regularizer, others = [], [CodeText(code) for code in settings.code]
        defaults = (str(settings.switches[name]) for name in (DTYPE, MATMUL_PRECISION))
        parts, details = {}, {"torch's defaults": ", ".join(defaults)}
    details |= details_of([*regularizer, *others])
    recorded = recorded_settings(settings)  # first, so that their credentials are known
    text = "".join(c.unmasked for c in regularizer) + "\n".join(c.unmasked for c in others)
    digest = fingerprint(text) + fingerprint_of(details)
    if isinstance(settings, LoopSettings):  # compared, but no part of the runs' stored fingerprint
        details["torch's switches"] = departures(settings.switches) or "as usual"
    return ArmRecord(
        code=without_secrets("".join(code.text for code in regularizer)),
        other_code=without_secrets("\n".join(code.text for code in others)),
        details={without_secrets(key): without_secrets(text) for key, text in details.items()},
        fingerprint=digest,
        unit=settings.kind.unit,
        is_loop=isinstance(settings, LoopSettings),
        classes={name: type(part).__name__ for name, part in parts.items() if is_built_in(part)},
        factors=dict(factors),
        named_events={name: str(event) for name, event in settings.named_events.items()},
        has_kappa=settings.has_kappa,
        **recorded,
    )


def code_in_fields(part: object) -> list[CodeText]:
    """Of the functions and classes that a part was given. Its settings have only their names."""
    given = {f.name: getattr(part, f.name) for f in fields(part)} if isinstance(part, Part) else {}
    found = {name: value for name, value in given.items() if _holds_code(value)}
    return [CodeText(partial(dict, **{type(part).__name__: found}))] if found else []


def _holds_code(value: object) -> bool:
    items = list(value.values()) if isinstance(value, dict) else value
    return any(map(_holds_code, items)) if isinstance(items, list | tuple) else callable(value)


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


class OwnInputs:
    """The files and the splits that an arm's code reads now, to compare with a run's."""

    def __init__(self, lineage: Lineage) -> None:
        self.lineage = lineage
        self._files = OwnFiles(lineage.own_parts)

    def changed(self, arm: ArmRecord, seed: int, summary: Summary) -> dict[str, tuple[str, str]]:
        """By name: the digest that the run has, and today's."""
        now = self._files.digests_now(summary.files)
        found = {name: (summary.files[name], digest) for name, digest in now.items()}
        if summary.split:
            found[f"split for seed {seed}"] = (
                summary.split,
                self.lineage.settings.split_digest(seed),
            )
        return {
            name: (was, now)
            for name, (was, now) in found.items()
            if arm.accepted_files.get(was, was) != now
        }
