"""Replay work as one CUDA graph, where launching its kernels would take longer than they do."""

import gc
import warnings
from collections.abc import Callable
from typing import Generic, TypeVar

import torch

WARM_UP_CALLS = 2

_T = TypeVar("_T")


def is_out_of_memory(error: BaseException) -> bool:
    """cuBLAS, cuSOLVER and the driver allocate for themselves, and fail in their own words."""
    words = ("ALLOC_FAILED", "CUDA error: out of memory", "when calling `cusolverDnCreate")
    return isinstance(error, torch.OutOfMemoryError) or any(word in str(error) for word in words)


class Replayed(Generic[_T]):
    """Calls `work`, which must read and write the same tensors every time.

    The first calls are eager, so that libraries set themselves up outside the graph. They are real,
    and a capture runs nothing, so each call does the work exactly once. On a GPU, the current
    stream must not be the default one.
    """

    def __init__(
        self,
        work: Callable[[], _T],
        device: torch.device,
        warn: Callable[[str], None],
        *,
        is_eager: bool = False,
    ) -> None:
        self._work, self._warn = work, warn
        self._stays_eager, self._calls = is_eager or device.type != "cuda", 0
        self._failed: torch.cuda.CUDAGraph | None = None
        self._captured: tuple[torch.cuda.CUDAGraph, _T] | None = None

    @property
    def is_captured(self) -> bool:
        return self._captured is not None

    def __call__(self) -> _T:
        """The result is valid until the next call."""
        self._calls += 1
        if not self._stays_eager and self._calls == WARM_UP_CALLS:
            return self._watch_for_waits()
        if not self._stays_eager and self._calls == WARM_UP_CALLS + 1:
            self._capture()
        if self._captured is None:
            return self._work()
        graph, result = self._captured
        graph.replay()
        return result

    def _watch_for_waits(self) -> _T:
        """A capture that fails can leave torch's generator unusable, so most are not begun."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            mode = torch.cuda.get_sync_debug_mode()
            torch.cuda.set_sync_debug_mode("warn")
            try:
                result = self._work()
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        if any("called a synchronizing" in str(warning.message) for warning in caught):
            self._stay_eager("it waits for the GPU, as an SVD or a tensor made on the CPU does")
        return result

    def _capture(self) -> None:
        gc.collect()  # an old graph that was freed during the capture would spoil it
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        try:
            with torch.cuda.graph(graph, stream=stream):
                result = self._work()
        except RuntimeError as error:
            # Freeing it would free the stream's cuBLAS workspace, which the other graphs use.
            self._failed = graph
            if is_out_of_memory(error):
                raise
            self._stay_eager(str(error).strip().partition("\n")[0])
        else:
            self._captured = graph, result

    def _stay_eager(self, cause: str) -> None:
        self._stays_eager = True
        self._warn(f"A pack's work cannot be a CUDA graph, and so is slower: {cause}.")
