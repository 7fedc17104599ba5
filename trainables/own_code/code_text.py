"""Write down what a user's part computes with, to name what has changed.

This sees edits that act late in a run. What it cannot see is left to a replay.
"""

import hashlib
import inspect
import os
import sys
from argparse import Namespace
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import MISSING, fields, is_dataclass
from datetime import date
from enum import Enum
from functools import cached_property, partial
from io import IOBase
from logging import Logger
from pathlib import Path, PurePath
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, get_origin
from uuid import UUID

import torch

from groksweep.trainables.own_code.folder_listing import entries_of
from groksweep.trainables.own_code.source_files import (
    lambda_source,
    literals_in,
    source_of,
    statements_about,
    written_members,
)
from groksweep.trainables.own_code.user_code import Ownership, is_users_module
from groksweep.trainables.parts.part import Part
from groksweep.trainables.record.redaction import fingerprint, masked

_WRITTEN_DUNDERS = ("__post_init__", "__call__")
_OF_THE_MOMENT = (Logger, IOBase, date, UUID, torch.device)
"""They differ between two starts of the same code, or between two machines."""
_LIBRARY_DEPTH = 3
_EMPTY_INIT = "__init__ = <compiled 3826c05b0dee98a2>"
"""Stands for that of a dataclass without fields, as in the fingerprints that Python 3.11 stored."""


class CodeText:
    """A class's methods, with the functions, classes and values of the user's that they use.

    Values that do not stand in the user's source, as a key from the environment does not, appear
    only as digests.

    Attributes:
        text: that code without comments, docstrings or formatting; empty for a built-in class.
        unmasked: the same with every value, for its fingerprint alone.
        details: by name, what `text` leaves out: decorators, a library's objects, types, and which
            name leads to which function. A new version of a library may bring or drop some, so
            only those are compared that both sides have.
        notes: like the details, but no part of a fingerprint, so that stored ones stay valid.
    """

    def __init__(self, part: Any) -> None:
        """`part` is a function, a class, or an instance: a `Part`'s values are its settings."""
        cls = part if hasattr(part, "__name__") else type(part)
        self.name: str = cls.__name__
        self._ownership = Ownership([cls])
        subject = cls if isinstance(part, Part) else part
        self._pieces: set[str] = set()
        self._empty_inits: set[str] = set()
        self._details: defaultdict[str, set[str]] = defaultdict(set)
        self._files: set[str] = set()
        self._notes: defaultdict[str, set[str]] = defaultdict(set)
        self._orders: list[tuple[str, list[str]]] = []
        self._paths: list[tuple[str, Path]] = []
        self._seen: dict[int, object] = {}
        self._depth = 0
        self._is_at_details = False
        self._for_details: deque[tuple[str, object, set[str]]] = deque()
        self._visit(cls.__name__, subject, set())
        self._is_at_details = True
        while self._for_details:
            self._visit(*self._for_details.popleft())

        literals = {literal for file in self._files for literal in literals_in(file)}
        for name, keys in self._orders:
            if literals.issuperset(keys):  # or else it may be a set's, which each process has anew
                self._notes[f"the order of {name}"].add(" ".join(keys))
        for name, path in self._paths:
            self._note_folder(name, path)
        hide = partial(masked, is_shown=literals.__contains__)
        examples = getattr(part, "examples_sha256", None) if self._pieces else None
        last = [f"examples = <{examples[:16]}>"] if examples else []
        self.unmasked = "\n".join(sorted(self._pieces | self._empty_inits) + last)
        self.text = hide("\n".join(sorted(self._pieces) + last))
        self.details, self.notes = (
            {hide(name): hide("\n".join(sorted(found[name]))) for name in sorted(found)}
            for found in (self._details, self._notes)
        )

    def _visit(self, name: str, value: Any, attributes: set[str]) -> None:
        """Record `value`, which the code calls `name`. Of a module, only `attributes` count."""
        match value:
            case bool() | int() | float() | complex() | str() | bytes() | range() | None:
                self._note(name, repr(value))
            case tuple() | list() | dict():
                if not value or self._is_at_details:
                    self._details[name].add(f"{len(value)} items")
                if self._is_new(value):
                    if isinstance(value, dict) and len(value) > 1:
                        self._orders.append((name, list(map(repr, value))))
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
                self._later(f"{name}.setter", value.fset or (), attributes)
            case cached_property():
                self._visit(name, value.func, attributes)
            case partial():
                self._visit(name, (value.func, value.args, value.keywords), attributes)
            case ModuleType():
                self._visit_module(name, value, attributes)
            case type() if self._follows(value):
                if name != value.__name__:
                    self._details[name].add(value.__name__)
                if self._is_new(value):
                    self._visit_class(value)
            case _ if hasattr(value, "__wrapped__") and not self._is_own_wrapper(value):
                self._visit(name, value.__wrapped__, attributes)  # also static and class methods
                if not self._is_at_details:
                    self._later(name, value, attributes)
            case FunctionType() if self._follows(value):
                if name.rpartition(".")[2] != value.__name__:
                    self._details[name].add(f"<{fingerprint(source_of(value))}>")
                if own := lambda_source(value.__code__):
                    self._notes[f"the lambda {name}"].add(f"<{fingerprint(own)}>")
                for variable, held in _held_by(value).items():  # two may share their source
                    if isinstance(held, int | float | str):
                        self._notes[f"{variable} of {name}"].add(repr(held))
                if self._is_new(value):
                    self._visit_function(value)
            case type() | FunctionType() | BuiltinFunctionType():
                # A library's. Its name alone, since its module may change with a release.
                if name != value.__name__:
                    self._note(name, value.__name__)
                if not self._is_at_details:
                    self._later(name, value, attributes)
                elif isinstance(value, FunctionType):  # a decorator's, without functools.wraps
                    for held in inspect.getclosurevars(value).nonlocals.values():
                        if isinstance(held, FunctionType) and self._follows(held):
                            self._visit(name, held, attributes)
            case _ if get_origin(value) is not None:
                pass  # a type hint, such as Optional[int], which each Python writes its own way
            case _ if hasattr(value, "tolist"):  # an array or a tensor
                self._note(name, f"<array {fingerprint(repr(value.tolist()))}>")
                self._details[f"{name}.dtype"].add(str(getattr(value, "dtype", "")))
            case _ if self._follows(type(value)):
                if self._is_new(value):
                    self._visit(name, (type(value), getattr(value, "__dict__", {})), attributes)
                    for slot in getattr(value, "__slots__", ()):
                        self._later(f"{name}.{slot}", getattr(value, slot, None), attributes)
                    self._later(f"{name}.wrapped", getattr(value, "__wrapped__", ()), attributes)
            case _ if not self._is_at_details:
                self._later(name, value, attributes)
            case _ if not isinstance(value, _OF_THE_MOMENT) and self._is_new(value):
                self._visit_library_object(name, value, attributes)

    def _visit_module(self, name: str, module: ModuleType, attributes: set[str]) -> None:
        names = vars(module)
        if not self._follows(module):
            if not self._ownership.has_module(module):
                self._notes[f"the module {name}"].add(module.__name__.partition(".")[0])
            elif not self._is_at_details:
                self._later(name, module, attributes)
            return
        self._files.add(names.get("__file__") or "")
        for used in sorted(attributes & names.keys()):
            self._visit_global(f"{name}.{used}", used, names, attributes - {used})
        if "getattr" in attributes and self._is_new(module):
            for other in sorted(key for key in names if not key.startswith("_")):
                self._later(f"{name}.{other}", names[other], set())

    def _visit_class(self, cls: type) -> None:
        defaults = {field.name: field for field in fields(cls)} if is_dataclass(cls) else {}
        for base in cls.__bases__:
            self._visit(base.__name__, base, set())
        special, members = [], written_members(cls)
        if "__init__" in vars(cls).keys() - members.keys() and not defaults:
            self._empty_inits.add(f"{cls.__qualname__}.{_EMPTY_INIT}")
        for name, value in members.items():
            is_written = name in _WRITTEN_DUNDERS or (name == "__init__" and not defaults)
            if name not in defaults and (is_written or not name.startswith("__")):
                self._visit(f"{cls.__name__}.{name}", value, set())
            elif inspect.isfunction(value) and _is_in_a_file(inspect.unwrap(value)):
                special.append(name)
                self._later(f"{cls.__name__}.{name}", value, set())
        if self._is_at_details or special:
            self._details[f"class {cls.__name__}"].add(" ".join(sorted(_own_members(cls))))
        if not issubclass(cls, Part):  # a part's defaults are settings, and compared as such
            for name, field in defaults.items():
                default = field.default_factory if field.default is MISSING else field.default
                self._later(f"{cls.__name__}.{name}", () if default is MISSING else default, set())

    def _visit_function(self, function: FunctionType) -> None:
        code = function.__code__
        self._files.add(code.co_filename)
        if self._is_at_details:
            self._details[f"def {code.co_qualname}"].add(source_of(function))
        else:
            self._pieces.add(source_of(function))
        names = set(_names(code))
        local = _held_by(function)
        for name in sorted(local.keys() | (names & function.__globals__.keys())):
            if name.startswith("__"):
                continue
            if name in local:
                self._visit(name, local[name], names)
            else:
                self._visit_global(name, name, function.__globals__, names)
        for name, value in vars(function).items():
            if not name.startswith("__"):
                self._later(f"{function.__name__}.{name}", value, names)

    def _visit_global(self, name: str, key: str, names: dict[str, Any], used: set[str]) -> None:
        """A library's object may hide its arguments, as a generator hides its seed."""
        self._visit(name, value := names[key], used)
        is_routine = inspect.isroutine(value) and not isinstance(value, partial)  # as before 3.14
        is_code = is_routine or isinstance(value, ModuleType | type)
        is_plain = isinstance(value, int | float | str | tuple | list | dict | None)
        if is_code or is_plain or hasattr(value, "tolist") or isinstance(value, _OF_THE_MOMENT):
            return
        for statement, numbers in statements_about(key, names):
            self._details[f"the lines that make {name}"].add(f" {statement}")
            for number_name, number in numbers.items():
                self._later(number_name, number, set())

    def _visit_library_object(self, name: str, value: Any, attributes: set[str]) -> None:
        cls = type(value)
        public = {k: v for k, v in getattr(value, "__dict__", {}).items() if not k.startswith("_")}
        if isinstance(value, MethodType):
            self._visit(name, (value.__func__, value.__self__), attributes)
        elif isinstance(value, deque):
            self._visit(name, [value.maxlen, *value], attributes)
        elif isinstance(value, PurePath):
            self._note(name, repr(value.name if value.suffix else ""))
            self._paths.append((name, Path(value)))
        elif hasattr(value, "to_csv"):
            self._note(name, f"<table {fingerprint(value.to_csv())}>")
        elif not public:
            text = repr(value)
            self._note(name, cls.__name__ if " at 0x" in text else text)
        elif self._depth < _LIBRARY_DEPTH:
            self._note(name, cls.__name__)
            is_layer = isinstance(value, torch.nn.Module)
            if is_layer:
                public |= value._modules | value._buffers
                public |= {
                    key: () if p is None else p.shape for key, p in value._parameters.items()
                }
                for key, weight in value.named_parameters(recurse=False):
                    self._notes[f"the weights {name}.{key}"].add(f"<{_digest_of(weight)}>")
            self._depth += not is_layer
            for key, item in public.items():
                self._visit(f"{name}.{key}", item, set())
            self._depth -= not is_layer

    def _note_folder(self, name: str, path: Path) -> None:
        """As far as it stays when the study moves. One that is empty or absent is for output."""
        if not (os.path.isfile(path) or any(entries_of(path))):  # noqa: PTH113
            return
        folder = path.parent if path.is_file() else path
        homes = sorted(Path(file).absolute().parent for file in self._files if file)
        if not folder.is_absolute():
            self._notes[f"the folder of {name}"].add(repr(folder.as_posix()))
        elif home := next(filter(folder.is_relative_to, homes), None):
            self._notes[f"the folder of {name}"].add(repr(folder.relative_to(home).as_posix()))
        elif not any(home.is_relative_to(folder) for home in homes):
            self._notes[f"the last folder of {name}"].add(repr(folder.name))

    def _note(self, name: str, value: str) -> None:
        if self._is_at_details:
            self._details[name].add(value)
        else:
            self._pieces.add(f"{name} = {value}")

    def _later(self, name: str, value: object, attributes: set[str]) -> None:
        if not (isinstance(value, tuple) and not value):
            self._for_details.append((name, value, attributes))

    def _follows(self, value: Any) -> bool:
        """For `text`, only what a module with a file of the user's holds."""
        own = self._ownership
        if self._is_at_details:
            if isinstance(value, ModuleType):
                return own.has_module(value)
            return own.has_class(value) if isinstance(value, type) else own.has_function(value)
        name = value.__name__ if isinstance(value, ModuleType) else value.__module__
        module = sys.modules.get(name)
        has_file = name == "__main__" or bool(getattr(module, "__file__", None))
        return name in own.roots or bool(module and has_file and is_users_module(module))

    def _is_own_wrapper(self, value: Any) -> bool:
        return self._is_at_details and self._follows(
            value if isinstance(value, FunctionType) else type(value)
        )

    def _is_new(self, value: object) -> bool:
        is_new = id(value) not in self._seen
        self._seen[id(value)] = value  # held, so that its id is not used again
        return is_new


def _held_by(function: FunctionType) -> dict[str, object]:
    """Its closure's variables, and its defaults."""
    held = dict(inspect.getclosurevars(function).nonlocals)
    for parameter in inspect.signature(function, follow_wrapped=False).parameters.values():
        if parameter.default is not parameter.empty:
            held[f"{function.__name__}({parameter.name})"] = parameter.default
    return held


def _digest_of(weight: torch.Tensor) -> str:
    if weight.is_meta or weight.is_sparse:
        return ""
    data = weight.detach().cpu().flatten().contiguous().view(torch.uint8).numpy()
    return hashlib.sha256(data.data).hexdigest()[:16]


def _own_members(cls: type) -> Iterator[str]:
    for name, value in written_members(cls).items():
        if inspect.isfunction(value) and _is_in_a_file(inspect.unwrap(value)):
            yield name


def _is_in_a_file(function: Any) -> bool:
    """Not so a named tuple's `__new__`."""
    code = getattr(function, "__code__", None)
    return code is not None and code.co_filename != "<string>"


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
