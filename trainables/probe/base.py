"""What is asked of a trial, for any kind of run, and what comes of it."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, NamedTuple

import torch

from groksweep.trainables.record.progress import Stop


class Trial(NamedTuple):
    """The run that is tried, and where."""

    seed: int
    stop: Stop
    device: torch.device


class Cost(NamedTuple):
    """What one run takes. Its units are those of its age: epochs or steps."""

    seconds_per_unit: float
    checkpoint_bytes: int
    row_bytes: int
    units_per_row: int = 1
    seconds_per_row: float = 0
    first_rows: int = 0
    unsaved: str | None = None
    """The state that its checkpoint lacks."""
    logged: str = ""
    """What it was seen to log, as a sentence."""

    def seconds(self, units: int) -> float:
        rows = math.ceil(units / self.units_per_row)
        return self.seconds_per_unit * units + self.seconds_per_row * rows

    def history_bytes(self, units: int) -> int:
        return self.row_bytes * (self.first_rows + math.ceil(units / self.units_per_row))


class Findings(NamedTuple):
    warnings: tuple[str, ...] = ()
    cost: Cost | None = None
    """Only if the check was asked to time the run, and could."""


class Probe:
    """What can be found out about one kind of run. Nothing is tried until it is asked for."""

    prints: ClassVar[bool] = False
    """Whether a trial runs a whole script, whose output the user should be spared."""
    sees_all_measures: ClassVar[bool] = True
    """Whether `check` can tell that a measure is never logged."""

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    @classmethod
    def stand_ins(cls, arms: Mapping[str, Any]) -> dict[str, str]:
        """For each arm, name the one whose time and memory stand for its own."""
        raise NotImplementedError

    @property
    def code_key(self) -> list[object]:
        """One check serves all arms with the same key. It is empty if they need none."""
        raise NotImplementedError

    def check(self, trial: Trial, needed: Mapping[str, str], *, is_timed: bool = False) -> Findings:
        """Run the code for a moment. Raise its own errors, and `InputError` for other mistakes."""
        raise NotImplementedError

    def check_data(self, seeds: Iterable[int]) -> None:
        """Raise `InputError` if a seed's examples do not fit the others'."""

    def cost(self, trial: Trial) -> Cost:
        raise NotImplementedError

    @property
    def memory(self) -> int:
        """The bytes of a run's tensors at their peak, or 0 if that is not known."""
        return 0

    @property
    def optimizer_settings(self) -> dict[str, Any]:
        """What the optimizer has in place of a setting. None if it has no such thing."""
        return {}
