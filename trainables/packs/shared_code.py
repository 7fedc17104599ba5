"""A pack runs one copy of a user's code for all its runs. So their copies must stay alike."""

import hashlib
import inspect
from collections.abc import Iterable
from types import CodeType

from torch import Tensor

from groksweep.trainables.custom.object_graph import Graph
from groksweep.trainables.custom.user_code import Ownership
from groksweep.trainables.loop.learner import Learner
from groksweep.trainables.packs.ways import Way, shared_own_parts

_UNKNOWN = "?"


def shared_code_of(learner: Learner, way: Way) -> str:
    """Digest all that the shared code can reach, but for the weights, which are each run's own."""
    settings, module = learner.settings, learner.network.module
    if not (parts := shared_own_parts(settings, way)):
        return ""
    if module is None:
        return digest_of(parts, Ownership(settings.own_parts))
    weights = [*module.parameters(), *module.buffers()]
    return digest_of([*parts, module.eval()], Ownership(settings.own_parts), weights)


def is_known(digest: str) -> bool:
    """Not if the code holds an object whose state cannot be read."""
    return not digest.endswith(_UNKNOWN)


def digest_of(roots: Iterable[object], own: Ownership, left_out: Iterable[Tensor] = ()) -> str:
    nodes = Graph([("roots", list(roots))], own, left_out, lambda value: False).nodes
    facts = [(name, node.record, _identity(node.value)) for name, node in nodes.items()]
    is_opaque = any(node.record == '["opaque"]' for node in nodes.values())
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16] + _UNKNOWN * is_opaque


def _identity(value: object) -> object:
    """A graph describes state, and does not tell one function from another."""
    if inspect.isfunction(value):
        return value.__module__, _instructions(value.__code__)
    if inspect.isroutine(value) or inspect.ismodule(value) or inspect.isclass(value):
        return getattr(value, "__module__", None), getattr(value, "__name__", None)
    return None


def _instructions(code: CodeType) -> object:
    constants = [_instructions(one) if inspect.iscode(one) else one for one in code.co_consts]
    return code.co_qualname, code.co_code, code.co_names, constants
