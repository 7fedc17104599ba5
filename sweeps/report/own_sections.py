"""A study's own sections: made when the study's file is at hand, and stored for when it is not."""

import json
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from groksweep.analysis.errors import DataError
from groksweep.cluster.errors import cannot_write
from groksweep.cluster.storage.atomic import write_if_changed
from groksweep.cluster.storage.deciding import counted
from groksweep.cluster.storage.follow_up_folder import FollowUpFolder
from groksweep.cluster.storage.follow_up_tables import due_follow_ups
from groksweep.cluster.storage.record import StudyRecord
from groksweep.cluster.storage.study_folder import RunState, StudyFolder
from groksweep.sweeps.design.analyses import BUILT_IN, Function
from groksweep.trainables.custom.redaction import fingerprint
from groksweep.trainables.errors import InputError, due_to

if TYPE_CHECKING:
    from groksweep.analysis.report.blocks.document import Section
    from groksweep.trainables.config.run_settings import RunSettings

_AGAIN = "To make it again, repeat the `groksweep run` command: nothing is trained twice."


def write_own_sections(
    folder: StudyFolder, functions: Mapping[str, Function], settings: Mapping[str, "RunSettings"]
) -> list[str]:
    """Call the user's functions, store what they give, and return their mistakes.

    They are called every time, so no edit of them, or of anything they use, goes unseen.
    """
    record = counted(folder)
    own = [name for name in record.analyses if name not in BUILT_IN]
    made = {name: _made(functions[name], folder, settings) for name in own if name in functions}
    try:
        if made:
            states = folder.states(record)
            of = _identity(record, states, due_follow_ups(folder, record, states))
            write_if_changed(_file(folder), json.dumps({"of": of, "made": made}).encode())
        elif not own:
            _file(folder).unlink(missing_ok=True)
    except OSError as error:
        raise cannot_write(error) from None
    return [_failure(name, one["error"]) for name, one in made.items() if "error" in one]


def stored_bytes(folder: StudyFolder) -> bytes:
    with suppress(OSError):
        return _file(folder).read_bytes()
    return b""


def stored_sections(
    folder: StudyFolder,
    record: StudyRecord,
    states: list[RunState],
    due: list[FollowUpFolder],
    name: str,
) -> list["Section"]:
    """What the function `name` made of these very results, or else a caution that says why not."""
    from groksweep.analysis.report.blocks.document import Section
    from groksweep.analysis.report.own_section import from_stored

    caution = f"The section from {name} is missing, since results hold no code. {_AGAIN}"
    with suppress(ValueError, KeyError, TypeError):  # never made, or damaged
        stored = json.loads(stored_bytes(folder))
        made = stored["made"][name]
        if stored["of"] != _identity(record, states, due):
            caution = f"The section from {name} is left out: the results have changed. {_AGAIN}"
        elif "error" in made:
            caution = _failure(name, made["error"])
        else:
            stems = (f"own {name} {at + 1 if at else ''}" for at in count())
            sections = list(map(from_stored, made["sections"], stems))
            for section in sections:
                section.note(
                    [f"From {name} at the last `groksweep run`, which alone sees an edit."]
                )
            return sections
    return [Section("", cautions=[caution])]


def _made(
    function: Function, folder: StudyFolder, settings: Mapping[str, "RunSettings"]
) -> dict[str, Any]:
    from groksweep.analysis.report.own_section import Section, as_stored, own_style
    from groksweep.sweeps.report.results import Results
    from groksweep.trainables.custom.user_code import described
    from groksweep.trainables.custom.watchdog import exits_as_errors

    try:
        with due_to(function), exits_as_errors(), own_style():
            returned = function(Results(folder, settings))
            sections = returned if isinstance(returned, list | tuple) else [returned]
            if not all(isinstance(section, Section) for section in sections):
                raise InputError(f"It must return a Section, not {returned!r:.60}.")
            return {"sections": list(map(as_stored, sections))}
    except DataError as error:  # from a method of Section, and so without its class's name
        return {"error": described(InputError(error).with_traceback(error.__traceback__))}
    except Exception as error:
        return {"error": described(error)}


def _failure(name: str, error: str) -> str:
    return f"The section from {name} failed. {error.rstrip('.')}. {_AGAIN}"


def _identity(record: StudyRecord, states: list[RunState], due: list[FollowUpFolder]) -> str:
    """Of the results alone, so that it holds in a copy, in an export and after an upgrade."""
    runs = [
        (s.run.run_id, s.run.stop.horizon, s.outcome.value, s.commit and s.commit.tensors_sha256)
        for s in states
    ]
    follow_ups = [
        (one.state.run.run_id, one.name, record.follow_ups[one.name].fingerprint)
        for one in due
        if one.is_complete()
    ]
    events = [repr(arm.events) for arm in record.arms.values()]
    return fingerprint(json.dumps([runs, follow_ups, events]))


def _file(folder: StudyFolder) -> Path:
    return folder.path / "sections.json"
