"""The fixed geometry on which flows are scored: neighbours and tangent bases of reference rows."""

import math
from dataclasses import dataclass
from numbers import Integral

import torch
from torch import Tensor

from groksweep.analysis.errors import DataError

MAX_SAMPLES = 5_000
"""A score takes every eigenvalue of a dense N × N matrix: memory grows as N², and time as N³."""
_BLOCK = 2**22
"""How many numbers are held at once where the work is done in blocks."""


@dataclass(frozen=True, eq=False)
class Geometry:
    """On the CPU and in float64, whatever the reference was."""

    bases: Tensor
    """(N, d, D): each point's orthonormal tangent directions, the widest first."""
    edges: Tensor
    """(E, 2): every pair i < j in which either is among the other's nearest neighbours."""
    singular_values: Tensor
    """(N, d): the spread of each point's neighbours along its tangent directions."""

    @property
    def anisotropy(self) -> Tensor:
        """σ₁/σ_d, (N,). Near 1, the order of a point's directions is arbitrary."""
        return self.singular_values[:, 0] / self.singular_values[:, -1]


def check_sizes(samples: int, neighbours: int, dims: int, width: int | None = None) -> None:
    """Refuse an N, k and d that can give no geometry in `width` dimensions."""
    for name, value in (("samples", samples), ("neighbours", neighbours), ("dims", dims)):
        if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
            raise DataError(f"{name} must be a whole number of at least 1, but is {value!r}.")
    if samples > MAX_SAMPLES:
        raise DataError(
            f"GCS takes at most {MAX_SAMPLES:,} samples, but got {samples:,}: it needs every "
            "eigenvalue of an N × N matrix. Score a random subset."
        )
    if samples <= neighbours:
        raise DataError(
            f"{samples} samples are too few for {neighbours} neighbours each, since no point is "
            f"its own neighbour. Use at least {neighbours + 1} samples, or fewer neighbours."
        )
    if neighbours < dims:
        raise DataError(
            f"{neighbours} neighbours cannot span {dims} tangent directions. Raise neighbours to "
            f"at least {dims}, or lower dims to {neighbours}."
        )
    if width is not None and dims > width:
        raise DataError(
            f"dims is {dims}, but the points have only {width} coordinates. Lower dims to at "
            f"most {width}."
        )


def check_rows(rows: Tensor, name: str) -> None:
    """Refuse what is not an (N, D) table of finite real numbers."""
    if rows.ndim != 2 or not rows.numel():
        raise DataError(
            f"{name} must have the shape (N, D), a row per sample, but has {tuple(rows.shape)}."
        )
    if rows.is_complex():
        raise DataError(f"{name} is complex. Give its real and imaginary parts as columns.")
    if bad := int((~rows.isfinite()).any(dim=1).sum()):
        raise DataError(
            f"{name} is not finite in {bad} of {len(rows)} rows. If the model diverged, use an "
            "earlier checkpoint; otherwise leave those samples out."
        )


def build_geometry(reference: Tensor, neighbours: int = 15, dims: int = 8) -> Geometry:
    """Find the Euclidean neighbours and the tangent basis of each row of `reference`, (N, D).

    A basis is the first `dims` right singular vectors of the rows rⱼ − rᵢ. A duplicate of a point
    is a neighbour that adds no direction. A neighbourhood is refused only if it spans fewer than
    `dims` directions beyond the rounding error of `reference`'s precision.
    """
    check_rows(reference, "reference")
    check_sizes(len(reference), neighbours, dims, reference.size(1))
    rows = reference.detach().cpu().double()
    if (rows == rows[0]).all():
        raise DataError(
            f"The geometry is degenerate: all {len(rows)} reference points are the same vector, "
            "so they have no neighbourhoods. Use activations that depend on the input, such as a "
            "block's output rather than the embedding of a fixed token."
        )
    # Squares then neither overflow nor vanish, and a power of two rounds nothing.
    scale = 2.0 ** (math.frexp(float(rows.abs().max()))[1] - 1)
    rows = rows / scale
    nearest = _nearest(rows, neighbours)
    points = torch.arange(len(rows))
    bases, values = [], []
    for block in points.split(max(1, _BLOCK // (neighbours * rows.size(1)))):
        offsets = rows[nearest[block]] - rows[block, None]
        _, sigma, directions = torch.linalg.svd(offsets, full_matrices=False)
        bases.append(directions[:, :dims].clone())
        values.append(sigma[:, :dims])
    singular_values = torch.cat(values)

    precision = reference.dtype if reference.is_floating_point() else torch.float64
    lengths = rows.norm(dim=1)
    stored = 2 * torch.finfo(precision).eps * lengths[nearest].amax(dim=1).maximum(lengths)
    computed = neighbours * torch.finfo(torch.float64).eps * singular_values[:, 0]
    _require_rank((singular_values > (stored + computed)[:, None]).sum(dim=1), neighbours, dims)

    pairs = torch.stack([points.repeat_interleave(neighbours), nearest.flatten()], dim=1)
    codes = (pairs.amin(dim=1) * len(rows) + pairs.amax(dim=1)).unique()
    edges = torch.stack([codes // len(rows), codes % len(rows)], dim=1)
    return Geometry(torch.cat(bases), edges, singular_values * scale)


def _nearest(rows: Tensor, neighbours: int) -> Tensor:
    """Return each row's nearest other rows, (N, k).

    Equal distances are settled by the rows' coordinates, so that the order of the samples matters
    only among exact duplicates.
    """
    order = rows.unique(dim=0, return_inverse=True)[1].argsort(stable=True)
    place, ordered = order.argsort(), rows[order]
    nearest = []
    for block in torch.arange(len(rows)).split(_BLOCK // len(rows)):
        # The shortcut |x|² + |y|² − 2x·y cancels for close points far from the origin.
        distances = torch.cdist(rows[block], ordered, compute_mode="donot_use_mm_for_euclid_dist")
        distances[torch.arange(len(block)), place[block]] = math.inf
        nearest.append(order[distances.argsort(dim=1, stable=True)[:, :neighbours]])
    return torch.cat(nearest)


def _require_rank(ranks: Tensor, neighbours: int, dims: int) -> None:
    if flat := int((ranks < dims).sum()):
        lowest = int(ranks.min())
        lower = f"lower dims to {lowest}, " if lowest else ""
        raise DataError(
            f"The geometry is degenerate: at {flat} of {len(ranks)} reference points, the "
            f"{neighbours} neighbours span fewer than {dims} directions beyond rounding error "
            f"(as few as {lowest}). Remove duplicate points, {lower}raise neighbours, or compute "
            "the reference in a higher precision."
        )
