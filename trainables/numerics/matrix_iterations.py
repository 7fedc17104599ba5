"""Functions of a matrix's singular values, from a fixed number of matrix products.

Unlike a decomposition, they take a leading axis of runs at no extra call, read nothing back to the
host, and pass NaN on. Matrices are (..., rows, cols), and none of this is differentiated. The
counts and resolutions are those of float32; float64 goes on to its own precision.
"""

import math
from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

from groksweep.trainables.numerics.lapack import gram_of, is_one_on_a_cpu

POLAR_RESOLUTION = 1e-4
CLIPPING_RESOLUTION = 1e-3

_Step = tuple[float, float]
"""X becomes a X + b X XᵀX."""

_START_VECTORS = 4  # one alone may be almost orthogonal to the answer
_STEPS_PER_GRAM = 5  # each multiplies the Gram matrix's rounding error by up to 6.4
_FARTHEST_CLIP = 16
_FLOAT64_SQUARINGS = 30


def tall(matrix: Tensor) -> Tensor:
    return matrix if matrix.size(-2) >= matrix.size(-1) else matrix.mT


def gram(matrix: Tensor) -> Tensor:
    """The smaller of the two Gram matrices: only that one can reach the identity."""
    upright = tall(matrix)
    if is_one_on_a_cpu(matrix) and not matrix.requires_grad:
        return gram_of(upright)
    return upright.mT @ upright


def times(upright: Tensor, other: Tensor) -> Tensor:
    """`upright @ other`, in the layout of `upright`: adding across layouts is slow."""
    return upright @ other if upright.stride(-1) == 1 else (other.mT @ upright.mT).mT


def plus_identity(square: Tensor, factor: float | Tensor) -> Tensor:
    """Add in place."""
    square.diagonal(dim1=-2, dim2=-1).add_(factor)
    return square


def frobenius(matrix: Tensor) -> Tensor:
    """Keeps both axes, so that it broadcasts against the matrix."""
    norm: Tensor = torch.linalg.vector_norm(matrix, dim=(-2, -1), keepdim=True)
    return norm


def start_vectors(square: Tensor) -> Tensor:
    """Fixed, and without a pattern that a matrix might share."""
    count = square.size(-1) * _START_VECTORS
    places = torch.arange(1, count + 1, dtype=torch.float64, device=square.device)
    return places.square().sin().to(square.dtype).view(-1, _START_VECTORS)


def dominant_directions(symmetric: Tensor, squarings: int) -> Tensor:
    """Return V, of unit norm, along the eigenvectors of the eigenvalue of largest magnitude.

    This is power iteration with 16 × 2^squarings steps. Eigenvalues too close for it to tell apart
    share the weight, so ‖symmetric V‖ is off by about one over that number at worst.
    """
    power = symmetric
    for done in range(_FLOAT64_SQUARINGS if power.dtype == torch.float64 else squarings):
        power = power if done % 3 else _rescaled(power)
        power = power @ power
    power, directions = _rescaled(power), start_vectors(symmetric)
    for _ in range(2):
        for _ in range(8):
            directions = power @ directions
        directions = _rescaled(directions)
    return _divided(directions, frobenius(directions))


def polar(matrix: Tensor, resolution: float = POLAR_RESOLUTION) -> Tensor:
    """Set each singular value to 1. Those below `resolution` × the matrix's norm get part way."""
    upright = tall(matrix)
    resolution = 1e-12 if matrix.dtype == torch.float64 else resolution
    result, steps = _divided(upright, frobenius(upright)), _newton_schulz(resolution, matrix.dtype)
    # Several steps on one Gram matrix save products only if that matrix is much the smaller.
    if upright.size(-2) >= 2 * upright.size(-1):
        for first in range(0, len(steps), _STEPS_PER_GRAM):
            result = result @ _whitener(gram(result), steps[first : first + _STEPS_PER_GRAM])
    else:
        for step in steps:
            result = _times_factor(result, gram(result), step)
    return result if upright is matrix else result.mT


def clipping_change(relative: Tensor) -> Tensor:
    """Given the Gram matrix of a tall W, return the C for which W + W C has no σ above 1."""
    excess = plus_identity(relative.clone(), -1)
    beyond = _positive_space(excess)
    excess = excess @ beyond
    bound = 1 + frobenius(excess)
    steps = _newton_schulz(1 / _FARTHEST_CLIP, excess.dtype)
    inverse_root = _whitener(plus_identity(excess, 1) / bound, steps) / bound.sqrt()
    return beyond @ plus_identity(inverse_root, -1)


def clipped_below(matrix: Tensor, lower: float) -> Tensor:
    """Raise the singular values that fall short of `lower`."""
    upright = tall(matrix)
    factor = polar(upright)
    shortfall = plus_identity(-factor.mT @ upright, lower)
    result = upright + factor @ (shortfall @ _positive_space(shortfall))
    return result if upright is matrix else result.mT


def _positive_space(symmetric: Tensor) -> Tensor:
    """The projector on the eigenvectors of positive eigenvalues; exactly 0 if there are none."""
    projector = plus_identity(polar(symmetric, CLIPPING_RESOLUTION), 1) / 2
    rank = projector.diagonal(dim1=-2, dim2=-1).sum(dim=-1)
    return projector * (rank > 0.01)[..., None, None]


def _whitener(gram_matrix: Tensor, steps: Sequence[_Step]) -> Tensor:
    """Return the Q for which X Q is X after `steps`, given XᵀX. It tends to (XᵀX)^-½."""
    (linear, cubic), *later = steps
    whitener = factor = plus_identity(cubic * gram_matrix, linear)
    for linear, cubic in later:
        gram_matrix = factor @ gram_matrix @ factor
        factor = plus_identity(cubic * gram_matrix, linear)
        whitener = whitener @ factor
    return whitener


def _times_factor(matrix: Tensor, gram_matrix: Tensor, step: _Step) -> Tensor:
    """One step, in one call."""
    linear, cubic = step
    if matrix.dim() == 2:
        return matrix.addmm(matrix, gram_matrix, beta=linear, alpha=cubic)
    flat = matrix.flatten(0, -3)
    stepped = flat.baddbmm(flat, gram_matrix.flatten(0, -3), beta=linear, alpha=cubic)
    return stepped.view(matrix.shape)


@cache
def _newton_schulz(smallest: float, dtype: torch.dtype) -> tuple[_Step, ...]:
    """Cubic steps, each scaled as far as is safe, that take all of [smallest, 1] to 1."""
    steps = []
    while smallest < 1 - 8 * torch.finfo(dtype).eps:
        # Aiming lower would map 1 so near to 0 that rounding could change its sign.
        aim = max(smallest, 0.05)
        scale = math.sqrt(3 / (1 + aim + aim**2))
        steps.append((1.5 * scale, -0.5 * scale**3))
        smallest = steps[-1][0] * smallest + steps[-1][1] * smallest**3
    return tuple(steps)


def _rescaled(matrix: Tensor) -> Tensor:
    return _divided(matrix, matrix.abs().amax(dim=(-2, -1), keepdim=True))


def _divided(matrix: Tensor, size: Tensor) -> Tensor:
    return matrix / size.clamp(min=torch.finfo(size.dtype).tiny)
