"""Set κ by hand, once, by editing singular values; and the random edits that control for it."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from torch import Tensor

from groksweep.trainables.numerics.kappa import SMALLEST_SINGULAR_VALUE
from groksweep.trainables.parts.context import Context
from groksweep.trainables.parts.fields import Bounds
from groksweep.trainables.record.progress import LANDMARK_EPOCH, SAME_AGE_EPOCH
from groksweep.trainables.regularizers.hooks import Regularizer

WATCHED_EPOCHS = 20
"""For so long after the edit, κ is measured at every epoch."""

Edit = Literal["none", "raise_tail", "shrink_smallest", "rescale_spectrum"]


@dataclass(frozen=True, kw_only=True)
class Intervention(Regularizer):
    """Give each matrix `target_kappa` as `at_epoch` ends, so that epoch's row shows the result."""

    edit: Edit = "none"
    target_kappa: Annotated[float, Bounds(at_least=1, at_most=1e6)] = 1.0
    """Beyond 10⁶, rounding to float32 would move σ_min."""
    at_random: bool = False
    """Move each matrix as far as the edit would, but in a random direction."""
    at_epoch: Annotated[int, Bounds(at_least=1, at_most=SAME_AGE_EPOCH - WATCHED_EPOCHS)] = (
        LANDMARK_EPOCH
    )

    def project(self, weight: Tensor, context: Context) -> Tensor:
        is_due = context.step + 1 == self.at_epoch * context.steps_per_epoch
        if not is_due or self.edit == "none" or not 0 < weight.norm() < math.inf:
            return weight
        before = weight.double()
        after = edited(before, self.edit, self.target_kappa)
        if self.at_random:
            after = turned(before, context.normal(before), float((after - before).norm()))
        return after.to(weight.dtype)

    @property
    def _only_epoch(self) -> int | None:
        return 0 if self.edit == "none" else self.at_epoch

    def _watches_kappa(self, epoch: int) -> bool:
        return self.at_epoch <= epoch <= self.at_epoch + WATCHED_EPOCHS


def edited(matrix: Tensor, edit: Edit, kappa: float) -> Tensor:
    """Change the singular values, and keep the singular vectors and the Frobenius norm.

    A tail edit leaves a matrix that is already beyond `kappa` as it is.
    """
    left, sigma, right = torch.linalg.svd(matrix, full_matrices=False)
    relative = (sigma / sigma[0]).clamp(min=SMALLEST_SINGULAR_VALUE)
    if edit == "raise_tail":
        relative = relative.clamp(min=1 / kappa)
    elif edit == "shrink_smallest":
        relative[-1] = relative[-1].clamp(max=1 / kappa)
    elif edit == "rescale_spectrum" and relative[-1] < 1:
        relative = relative ** (math.log(kappa) / -relative[-1].log())
    result: Tensor = left * (relative * sigma.norm() / relative.norm()) @ right
    return result


def turned(matrix: Tensor, toward: Tensor, distance: float) -> Tensor:
    """Move `distance` on the sphere of equal Frobenius norm: the norm itself moves grokking."""
    norm = float(matrix.norm())
    across = toward - matrix * (toward * matrix).sum() / norm**2
    angle = 2 * math.asin(distance / (2 * norm))
    result: Tensor = math.cos(angle) * matrix + math.sin(angle) * norm * across / across.norm()
    return result
