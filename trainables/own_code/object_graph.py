"""Describe every object that a user's code can reach, so that two moments can be compared."""

import functools
import gc
import hashlib
import inspect
import io
import json
import logging
import pickle
import random
import threading
import types
import weakref
from argparse import Namespace
from collections import Counter, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from groksweep.trainables.numerics.random_streams import GLOBAL_GENERATORS
from groksweep.trainables.own_code.source_files import written_members
from groksweep.trainables.own_code.user_code import Ownership

MAX_OBJECTS = 200_000

Reference = Any
"""None, a bool, a number or text as it is, and any other object as `[its name]`."""

GENERATORS: dict[type, tuple[Callable[[Any], Any], Callable[[Any, Any], object]]] = {
    torch.Generator: (
        lambda one: one.get_state().tolist(),
        lambda one, state: one.set_state(torch.tensor(state, dtype=torch.uint8)),
    ),
    random.Random: (
        lambda one: one.getstate(),
        lambda one, state: one.setstate((state[0], tuple(state[1]), state[2])),
    ),
    np.random.Generator: (
        lambda one: one.bit_generator.state,
        lambda one, state: setattr(one.bit_generator, "state", state),
    ),
    np.random.RandomState: (
        lambda one: one.get_state(legacy=False),
        lambda one, state: one.set_state(state),
    ),
}
"""How each kind of random generator gives its state, and takes it."""

_DERIVED = ("__builtins__", "__warningregistry__", "_flat_weights", "_flat_weight_refs", "_splits")
"""Keys whose values Python, torch's recurrent layers or a task keep up by themselves."""
_TYPE_HINTS = ("__annotations__", "__annotate__", "__type_params__", "__conditional_annotations__")
"""Each version of Python keeps them under other keys."""

_SCALARS = (type(None), bool, int, float, str)
_HOLDERS = (
    *(types.MethodType, types.BuiltinMethodType, types.MappingProxyType, functools.partial),
    *(property, staticmethod, classmethod, type(functools.cache(len))),
    *map(type, ({}.keys(), {}.values(), {}.items())),
)
"""Written in C, with no state but the objects that they hold."""
_STATELESS = (
    *(types.ModuleType, type, logging.Logger, io.IOBase, np.ufunc, types.CodeType),
    *(type(threading.Lock()), type(threading.RLock()), threading.local),
    *(types.MemberDescriptorType, types.GetSetDescriptorType, types.MethodDescriptorType),
)


@dataclass
class Node:
    value: Any
    label: str
    """The variable, attribute or key by which a user would know it."""
    is_writable: bool
    """False inside a library's object without `state_dict`, which may hold a port or a process."""
    record: str = ""
    """A JSON list: the kind of object, then its content."""


class Graph:
    """The objects that `roots` lead to. Those in `earlier` keep the names that they had there.

    Unless it `is_portable`, it has the members that Python generates too, as in format 4.

    Attributes:
        nodes: by name, in an order that does not depend on the process.
    """

    def __init__(
        self,
        roots: Iterable[tuple[str, object]],
        ownership: Ownership,
        kept_elsewhere: Iterable[Tensor],
        is_left_out: Callable[[object], bool],
        earlier: "Graph | None" = None,
        *,
        is_portable: bool = True,
    ) -> None:
        self.is_portable = is_portable
        self.nodes: dict[str, Node] = {}
        self._ownership = ownership
        self._kept_elsewhere = {tensor.untyped_storage().data_ptr() for tensor in kept_elsewhere}
        self._is_left_out = is_left_out
        self._names: dict[int, str] = dict(earlier._names) if earlier else {}
        self._labels: Counter[str] = Counter(earlier._labels if earlier else ())
        self._waiting: deque[Node] = deque()
        self.roots: dict[str, Reference] = {}
        for label, root in roots:
            self.roots.setdefault(label, self._refer(root, label, is_writable=True))
        while self._waiting and len(self.nodes) <= MAX_OBJECTS:
            node = self._waiting.popleft()
            node.record = json.dumps(self._describe(node), default=lambda array: array.tolist())
        for node in self._waiting:
            node.record = json.dumps(["opaque"])

    def _refer(self, value: object, label: str, is_writable: bool) -> Reference:
        if type(value) in _SCALARS:
            return value
        label = value.__name__ if isinstance(value, type) else label
        if (name := self._names.get(id(value))) is None:
            self._labels[label] += 1
            name = self._names[id(value)] = f"{label}#{self._labels[label]}"
        if name not in self.nodes:
            self._waiting.append(self.nodes.setdefault(name, Node(value, label, is_writable)))
        return [name]

    def _describe(self, node: Node) -> list[Any]:
        def refer(item: object, key: object = None) -> Reference:
            return self._refer(item, key if isinstance(key, str) else node.label, node.is_writable)

        def pairs(items: Iterable[tuple[Any, Any]]) -> list[Any]:
            left_out = _DERIVED + _TYPE_HINTS if self.is_portable else _DERIVED
            kept = ((k, v) for k, v in items if not (isinstance(k, str) and k in left_out))
            return [[refer(k), refer(v, k)] for k, v in kept]

        value, cls = node.value, type(node.value)
        if self._is_left_out(value) or any(value is one for one in GLOBAL_GENERATORS):
            return ["constant"]  # those are seeded or saved apart
        if isinstance(value, dict | list | tuple | deque | set | frozenset):
            if isinstance(value, dict):
                items = pairs(list(value.items()))
            else:
                is_set = isinstance(value, set | frozenset)
                items = [refer(item) for item in (sorted(value, key=repr) if is_set else value)]
            factory = getattr(value, "default_factory", None)
            extras = [refer(one) for one in (factory, _attributes(value)) if one is not None]
            if cls.__module__ not in ("builtins", "collections"):
                extras.append(refer(cls))
            return ["container", cls.__name__, items, getattr(value, "maxlen", None), extras]
        if _is_dense(value):
            storage = value.untyped_storage()
            has_own_gradient = value.is_leaf and storage.data_ptr() not in self._kept_elsewhere
            return [
                *("tensor", cls.__name__, str(value.dtype), refer(storage)),
                [value.storage_offset(), value.shape, value.stride()],
                value.is_leaf and value.requires_grad,
                refer(value.grad) if has_own_gradient else None,
                pairs(vars(value).items()),
                [refer(value._backward_hooks), refer(value._post_accumulate_grad_hooks)],
            ]
        if isinstance(value, torch.UntypedStorage):
            is_kept = value.data_ptr() in self._kept_elsewhere
            return ["storage", None if is_kept else _digest(bytes_of(value).cpu().numpy())]
        if cls is np.ndarray and value.dtype.kind in "biufc":
            digest = _digest(value.tobytes())
            base = value.base if isinstance(value.base, np.ndarray | Tensor) else None
            return ["array", value.dtype.str, value.shape, digest, refer(base)]
        if isinstance(value, np.number | np.bool_):
            return ["number", value.dtype.str, value.tobytes().hex()]
        if isinstance(value, torch.dtype | torch.device):
            return [cls.__name__, str(value)]
        if cls in GENERATORS:
            return ["generator", GENERATORS[cls][0](value)]
        if isinstance(value, types.CellType):
            return ["cell", [refer(item) for item in gc.get_referents(value)]]
        return self._describe_code(value, refer) or self._describe_object(node)

    def _describe_code(self, value: Any, refer: Callable[..., Reference]) -> list[Any] | None:
        own = self._ownership
        if isinstance(value, types.FunctionType):
            # Also a library's closure: it may be a decorator's, with the user's function in it.
            cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
            held = [refer(cell, name) for name, cell in cells]
            if own.has_function(value):
                rest = value.__globals__, value.__defaults__, value.__kwdefaults__, vars(value)
                held += map(refer, rest)
            return ["function", held]
        if isinstance(value, type) and own.has_class(value):
            return self._describe_class(value, refer)
        if isinstance(value, types.ModuleType) and own.has_module(value):
            return ["module", refer(vars(value))]
        if isinstance(value, weakref.ref):
            return ["holder", refer(value())]
        if isinstance(value, _HOLDERS):
            return ["holder", [refer(item) for item in gc.get_referents(value)]]
        if isinstance(value, io.IOBase) and not value.closed and not value.writable():
            return ["opaque"]  # a file that is read bit by bit
        return ["constant"] if isinstance(value, _STATELESS) else None

    def _describe_class(self, cls: type, refer: Callable[..., Reference]) -> list[Any]:
        counted = written_members(cls) if self.is_portable else vars(cls)
        members = [[k, refer(v, k)] for k, v in members_of(cls).items() if k in counted]
        held = [refer(base) for base in cls.__bases__]
        if self.is_portable and is_dataclass(cls):  # what its generated `__init__` holds
            for field in fields(cls):
                held += (refer(one, field.name) for one in (field.default, field.default_factory))
        return ["class", members, held]

    def _describe_object(self, node: Node) -> list[Any]:
        value, cls = node.value, type(node.value)
        is_plain = is_dataclass(value) or cls in (types.SimpleNamespace, Namespace)
        is_open = is_plain or self._ownership.has_class(cls) or hasattr(cls, "state_dict")
        held: list[object] = [cls, _attributes(value)]
        is_all_python = not any(map(_has_state_in_c, cls.__mro__[:-1]))
        if is_plain or is_all_python or isinstance(value, nn.Module):
            slots = (slot for base in cls.__mro__ for slot in vars(base).values())
            held += [_in_slot(slot, value) for slot in slots if inspect.ismemberdescriptor(slot)]
            digest = None
        elif (digest := _pickled_digest(value)) is None:
            return ["opaque"]
        else:
            held += gc.get_referents(value) if hasattr(cls, "__next__") else []
        is_writable = node.is_writable and is_open
        return ["object", digest, [self._refer(item, node.label, is_writable) for item in held]]


def is_derived(key: object) -> bool:
    return isinstance(key, str) and key in _DERIVED + _TYPE_HINTS


def members_of(cls: type) -> dict[str, Any]:
    """Its attributes and methods, without Python's own notes on it."""
    return {
        name: member
        for name, member in vars(cls).items()
        if inspect.isfunction(member) or not name.startswith(("__", "_abc_"))
    }


def bytes_of(storage: torch.UntypedStorage) -> Tensor:
    """A view, (n,)."""
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _has_state_in_c(cls: type) -> bool:
    """A generator, or an iterator over a list, has no `__new__`."""
    members = vars(cls)
    return "__new__" in members or isinstance(members.get("__next__"), types.WrapperDescriptorType)


def _is_dense(value: object) -> bool:
    is_plain = type(value) in (Tensor, nn.Parameter)
    return is_plain and isinstance(value, Tensor) and value.layout == torch.strided


def _attributes(value: object) -> dict[str, Any] | None:
    return getattr(value, "__dict__", None) if type(value).__dictoffset__ else None


def _in_slot(slot: Any, value: object) -> object:
    with suppress(AttributeError):
        return slot.__get__(value)
    return None


def _pickled_digest(value: object) -> str | None:
    class Shallow(pickle.Pickler):
        def persistent_id(self, item: object) -> int | None:
            return id(item) if isinstance(item, type | types.FunctionType) else None

    with suppress(Exception):
        Shallow(buffer := io.BytesIO()).dump(value)
        return _digest(buffer.getvalue())
    return None


def _digest(data: Any) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
