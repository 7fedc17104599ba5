"""Make the backward pass of fused attention repeat to the bit, whoever calls it.

It sums its gradients in a fixed order only while determinism is strict. A run on a GPU merely
warns, or a user's code would fail at each operator that has no repeatable kernel.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

_BACKWARD_PASSES = (
    "_scaled_dot_product_flash_attention_backward",
    "_scaled_dot_product_efficient_attention_backward",
)


@contextmanager
def repeatable_attention() -> Iterator[None]:
    """cuDNN's has no such order, and is left out, as torch itself does while it is strict."""
    if torch.backends.cuda.is_built():
        for operator in _BACKWARD_PASSES:
            make_strict(operator, "CUDA")
    was_enabled = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(was_enabled)


@cache
def make_strict(operator: str, backend: str) -> torch.library.Library:
    """Where determinism only warns, call this kernel strictly. That lasts as the result does."""
    kernel = torch.library.get_kernel(f"aten::{operator}", backend)

    def strictly(*arguments: Any, **keywords: Any) -> Any:
        mode = torch.get_deterministic_debug_mode()
        torch.set_deterministic_debug_mode("error" if mode else "default")
        try:
            return kernel.call_boxed(*arguments, **keywords)
        finally:
            torch.set_deterministic_debug_mode(mode)

    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings(action="ignore"):  # that a kernel is replaced
        library.impl(operator, strictly, backend, with_keyset=True, allow_override=True)
    return library
