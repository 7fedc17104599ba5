"""The score of a flow on a geometry, its two baselines, and the participation ratio."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from groksweep.analysis.errors import DataError
from groksweep.sweeps.papers.coherence.gcs.geometry import Geometry, build_geometry, check_rows
from groksweep.sweeps.papers.coherence.gcs.tangents import Flow, rounding, tangent_images

Rows = Tensor | NDArray[Any]
_BLOCK = 2**17
"""How many numbers are gathered at once: few enough to stay in the processor's cache."""


def coherence_score(
    flow: Flow, points: Rows, reference: Rows, neighbours: int = 15, dims: int = 8
) -> float:
    """Return the Geometric Coherence Score of `flow` at `points`, on the geometry of `reference`.

    `points` and `reference` are (N, D) tensors or arrays, with a row per sample. `flow` maps an
    (N, D) tensor to an (N, D′) tensor row by row. It is always called with all N rows in their
    order, in the precision and on the device of `points`, so it may close over per-row context.

    Each reference row gets `dims` tangent directions from its `neighbours` nearest rows. The score
    lies between 0, where the flow's Jacobians send the directions of neighbours to orthogonal
    images, and N − 1. An image of zero is aligned with nothing, so a constant flow scores 0.

    Raises a ValueError if the geometry is degenerate, or if the flow is random, mixes rows, is
    not finite or has no derivative.
    """
    points, reference = _as_tensor(points, "points"), _as_tensor(reference, "reference")
    check_rows(points, "points")
    if not points.is_floating_point():
        raise DataError(
            f"points has the type {points.dtype}, in which nothing can be differentiated. Give "
            "floating-point activations: for token ids, their embeddings."
        )
    geometry = build_geometry(reference, neighbours, dims)
    if points.shape != reference.shape:
        raise DataError(
            f"points has the shape {tuple(points.shape)}, but reference has "
            f"{tuple(reference.shape)}. Both need a row per sample, as the flow takes them."
        )
    output = _checked_output(flow, points)
    images = tangent_images(flow, points, geometry.bases)
    if not images.any() and not (output == output[0]).all():
        raise DataError(
            "The flow's output varies, yet its derivative is zero at every point. Either it is "
            "detached from its input (look for .detach(), .data or NumPy), or it is a step "
            "function, which GCS cannot describe."
        )
    return _score_images(images, geometry)


def score_flow(flow: Flow, points: Tensor, geometry: Geometry) -> float:
    """Score a flow that is known to be deterministic and row by row, on a ready geometry."""
    return _score_images(tangent_images(flow, points, geometry.bases), geometry)


def identity_score(geometry: Geometry) -> float:
    """The score of the identity map: what the geometry gives with no network."""
    return _score_images(geometry.bases, geometry)


def random_score(geometry: Geometry, seed: int = 0) -> float:
    """The score of a map with an independent Gaussian D × D Jacobian at every point.

    The images of orthonormal tangents are then independent Gaussian vectors. They score above 0,
    since their mean |cosine| is about √(2/πD). One random matrix shared by all points would be no
    floor: it roughly keeps angles, and so scores near the identity.
    """
    generator = torch.Generator().manual_seed(seed)
    images = torch.randn(geometry.bases.shape, dtype=torch.float64, generator=generator)
    return _score_images(images, geometry)


def participation_ratio(rows: Rows) -> float:
    """(tr C)² / tr C² for the covariance C of `rows`, (N, D); 0 if all rows are equal."""
    rows = _as_tensor(rows, "rows")
    check_rows(rows, "rows")
    offsets = rows.cpu().double() - rows[0].cpu().double()  # exactly zero where rows are equal
    if not offsets.any():
        return 0.0
    centred = (offsets - offsets.mean(dim=0)) / offsets.abs().max()
    tall = centred if centred.size(0) >= centred.size(1) else centred.T
    gram = tall.T @ tall
    return float(gram.trace().square() / gram.square().sum())


def spectral_score(coherence: Tensor) -> float:
    """N minus the effective number of modes of the symmetric matrix G, (N, N)."""
    weights = torch.linalg.eigvalsh(coherence).abs()
    modes = torch.special.entr(weights / weights.sum()).sum().exp()
    return max(len(coherence) - float(modes), 0.0)


def _score_images(images: Tensor, geometry: Geometry) -> float:
    """G holds, on each edge, the mean |cosine| between its two ends' `images`, (N, d, D′)."""
    images = images.to(torch.promote_types(images.dtype, torch.float32)).contiguous()
    largest = images.abs().amax(dim=-1, keepdim=True)
    if bad := int((~largest.isfinite()).any(dim=1).sum()):
        raise DataError(
            f"The flow's derivative is not finite at {bad} of {len(images)} points. If the model "
            "diverged, use an earlier checkpoint; if it overflows, use a higher precision."
        )
    # With its largest entry at 1, a vector's squares neither overflow nor vanish.
    units = images / largest.masked_fill(largest == 0, 1)
    units /= units.norm(dim=-1, keepdim=True).clamp(min=1)
    alignments = [
        (units.index_select(0, block[:, 0]) * units.index_select(0, block[:, 1])).sum(dim=-1)
        for block in geometry.edges.to(units.device).split(max(1, _BLOCK // units[0].numel()))
    ]
    first, second = geometry.edges.T
    coherence = torch.eye(len(images), dtype=torch.float64)
    values = torch.cat(alignments).cpu().double().abs().mean(dim=-1)
    coherence[first, second] = coherence[second, first] = values
    return spectral_score(coherence)


def _as_tensor(rows: Rows, name: str) -> Tensor:
    if isinstance(rows, Tensor):
        return rows.detach()
    try:
        return torch.from_numpy(np.array(rows, order="C"))
    except (TypeError, ValueError) as error:
        raise DataError(f"{name} must be a tensor or an array of numbers, (N, D).") from error


@torch.no_grad()
def _checked_output(flow: Flow, points: Tensor) -> Tensor:
    """Call the flow, and refuse one whose derivatives would give a number without meaning."""
    output = flow(points.clone())
    if not isinstance(output, Tensor) or not output.is_floating_point():
        kind = output.dtype if isinstance(output, Tensor) else type(output).__name__
        raise DataError(f"The flow must return one floating-point tensor, but returned {kind}.")
    if output.ndim != 2 or len(output) != len(points):
        raise DataError(
            f"The flow must return a row per point, ({len(points)}, D′), but returned "
            f"{tuple(output.shape)}. Pick one position, or flatten the other axes."
        )
    check_rows(output, "The flow's output")
    output = output.clone()
    tolerance = rounding(output) * output.abs().max()
    if not (flow(points.clone()) - output).abs().max() <= tolerance:
        raise DataError(
            "The flow is random: two calls on the same points differ. If it has dropout, put the "
            "model in evaluation mode with .eval()."
        )
    generator = torch.Generator().manual_seed(0)
    half = (torch.randperm(len(points), generator=generator) % 2 == 0).to(points.device)
    noise = torch.randn(points.shape, generator=generator).to(points)
    moved = points + noise * (float(points.abs().max()) or 1.0) / 4
    for kept in (half, ~half):
        change = flow(torch.where(kept[:, None], points, moved)) - output
        if not change[kept.to(change.device)].abs().max() <= tolerance:
            raise DataError(
                "The flow does not work row by row: moving some points changed the output at "
                "others. If it has batch normalization, put the model in evaluation mode with "
                ".eval(); attention must not run across the N rows."
            )
    return output
