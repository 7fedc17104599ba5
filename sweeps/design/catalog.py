"""Find a study by its built-in name, or load it from a Python file."""

import importlib
import sys
from pathlib import Path
from types import ModuleType

from groksweep.sweeps.design.neighbours import neighbours_of
from groksweep.sweeps.design.study import Study
from groksweep.trainables.custom.redaction import fingerprint
from groksweep.trainables.custom.user_code import described
from groksweep.trainables.custom.watchdog import exits_as_errors
from groksweep.trainables.errors import InputError, unknown

BUILT_IN = (
    "comparison",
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


def find_study(name_or_path: str) -> Study:
    if name_or_path in BUILT_IN:
        study: Study = importlib.import_module(f"groksweep.sweeps.{name_or_path}").STUDY
        return study
    path = Path(name_or_path).expanduser()
    if path.suffix != ".py":
        raise InputError(f"{unknown('study', name_or_path, BUILT_IN)} Or give a .py file's path.")
    return _load(path)


def _load(path: Path) -> Study:
    try:
        source = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the study file {path}: {error.strerror}.") from None
    file = path.resolve()
    module = ModuleType(f"groksweep_study_{fingerprint(str(file))}")
    module.__file__, sys.modules[module.__name__] = str(file), module
    try:
        with neighbours_of(file), exits_as_errors():
            # Not imported: a cached .pyc could hide an edit made within the same second.
            exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    except SyntaxError as error:  # it comes before any line has run
        place = f"{Path(error.filename or file).name}, line {error.lineno or 1}"
        raise InputError(f"{place}: {error.msg}.") from None
    except Exception as error:
        raise InputError(described(error)) from None

    studies = [value for value in vars(module).values() if isinstance(value, Study)]
    study = vars(module).get("STUDY", studies[0] if len(studies) == 1 else None)
    if not isinstance(study, Study):
        raise InputError(f"{path} does not say which study to run. Add STUDY = Study(...).")
    return study
