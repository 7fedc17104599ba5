"""What a loop hands to `run.steps`, and the weights and κ of its `model`."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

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


def finite_parameters(handed: Mapping[str, Any]) -> list[torch.Tensor]:
    """Those by which a divergence shows: the model's, or else any module's. A mask may be −∞."""
    model = handed.get("model")
    modules = [
        one
        for one in ([model] if model is not None else handed.values())
        if isinstance(one, nn.Module)
    ]
    parameters = (
        [model]
        if isinstance(model, torch.Tensor)
        else [p for one in modules for p in one.parameters()]
    )
    return [one for one in parameters if not nn.parameter.is_lazy(one) and one.isfinite().all()]


def device_of(model: Model, otherwise: torch.device) -> torch.device:
    return next((weight.device for weight in weights_of(model).values()), otherwise)
