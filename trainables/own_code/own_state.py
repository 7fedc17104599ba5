"""Save whatever a user's code has changed since it was built, and put it into a new build.

That is a scheduler's count, an optimizer's moments or a dict at the top of the file alike. Nothing
is pickled: the saved form is JSON and raw bytes, and can make only containers, numbers and tensors.
"""

import json
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from groksweep.trainables.errors import CannotResumeError
from groksweep.trainables.own_code.carry_over import CarryOver
from groksweep.trainables.own_code.object_graph import (
    GENERATORS,
    Graph,
    Node,
    Reference,
    bytes_of,
    is_derived,
    members_of,
)
from groksweep.trainables.own_code.user_code import Ownership
from groksweep.trainables.record.redaction import fingerprint

LAYOUT = "own/layout"

_CHANGEABLE = ("container", "tensor", "storage", "array", "generator", "cell", "class")
_IMMUTABLE: dict[str, Any] = {"tuple": tuple, "frozenset": frozenset, "Size": torch.Size}
_MUTABLE: dict[str, Any] = {
    cls.__name__: cls for cls in (dict, list, set, deque, OrderedDict, Counter, defaultdict)
}
_KNOWN: dict[str, Any] = {cls.__name__: cls for cls in (int, float, list, dict, set, torch.Size)}
"""The library's classes that a new object may refer to, as a `defaultdict` does."""


class OwnState:
    """Make it right after the build.

    `kept_elsewhere` are the weights, which a checkpoint has anyway.
    """

    def __init__(
        self,
        roots: Iterable[tuple[str, object]],
        ownership: Ownership,
        device: torch.device,
        kept_elsewhere: Sequence[Tensor] = (),
        is_left_out: Callable[[object], bool] = lambda value: False,
    ) -> None:
        labelled = [("weights", kept_elsewhere), *_KNOWN.items(), *roots]
        self._observe = partial(Graph, labelled, ownership, kept_elsewhere, is_left_out)
        self._device = device
        self._built = self._observe()

    def values(self) -> Iterator[object]:
        """The objects of the build, and the text in them."""
        for node in self._built.nodes.values():
            yield node.value
            if isinstance(node.value, dict | list | tuple):
                yield from node.value.values() if isinstance(node.value, dict) else node.value

    def save(self) -> tuple[dict[str, Tensor], str | None]:
        """Return the tensors for a checkpoint, or else name something that cannot be saved."""
        now, changes = self._since(self._built)
        for name, node in changes.items():
            if not _can_be_saved(node, is_new=name not in self._built.nodes):
                return {}, _described(node.label)
        tensors, on_host = {}, _on_host(now, self._device)
        for place, node in enumerate(changes.values()):
            if isinstance(node.value, torch.UntypedStorage):
                tensors[f"own/{place}"] = bytes_of(node.value)
            elif isinstance(node.value, np.ndarray):
                tensors[f"own/{place}"] = _as_tensor(node.value.tobytes())
        layout = {
            "built": _digest_of(self._built),
            "records": {name: node.record for name, node in changes.items()},
            "on_host": [name for name, node in changes.items() if id(node.value) in on_host],
        }
        return tensors | {LAYOUT: _as_tensor(json.dumps(layout).encode())}, None

    def load(self, saved: Mapping[str, Tensor]) -> None:
        """Raises `CannotResumeError` unless all is then as it was when it was saved."""
        layout, built = self._layout_of(saved)
        try:
            changes = [(name, name, json.loads(text)) for name, text in layout["records"].items()]
            _Restoration(built, changes, layout, saved, self._device).run()
            found = {name: node.record for name, node in self._since(built)[1].items()}
        except Exception as error:
            raise CannotResumeError(f"state that could not be put back ({error!r})") from error
        for name in {**found, **layout["records"]}:
            if found.get(name) != layout["records"].get(name):
                raise CannotResumeError(_described(name.rpartition("#")[0]))

    def take_over(self, other: "OwnState", saved: Mapping[str, Tensor]) -> None:
        """Load what was saved from `other`, a new build with other settings, as far as it fits."""
        layout, theirs = other._layout_of(saved)
        ours = self._built if theirs.is_portable else self._observe(is_portable=False)
        changes = list(CarryOver(theirs, ours).records(layout["records"]))
        _Restoration(ours, changes, layout, saved, self._device).run()

    def _layout_of(self, saved: Mapping[str, Tensor]) -> tuple[dict[str, Any], Graph]:
        """Also return the build, in the form that the layout refers to."""
        layout: dict[str, Any] = json.loads(saved[LAYOUT].numpy().tobytes())
        if layout["built"] == _digest_of(self._built):
            return layout, self._built
        if layout["built"] == _digest_of(built := self._observe(is_portable=False)):
            return layout, built
        raise CannotResumeError("objects that came out otherwise when they were built again")

    def _since(self, built: Graph) -> tuple[Graph, dict[str, Node]]:
        """Return the objects as they are now, and those of them that are new or have changed."""
        now, before = self._observe(built, is_portable=built.is_portable), built.nodes
        return now, {
            name: node
            for name, node in now.nodes.items()
            if name not in before or node.record != before[name].record or _kind(node) == "opaque"
        }


def _digest_of(built: Graph) -> str:
    """Of the names and the data, which another torch or an unseeded draw would change."""
    facts: list[object] = []
    for name, node in built.nodes.items():
        kind, *content = json.loads(node.record)
        if kind in ("storage", "array", "generator"):
            facts += [name, content]
        elif node.is_writable or not built.is_portable:  # each Python has its own `Path` inside
            pairs = content[1] if isinstance(node.value, dict) else []
            facts += [name, [key for key, _ in pairs if isinstance(key, str)]]
    return fingerprint(json.dumps(facts))


def _described(label: str) -> str:
    return f"the state in `{label}`"


def _kind(node: Node) -> str:
    """The first item of its record, without parsing the rest."""
    return node.record.split('"', 2)[1]


def _can_be_saved(node: Node, *, is_new: bool) -> bool:
    kind = _kind(node)
    if not is_new:
        return kind == "generator" or (node.is_writable and kind in _CHANGEABLE)
    if kind == "container":
        return type(node.value) in (*_MUTABLE.values(), *_IMMUTABLE.values())
    if kind == "array":
        return node.value.base is None and bool(node.value.flags.c_contiguous)
    return kind in ("tensor", "storage", "number", "dtype", "device")


def _on_host(graph: Graph, device: torch.device) -> set[int]:
    """The storages that stay on the CPU when a run moves to a GPU, as Adam's step count does."""
    tensors = (node.value for node in graph.nodes.values() if _kind(node) == "tensor")
    return {
        id(t.untyped_storage())
        for t in tensors
        if t.is_cpu and not (t.dim() and t.device == device)
    }


def _as_tensor(data: bytes) -> Tensor:
    return torch.from_numpy(np.frombuffer(data, dtype=np.uint8).copy())


class _Restoration:
    """Makes the new objects, then changes the others in place, so that all references hold."""

    def __init__(
        self,
        built: Graph,
        changes: Sequence[tuple[str, str, list[Any]]],
        layout: dict[str, Any],
        saved: Mapping[str, Tensor],
        device: torch.device,
    ) -> None:
        """`changes` has each object's name in the `layout`, its name in `built`, and its record."""
        self._objects = {name: node.value for name, node in built.nodes.items()}
        self._records = {name: record for _, name, record in changes}
        places = {name: place for place, name in enumerate(layout["records"])}
        self._data = {name: saved.get(f"own/{places[was]}") for was, name, _ in changes}
        on_host, self._device = set(layout["on_host"]), device
        self._on_host = {name for was, name, _ in changes if was in on_host}

    @torch.no_grad()
    def run(self) -> None:
        for name, record in self._records.items():
            self._fill(self._object([name]), record, self._data[name])

    def _object(self, reference: Reference) -> Any:
        if not isinstance(reference, list):
            return reference
        if (name := reference[0]) not in self._objects:
            self._objects[name] = self._new(name)
        return self._objects[name]

    def _new(self, name: str) -> Any:
        match self._records[name]:
            case ["container", kind, items, _, _] if kind in _IMMUTABLE:
                return _IMMUTABLE[kind](list(map(self._object, items)))
            case ["container", kind, _, limit, extras]:
                if kind == "defaultdict" and extras:
                    return defaultdict(self._object(extras[0]))
                new = deque(maxlen=limit) if kind == "deque" else _MUTABLE[kind]()
                if extras:
                    self._objects[extras[0][0]] = vars(new)
                return new
            case ["tensor", kind, dtype, storage, geometry, *_]:
                view = self._view(dtype, storage, geometry)
                return nn.Parameter(view, requires_grad=False) if kind == "Parameter" else view
            case ["storage", _]:
                device = "cpu" if name in self._on_host else self._device
                return torch.empty(0, device=device).untyped_storage()
            case ["array", dtype, shape, *_]:
                return np.empty(shape, dtype)
            case ["number", dtype, digits]:
                return np.frombuffer(bytes.fromhex(digits), dtype)[0]
            case ["dtype", text]:
                return _dtype(text)
            case [_, text]:
                return torch.device(text)

    def _fill(self, target: Any, record: list[Any], data: Any) -> None:
        match record:
            case ["container", _, pairs, *_] if isinstance(target, dict):
                derived = {key: value for key, value in target.items() if is_derived(key)}
                target.clear()
                for key, value in pairs:
                    target[self._object(key)] = self._object(value)
                target.update(derived)
            case ["container", _, items, *_] if isinstance(target, list | deque | set):
                target.clear()
                add = target.update if isinstance(target, set) else target.extend
                add(map(self._object, items))
            case ["tensor", _, dtype, storage, geometry, requires_grad, gradient, attributes, _]:
                target.data = self._view(dtype, storage, geometry)
                target.requires_grad_(requires_grad).grad = self._object(gradient)
                vars(target).update({key: self._object(value) for key, value in attributes})
            case ["storage", _]:
                if target.nbytes() != len(data):
                    target.resize_(len(data))
                bytes_of(target).copy_(data)
            case ["array", dtype, shape, *_]:
                target[...] = np.frombuffer(data.numpy(), dtype).reshape(shape)
            case ["generator", state]:
                GENERATORS[type(target)][1](target, state)
            case ["cell", [content]]:
                target.cell_contents = self._object(content)
            case ["class", members, _]:
                present = members_of(target)
                for name, member in members:
                    if present.get(name, self) is not (value := self._object(member)):
                        setattr(target, name, value)

    def _view(self, dtype: str, storage: Reference, geometry: list[Any]) -> Tensor:
        memory = self._object(storage)
        view: Tensor = torch.empty(0, dtype=_dtype(dtype), device=memory.device)
        return view.set_(memory, *geometry)


def _dtype(text: str) -> torch.dtype:
    dtype = vars(torch)[text.removeprefix("torch.")]
    assert isinstance(dtype, torch.dtype)
    return dtype
