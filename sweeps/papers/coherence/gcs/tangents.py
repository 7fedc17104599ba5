"""Jacobian-vector products of a flow, by the fastest way that its operations allow."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from groksweep.analysis.errors import DataError

Flow = Callable[[Tensor], Tensor]
"""Maps (N, D) to (N, D′) row by row. It may close over per-row context, so it is only ever called
with all N rows, in their order."""


def tangent_images(flow: Flow, points: Tensor, tangents: Tensor) -> Tensor:
    """Return J(pointsᵢ) · tangentsᵢₗ, (N, d, D′), for `points` (N, D) and `tangents` (N, d, D)."""

    def on_a_copy(rows: Tensor) -> Tensor:
        return flow(rows.clone())  # a flow may work in place

    # The fused attention kernels have neither forward-mode nor second derivatives.
    with torch.inference_mode(False), sdpa_kernel(SDPBackend.MATH):
        points, tangents = points.detach().clone(), tangents.to(points, copy=True)
        try:
            return _forward_mode(on_a_copy, points, tangents)
        except RuntimeError:
            pass  # some operation has no forward-mode or vmap rule
        try:
            return _reverse_mode(on_a_copy, points, tangents)
        except RuntimeError as error:
            raise DataError(
                "torch can differentiate the flow neither in forward nor in reverse mode. Write "
                f"it in differentiable torch operations. torch said: {error}"
            ) from error


@torch.no_grad()
def _forward_mode(flow: Flow, points: Tensor, tangents: Tensor) -> Tensor:
    """One pass: only the tangents are batched, so the flow's values are computed once."""

    def push(tangent: Tensor) -> Tensor:
        image: Tensor = torch.func.jvp(flow, (points,), (tangent,))[1]
        return image

    images: Tensor = torch.func.vmap(push)(tangents.transpose(0, 1).contiguous())
    return images.transpose(0, 1)


@torch.enable_grad()
def _reverse_mode(flow: Flow, points: Tensor, tangents: Tensor) -> Tensor:
    points = points.detach().requires_grad_()
    output = flow(points)
    if not output.requires_grad:
        raise RuntimeError("the output is detached from the input")
    try:
        return _backward_twice(output, points, tangents)
    except RuntimeError:
        pass  # the backward pass is not differentiable itself
    # Rows do not interact, so a backward pass gives one row of every point's Jacobian.
    columns = []
    for column in output.sum(dim=0):
        (gradient,) = torch.autograd.grad(column, points, retain_graph=True)
        columns.append((tangents @ gradient[..., None]).squeeze(-1))
    return torch.stack(columns, dim=-1)


def _backward_twice(output: Tensor, points: Tensor, tangents: Tensor) -> Tensor:
    """Jᵀu is linear in u, so its own backward pass maps v to Jv: d passes instead of D′."""
    probe = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
    probe = probe.to(output).requires_grad_()
    (pulled,) = torch.autograd.grad(output, points, probe, create_graph=True)
    images = torch.stack(
        [torch.autograd.grad(pulled, probe, v, retain_graph=True)[0] for v in tangents.unbind(1)],
        dim=1,
    )
    # A backward pass that leaves autograd drops its share silently, and then u·Jv ≠ Jᵀu·v.
    ours = (images * probe.detach()[:, None]).sum(dim=-1)
    theirs = (tangents * pulled.detach()[:, None]).sum(dim=-1)
    if not (ours - theirs).abs().max() <= rounding(points) * theirs.abs().max():
        raise RuntimeError("the second derivative is incomplete")
    return images


def rounding(values: Tensor) -> float:
    """The relative difference that two ways of computing `values` may show."""
    return min(100 * torch.finfo(values.dtype).eps, 0.02)
