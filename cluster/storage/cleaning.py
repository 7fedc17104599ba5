"""Take credentials out of the files of a folder that an earlier release wrote, or of an export."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePath

from groksweep.cluster.storage.atomic import as_json, write_if_changed
from groksweep.cluster.storage.follow_up_folder import with_other_texts
from groksweep.cluster.storage.provenance import SOURCES
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.cluster.storage.trash import MANIFEST, TRASH
from groksweep.trainables.credentials import without_known_secrets, without_secrets
from groksweep.trainables.record.redaction import in_every_text
from groksweep.trainables.record.upgrades import cleaned, has_secrets

DRAFT = ".draft.json"
"""The report without a user's own sections, from which it is made again after an edit."""

_RECORDS = ("study.json", f"{TRASH}/*/{MANIFEST}", f"{TRASH}/*/study.json")
_OF_A_RUN = ("settings.json", "*.log", "crash.txt", "**/follow_ups/*/*/[!.]*")
_TEXTS = (
    *(f"{runs}/{file}" for runs in ("runs/*", f"{TRASH}/*/runs/*") for file in _OF_A_RUN),
    *(f"{SOURCES}/**/*", "*.csv", "sections.json"),
)


def needs_cleaning(folder: StudyFolder) -> bool:
    """This reads every record, so that all their credentials are known afterwards."""
    found = False
    for file in _files(folder.path, _RECORDS):
        with suppress(OSError, ValueError, TypeError):
            content = folder.record_bytes() if file.parent == folder.path else file.read_bytes()
            found |= has_secrets(json.loads(content))
    return found


def clean(folder: StudyFolder) -> None:
    """Call it under the lock. The records come last, so a kill leaves it to be done again."""
    delete_reports(folder.path)
    (folder.path / "optuna.db").unlink(missing_ok=True)  # a view, which `tune` makes again
    for file in _files(folder.path, (*_TEXTS, *reversed(_RECORDS))):
        write_if_changed(file, cleaned_file(file.relative_to(folder.path), file.read_bytes()))


def delete_reports(path: Path) -> None:
    """A figure may show a credential too, so the reports below `path` have to be made again."""
    for index in list(path.rglob("report.json")):
        if {"runs", TRASH}.isdisjoint(index.relative_to(path).parts):
            with suppress(ValueError, KeyError, TypeError):
                for name in (*json.loads(index.read_bytes())["files"], "runs.csv", DRAFT):
                    if (file := index.parent / name).resolve().is_relative_to(path.resolve()):
                        file.unlink(missing_ok=True)
            index.unlink(missing_ok=True)


def cleaned_file(path: PurePath, content: bytes, also: Callable[[str], str] = str) -> bytes:
    """`path` starts at the study's folder. `also` makes a further change to every text."""
    if "follow_ups" in path.parts and path.suffix == ".json":
        return with_other_texts(content, lambda text: also(without_secrets(text)))
    if path.suffix == ".json" and path.parts[0] != SOURCES:
        with suppress(ValueError):  # a damaged file is cleaned as text
            return as_json(in_every_text(also, cleaned(json.loads(content))))
    without = without_known_secrets if path.suffix == ".html" else without_secrets
    return also(without(content.decode(errors="surrogateescape"))).encode(errors="surrogateescape")


def _files(path: Path, patterns: tuple[str, ...]) -> list[Path]:
    return [file for pattern in patterns for file in sorted(path.glob(pattern)) if file.is_file()]
