"""Find the code that a user's own class consists of, to notice when it changes and to ship it."""

import ast
import hashlib
import inspect
import site
import sys
import sysconfig
import textwrap
import traceback
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cached_property, partial
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from trainables.definition import is_built_in
from trainables.errors import InputError

_ROOT = Path(__file__).parents[1]
_OUR_PACKAGES = ("sweeps", "cluster", "trainables", "analysis")
_WRITTEN_DUNDERS = ("__post_init__", "__call__")


class UserCode:
    """A class's methods, with the functions, classes and constants of the user's that they use.

    Attributes:
        text: that code without comments, docstrings or formatting; empty for a built-in class.
        modules: the user's modules that hold it.
    """

    def __init__(self, part: Any) -> None:
        """`part` is a function, a class, or an instance of one."""
        cls = part if hasattr(part, "__name__") else type(part)
        self.modules: set[ModuleType] = set()
        self._root = None if is_built_in(cls) else cls.__module__
        self._pieces: set[str] = set()
        self._seen: dict[int, object] = {}
        self._visit(cls.__name__, cls, set())
        self.text = "\n".join(sorted(self._pieces))

    def _visit(self, name: str, value: object, attributes: set[str]) -> None:
        """Record `value`, which the code calls `name`. Of a module, only `attributes` count."""
        match value:
            case bool() | int() | float() | complex() | str() | bytes() | range() | None:
                self._pieces.add(f"{name} = {value!r}")
            case tuple() | list() | dict() if self._is_new(value):
                for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                    self._visit(f"{name}[{key!r}]", item, attributes)
            case set() | frozenset():
                self._visit(name, sorted(value, key=repr), attributes)
            case Enum():
                self._visit(name, (value.name, value.value), attributes)
            case SimpleNamespace() | Namespace() if self._is_new(value):
                self._visit(name, vars(value), attributes)
            case property():
                self._visit(name, value.fget, attributes)
            case cached_property():
                self._visit(name, value.func, attributes)
            case partial():
                self._visit(name, (value.func, value.args, value.keywords), attributes)
            case ModuleType():
                if value.__name__ in _OUR_PACKAGES:  # a user's file of that name runs on first use
                    getattr(value, "__all__", None)
                if self._follows(value.__name__):
                    for used in sorted(attributes & vars(value).keys()):
                        self._visit(f"{name}.{used}", vars(value)[used], attributes - {used})
            case type() if self._follows(value.__module__):
                if self._is_new(value):
                    self._visit_class(value)
            case _ if hasattr(value, "__wrapped__"):  # decorated, static and class methods
                self._visit(name, value.__wrapped__, attributes)
            case FunctionType() if self._follows(value.__module__):
                if self._is_new(value):
                    self._visit_function(value)
            case type() | FunctionType() | BuiltinFunctionType():
                # A library's. Its name alone, since its module may change with a release.
                if name != value.__name__:
                    self._pieces.add(f"{name} = {value.__name__}")
            case _ if hasattr(value, "tolist"):  # an array or a tensor
                self._pieces.add(f"{name} = <array {fingerprint(repr(value.tolist()))}>")
            case _ if self._follows(type(value).__module__) and self._is_new(value):
                self._visit(name, (type(value), getattr(value, "__dict__", {})), attributes)

    def _visit_class(self, cls: type) -> None:
        # A field's default is a setting, and is compared as one.
        settings = {field.name for field in fields(cls)} if is_dataclass(cls) else set()
        for base in cls.__bases__:
            self._visit(base.__name__, base, set())
        for name, value in vars(cls).items():
            is_written = name in _WRITTEN_DUNDERS or (name == "__init__" and not settings)
            if name not in settings and (is_written or not name.startswith("__")):
                self._visit(f"{cls.__name__}.{name}", value, set())

    def _visit_function(self, function: FunctionType) -> None:
        self._pieces.add(_source(function))
        names = set(_names(function.__code__))
        used = {name: function.__globals__[name] for name in names & function.__globals__.keys()}
        used |= inspect.getclosurevars(function).nonlocals
        for parameter in inspect.signature(function).parameters.values():
            if parameter.default is not parameter.empty:
                used[f"{function.__name__}({parameter.name})"] = parameter.default
        for name in sorted(used):
            if not name.startswith("__"):
                self._visit(name, used[name], names)

    def _follows(self, module_name: str) -> bool:
        """Follow the class's own module, and every other that is not an installed library."""
        module = sys.modules.get(module_name)
        if module is not None and _is_users(module):
            self.modules.add(module)
            return True
        return module_name == self._root

    def _is_new(self, value: object) -> bool:
        is_new = id(value) not in self._seen
        self._seen[id(value)] = value  # held, so that its id is not used again
        return is_new


def code_of(part: Any) -> str:
    """All that a part of the user's computes with: its code, and for a task its examples."""
    examples = getattr(part, "examples_sha256", None)
    return UserCode(part).text + (f"\nexamples = <{examples[:16]}>" if examples else "")


def fingerprint(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def users_place(error: BaseException) -> str | None:
    """Find the last line of the user's own code that the error passed through."""
    places = [
        f"{Path(frame.f_code.co_filename).name}, line {line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if _is_users_file(frame.f_globals.get("__name__", ""), frame.f_code.co_filename)
    ]
    return places[-1] if places else getattr(error, "due_to", None)


def described(error: Exception) -> str:
    """Say what went wrong in one line, and where in the user's code."""
    cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    return f"{place}: {cause}" if (place := users_place(error)) else cause


def _is_users(module: ModuleType) -> bool:
    if module.__name__ == "__main__":
        return True
    file = getattr(module, "__file__", None)
    return isinstance(file, str) and _is_users_file(module.__name__, file)


def _is_users_file(module_name: str, file: str) -> bool:
    if file == "<string>" or file.startswith("<frozen"):  # generated, as a dataclass's methods are
        return False
    package = module_name.partition(".")[0]
    if package == "groksweep" or (
        package in _OUR_PACKAGES and Path(file).is_relative_to(_ROOT / package)
    ):
        return False
    libraries = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    return not any(Path(file).is_relative_to(library) for library in libraries)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _source(function: FunctionType) -> str:
    try:
        source = textwrap.dedent(inspect.getsource(function))
    except OSError:  # typed at a prompt
        code = function.__code__
        constants = [c for c in code.co_consts if not isinstance(c, CodeType)]
        compiled = repr((code.co_code, code.co_names, constants))
        return f"{function.__qualname__} = <compiled {fingerprint(compiled)}>"
    try:
        tree = ast.parse(source)
    except SyntaxError:  # a lambda in the middle of a longer expression
        return source.strip()
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.Pass()]
    return ast.unparse(tree)
