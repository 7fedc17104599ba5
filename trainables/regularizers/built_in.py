"""The built-in regularizers. In a pack of runs, a strength is a tensor with one value per run."""

from dataclasses import dataclass
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from groksweep.trainables.errors import InputError
from groksweep.trainables.numerics.matrix_iterations import (
    clipped_below,
    frobenius,
    gram,
    plus_identity,
    polar,
    tall,
    times,
)
from groksweep.trainables.numerics.spectral import (
    clipped_above,
    farthest_from_zero,
    largest_singular_value,
)
from groksweep.trainables.parts.context import Context
from groksweep.trainables.parts.fields import Fraction, NonNegative, Positive
from groksweep.trainables.regularizers.hooks import Regularizer


@dataclass(frozen=True, kw_only=True)
class Baseline(Regularizer):
    """Nothing beyond AdamW's weight decay."""


@dataclass(frozen=True, kw_only=True)
class SpectralPenalty(Regularizer):
    """Has its gradient in closed form, which the step takes for a stack of matrices at once."""

    strength: NonNegative = 0.01

    def penalty(self, weight: Tensor, context: Context) -> Tensor:
        value, gradient = self._with_gradient(tall(weight.detach()), 1.0)
        return value + (tall(weight - weight.detach()) * gradient).sum(dim=(-2, -1))

    def _with_gradient(self, upright: Tensor, ones: Tensor | float) -> tuple[Tensor, Tensor]:
        """`ones` is the identity's diagonal."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class LinearSRIP(SpectralPenalty):
    """Pull every singular value toward 1, and with them κ, by penalizing ‖G − I‖²_F."""

    _numerics_changes: ClassVar[int] = 1

    def penalty(self, weight: Tensor, context: Context) -> Tensor:
        product = gram(weight)
        identity = torch.eye(product.size(-1), dtype=product.dtype, device=product.device)
        return self.strength * (product - identity).square().sum(dim=(-2, -1))

    def _with_gradient(self, upright: Tensor, ones: Tensor | float) -> tuple[Tensor, Tensor]:
        deviation = plus_identity(gram(upright), -ones)
        scaled = _per_run(self.strength, deviation) * deviation
        return (scaled * deviation).sum(dim=(-2, -1)), times(upright, scaled.mul_(4))


@dataclass(frozen=True, kw_only=True)
class SRIP(SpectralPenalty):
    """Pull the singular value farthest from 1 toward it, by penalizing σ_max(G − I)."""

    _numerics_changes: ClassVar[int] = 2

    def _with_gradient(self, upright: Tensor, ones: Tensor | float) -> tuple[Tensor, Tensor]:
        deviation = plus_identity(gram(upright), -ones)
        directions = farthest_from_zero(deviation)
        image, strength = deviation @ directions, _per_run(self.strength, deviation)
        largest = frobenius(image)
        image = image * (strength / largest.where(largest > 0, 1))
        left = upright @ torch.cat([image, directions], dim=-1)
        right = torch.cat([directions, image], dim=-1)
        gradient = left @ right.mT if upright.stride(-1) == 1 else (right @ left.mT).mT
        return (strength * largest)[..., 0, 0], gradient


@dataclass(frozen=True, kw_only=True)
class PowerSRIP(Regularizer):
    """SRIP as it is often coded: σ_max(G − I)², from one power iteration on a random vector."""

    strength: NonNegative = 0.01

    def penalty(self, weight: Tensor, context: Context) -> Tensor:
        upright = tall(weight)

        def deviation(vector: Tensor) -> Tensor:
            return upright.mT @ (upright @ vector) - vector

        start = context.normal(upright[..., :1, :].mT)
        direction = F.normalize(deviation(start), dim=-2)
        return self.strength * deviation(direction).square().sum(dim=(-2, -1))


@dataclass(frozen=True, kw_only=True)
class SpectralNorm(Regularizer):
    """Divide each matrix by its largest singular value after every step."""

    _numerics_changes: ClassVar[int] = 1

    def project(self, weight: Tensor, context: Context) -> Tensor:
        largest = largest_singular_value(weight)
        return weight / torch.where(largest > 0, largest, 1)


@dataclass(frozen=True, kw_only=True)
class SVB(Regularizer):
    """Singular value bounding: clip the singular values to [lower, upper] after every step."""

    _numerics_changes: ClassVar[int] = 2

    upper: Positive = 1.5
    lower: NonNegative = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lower > self.upper:
            raise InputError(f"lower is {self.lower}, but must be at most upper, {self.upper}.")

    def project(self, weight: Tensor, context: Context) -> Tensor:
        if self.lower:
            weight = clipped_below(weight, self.lower)
        return clipped_above(weight, _per_run(self.upper, weight))


@dataclass(frozen=True, kw_only=True)
class L2(Regularizer):
    """Penalize ‖W‖²_F in the loss. Unlike weight decay, it passes through Adam's scaling."""

    strength: NonNegative = 1e-3

    def penalty(self, weight: Tensor, context: Context) -> Tensor:
        return self.strength * weight.square().sum(dim=(-2, -1))


@dataclass(frozen=True, kw_only=True)
class NuclearNorm(SpectralPenalty):
    """Penalize the sum of the singular values, which favours low rank."""

    _numerics_changes: ClassVar[int] = 2

    strength: NonNegative = 1e-4

    def _with_gradient(self, upright: Tensor, ones: Tensor | float) -> tuple[Tensor, Tensor]:
        gradient = _per_run(self.strength, upright) * polar(upright)
        return (upright * gradient).sum(dim=(-2, -1)), gradient


@dataclass(frozen=True, kw_only=True)
class Dropout(Regularizer):
    """Zero each entry of the attention and MLP outputs with probability `strength`."""

    strength: Fraction = 0.1

    def perturb_output(self, output: Tensor, context: Context) -> Tensor:
        rate = _per_run(self.strength, output)
        return output * ((context.uniform(output) >= rate) / (1 - rate))


@dataclass(frozen=True, kw_only=True)
class GradientClipping(Regularizer):
    """Scale the gradient of all parameters down to a norm of at most `strength`."""

    strength: Positive = 1.0

    def transform_gradient(self, gradient: Tensor, context: Context) -> Tensor:
        norm: Tensor = torch.linalg.vector_norm(gradient, dim=-1, keepdim=True)
        return gradient * (_per_run(self.strength, gradient) / norm).clamp(max=1)


@dataclass(frozen=True, kw_only=True)
class WeightNoise(Regularizer):
    """Add N(0, strength²) to each matrix, for one step's forward and backward pass only."""

    strength: NonNegative = 0.01

    def perturb_weight(self, weight: Tensor, context: Context) -> Tensor:
        return weight + _per_run(self.strength, weight) * context.normal(weight)


@dataclass(frozen=True, kw_only=True)
class Grokfast(Regularizer):
    """Amplify the gradient's slow part: μ ← α μ + (1 − α) g, and the optimizer gets g + λ μ."""

    strength: NonNegative = 2.0
    """λ."""
    alpha: Fraction = 0.98

    def transform_each_gradient(self, gradient: Tensor, weight: Tensor, context: Context) -> Tensor:
        slow: Tensor = context.state.get("slow", gradient).lerp(gradient, 1 - self.alpha)
        context.state["slow"] = slow
        return gradient + self.strength * slow


@dataclass(frozen=True, kw_only=True)
class OrthoGrad(Regularizer):
    """⊥Grad: take from each gradient its part along the weight, and restore the gradient's norm."""

    def transform_each_gradient(self, gradient: Tensor, weight: Tensor, context: Context) -> Tensor:
        along = (weight * gradient).sum() / (weight.square().sum() + 1e-30)
        across = gradient - along * weight
        scale: Tensor = gradient.norm() / (across.norm() + 1e-30)
        return across * scale


REGULARIZERS: dict[str, type[Regularizer]] = {
    cls().method: cls
    for cls in (
        Baseline,
        SpectralNorm,
        SVB,
        SRIP,
        LinearSRIP,
        Dropout,
        L2,
        GradientClipping,
        NuclearNorm,
        WeightNoise,
        Grokfast,
        OrthoGrad,
        PowerSRIP,
    )
}


def _per_run(setting: float | Tensor, like: Tensor) -> Tensor:
    """Shape a setting, a number or one value per run, to broadcast against `like`."""
    values = setting.to(like.dtype) if isinstance(setting, Tensor) else like.new_full((), setting)
    return values.reshape(values.shape + (1,) * (like.dim() - values.dim()))
