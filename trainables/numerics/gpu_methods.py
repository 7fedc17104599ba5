"""A GPU draws from a counter, and iterates where a CPU calls LAPACK. A CPU can do so too."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from torch import Tensor

_is_forced = ContextVar("is_forced", default=False)


@contextmanager
def with_gpu_methods() -> Iterator[None]:
    """In here, the devices differ by their rounding alone, and so can be compared."""
    before = _is_forced.set(True)
    try:
        yield
    finally:
        _is_forced.reset(before)


def takes_cpu_methods(tensor: Tensor) -> bool:
    return tensor.is_cpu and not _is_forced.get()
