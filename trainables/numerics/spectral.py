"""What the regularizers need of a matrix's singular values, without an SVD.

A pack, or a GPU, takes `iterations`. For one matrix on a CPU, LAPACK on the small Gram matrix is
cheaper still, and exact. Matrices are (..., rows, cols), and none of this is differentiated.
"""

import torch
from torch import Tensor

from groksweep.trainables.numerics.matrix_iterations import (
    clipping_change,
    dominant_directions,
    frobenius,
    gram,
    plus_identity,
    start_vectors,
    tall,
)


def largest_singular_value(matrix: Tensor) -> Tensor:
    """Shape (..., 1, 1)."""
    square = gram(matrix)
    if _suits_lapack(square):
        eigenvalues: Tensor = torch.linalg.eigvalsh(square)
        return eigenvalues[-1].sqrt().view(1, 1)
    return frobenius(tall(matrix) @ dominant_directions(square, squarings=5))


def farthest_from_one(matrix: Tensor) -> Tensor:
    """Return V, of unit norm, along the Gram matrix's eigenvector whose eigenvalue that is."""
    square = gram(matrix)
    if _suits_lapack(square):
        eigenvalues = torch.linalg.eigvalsh(square).tolist()
        smallest, largest = eigenvalues[0], eigenvalues[-1]
        # Inverse iteration, shifted just beyond that eigenvalue so that the matrix stays definite.
        sign, end = (1, smallest) if 1 - smallest > largest - 1 else (-1, largest)
        margin = 16 * torch.finfo(square.dtype).eps * largest
        factor, failed = torch.linalg.cholesky_ex(plus_identity(sign * square, margin - sign * end))
        if not failed:
            directions = start_vectors(square)
            for _ in range(2):
                directions = torch.cholesky_solve(margin * directions, factor)
                directions /= frobenius(directions)
            return directions
    # The smallest singular values crowd together, so it takes a high power to part them.
    return dominant_directions(plus_identity(square, -1), squarings=10)


def clipped_above(matrix: Tensor, upper: Tensor) -> Tensor:
    """Lower the singular values that exceed `upper`. If none does, no bit changes."""
    upright = tall(matrix)
    relative = gram(upright) / upper.square()
    if not _suits_lapack(relative):
        change = upright @ clipping_change(relative)
    elif not torch.linalg.cholesky_ex(plus_identity(-relative, 1)).info:
        return matrix
    else:
        squares, vectors = torch.linalg.eigh(relative)
        squares, vectors = squares[squares > 1], vectors[:, squares > 1]
        change = upright @ vectors * (squares.rsqrt() - 1) @ vectors.T
    return matrix + (change if upright is matrix else change.mT)


def _suits_lapack(square: Tensor) -> bool:
    # LAPACK raises on NaN. Divergence is a result, which the loss reports at the epoch's end.
    return square.is_cpu and square.dim() == 2 and bool(square.trace().isfinite())
