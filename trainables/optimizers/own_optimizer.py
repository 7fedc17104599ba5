"""A user's own `torch.optim.Optimizer`, stepped on the flat parameters."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from groksweep.trainables.errors import InputError, due_to, located
from groksweep.trainables.parts.interfaces import Weights, by_name
from groksweep.trainables.parts.part import Part

if TYPE_CHECKING:
    from groksweep.trainables.config.settings import Settings

SHARED_SETTINGS = ("lr", "weight_decay", "betas")


@dataclass(frozen=True, kw_only=True)
class Optimizer(Part):
    """Subclass this as a frozen dataclass whose fields are the settings, and define `build`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_definition(Optimizer, "build")
        self._refuse_fields(
            SHARED_SETTINGS,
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
        self.inner = self._build(module, settings)
        groups = getattr(self.inner, "param_groups", [])
        stepped = {id(parameter) for group in groups for parameter in group["params"]}
        if stepped.isdisjoint(map(id, self._parameters.values())):
            raise InputError(
                f"{located(self._build)} must return a torch.optim.Optimizer of the "
                "parameters of the model that it is given."
            )
        self._rates = [group.get("lr") for group in groups]
        self.has_modes = all(hasattr(self.inner, mode) for mode in ("train", "eval"))
        if self.has_modes:
            self._call("train")

    def step(self, gradient: Tensor, lr: float | Tensor) -> None:
        if self._settings.depends_on_horizon:
            for group, rate in zip(self.inner.param_groups, self._rates, strict=True):
                group["lr"] = rate and rate * lr / self._settings.lr
        for name, part in by_name(gradient, self._settings.shapes).items():
            self._parameters[name].grad = part
        self._call("step")

    def evaluated(self, parameters: Tensor) -> Tensor:
        """Return a copy of the flat parameters as the optimizer's `eval()` leaves them."""
        before = parameters.clone()
        self._call("eval")
        evaluated = parameters.clone()
        self._call("train")
        parameters.copy_(before)  # the way there and back is not exact
        return evaluated

    @torch.no_grad()
    def _call(self, method: str) -> None:
        with due_to(self._build):
            getattr(self.inner, method)()
        for name, parameter in self._parameters.items():
            weight = self._weights[name]
            if parameter.data_ptr() != weight.data_ptr():  # it assigned to `.data`
                parameter.data = weight.copy_(parameter)
