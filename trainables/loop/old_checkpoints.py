"""Go on from a checkpoint of formats 1 to 3, which held only part of the state of a user's code."""

import json
from collections import deque
from collections.abc import Iterator, MutableMapping
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from groksweep.trainables.parts.interfaces import Weights


def load_hook_state(
    state: MutableMapping[str, dict[str, Any]], saved: Weights, device: torch.device
) -> None:
    for path in sorted(path for path in saved if path.startswith("regularizer/")):
        _, name, key = path.split("/", 2)
        state[name][key] = saved[path].to(device, copy=True)


def load_optimizer(optimizer: Optimizer, saved: Weights, device: torch.device) -> None:
    _restore(optimizer, json.loads(saved["optimizer/layout"].numpy().tobytes()), saved, device)


def held_objects(value: object, seen: set[int]) -> Iterator[object]:
    """Yield what those formats saved of `value`: tensors and containers, also in optimizers."""
    if id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, Tensor):
        yield from (value, value.untyped_storage())
    elif isinstance(value, Optimizer):
        yield from held_objects(vars(value), seen)
    elif isinstance(value, dict | list | tuple | deque):
        yield value
        for item in value.values() if isinstance(value, dict) else value:
            yield from held_objects(item, seen)


def _restore(
    optimizer: Optimizer, layout: dict[str, Any], tensors: Weights, device: torch.device
) -> None:
    def decoded(values: dict[str, Any]) -> dict[str, Any]:
        return {name: _decoded(value, tensors, device) for name, value in values.items()}

    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    for parameter, encoded in zip(parameters, layout["state"], strict=True):
        if state := _decoded(encoded, tensors, device):
            optimizer.state[parameter] = state
    for group, options in zip(optimizer.param_groups, layout["groups"], strict=True):
        group.update(decoded(options))
    optimizer.state.update(_decoded(layout["named_state"], tensors, device))
    vars(optimizer).update(decoded(layout["attributes"]))
    for name, inner in layout["inner"].items():
        _restore(getattr(optimizer, name), inner, tensors, device)


def _decoded(encoded: Any, tensors: Weights, device: torch.device) -> Any:
    match encoded:
        case ["tensor", name, stays_on_host]:
            return tensors[name].to("cpu" if stays_on_host else device, copy=True)
        case [kind, items, *length]:
            build = {"deque": deque, "list": list, "tuple": tuple, "dict": dict}[kind]
            return build([_decoded(item, tensors, device) for item in items], *length)
    return encoded
