"""Find a study by its built-in name, or load it from a Python file."""

import ast
import importlib
import shlex
import sys
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType

from groksweep.sweeps.design.neighbours import neighbours_of
from groksweep.sweeps.design.study import Study
from groksweep.trainables.errors import InputError, unknown
from groksweep.trainables.own_code.own_files import OwnFiles
from groksweep.trainables.own_code.user_code import described
from groksweep.trainables.own_code.watchdog import exits_as_errors
from groksweep.trainables.record.redaction import fingerprint

BUILT_IN = (
    "demo",
    "comparison",
    "readings",
    "mediation",
    "lambda_ablation",
    "layer_ablation",
    "intervention",
    "language_model",
    "coherence",
    "coherence_activations",
    "coherence_operations",
    "coherence_depth",
    "coherence_overfit",
    "parity",
    "orthograd",
    "teacher_student",
    "grokfast",
)
_HOW_TO_SWEEP = """Define STUDY = Study(...) in it. Or sweep it as it is, as in:

    groksweep sweep mine --grid lr=0.001,0.01 --steps 2000 --event 'val_acc>=0.99' -- python {}"""

_looked_for: ContextVar[str | None] = ContextVar("looked_for", default=None)
"""The name of the study that `study_in` wants, for as long as its file runs."""


def find_study(name_or_path: str) -> Study:
    if name_or_path in BUILT_IN:
        study: Study = importlib.import_module(f"groksweep.sweeps.{name_or_path}").STUDY
        return study
    path = Path(name_or_path).expanduser()
    if path.suffix != ".py":
        raise InputError(f"{unknown('study', name_or_path, BUILT_IN)} Or give a .py file's path.")
    return _load(path)


def study_in(path: Path, name: str) -> Study:
    """The file's study of this name. A file that would run it is left at that line."""
    before = _looked_for.set(name)
    try:
        return _load(path, name)
    except _Reached as reached:
        return reached.study
    finally:
        _looked_for.reset(before)


def stop_if_looked_for(study: Study) -> None:
    """Call it before a study trains, which its file may ask for at the top level."""
    if study.name == _looked_for.get():
        raise _Reached(study)


class _Reached(BaseException):
    def __init__(self, study: Study) -> None:
        self.study = study


def _load(path: Path, name: str | None = None) -> Study:
    try:
        source = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the study file {path}: {error.strerror}.") from None
    file = path.resolve()
    module = ModuleType(f"groksweep_study_{fingerprint(str(file))}")
    module.__file__, sys.modules[module.__name__] = str(file), module
    inputs = OwnFiles([file.parent], is_lazy=True)
    try:
        with neighbours_of(file), exits_as_errors(), inputs.noting():
            # Not imported: a cached .pyc could hide an edit made within the same second.
            if _may_hold_a_study(tree := ast.parse(source, file)):
                exec(compile(tree, file, "exec", dont_inherit=True), vars(module))
    except SyntaxError as error:  # it comes before any line has run
        place = f"{Path(error.filename or file).name}, line {error.lineno or 1}"
        raise InputError(f"{place}: {error.msg}.") from None
    except Exception as error:
        raise InputError(described(error)) from None

    studies = [value for value in vars(module).values() if isinstance(value, Study)]
    study = vars(module).get("STUDY", studies[0] if len(studies) == 1 else None)
    if getattr(study, "name", None) != name:
        study = next((one for one in studies if one.name == name), study)
    if not isinstance(study, Study):
        way_out = _HOW_TO_SWEEP.format(shlex.quote(str(path)))
        raise InputError(f"{path} does not say which study to run. {way_out}")
    object.__setattr__(study, "_file", file)  # it may have been made in a neighbour
    object.__setattr__(study, "_inputs", lambda: inputs.digests_now(inputs.read))
    return study


def _may_hold_a_study(tree: ast.Module) -> bool:
    """A plain script is not run: it would train, or read groksweep's options as its own."""
    fields = ("id", "attr", "name", "asname", "module")
    names = (str(getattr(node, field, "")) for node in ast.walk(tree) for field in fields)
    return any(name == "*" or "study" in name.lower() or "groksweep" in name for name in names)
