"""The `run` that a user's loop is given."""

import sys
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any, Protocol, Self

import torch

from groksweep.trainables.own_loop.bytecode import begins_a_for
from groksweep.trainables.own_loop.logged import only_numbers


class Leave(BaseException):
    """Ends the user's function from within. It passes through an `except Exception`."""


class Keeper(Protocol):
    """Whoever called the function."""

    def read_horizon(self) -> int: ...

    def hand_over(self, state: dict[str, Any]) -> None: ...

    def next_step(self, caller: FrameType, *, is_direct: bool) -> int | None: ...

    def end_of_loop(self) -> None: ...

    def log(self, values: Mapping[str, Any]) -> None: ...


class Run:
    """The first argument of `Study(train=function)`.

    Attributes:
        seed: the global generators of torch, NumPy and Python have just been seeded with it.
        device: the CPU, or the GPU that the run may use.
        horizon: the study's, in steps. A run that has read it starts again if it changes.
    """

    def __init__(self, seed: int, device: torch.device, keeper: Keeper) -> None:
        self.seed = seed
        self.device = device
        self._keeper = keeper

    @property
    def horizon(self) -> int:
        return self._keeper.read_horizon()

    def steps(self, **state: Any) -> Iterator[int]:
        """Count 1, 2, ... to the horizon or the study's events, or go on from a checkpoint.

        Hand it the model, the optimizer, and whatever else changes as the loop trains. The one
        that is called `model` is measured for κ, and kept in snapshots.
        """
        self._keeper.hand_over(state)
        return Steps(self._keeper)

    def log(self, values: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        """Add numbers, by name, to the history's row for the step that was yielded last.

        Without `steps`, give the `step` too. Or else a new step begins when a name comes again.
        """
        self._keeper.log(only_numbers(values) | more if values else more)


class Steps:
    """Notes who iterates over it: a `zip` or an `islice` in between would have state of its own."""

    def __init__(self, keeper: Keeper) -> None:
        self._keeper = keeper
        self._is_direct: bool | None = None

    def __iter__(self) -> Self:
        # A second `for` over it has another around it, whose place is state.
        self._is_direct = self._is_direct is None and begins_a_for(sys._getframe(1))
        return self

    def __next__(self) -> int:
        step = self._keeper.next_step(sys._getframe(1), is_direct=bool(self._is_direct))
        if step is None:
            raise StopIteration
        return step

    def __del__(self) -> None:
        self._keeper.end_of_loop()  # a `for` lets go of its iterator, also at a `break`
