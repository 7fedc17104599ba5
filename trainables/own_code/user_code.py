"""Tell a user's code from ours and from libraries, and find its lines in a traceback."""

import inspect
import re
import site
import sys
import sysconfig
import traceback
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from types import FrameType, FunctionType, ModuleType

from groksweep.trainables.credentials import without_secrets
from groksweep.trainables.errors import InputError
from groksweep.trainables.parts.part import is_built_in

STUDY_MODULE = "groksweep_study_"
"""Begins the name of the module that a study's file is run as."""
_LENDERS = ("torch", "functools")
"""A loss may be one of theirs, or a `partial`."""


class Ownership:
    """The user's code is all that is not installed, and the modules that define their `parts`."""

    def __init__(self, parts: Iterable[object]) -> None:
        modules = {part.__module__ for part in parts if not is_built_in(part)}
        self.roots = {name for name in modules if name.partition(".")[0] not in _LENDERS}

    def has_module(self, module: ModuleType) -> bool:
        return module.__name__ in self.roots or is_users_module(module)

    def has_function(self, function: FunctionType) -> bool:
        # Not by `__module__`, which a library's decorator copies from what it wraps.
        name = function.__globals__.get("__name__", "")
        file = function.__globals__.get("__file__") or function.__code__.co_filename
        return name in (*self.roots, "__main__") or is_users_file(name, file)

    def has_class(self, cls: type) -> bool:
        module = sys.modules.get(cls.__module__)
        methods = (value for value in vars(cls).values() if inspect.isfunction(value))
        return bool(module and self.has_module(module)) or any(map(self.has_function, methods))


def is_users_module(module: ModuleType) -> bool:
    names = vars(module)
    file = names.get("__file__") or next(iter(names.get("__path__", ())), None)
    if not isinstance(file, str):
        return module.__name__ == "__main__"
    return module.__name__ == "__main__" or is_users_file(module.__name__, file)


@cache
def is_users_file(module_name: str, file: str) -> bool:
    if file == "<string>" or file.startswith("<frozen"):  # generated, as a dataclass's methods are
        return False
    if module_name.partition(".")[0] == "groksweep":
        return False
    path = Path(file)
    libraries = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    is_installed = "site-packages" in path.parts or path.suffix == ".so"
    if is_installed or any(map(path.is_relative_to, libraries)):
        return False
    return not any(child.name in installed_in(child.parent) for child in (path, *path.parents))


@cache
def installed_in(folder: Path) -> frozenset[str]:
    """What pip has put there, as with `--target`. An editable install's source has no RECORD."""
    records = folder.glob("*.dist-info/RECORD") if str(folder) in sys.path else ()
    lines = (line for record in records for line in record.read_text("utf-8").splitlines())
    return frozenset(re.split("[/,]", line)[0] for line in lines)


def users_lines(frames: Iterable[tuple[FrameType, int]]) -> list[str]:
    return [
        f"{Path(frame.f_code.co_filename).name}, line {line}"
        for frame, line in frames
        if is_users_file(frame.f_globals.get("__name__", ""), frame.f_code.co_filename)
    ]


def users_place(error: BaseException) -> str | None:
    """Find the last line of the user's own code that the error passed through."""
    places = users_lines(traceback.walk_tb(error.__traceback__))
    return places[-1] if places else getattr(error, "due_to", None)


def described(error: Exception) -> str:
    """Say what went wrong in one line, and where in the user's code."""
    cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    names_a_line = isinstance(error, InputError) and re.search(r"\S, line \d+: ", cause)
    place = None if names_a_line else users_place(error)
    return without_secrets(f"{place}: {cause}" if place else cause)
