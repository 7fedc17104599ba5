"""Put matrices of about one size into one tensor, so that a GPU iterates on them all at once."""

from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor

from groksweep.trainables.numerics.lapack import is_one_on_a_cpu
from groksweep.trainables.numerics.matrix_iterations import tall

_LEAST_ROWS, _LEAST_COLUMNS = 1 / 4, 2 / 3
"""Of the largest in a stack. The columns decide an iteration's cost, and the rows only its ends."""


class Stack(NamedTuple):
    matrices: Tensor
    """Tall, and padded with zeros: (..., count, rows, columns). One on a CPU has no `count`."""
    sources: dict[str, Tensor]

    def ones(self) -> Tensor | float:
        """The diagonal of each Gram matrix's identity, which is 0 in the padding."""
        columns = self.matrices.size(-1)
        sizes = [min(source.shape[-2:]) for source in self.sources.values()]
        if set(sizes) == {columns}:
            return 1.0
        ones = self.matrices.new_ones(len(sizes), columns)
        for own, size in zip(ones, sizes, strict=True):
            if size < columns:
                own[size:].zero_()
        return ones

    def parts(self, stacked: Tensor) -> dict[str, Tensor]:
        """View what is stacked like `matrices` in the shapes of the sources."""
        places = [stacked] if stacked.dim() == 2 else stacked.unbind(-3)
        parts = {}
        for (name, source), place in zip(self.sources.items(), places, strict=True):
            rows, columns = source.shape[-2:]
            parts[name] = (place if rows >= columns else place.mT)[..., :rows, :columns]
        return parts


def stacks(matrices: Mapping[str, Tensor]) -> list[Stack]:
    """Each is (..., rows, columns), with the same leading axes."""
    if all(map(is_one_on_a_cpu, matrices.values())):
        return [Stack(tall(matrix), {name: matrix}) for name, matrix in matrices.items()]
    waiting = sorted(matrices, key=lambda name: sorted(matrices[name].shape[-2:]), reverse=True)
    found = []
    while waiting:
        largest = tall(matrices[waiting[0]])
        alike = {name: matrices[name] for name in waiting if _fits(tall(matrices[name]), largest)}
        waiting = [name for name in waiting if name not in alike]
        shape = (*largest.shape[:-2], len(alike), *largest.shape[-2:])
        stack = Stack(largest.new_zeros(shape), alike)
        for name, part in stack.parts(stack.matrices).items():
            part.copy_(alike[name])
        found.append(stack)
    return found


def _fits(matrix: Tensor, largest: Tensor) -> bool:
    rows, columns = (matrix.size(axis) / largest.size(axis) for axis in (-2, -1))
    return _LEAST_ROWS <= rows <= 1 and columns >= _LEAST_COLUMNS
