"""The settings of a command: any that its script takes, and the few that say how it is watched."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path, PurePath
from typing import Any, ClassVar, Self

from groksweep.trainables.command.program import Program
from groksweep.trainables.config.names import as_stored
from groksweep.trainables.config.run_settings import (
    OTHER_PROBLEM,
    USUAL_GROK_ACCURACY,
    GrokAccuracy,
    OwnCode,
    RunSettings,
    Threads,
    run_id_of,
)
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.errors import InputError, unknown
from groksweep.trainables.own_loop.keywords import is_plain
from groksweep.trainables.parts.fields import Checked, Typed, convert, unwrapped
from groksweep.trainables.record.events import Event
from groksweep.trainables.record.kinds import COMMAND, Kind

_OF_THE_BASE = ("grok_accuracy", "threads")
_OURS = (*_OF_THE_BASE, "step_name", "shift_seeds")
_TAKEN = ("arm", "seed", "command", "snapshot_every", "snapshots_per_decade")


@dataclass(frozen=True, kw_only=True)
class CommandSettings(Checked, RunSettings):
    program: Program
    metrics: str | re.Pattern[str] | None = None
    given: Mapping[str, Any] = field(default_factory=dict)
    grok_accuracy: GrokAccuracy = USUAL_GROK_ACCURACY
    threads: Threads = 1
    step_name: str | None = None
    """What the script logs as its step, if that has none of the usual names."""
    shift_seeds: bool = False
    """Whether the run's seed is added to each that the script sets."""
    _events: tuple[tuple[str, Event], ...] = ()
    _has_kappa: bool = True

    evaluate_every: ClassVar[int] = 1
    snapshot_every: ClassVar[None] = None
    snapshots_per_decade: ClassVar[None] = None

    @classmethod
    def of(cls, command: str | Sequence[str], metrics: Any, base: Settings) -> "CommandSettings":
        """Take from a study's `base` the settings that a command has too, and refuse the others."""
        for name in (f.name for f in fields(base) if f.name not in _OF_THE_BASE):
            if getattr(base, name) != getattr(Settings(), name):
                raise InputError(
                    f"`base` sets {name}, which the command would never see. Set it in the arms. "
                    f"With a command, a base can only set {' and '.join(_OF_THE_BASE)}."
                )
        ours = {name: getattr(base, name) for name in _OF_THE_BASE}
        return cls(program=Program(command), **ours)._with_metrics(metrics)

    @property
    def kind(self) -> Kind:
        return COMMAND

    @property
    def own_parts(self) -> list[object]:
        return [self.program]

    @property
    def source_files(self) -> list[Path]:
        return self.program.files

    @property
    def numerics_version(self) -> int:
        return 1

    @property
    def code(self) -> OwnCode:
        return OwnCode(regularizer=[], others=[], details=self.program.code, notes={}, classes={})

    def flat(self) -> dict[str, Any]:
        metrics = getattr(self.metrics, "pattern", self.metrics)
        own = {"command": str(self.program), **self.given, "settings.metrics": metrics}
        ours = {name: getattr(self, name) for name in _OURS}
        ours["grok_accuracy"] = self._grok_accuracy
        return {name: as_stored(name, value) for name, value in own.items()} | ours

    def takes(self, name: str) -> bool:
        return True

    def changed(self, changes: Mapping[str, Any]) -> Self:
        ours = {name: value for name, value in changes.items() if name in _OURS}
        given = {
            name: plain_value(name, value) for name, value in changes.items() if name not in _OURS
        }
        return self._with(given={**self.given, **given}, **ours)

    def run_id(self, arm: str, seed: int, horizon: int | None = None) -> str:
        usual = {name: getattr(CommandSettings, name) for name in _OURS}
        own = {name: value for name, value in self.flat().items() if usual.get(name, ...) != value}
        return run_id_of({"arm": arm, "seed": seed, "command": own | {"grok_accuracy": None}})

    def why_not_tunable(self, name: str) -> str | None:
        return None if name in self.given else OTHER_PROBLEM

    def why_no_fork_of(self, parent: Self) -> str | None:
        return "a command cannot go on from a checkpoint. Use a loop of your own for that."

    def watching(self, events: Mapping[str, Event], *, has_kappa: bool) -> Self:
        self.program.call(self.given, seed=0, steps=1)  # refuses what the script does not take
        if isinstance(self.metrics, re.Pattern):
            for event in events.values():
                if event.measure.removeprefix("own/") not in (groups := self.metrics.groupindex):
                    problem = unknown("measure", event.measure, groups)
                    raise InputError(f"The pattern has no group for the event {event}. {problem}")
        return super().watching(events, has_kappa=has_kappa)

    def as_searched(self) -> Self:
        return self._with(_events=self._events[:1])

    def _with_metrics(self, metrics: Any) -> Self:
        metrics = str(metrics) if isinstance(metrics, PurePath) else metrics
        if isinstance(metrics, str) and "(?P<" not in metrics:
            is_usable = bool(metrics) and not PurePath(metrics).is_absolute()
        else:
            is_usable = metrics is None or bool(getattr(metrics, "groupindex", None))
        if not is_usable:
            raise InputError(
                f"metrics is {metrics!r}. Give the relative path of a file that each run writes, "
                "as in 'log.csv', or named groups, as in re.compile(r'loss (?P<loss>\\S+)')."
            )
        return self._with(metrics=metrics)


def plain_value(name: str, value: Any) -> Any:
    """Text from the command line stays text, unless it spells a number or a list."""
    if name in _TAKEN:
        raise InputError(f"{name} is no setting that an arm can give a command. Leave it out.")
    if isinstance(value, Typed):
        return str(value) if value.isalpha() else convert(name, value, Any)
    value = str(value) if isinstance(value, PurePath) else unwrapped(value)
    if not is_plain(value):
        raise InputError(f"{name} is {value!r:.60}, but a command takes numbers, text and lists.")
    return value
