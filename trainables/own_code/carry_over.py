"""Rewrite the state that one build of a user's code has saved, for a build with other settings.

Objects are matched by where they stand in the two builds. What training has changed is carried
over, and what only the settings have changed stays as the new build made it. An object without a
match, such as an optimizer of another class, starts anew.
"""

import json
from collections import deque
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from torch.optim.lr_scheduler import LRScheduler

from groksweep.trainables.errors import CannotResumeError
from groksweep.trainables.own_code.object_graph import Graph

NEW = "carried "
"""Goes before the name of an object that was made during training."""

_ABSENT = object()


class _ConflictError(Exception):
    pass


class CarryOver:
    def __init__(self, theirs: Graph, ours: Graph) -> None:
        self._theirs, self._ours = theirs, ours
        self._twins: dict[str, str] = {}
        self._taken: set[str] = set()
        self._waiting: deque[tuple[Any, Any]] = deque(
            (reference, ours.roots[label])
            for label, reference in theirs.roots.items()
            if label in ours.roots
        )
        while self._waiting:
            self._match(*self._waiting.popleft())

    def records(self, saved: dict[str, str]) -> Iterator[tuple[str, str, list[Any]]]:
        """Yield each object's saved name, its name here, and its record here."""
        waiting = deque(name for name in saved if name in self._twins)
        seen = set(waiting)
        while waiting:
            name = waiting.popleft()
            try:
                record = self._record(name, json.loads(saved[name]))
            except _ConflictError:
                raise CannotResumeError(
                    f"both training and the fork's settings change `{name.rpartition('#')[0]}`"
                ) from None
            yield name, self._twins.get(name, NEW + name), record
            new = [one[len(NEW) :] for one in _names_in(record) if one.startswith(NEW)]
            waiting += (one for one in dict.fromkeys(new) if one not in seen)
            seen.update(new)

    def _match(self, one: Any, other: Any) -> None:
        if _is_reference(one) and _is_reference(other):
            (first,), (second,) = one, other
            if first in self._twins or second in self._taken:
                return
            theirs, ours = self._theirs.nodes[first], self._ours.nodes[second]
            if _kind_of(theirs.value) != _kind_of(ours.value):
                return
            self._twins[first] = second
            self._taken.add(second)
            one, other = json.loads(theirs.record), json.loads(ours.record)
            if isinstance(theirs.value, dict):
                by_key = {key: value for key, value in other[2] if not _is_reference(key)}
                named = ((k, v) for k, v in one[2] if not _is_reference(k) and k in by_key)
                self._waiting += ((value, by_key[key]) for key, value in named)
                one, other = (_without_named_keys(record) for record in (one, other))
            if len(one) == len(other):
                self._waiting += zip(one[1:], other[1:], strict=True)
        elif isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
            self._waiting += zip(one, other, strict=True)

    def _record(self, name: str, now: list[Any]) -> list[Any]:
        if name not in self._twins or now[0] == "generator":
            return list(self._renamed(now))
        theirs = self._theirs.nodes[name]
        built = json.loads(theirs.record)
        ours = json.loads(self._ours.nodes[self._twins[name]].record)
        if isinstance(theirs.value, dict):
            return [*ours[:2], self._merged_pairs(built[2], now[2], ours[2]), *ours[3:]]
        return [now[0], *map(self._merged, built[1:], now[1:], ours[1:])]

    def _merged_pairs(self, built: list[Any], now: list[Any], ours: list[Any]) -> list[Any]:
        before = {json.dumps(key): value for key, value in built}
        result = {json.dumps(key): value for key, value in ours}
        for key in before.keys() - {json.dumps(key) for key, _ in now}:
            result.pop(json.dumps(self._renamed(json.loads(key))), None)
        for key, value in now:
            if (was := before.get(json.dumps(key), _ABSENT)) == value:
                continue
            here = result.get(text := json.dumps(self._renamed(key)), _ABSENT)
            if key == "lr" and all(type(one) in (int, float) for one in (was, value, here)):
                result[text] = _carried_rate(value, before, result)
            else:
                result[text] = self._merged(was, value, here)
        return [[json.loads(key), value] for key, value in result.items()]

    def _merged(self, built: Any, now: Any, ours: Any) -> Any:
        if now == built:
            return ours
        if built is ours or self._renamed(built) == ours:
            return self._renamed(now)
        sides = built, now, ours
        if any(_is_reference(one) or not isinstance(one, list) for one in sides):
            raise _ConflictError
        if len(set(map(len, sides))) > 1:
            raise _ConflictError
        return list(map(self._merged, *sides))

    def _renamed(self, content: Any) -> Any:
        if not _is_reference(content):
            return list(map(self._renamed, content)) if isinstance(content, list) else content
        if (name := content[0]) in self._theirs.nodes and name not in self._twins:
            raise _ConflictError
        return [self._twins.get(name, NEW + name)]


def _carried_rate(rate: float, built: dict[str, Any], ours: dict[str, Any]) -> float:
    """Keep a scheduler's share of the rate. The keys of the two optimizers' groups are JSON."""
    current, initial = map(json.dumps, ("lr", "initial_lr"))
    if (initial in built) != (initial in ours):
        return float(ours[current])  # a scheduler has come or gone
    old, new = (group.get(initial, group[current]) for group in (built, ours))
    return rate if old == new or not old else float(rate / old * new)


def _is_reference(content: Any) -> bool:
    """A list of one text is not, unless that ends as an object's name does."""
    if not (isinstance(content, list) and len(content) == 1 and isinstance(content[0], str)):
        return False
    label, _, number = content[0].rpartition("#")
    return bool(label) and number.isdigit()


def _names_in(content: Any) -> Iterator[str]:
    if _is_reference(content):
        yield content[0]
    elif isinstance(content, list):
        for item in content:
            yield from _names_in(item)


def _kind_of(value: object) -> tuple[str, object]:
    """By name, since each build has its own copy of the user's classes."""
    if isinstance(value, LRScheduler):  # it starts anew with its optimizer
        return type(value).__qualname__, type(value.optimizer).__qualname__
    is_code = isinstance(value, type | FunctionType)
    return type(value).__qualname__, is_code and getattr(value, "__qualname__", None)


def _without_named_keys(record: list[Any]) -> list[Any]:
    return [*record[:2], [pair for pair in record[2] if _is_reference(pair[0])], *record[3:]]
