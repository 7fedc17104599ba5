"""What a loop hands to `run.steps`, and the weights and κ of its `model`."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import nn
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook

from groksweep.trainables.errors import LastingError
from groksweep.trainables.models.own_model import usual_matrices
from groksweep.trainables.numerics.kappa import measure_kappa

Model = nn.Module | torch.Tensor | None


def check_handed(state: Mapping[str, Any]) -> None:
    for name, value in state.items():
        if name == "model" and not isinstance(value, Model):
            raise LastingError(
                f"run.steps was given a {type(value).__name__} as its model. That name is for an "
                "nn.Module or a tensor: hand anything else over under another."
            )
        if isinstance(value, int | float):
            raise LastingError(
                f"run.steps was given the number {name}, which it cannot change in place on a "
                "resume. Keep it in a tensor or a dict, and hand that over."
            )


def weights_of(model: Model) -> dict[str, torch.Tensor]:
    if not isinstance(model, nn.Module):
        return {} if model is None else {"weight": model.detach()}
    return {
        name: value
        for name, value in model.state_dict().items()
        if isinstance(value, torch.Tensor) and not nn.parameter.is_lazy(value)
    }


def kappa_of(model: Model) -> dict[str, float]:
    """Empty without a matrix."""
    if isinstance(model, nn.Module):
        if any(map(nn.parameter.is_lazy, model.parameters())):
            return {}
        weights, groups = dict(model.named_parameters()), dict(usual_matrices(model))
        return measure_kappa(weights, groups) if groups else {}
    is_matrix = model is not None and model.dim() == 2
    return measure_kappa(weights_of(model), {"weight": "mlp"}) if is_matrix else {}


class Parameters:
    """Those by which a divergence shows: the model's, and those of each optimizer that steps.

    One that is not finite from the start, as a mask of −∞ is, does not count.
    """

    def __init__(self) -> None:
        self._handed: list[torch.Tensor] = []
        self._stepped: WeakKeyDictionary[Optimizer, list[torch.Tensor]] = WeakKeyDictionary()

    def add_handed(self, handed: Mapping[str, Any]) -> None:
        """Without a `model`, any module counts."""
        model = handed.get("model")
        holders = handed.values() if model is None else [model]
        modules = (one for one in holders if isinstance(one, nn.Module))
        found = [parameter for module in modules for parameter in module.parameters()]
        self._handed = _finite([model] if isinstance(model, torch.Tensor) else found)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """In here optimizers are found as they step, whether or not they were handed over."""

        def note(optimizer: Optimizer, *arguments: object) -> None:
            if optimizer not in self._stepped:
                groups = optimizer.param_groups
                self._stepped[optimizer] = _finite(one for g in groups for one in g["params"])

        with register_optimizer_step_pre_hook(note):
            yield

    def are_finite(self) -> bool:
        distinct = {id(one): one for one in chain(self._handed, *self._stepped.values())}
        return all(one.isfinite().all() for one in distinct.values())


def _finite(parameters: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    return [one for one in parameters if not nn.parameter.is_lazy(one) and one.isfinite().all()]


def device_of(model: Model, otherwise: torch.device) -> torch.device:
    return next((weight.device for weight in weights_of(model).values()), otherwise)
