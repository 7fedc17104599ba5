"""How a model's matrices are multiplied: by which library on a CPU, and with which rounding.

torch calls MKL, which leaves AVX-512 unused on AMD's processors. There oneDNN is faster. The choice
is fixed for a processor, and never timed, so that bits repeat.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_WORTH_THE_CALL = 1 << 23  # multiplications

_is_allowed = ContextVar("is_allowed", default=False)


@cache
def prefers_onednn() -> bool:
    # The operator is private, so any failure to use it leaves the products to torch.
    with suppress(OSError, AttributeError, RuntimeError):
        is_amd = "AuthenticAMD" in Path("/proc/cpuinfo").read_text()
        if is_amd and torch.backends.cpu.get_cpu_capability() == "AVX512":
            rows = torch.arange(6.0, dtype=torch.float32).view(2, 3)
            return torch.equal(_onednn(rows, rows), rows @ rows.T)
    return False


@contextmanager
def fastest_products() -> Iterator[None]:
    """Allow oneDNN, whose products have one backward pass but no other derivatives."""
    before = _is_allowed.set(prefers_onednn())
    try:
        yield
    finally:
        _is_allowed.reset(before)


def product(rows: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`."""
    if (
        _is_allowed.get()
        and rows.is_cpu
        and rows.dim() == 2
        and rows.dtype == torch.float32
        and len(rows) * matrix.numel() >= _WORTH_THE_CALL
        and not torch.is_autocast_enabled("cpu")
    ):
        result: Tensor = _OneDNNLinear.apply(rows, matrix, bias)
        return result
    return multiplied(F.linear, rows, matrix, *([] if bias is None else [bias]))


def multiplied(operation: Callable[..., Tensor], *operands: Tensor) -> Tensor:
    """Under autocast on a device without bfloat16, round as it would, but multiply in float32."""
    device = operands[0].device
    if not torch.is_autocast_enabled(device.type) or multiplies_bfloat16(device):
        return operation(*operands)
    with torch.autocast(device.type, enabled=False):
        return operation(*(one.bfloat16().float() for one in operands)).bfloat16()


@cache
def multiplies_bfloat16(device: torch.device) -> bool:
    """torch accepts it everywhere, and without the instructions takes up to 24 times as long."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


@contextmanager
def tensor_floats(is_allowed: bool) -> Iterator[None]:
    """Let a GPU round the factors of float32 products to TF32."""
    if not is_allowed:
        yield
        return
    products = torch.backends.cuda.matmul
    before, products.fp32_precision = products.fp32_precision, "tf32"
    try:
        yield
    finally:
        products.fp32_precision = before


class _OneDNNLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(rows, matrix)
        return _onednn(rows, matrix, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        rows, matrix = ctx.saved_tensors
        gradient = gradient.contiguous()
        # oneDNN copies a transposed first factor, so that is the narrower one.
        if gradient.size(1) <= rows.size(1):
            of_matrix = _onednn(gradient.T, rows.T)
        else:
            of_matrix = _onednn(rows.T, gradient.T).T
        of_bias = gradient.sum(dim=0) if ctx.needs_input_grad[2] else None
        return _onednn(gradient, matrix.T), of_matrix, of_bias


def _onednn(rows: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
    if not matrix.T.is_contiguous():  # with gaps between its rows, oneDNN is 100 times slower
        matrix = matrix.contiguous()
    result: Tensor = torch.ops.mkldnn._linear_pointwise(rows, matrix, bias, "none", [], "")
    return result
