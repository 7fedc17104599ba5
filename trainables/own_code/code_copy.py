"""Serialize values with the user's code in them: for workers, and for a fresh copy of that code."""

import ast
import functools
import importlib
import io
import itertools
import marshal
import pickle
import sys
from collections.abc import Iterable
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

import cloudpickle

from groksweep.trainables.errors import InputError
from groksweep.trainables.numerics.random_streams import GLOBAL_GENERATORS
from groksweep.trainables.own_code import working_folder
from groksweep.trainables.own_code.user_code import Ownership, installed_in

_T = TypeVar("_T")
_CACHED_FUNCTION = type(functools.cache(len))
_GLOBAL_PLACES = {id(one): place for place, one in enumerate(GLOBAL_GENERATORS)}
_MODULE_FACTS = ("__name__", "__file__", "__path__", "__package__")


def pickled(value: object, parts: Iterable[object], what: str) -> bytes:
    """`parts` are the user's. Every `pickle.loads` gives classes, functions and globals anew."""
    buffer = io.BytesIO()
    pickler = _Pickler(buffer, Ownership(parts))
    try:
        pickler.dump(_Call(_last, _Call(_add_paths, *_users_paths()), value))
        pickler.dump(pickler.definitions)
    except Exception as error:
        raise InputError(
            f"{what} cannot be sent to the workers: {error}. "
            "Create such objects inside the method that uses them, and not at the top of the file."
        ) from None
    finally:
        for module in pickler.registered:
            cloudpickle.unregister_pickle_by_value(module)
    return buffer.getvalue()


def fresh_copy(value: _T, parts: list[object]) -> _T:
    """Whatever the copy's code changes, the original's does not see."""
    return fresh_copy_with_definitions(value, parts)[0]


def fresh_copy_with_definitions(value: _T, parts: list[object]) -> tuple[_T, list[Any]]:
    """Also return the copies of the user's classes and functions."""
    names = ", ".join(getattr(part, "__name__", type(part).__name__) for part in parts)
    unpickler = pickle.Unpickler(io.BytesIO(pickled(value, parts, f"The code of {names}")))
    return unpickler.load(), unpickler.load()


class _Call:
    """Is loaded as the result of a call."""

    def __init__(self, function: Any, *arguments: object) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, ownership: Ownership) -> None:
        super().__init__(file)
        self.registered: list[ModuleType] = []
        self.definitions: list[Any] = []
        self._ownership = ownership
        self._modules: dict[int, _Call] = {}

    def reducer_override(self, value: Any) -> Any:
        if id(value) in _GLOBAL_PLACES:  # a copy would never be seeded
            return _global_generator, (_GLOBAL_PLACES[id(value)],)
        if isinstance(value, CodeType):  # cloudpickle drops the file's name, which tracebacks need
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, functools.cached_property):  # before Python 3.12, it holds a lock
            return functools.cached_property, (value.func,), {"attrname": value.attrname}
        if sys.version_info >= (3, 14) and type(value) is itertools.count:  # it no longer pickles
            return itertools.count, ast.literal_eval(repr(value).removeprefix("count")[:-1] + ",)")
        if isinstance(value, _CACHED_FUNCTION) and self._is_own(value.__wrapped__):
            return _cached, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, ModuleType) and self._ownership.has_module(value):
            names = {k: v for k, v in vars(value).items() if not k.startswith("__")}
            return _last, (self._module_of(vars(value)),), names
        if isinstance(value, ModuleType) and sys.modules.get(value.__name__) is value:
            return importlib.import_module, (value.__name__,)  # cloudpickle misses subclasses
        if isinstance(value, FunctionType | type):
            self._send_by_value(sys.modules.get(value.__module__))
        if isinstance(value, FunctionType) and self._is_own(value):
            # cloudpickle would give a module and its functions separate globals.
            module = self._module_of(value.__globals__)
            self.globals_ref.setdefault(id(value.__globals__), _Call(vars, module))
        reduced = super().reducer_override(value)
        if isinstance(value, FunctionType | type) and isinstance(reduced, tuple):
            home = sys.modules.get(value.__module__)
            if value.__module__ and (home is None or self._ownership.has_module(home)):
                self.definitions.append(value)
        if isinstance(value, type) and isinstance(reduced, tuple) and len(reduced[1]) > 5:
            # Without its tracking id, a class is not merged with a copy that the process has.
            return reduced[0], (*reduced[1][:-2], None, reduced[1][-1]), *reduced[2:]
        return reduced

    def _is_own(self, function: Any) -> bool:
        return isinstance(function, FunctionType) and self._ownership.has_function(function)

    def _module_of(self, names: dict[str, Any]) -> _Call:
        facts = {name: names[name] for name in _MODULE_FACTS if name in names}
        if "__path__" in facts:  # that of a namespace package is no list
            facts["__path__"] = list(facts["__path__"])
        return self._modules.setdefault(id(names), _Call(_new_module, facts))

    def _send_by_value(self, module: ModuleType | None) -> None:
        is_own = module is not None and self._ownership.has_module(module)
        if module and is_own and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            self.registered.append(module)


def _new_module(facts: dict[str, Any]) -> ModuleType:
    module = ModuleType(facts.get("__name__", ""))
    vars(module).update(facts)
    return module


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _global_generator(place: int) -> object:
    return GLOBAL_GENERATORS[place]


def _last(*values: object) -> object:
    return values[-1]


def _users_paths() -> tuple[list[str], list[str]]:
    """Those of `sys.path` that a worker should search before its libraries, and after them.

    Before them come only folders that pip has filled. A user's `tokenizers.py` would hide one.
    """
    first: list[str] = []
    last: list[str] = []
    is_past_the_libraries = False
    for entry in sys.path:
        path = Path(entry).absolute()
        is_past_the_libraries |= path.name == "site-packages"
        if not any(map(path.is_relative_to, (sys.prefix, sys.base_prefix))):
            is_first = installed_in(Path(entry)) and not is_past_the_libraries
            (first if is_first else last).append(str(path))
    return first, last


def _add_paths(first: list[str], last: list[str]) -> None:
    """On a node that lacks one of them, the working folder may have it."""
    folder, known = working_folder.current(), {str(Path(one).absolute()) for one in sys.path}

    def missing(paths: list[str]) -> list[str]:
        places = (
            str(folder.mirror.place_of(Path(one))) if folder and not Path(one).exists() else one
            for one in paths
            if one not in known
        )
        return [place for place in places if place not in known]

    sys.path[:] = [*missing(first), *sys.path, *missing(last)]
