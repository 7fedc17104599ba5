"""Save a user's loop between two steps, or name the state that keeps it from being saved.

To resume, the function is called again, and what it has built is changed in place. That leaves
out a variable that had one object and has been given another, and an iterator that only a `for`
holds.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor

from groksweep.trainables.own_code.own_state import OwnState
from groksweep.trainables.own_code.user_code import Ownership
from groksweep.trainables.own_loop.bytecode import (
    live_variables,
    loop_variable,
    may_hide_errors,
    place_of,
    reads_attribute,
)
from groksweep.trainables.own_loop.switches import torch_switches

_UNBOUND = "\0unbound"


class LoopState:
    """Make it when the loop asks for its first step. `caller` is the frame that asks."""

    def __init__(
        self,
        function: object,
        handed: Mapping[str, Any],
        caller: FrameType,
        *,
        called_from: CodeType,
        is_ours: Callable[[object], bool],
        device: torch.device,
    ) -> None:
        self._called_from = called_from
        self._positions = [(frame, place_of(frame)) for frame in self._frames(caller)]
        self._variables = [_live_values(frame) for frame, _ in self._positions]
        variables = (pair for values in self._variables for pair in values.items())
        roots = [*handed.items(), *variables, ("the function", function)]
        self._switches = _switches_and_modes()
        reads_a_bar = any(reads_attribute(frame, "n") for frame, _ in self._positions)

        def is_left_out(value: object) -> bool:
            is_a_bar = any(cls.__module__ == "tqdm.std" for cls in type(value).__mro__)
            return is_ours(value) or (is_a_bar and not reads_a_bar)

        self.objects = OwnState(roots, Ownership([function]), device, is_left_out=is_left_out)

    def save(
        self, caller: FrameType, step: int, *, is_direct: bool
    ) -> tuple[dict[str, Tensor], str | None]:
        """Return the tensors for a checkpoint, or else name something that cannot be saved."""
        frames = list(self._frames(caller))
        is_in_place = [(frame, place_of(frame)) for frame in frames] == self._positions
        if not (is_direct and is_in_place and _gets_the_steps(frames, caller, step)):
            return {}, "the state of what stands between run.steps and its `for`, such as a zip"
        if _switches_and_modes() != self._switches:
            return {}, "a switch of torch's that the loop has set, such as the default dtype"
        for frame, before in zip(frames, self._variables, strict=True):
            for name, value in _live_values(frame).items():
                # To read one that a resumed run has yet to assign raises, and that starts it again.
                would_show = before[name] is _UNBOUND and not may_hide_errors(frame)
                if not (would_show or _is_same(value, before[name])):
                    return {}, f"the variable `{name}`, which one step leaves to the next"
        return self.objects.save()

    def _frames(self, frame: FrameType | None) -> Iterator[FrameType]:
        """From the loop outward, to the study's function."""
        while frame is not None and frame.f_code is not self._called_from:
            if frame.f_globals.get("__name__", "").partition(".")[0] != "tqdm":
                yield frame
            frame = frame.f_back


def _gets_the_steps(frames: list[FrameType], caller: FrameType, step: int) -> bool:
    """Whether the innermost `for` has them as they are, or through a progress bar alone."""
    if not frames or any(frame.f_code.co_flags & inspect.CO_GENERATOR for frame in frames):
        return False
    return frames[0] is caller or frames[0].f_locals.get(loop_variable(frames[0]) or "") is step


def _switches_and_modes() -> tuple[object, ...]:
    autocasts = torch.is_autocast_enabled("cpu"), torch.is_autocast_enabled("cuda")
    return torch_switches(), torch.get_num_threads(), torch.is_grad_enabled(), autocasts


def _live_values(frame: FrameType) -> dict[str, object]:
    values = frame.f_locals
    return {name: values.get(name, _UNBOUND) for name in sorted(live_variables(frame))}


def _is_same(one: object, other: object) -> bool:
    is_scalar = type(one) is type(other) and type(one) in (int, float, str)
    return one is other or (is_scalar and repr(one) == repr(other))
