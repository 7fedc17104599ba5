"""What `groksweep verify` found, kept for the report."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict

from groksweep.cluster.storage.atomic import write_json
from groksweep.cluster.storage.study_folder import RunState, StudyFolder
from groksweep.trainables.record.study import Verification, from_json

VERIFIED = "verified.json"


def checksum_of(state: RunState) -> int | None:
    return state.commit.history.crc32 if state.commit else None


def verifications(folder: StudyFolder, states: Iterable[RunState]) -> list[Verification]:
    """Those that still hold: a run that has trained on since has none."""
    histories = {state.run.run_id: checksum_of(state) for state in states}
    with suppress(OSError, ValueError):  # it is a view, and `verify` writes it again
        stored = from_json(list[Verification], json.loads((folder.path / VERIFIED).read_bytes()))
        return [one for one in stored if (one.run_id, one.history) in histories.items()]
    return []


def keep(folder: StudyFolder, found: Iterable[Verification]) -> None:
    """Of each run, the last one counts."""
    write_json(folder.path / VERIFIED, list({one.run_id: asdict(one) for one in found}.values()))
