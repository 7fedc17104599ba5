"""Call a study's own functions for the report, and store the sections that they give."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from groksweep.analysis.errors import DataError
from groksweep.cluster.errors import cannot_write
from groksweep.cluster.storage.atomic import write_if_changed
from groksweep.cluster.storage.deciding import counted
from groksweep.cluster.storage.follow_up_tables import due_follow_ups
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.sweeps.design.analyses import BUILT_IN, Function
from groksweep.sweeps.report.own_sections import failure_of, identity_of, sections_file
from groksweep.trainables.errors import InputError, due_to

if TYPE_CHECKING:
    from groksweep.trainables.config.run_settings import RunSettings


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
            of = identity_of(record, states, due_follow_ups(folder, record, states))
            write_if_changed(sections_file(folder), json.dumps({"of": of, "made": made}).encode())
        elif not own:
            sections_file(folder).unlink(missing_ok=True)
    except OSError as error:
        raise cannot_write(error) from None
    return [failure_of(name, one["error"]) for name, one in made.items() if "error" in one]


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
