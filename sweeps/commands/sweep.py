"""`groksweep sweep`: write the study of a command into a file."""

import re
import shlex
import site
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import PathFinder
from keyword import iskeyword
from pathlib import Path
from typing import Any

from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.sweeps.design.options import Options
from groksweep.sweeps.terminal.output import tell
from groksweep.trainables.command.program import Program
from groksweep.trainables.command.settings import plain_value
from groksweep.trainables.errors import InputError
from groksweep.trainables.parts.fields import Typed, items_of
from groksweep.trainables.record.events import Event, parsed
from groksweep.trainables.record.questions import Question, as_question
from groksweep.trainables.record.redaction import fingerprint

_HEADING = "# Written by `groksweep sweep`, which leaves it alone once you have edited it: {}\n"
_USUAL_SEEDS = 5


def write_study(
    name: str,
    command: Sequence[str],
    factors: Sequence[str],
    events: Sequence[str],
    compare: str | None,
    metrics: str | None,
    options: Options,
) -> Path:
    StudyFolder(Path(options.dir), name)  # refuses a name that no folder can have
    if not (steps := options.steps or options.epochs):
        raise InputError("Give the horizon in the steps that the script logs, as in --steps 2000.")
    arms = _arms_as_code(factors, options.changes)
    watched = {_name_of(place, one): one for place, one in enumerate(map(parsed, events))}
    question = as_question(compare) if compare else None
    fields = {
        "name": repr(name),
        "command": repr(str(Program(command))),
        "metrics": metrics and _as_metrics(metrics),
        "arms": arms,
        "seeds": f"range({options.seeds or _USUAL_SEEDS})",
        "horizon": f"Steps({steps})",
        "events": watched and _events_as_code(watched),
        "compare": question and _question_as_code(question),
    }
    names = {
        "Steps",
        "Study",
        "grid" if factors else "Arm",
        *(type(one).__name__ for one in (*watched.values(), question) if one),
    }
    text = "import re\n\n" if "(?P<" in (metrics or "") else ""
    text += f"from groksweep import {', '.join(sorted(names))}\n\nSTUDY = Study(\n"
    text += "".join(f"    {field}={code},\n" for field, code in fields.items() if code) + ")\n"
    file = _free_file(name)
    try:
        file.write_text(_HEADING.format(fingerprint(text)) + text, "utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}.") from None
    tell(f"The study is in {file}. `groksweep run {shlex.quote(str(file))}` runs it too.")
    return file


def _arms_as_code(factors: Sequence[str], changes: Mapping[str, Any]) -> str:
    fixed = {key: plain_value(key, value) for key, value in changes.items()}
    levels = dict(map(_levels, factors))
    if len(levels | fixed) < len(factors) + len(fixed):
        raise InputError("--grid and --set name a setting twice. List its values in one --grid.")
    if not levels:
        return f"[Arm('alone', {_keywords(fixed)})]" if fixed else "[Arm('alone')]"
    # To `grid`, a bare list would be a factor's levels.
    fixed = {key: [one] if isinstance(one, list | tuple) else one for key, one in fixed.items()}
    return f"grid({_keywords(levels | fixed)})"


def _levels(factor: str) -> tuple[str, list[Any]]:
    name, _, values = (part.strip() for part in factor.partition("="))
    if not (name and (items := items_of(values))):
        raise InputError(f"--grid {factor} is not of the form KEY=A,B, as in --grid lr=0.001,0.01.")
    return name, [plain_value(name, item) if isinstance(item, Typed) else item for item in items]


def _keywords(values: dict[str, Any]) -> str:
    if all(re.fullmatch(r"[a-z]\w*", name, re.I) and not iskeyword(name) for name in values):
        return ", ".join(f"{name}={value!r}" for name, value in values.items())
    return f"**{values!r}"


def _name_of(place: int, event: Event) -> str:
    return re.sub(r"\W", "_", event.measure)[:40] + f"_{place + 1}" if place else "grok"


def _events_as_code(events: Mapping[str, Event]) -> str:
    items = []
    for name, event in events.items():
        held = f", held={event.held}" if event.held > 1 else ""
        items.append(
            f"{name!r}: {type(event).__name__}({event.measure!r}, {event.threshold}{held})"
        )
    return "{" + ", ".join(items) + "}"


def _question_as_code(question: Question) -> str:
    quoted = str(question).replace(f"({question.measure}", f"({question.measure!r}", 1)
    return re.sub(r"better=(\w+)", r"better='\1'", quoted)


def _as_metrics(metrics: str) -> str:
    if "(?P<" not in metrics:
        return repr(metrics)
    try:
        re.compile(metrics)
    except re.error as error:
        raise InputError(f"--metrics is no regular expression: {error}.") from None
    return f"re.compile({metrics!r})"


def _free_file(name: str) -> Path:
    """NAME.py may be the script itself, or hide a module from it."""
    is_a_module = name in sys.stdlib_module_names or PathFinder.find_spec(
        name, site.getsitepackages()
    )
    stems = [f"{name}_study"] if is_a_module else [name, f"{name}_study"]
    for file in (Path(f"{stem}.py") for stem in stems):
        if not file.exists():
            return file
        heading, _, text = file.read_text("utf-8", errors="replace").partition("\n")
        if f"{heading}\n" == _HEADING.format(fingerprint(text)):
            return file
        if "groksweep" in text:
            break
    raise InputError(
        f"{file} is yours, and would be lost. Use `groksweep run {shlex.quote(str(file))}`, "
        "delete the file, or choose another name."
    )
