"""Replay a step as one CUDA graph, where launching its kernels would take longer than they do."""

import gc
from collections.abc import Callable

import torch
from torch import Tensor

_WARM_UP_CALLS = 3


class Replayed:
    """Calls `work`, which must read and write the same tensors every time.

    The first calls are eager, so that libraries set themselves up outside the graph. They are real
    steps, and a capture runs nothing, so each call does the work exactly once.
    """

    def __init__(
        self, work: Callable[[], Tensor], device: torch.device, warn: Callable[[str], None]
    ) -> None:
        self._work = work
        self._warn = warn
        self._side_stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._calls = 0
        self._captured: tuple[torch.cuda.CUDAGraph, Tensor] | None = None

    @property
    def is_captured(self) -> bool:
        return self._captured is not None

    def __call__(self) -> Tensor:
        """The result is valid until the next call."""
        self._calls += 1
        if self._side_stream is not None:
            if self._calls <= _WARM_UP_CALLS:
                return self._warm_up(self._side_stream)
            if self._calls == _WARM_UP_CALLS + 1:
                self._capture(self._side_stream)
        if self._captured is None:
            return self._work()
        graph, result = self._captured
        graph.replay()
        return result

    def _warm_up(self, side: torch.cuda.Stream) -> Tensor:
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            result = self._work()
        torch.cuda.current_stream().wait_stream(side)
        return result

    def _capture(self, side: torch.cuda.Stream) -> None:
        gc.collect()  # an old graph that was freed during the capture would spoil it
        graph = torch.cuda.CUDAGraph()
        try:
            # A capture that fails leaves its stream current, so the outer context puts ours back.
            with (
                torch.cuda.stream(torch.cuda.current_stream()),
                torch.cuda.graph(graph, stream=side),
            ):
                result = self._work()
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            cause = str(error).strip().partition("\n")[0]
            self._warn(f"The step cannot be a CUDA graph, so it runs eagerly, and slower: {cause}")
        else:
            self._captured = graph, result
