"""A study's own sections. They are stored, for when the study's file is not at hand."""

import json
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from groksweep.analysis.errors import DataError
from groksweep.cluster.storage.follow_up_folder import FollowUpFolder
from groksweep.cluster.storage.study_folder import RunState, StudyFolder
from groksweep.sweeps.design.analyses import Function
from groksweep.trainables.errors import InputError, due_to
from groksweep.trainables.record.redaction import fingerprint
from groksweep.trainables.record.study import StudyRecord

if TYPE_CHECKING:
    from groksweep.analysis.report.blocks.document import Section
    from groksweep.analysis.results import Results

_AGAIN = "To make it again, repeat the `groksweep run` command: nothing is trained twice."


def made_by(function: Function, results: "Results") -> dict[str, Any]:
    """Call a user's function, and return its sections or its error, as they are stored."""
    from groksweep.analysis.report.user_section import Section, as_stored, own_style
    from groksweep.trainables.own_code.user_code import described
    from groksweep.trainables.own_code.watchdog import exits_as_errors

    try:
        with due_to(function), exits_as_errors(), own_style():
            returned = function(results)
            sections = returned if isinstance(returned, list | tuple) else [returned]
            if not all(isinstance(section, Section) for section in sections):
                raise InputError(f"It must return a Section, not {returned!r:.60}.")
            return {"sections": list(map(as_stored, sections))}
    except DataError as error:  # from a method of Section, and so without its class's name
        return {"error": described(InputError(error).with_traceback(error.__traceback__))}
    except Exception as error:
        return {"error": described(error)}


def stored_bytes(folder: StudyFolder) -> bytes:
    with suppress(OSError):
        return sections_file(folder).read_bytes()
    return b""


def stored_sections(folder: StudyFolder, identity: str, name: str) -> list["Section"]:
    """What the function `name` made of these very results, or else a caution that says why not."""
    from groksweep.analysis.report.blocks.document import Section
    from groksweep.analysis.report.user_section import from_stored

    caution = f"The section from {name} is missing, since results hold no code. {_AGAIN}"
    with suppress(ValueError, KeyError, TypeError):  # never made, or damaged
        stored = json.loads(stored_bytes(folder))
        made = stored["made"][name]
        if stored["of"] != identity:
            caution = f"The section from {name} is left out: the results have changed. {_AGAIN}"
        elif "error" in made:
            caution = failure_of(name, made["error"])
        else:
            stems = (f"own {name} {at + 1 if at else ''}" for at in count())
            sections = list(map(from_stored, made["sections"], stems))
            for section in sections:
                section.note(
                    [f"From {name} at the last `groksweep run`, which alone sees an edit."]
                )
            return sections
    return [Section("", cautions=[caution])]


def failure_of(name: str, error: str) -> str:
    return f"The section from {name} failed. {error.rstrip('.')}. {_AGAIN}"


def identity_of(record: StudyRecord, states: list[RunState], due: list[FollowUpFolder]) -> str:
    """Digest the results alone, so that it holds in a copy, in an export and after an upgrade."""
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


def sections_file(folder: StudyFolder) -> Path:
    return folder.path / "sections.json"
