"""An arm's own code as `study.json` holds it."""

from collections.abc import Iterable, Mapping
from typing import Any

from groksweep.trainables.config.run_settings import RunSettings
from groksweep.trainables.credentials import without_secrets
from groksweep.trainables.own_code.code_text import CodeText
from groksweep.trainables.probe import probe
from groksweep.trainables.record.kinds import COMMAND, LOOP
from groksweep.trainables.record.redaction import fingerprint, masked
from groksweep.trainables.record.study import ArmRecord


def arm_record(settings: RunSettings, factors: Mapping[str, str]) -> ArmRecord:
    own = settings.code
    regularizer, others = list(map(CodeText, own.regularizer)), list(map(CodeText, own.others))
    details = own.details | details_of([*regularizer, *others])
    recorded = recorded_settings(settings)  # first, so that their credentials are known
    text = "".join(c.unmasked for c in regularizer) + "\n".join(c.unmasked for c in others)
    digest = fingerprint(text) + fingerprint_of(details)
    details |= own.notes
    for code in (*regularizer, *others):
        details |= {f"{code.name}: {key}": value for key, value in code.notes.items()}
    return ArmRecord(
        code=without_secrets("".join(code.text for code in regularizer)),
        other_code=without_secrets("\n".join(code.text for code in others)),
        details={without_secrets(key): without_secrets(text) for key, text in details.items()},
        fingerprint=digest,
        unit=settings.kind.unit,
        is_loop=settings.kind in (LOOP, COMMAND),
        is_command=settings.kind is COMMAND,
        classes=own.classes,
        factors=dict(factors),
        named_events={name: str(event) for name, event in settings.named_events.items()},
        has_kappa=settings.has_kappa,
        **recorded,
    )


def recorded_settings(settings: RunSettings) -> dict[str, Any]:
    """The fields of an `ArmRecord` that follow from the values of the settings."""
    asked = settings.flat()
    used = probe(settings).optimizer_settings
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
