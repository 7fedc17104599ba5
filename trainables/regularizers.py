"""The built-in regularizers. In a pack of runs, a strength is a tensor with one value per run."""

from dataclasses import dataclass

import torch
from torch import Tensor

from trainables.errors import InputError
from trainables.fields import Fraction, NonNegative, Positive
from trainables.hooks import Context, Regularizer


@dataclass(frozen=True, kw_only=True)
class Baseline(Regularizer):
    """Nothing beyond AdamW's weight decay."""


@dataclass(frozen=True, kw_only=True)
class LinearSRIP(Regularizer):
    """Pull every singular value toward 1, and with them κ, by penalizing ‖G − I‖²_F."""

    strength: NonNegative = 0.01

    def penalty(self, weight: Tensor, context: Context) -> Tensor:
        gram = _gram(weight)
        identity = torch.eye(gram.size(-1), dtype=gram.dtype, device=gram.device)
        return self.strength * (gram - identity).square().sum(dim=(-2, -1))


@dataclass(frozen=True, kw_only=True)
class SRIP(Regularizer):
    """Pull the singular value farthest from 1 toward it, by penalizing σ_max(G − I), exactly."""

    strength: NonNegative = 0.01

    def penalty(self, weight: Tensor, context: Context) -> Tensor:
        eigenvalues: Tensor = torch.linalg.eigvalsh(_finite(_gram(weight)))
        return self.strength * (eigenvalues - 1).abs().amax(dim=-1)


@dataclass(frozen=True, kw_only=True)
class SpectralNorm(Regularizer):
    """Divide each matrix by its largest singular value after every step."""

    def project(self, weight: Tensor, context: Context) -> Tensor:
        largest: Tensor = torch.linalg.eigvalsh(_finite(_gram(weight)))[..., -1].sqrt()
        return weight / torch.where(largest > 0, largest, 1)[..., None, None]


@dataclass(frozen=True, kw_only=True)
class SVB(Regularizer):
    """Singular value bounding: clip the singular values to [lower, upper] after every step."""

    upper: Positive = 1.5
    lower: NonNegative = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lower > self.upper:
            raise InputError(f"lower is {self.lower}, but must be at most upper, {self.upper}.")

    def project(self, weight: Tensor, context: Context) -> Tensor:
        if self._is_well_within(weight):
            return weight
        left, sigma, right = torch.linalg.svd(_finite(weight), full_matrices=False)
        clipped = sigma.clamp(_per_run(self.lower, sigma), _per_run(self.upper, sigma))
        # Adding the change, instead of rebuilding, leaves a matrix within its bounds untouched.
        change: Tensor = left * (clipped - sigma).unsqueeze(-2) @ right
        return weight + change

    def _is_well_within(self, weight: Tensor) -> bool:
        """Spare the SVD where it would change nothing.

        upper² I − G has a Cholesky factor exactly if σ_max < upper. The margin covers rounding.
        """
        gram = _gram(weight)
        identity = torch.eye(gram.size(-1), dtype=gram.dtype, device=gram.device)
        room = 0.999 * _per_run(self.upper, gram).square() * identity - gram
        has_lower_bound = _per_run(self.lower, gram).any()
        return not (has_lower_bound or torch.linalg.cholesky_ex(room).info.any())


@dataclass(frozen=True, kw_only=True)
class L2(Regularizer):
    """Penalize ‖W‖²_F in the loss. Unlike weight decay, it passes through Adam's scaling."""

    strength: NonNegative = 1e-3

    def penalty(self, weight: Tensor, context: Context) -> Tensor:
        return self.strength * weight.square().sum(dim=(-2, -1))


@dataclass(frozen=True, kw_only=True)
class NuclearNorm(Regularizer):
    """Penalize the sum of the singular values, which favours low rank."""

    strength: NonNegative = 1e-4

    def penalty(self, weight: Tensor, context: Context) -> Tensor:
        sigma: Tensor = torch.linalg.svdvals(_finite(weight))
        return self.strength * sigma.sum(dim=-1)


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
    )
}


def _gram(weight: Tensor) -> Tensor:
    """The smaller of the two Gram matrices: only that one can reach the identity."""
    tall = weight if weight.size(-2) >= weight.size(-1) else weight.mT
    return tall.mT @ tall


def _finite(matrix: Tensor) -> Tensor:
    # LAPACK raises on NaN. Divergence is a result, which the loss reports at the epoch's end.
    return matrix.nan_to_num(nan=0, posinf=0, neginf=0)


def _per_run(setting: float | Tensor, like: Tensor) -> Tensor:
    """Shape a setting, a number or one value per run, to broadcast against `like`."""
    values = torch.as_tensor(setting, dtype=like.dtype, device=like.device)
    return values.reshape(values.shape + (1,) * (like.dim() - values.dim()))
