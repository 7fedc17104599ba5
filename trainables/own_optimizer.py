"""A user's own `torch.optim.Optimizer`, stepped on the flat parameters and saved without pickle."""

import json
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from trainables.definition import Part
from trainables.errors import InputError, due_to, located
from trainables.parts import Weights, by_name

if TYPE_CHECKING:
    from trainables.settings import Settings

_LAYOUT = "optimizer/layout"
_KEPT_APART = ("state", "param_groups", "defaults")


@dataclass(frozen=True, kw_only=True)
class Optimizer(Part):
    """Subclass this as a frozen dataclass whose fields are the settings, and define `build`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_definition(Optimizer, "build")
        self._refuse_fields(
            ("lr", "weight_decay", "betas"),
            "would be missed by --set and by grids. Remove the field, and take it from `settings`.",
        )

    def build(self, model: nn.Module, settings: "Settings") -> torch.optim.Optimizer:
        """Return an optimizer of `model.parameters()`, which takes steps without a closure.

        `settings` has the arm's `lr`, `weight_decay` and `betas`.
        """
        raise NotImplementedError


class OwnOptimizer:
    """`module`'s parameters share their memory with `weights`."""

    def __init__(self, settings: "Settings", module: nn.Module, weights: Weights) -> None:
        assert settings.optimizer is not None
        self._settings, self._weights = settings, weights
        self._parameters = {name: module.get_parameter(name) for name in weights}
        self._build = settings.optimizer.build
        self._optimizer = self._build(module, settings)
        groups = getattr(self._optimizer, "param_groups", [])
        stepped = {id(parameter) for group in groups for parameter in group["params"]}
        if stepped.isdisjoint(map(id, self._parameters.values())):
            raise InputError(
                f"{located(self._build)} must return a torch.optim.Optimizer of the "
                "parameters of the model that it is given."
            )
        self._rates = [group.get("lr") for group in groups]

    def step(self, gradient: Tensor, lr: float | Tensor) -> None:
        if self._settings.depends_on_horizon:
            for group, rate in zip(self._optimizer.param_groups, self._rates, strict=True):
                group["lr"] = rate and rate * lr / self._settings.lr
        for name, part in by_name(gradient, self._settings.shapes).items():
            self._parameters[name].grad = part
        with due_to(self._build):
            self._optimizer.step()
        for name, parameter in self._parameters.items():
            weight = self._weights[name]
            if parameter.data_ptr() != weight.data_ptr():  # it assigned to `.data`
                parameter.data = weight.copy_(parameter)

    def state(self) -> dict[str, Tensor]:
        tensors: dict[str, Tensor] = {}
        layout = json.dumps(_saved(self._optimizer, tensors)).encode()
        return tensors | {_LAYOUT: torch.frombuffer(bytearray(layout), dtype=torch.uint8)}

    def load(self, saved: Weights) -> None:
        device = next(iter(self._weights.values())).device
        _restore(self._optimizer, json.loads(saved[_LAYOUT].numpy().tobytes()), saved, device)


def _saved(optimizer: torch.optim.Optimizer, tensors: dict[str, Tensor]) -> dict[str, Any]:
    """`state_dict` would miss plain attributes, and `load_state_dict` would round what it loads."""
    groups = optimizer.param_groups
    layout: dict[str, Any] = {"attributes": {}, "inner": {}}
    layout["state"] = [
        _encoded(optimizer.state.get(p, {}), tensors) for group in groups for p in group["params"]
    ]
    named = {key: value for key, value in optimizer.state.items() if isinstance(key, str)}
    layout["named_state"] = _encoded(named, tensors)
    layout["groups"] = [_what_can_be_saved(group, tensors) for group in groups]
    own = {
        k: v
        for k, v in vars(optimizer).items()
        if k not in _KEPT_APART and not k.startswith("_optimizer_")
    }
    layout["attributes"] = _what_can_be_saved(own, tensors)
    for name, value in own.items():
        if isinstance(value, torch.optim.Optimizer):
            layout["inner"][name] = _saved(value, tensors)
    return layout


def _restore(
    optimizer: torch.optim.Optimizer, layout: dict[str, Any], tensors: Weights, device: torch.device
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


def _what_can_be_saved(values: dict[str, Any], tensors: dict[str, Tensor]) -> dict[str, Any]:
    """The rest, such as parameters and functions, is as `build` makes it again."""
    saved = {}
    for name, value in values.items():
        with suppress(InputError):
            saved[name] = _encoded(value, tensors)
    return saved


def _encoded(value: object, tensors: dict[str, Tensor]) -> Any:
    match value:
        case bool() | int() | float() | str() | None:
            return value
        case Tensor() if not isinstance(value, nn.Parameter):
            tensors[name := f"optimizer/{len(tensors)}"] = value
            return ["tensor", name, value.dim() == 0 and value.is_cpu]  # as Adam's step count is
        case deque():
            return ["deque", [_encoded(item, tensors) for item in value], value.maxlen]
        case list() | tuple() if type(value) in (list, tuple):
            return [type(value).__name__, [_encoded(item, tensors) for item in value]]
        case dict() if type(value) is dict:
            return ["dict", [_encoded(item, tensors) for item in value.items()]]
    raise InputError(
        f"The optimizer's state holds a {type(value).__name__}. Checkpoints hold only tensors, "
        "numbers and text, in lists, tuples, deques and dicts."
    )


def _decoded(encoded: Any, tensors: Weights, device: torch.device) -> Any:
    match encoded:
        case ["tensor", name, stays_on_host]:
            return tensors[name].to("cpu" if stays_on_host else device, copy=True)
        case [kind, items, *length]:
            build = {"deque": deque, "list": list, "tuple": tuple, "dict": dict}[kind]
            return build([_decoded(item, tensors, device) for item in items], *length)
    return encoded
