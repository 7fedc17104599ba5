"""Routines for one matrix on a CPU that torch lacks: a few eigenvalues, and a symmetric product.

All run on one thread, so that bits repeat. SciPy is imported on first use, which a GPU never makes.
"""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from groksweep.trainables.numerics.gpu_methods import takes_cpu_methods


def is_one_on_a_cpu(matrix: Tensor) -> bool:
    is_one = matrix.dim() == 2 and not torch._C._are_functorch_transforms_active()
    return is_one and takes_cpu_methods(matrix)


def gram_of(upright: Tensor) -> Tensor:
    """Of a matrix and its own transpose, NumPy computes only half the product."""
    array = upright.detach().numpy()
    with _on_one_thread(), np.errstate(all="ignore"):
        return torch.from_numpy(array.T @ array)


def is_definite(symmetric: Tensor) -> bool:
    return _call("potrf", symmetric, clean=0) is not None


def largest_eigenvalue(symmetric: Tensor) -> float | None:
    """None, here and below, if LAPACK fails, as it does for a matrix that is not finite."""
    size = len(symmetric)
    found = _call("syevr", symmetric, compute_v=0, range="I", il=size, iu=size)
    return float(found[0][0]) if found and found[2] == 1 else None


def top_eigenvector(symmetric: Tensor) -> Tensor | None:
    """As a column."""
    size = len(symmetric)
    found = _call("syevr", symmetric, range="I", il=size, iu=size)
    return torch.from_numpy(found[1]) if found and found[2] == 1 else None


def eigenpairs_above_one(symmetric: Tensor) -> tuple[Tensor, Tensor] | None:
    found = _call("syevr", symmetric, range="V", vl=1, vu=torch.finfo(symmetric.dtype).max ** 0.5)
    if found is None:
        return None
    values, vectors, count, _ = found
    return torch.from_numpy(values[:count]), torch.from_numpy(vectors[:, :count])


def _call(name: str, symmetric: Tensor, **options: object) -> list[Any] | None:
    from scipy.linalg import get_lapack_funcs

    array = symmetric.numpy().T  # in Fortran's order
    if not abs(array.trace()) < float("inf"):
        return None
    with _on_one_thread():
        *results, failure = get_lapack_funcs(name, (array,))(array, **options)
    return None if failure else results


def _on_one_thread() -> AbstractContextManager[object]:
    threaded = _threaded_libraries()
    return threaded.limit(limits=1) if threaded else nullcontext()


@cache
def _threaded_libraries() -> Any:
    """A worker has none, and so saves the calls."""
    import scipy.linalg  # noqa: F401  # its BLAS has to be loaded to be found
    from threadpoolctl import ThreadpoolController

    libraries = ThreadpoolController().select(user_api="blas")
    return libraries if any(one["num_threads"] > 1 for one in libraries.info()) else None
