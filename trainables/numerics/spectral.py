"""What the regularizers need of a matrix's singular values, without an SVD.

A pack, or a GPU, takes the iterations. For one matrix on a CPU, LAPACK on the small Gram matrix
is cheaper still, and exact. Matrices are (..., rows, cols), and none of this is differentiated.
Where LAPACK fails, the iterations pass NaN on: divergence is a result, which the loss reports.
"""

from torch import Tensor

from groksweep.trainables.numerics import lapack
from groksweep.trainables.numerics.matrix_iterations import (
    clipping_change,
    dominant_directions,
    frobenius,
    gram,
    plus_identity,
    tall,
)


def largest_singular_value(matrix: Tensor) -> Tensor:
    """Shape (..., 1, 1)."""
    square = gram(matrix.detach())
    if lapack.is_one_on_a_cpu(square) and (value := lapack.largest_eigenvalue(square)) is not None:
        return square.new_full((1, 1), value).sqrt()
    return frobenius(tall(matrix) @ dominant_directions(square, squarings=5))


def farthest_from_zero(symmetric: Tensor) -> Tensor:
    """Return V, of unit norm, along the eigenvector whose eigenvalue that is."""
    if lapack.is_one_on_a_cpu(symmetric):
        vector = lapack.top_eigenvector(gram(symmetric))
        if vector is not None:
            return vector
    # The smallest singular values crowd together, so it takes a high power to part them.
    return dominant_directions(symmetric, squarings=10)


def clipped_above(matrix: Tensor, upper: Tensor) -> Tensor:
    """Lower the singular values that exceed `upper`. If none does, no bit changes."""
    upright = tall(matrix)
    relative, beyond = gram(upright.detach()) / upper.square(), None
    if lapack.is_one_on_a_cpu(relative):
        if frobenius(relative) < 1 or lapack.is_definite(plus_identity(-relative, 1)):
            return matrix
        beyond = lapack.eigenpairs_above_one(relative)
    if beyond is None:
        clipped = upright + upright @ clipping_change(relative)
    else:
        squares, vectors = beyond
        clipped = upright.addmm(upright @ vectors * (squares.rsqrt() - 1), vectors.T)
    return clipped if upright is matrix else clipped.mT
