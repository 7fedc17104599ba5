"""Go on from a checkpoint of formats 1 to 3, which held only part of the state of a user's code."""

import json
from collections import deque
from collections.abc import MutableMapping
from typing import Any

import torch
from torch.optim import Optimizer

from groksweep.trainables.own_code.own_state import LAYOUT
from groksweep.trainables.parts.interfaces import Network, Weights


def lacks_own_state(tensors: bytes) -> bool:
    """Only the header of the safetensors file is read."""
    return LAYOUT.encode() not in tensors[: 8 + int.from_bytes(tensors[:8], "little")]


def steps_of(saved: Weights) -> int:
    """Before format 3, a run with AdamW had only its count."""
    return int(saved["steps" if "steps" in saved else "adamw/steps"])


def load(
    saved: Weights,
    network: Network,
    trained: Weights,
    hook_state: MutableMapping[str, dict[str, Any]],
    optimizer: Optimizer | None,
) -> None:
    device, untrained = next(iter(trained.values())).device, {}
    for path in sorted(saved):
        kind, _, name = path.partition("/")
        if kind == "weights" and name not in trained:
            untrained[name] = saved[path].to(device, copy=True)
        elif kind == "regularizer":
            name, key = name.split("/", 1)
            hook_state[name][key] = saved[path].to(device, copy=True)
    network.load_untrained_state(untrained)
    if optimizer is not None:
        _restore(optimizer, json.loads(saved["optimizer/layout"].numpy().tobytes()), saved, device)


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
