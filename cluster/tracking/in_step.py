"""Tell without MLflow, whose import takes seconds, that its database has all of a folder."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from groksweep.cluster.machines.version import code_hash, installed_version
from groksweep.cluster.storage.atomic import write_json
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.cluster.tracking.client import ARTIFACTS, DATABASE
from groksweep.cluster.views.follow_up_tables import due_follow_ups
from groksweep.trainables.record.redaction import fingerprint
from groksweep.trainables.record.study import StudyRecord

_NOTE = ".mlflow-in-step.json"


class Attached(NamedTuple):
    """Where the report is in MLflow."""

    page: str
    artifacts: str
    """The run's folder of them, from the folder of all results."""


def note_in_step(folder: StudyFolder, record: StudyRecord, attached: Attached) -> None:
    with suppress(OSError):
        write_json(folder.path / _NOTE, [_digest(folder, record), *attached])


def attached_if_in_step(folder: StudyFolder, record: StudyRecord) -> Attached | None:
    """None once the folder has changed, or anyone has written to the database."""
    with suppress(OSError, ValueError, TypeError):
        digest, page, artifacts = json.loads((folder.path / _NOTE).read_bytes())
        is_ours = Path(artifacts).is_relative_to(ARTIFACTS) and ".." not in Path(artifacts).parts
        if is_ours and digest == _digest(folder, record):
            return Attached(page, artifacts)
    return None


def _digest(folder: StudyFolder, record: StudyRecord) -> str:
    states = folder.states(record)
    follow_ups = [one.is_complete() for one in due_follow_ups(folder, record, states)]
    files = sorted([*folder.results.glob(f"{DATABASE}*"), *folder.path.glob("mlflow.json")])
    stamps = [(file, (now := file.stat()).st_ino, now.st_size, now.st_mtime_ns) for file in files]
    code = code_hash(), installed_version("mlflow")
    return fingerprint(repr((replace(record, invocations=[]), states, follow_ups, stamps, code)))
