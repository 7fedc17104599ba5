"""CUDA streams, on which packs train side by side."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

import torch

MAX_LANES = 16
"""torch has 32 streams, and hands them out again in turn."""

_free: list[torch.cuda.Stream] = []


class Lane:
    """A stream for one pack alone: its graphs share cuBLAS's workspace, and must go together."""

    def __init__(self, device: torch.device) -> None:
        self._stream = None
        if device.type == "cuda":
            self._stream = _free.pop() if _free else torch.cuda.Stream(device)

    @contextmanager
    def current(self, *, joins: bool = True) -> Iterator[None]:
        """Work in here follows the caller's. If it `joins`, the caller's then waits for it."""
        if self._stream is None:
            yield
            return
        callers = torch.cuda.current_stream()
        self._stream.wait_stream(callers)
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            if joins:
                callers.wait_stream(self._stream)

    def clear(self) -> None:
        """Free the graphs and tensors that nothing refers to any more."""
        if self._stream is not None:
            self._stream.synchronize()
            gc.collect()
            torch.cuda.empty_cache()

    def close(self) -> None:
        self.clear()
        if self._stream is not None:
            _free.append(self._stream)
            self._stream = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
