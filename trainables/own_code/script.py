"""A fresh copy of a user's code, and the surroundings that it would have as a script."""

import importlib
import logging
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from importlib.machinery import PathFinder
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, Generic, TypeVar

from groksweep.trainables.own_code.user_code import STUDY_MODULE, is_users_file

_T = TypeVar("_T")


class Script(Generic[_T]):
    """`value` is a copy that shares no global, class or object with the one that was given."""

    def __init__(self, value: _T, parts: list[object]) -> None:
        self.value = value
        self._modules: dict[str, _Module] = {}
        self._imported: dict[str, ModuleType] = {}
        """The modules beside the user's file that the copy has imported while it ran."""
        if not parts:  # built-in parts train without cloudpickle
            return
        from groksweep.trainables.own_code.code_copy import fresh_copy_with_definitions

        self.value, definitions = fresh_copy_with_definitions(value, parts)
        functions = (one for one in definitions if isinstance(one, FunctionType))
        facts = {one.__globals__.get("__name__"): one.__globals__ for one in functions}
        for one in definitions:
            own = facts.get(one.__module__, {})
            name = _importable_name(one.__module__, own.get("__file__"))
            one.__module__ = own["__name__"] = name
            if name not in self._modules:
                self._modules[name] = _Module(name, own)
            if one.__qualname__.isidentifier():
                setattr(self._modules[name], one.__qualname__, one)
        files = (vars(module).get("__file__") for module in self._modules.values())
        self._argv = [next(filter(None, files), "")]

    @contextmanager
    def running(self) -> Iterator[None]:
        """In here, `pickle` finds the copy's classes, and `parse_args` finds no arguments."""
        for name, module in self._modules.items():
            module.real = module.real or sys.modules.get(name)
        argv, sys.argv = sys.argv, list(self._argv)
        try:
            with _in_sys_modules(self._modules | self._imported), self._keeping_its_imports():
                yield
        finally:
            sys.argv = argv

    @contextmanager
    def _keeping_its_imports(self) -> Iterator[None]:
        """Or else the next run in this process would find what this one has left in them."""
        known = len(sys.modules)
        try:
            yield
        finally:
            new = list(sys.modules)[known:] if len(sys.modules) > known else []  # mostly none
            for name in new:
                file = Path(getattr(sys.modules[name], "__dict__", {}).get("__file__") or "/")
                is_beside = self._argv[0] and file.is_relative_to(Path(self._argv[0]).parent)
                if is_beside and name not in self._modules and is_users_file(name, str(file)):
                    self._imported[name] = sys.modules.pop(name)


@contextmanager
def leaving_no_trace() -> Iterator[None]:
    """Undo what a script sets up for its whole process, so that the next run can do so too."""
    environment, handlers = dict(os.environ), set(_handlers())
    try:
        with redirect_stdout(sys.stdout), redirect_stderr(sys.stderr):
            yield
    finally:
        for logger, handler in set(_handlers()) - handlers:
            if logger is logging.root or isinstance(handler, logging.FileHandler):
                logger.removeHandler(handler)
                handler.close()
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)


class _Module(ModuleType):
    """It has what was copied. For anything else, the module is imported after all."""

    __slots__ = ("real",)

    def __init__(self, name: str, names: Mapping[str, Any]) -> None:
        super().__init__(name)
        vars(self).update({key: names[key] for key in ("__file__", "__path__") if key in names})
        self.real: ModuleType | None = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__all__":
            raise AttributeError(name)
        if self.real is None:
            with _in_sys_modules({self.__name__: None}), suppress(ModuleNotFoundError):
                self.real = importlib.import_module(self.__name__)
        if name == "__all__" and self.real and not hasattr(self.real, name):
            return [key for key in vars(self.real) if not key.startswith("_")]
        return getattr(self.real or ModuleType(self.__name__), name)


def _importable_name(name: str, file: str | None) -> str:
    """What a study's file pickles must load beside it, where it goes by its file's name."""
    if not (file and name.startswith(STUDY_MODULE)):
        return name
    stem = Path(file).stem
    if "." in stem or stem in (*sys.stdlib_module_names, "groksweep"):
        return name
    found = PathFinder.find_spec(stem)
    return name if found and found.origin and not is_users_file(stem, found.origin) else stem


@contextmanager
def _in_sys_modules(modules: Mapping[str, ModuleType | None]) -> Iterator[None]:
    before = {name: sys.modules.pop(name) for name in modules if name in sys.modules}
    sys.modules.update({name: module for name, module in modules.items() if module})
    try:
        yield
    finally:
        for name in modules:
            sys.modules.pop(name, None)
        sys.modules.update(before)


def _handlers() -> Iterator[tuple[logging.Logger, logging.Handler]]:
    for logger in (logging.root, *list(logging.root.manager.loggerDict.values())):
        if isinstance(logger, logging.Logger):
            yield from ((logger, handler) for handler in logger.handlers)
