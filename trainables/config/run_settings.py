"""What a study, the store and the workers need of an arm's settings, whatever trains it."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from enum import Enum, auto
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, Self, TypeVar, get_type_hints

from groksweep.trainables.config.names import listed
from groksweep.trainables.credentials import revealed
from groksweep.trainables.errors import InputError
from groksweep.trainables.parts.fields import Bounds, Count
from groksweep.trainables.parts.interfaces import Architecture
from groksweep.trainables.record.checkpoint import SnapshotSchedule
from groksweep.trainables.record.events import Event, Events
from groksweep.trainables.record.kinds import Kind

USUAL_GROK_ACCURACY = 0.99
OTHER_PROBLEM = "it would change the problem, or how it is measured"


class Trait(Enum):
    """A fact about a setting, which stands in its annotation. A part's holds for all its fields."""

    TUNABLE = auto()
    """A search may vary it: it changes neither the problem nor how that is measured."""
    PER_RUN = auto()
    """The runs of one pack may differ in it."""
    SETS_THE_PACE = auto()
    """It decides a step's time and memory."""
    WHOLE_HISTORY = auto()
    """It holds for a run's whole history, so a fork cannot change it."""
    START_ONLY = auto()
    """It acts only on the initial weights, so a fork cannot change it."""


TUNABLE, PER_RUN, SETS_THE_PACE, WHOLE_HISTORY, START_ONLY = Trait

# The settings that every kind of run has.
GrokAccuracy = Annotated[
    Annotated[float, Bounds(above=0, at_most=1)] | None, PER_RUN, WHOLE_HISTORY
]
SnapshotEvery = Annotated[Count | None, PER_RUN, WHOLE_HISTORY]
PerDecade = Annotated[Annotated[Count, Bounds(at_most=1_000)] | None, PER_RUN, WHOLE_HISTORY]
Threads = Annotated[Count, Bounds(at_most=256), SETS_THE_PACE]

_T = TypeVar("_T")


class OwnCode(NamedTuple):
    """What `study.json` holds of an arm's code."""

    regularizer: list[object]
    others: list[object]
    details: dict[str, str]
    """What else it computes with."""
    notes: dict[str, str]
    """Like the details, they are compared. But they are no part of the runs' fingerprint."""
    classes: dict[str, str]
    """The names of the task and the model, where they are built in."""


class RunSettings:
    """A frozen dataclass: `Settings` for a run of parts, `LoopSettings` or `CommandSettings`."""

    if TYPE_CHECKING:  # each declares these fields in its own order

        @property
        def grok_accuracy(self) -> float | None: ...
        @property
        def evaluate_every(self) -> int: ...
        @property
        def snapshot_every(self) -> int | None: ...
        @property
        def snapshots_per_decade(self) -> int | None: ...
        @property
        def threads(self) -> int: ...
        @property
        def _events(self) -> tuple[tuple[str, Event], ...]: ...
        @property
        def _has_kappa(self) -> bool: ...

    @classmethod
    @cache
    def fields_with(cls, trait: Trait) -> tuple[str, ...]:
        hints = get_type_hints(cls, include_extras=True).items()
        return tuple(name for name, hint in hints if trait in getattr(hint, "__metadata__", ()))

    @property
    def kind(self) -> Kind:
        raise NotImplementedError

    @property
    def own_parts(self) -> list[object]:
        """The classes' instances and the functions that the user wrote."""
        raise NotImplementedError

    @property
    def code(self) -> OwnCode:
        raise NotImplementedError

    @property
    def source_files(self) -> list[Path]:
        """The user's that it runs, and that the study's file does not import."""
        return []

    @property
    def numerics_version(self) -> int:
        raise NotImplementedError

    @property
    def snapshot_bytes(self) -> int:
        return 0

    @property
    def runs_per_gpu(self) -> int:
        return Architecture.runs_per_gpu

    @property
    def steps_per_epoch(self) -> int:
        return 1

    @property
    def steps_per_unit(self) -> int:
        return self.kind.steps_per_unit(self.steps_per_epoch)

    @property
    def depends_on_horizon(self) -> bool:
        return False

    @property
    def named_events(self) -> dict[str, Event]:
        return dict(self._events)

    @property
    def events(self) -> Events:
        return Events.of(self.named_events, self._grok_accuracy) if self.kind.can_grok else Events()

    @property
    def has_kappa(self) -> bool:
        return self._has_kappa

    @property
    def snapshots(self) -> SnapshotSchedule:
        return SnapshotSchedule(self.snapshot_every, self.snapshots_per_decade)

    def flat(self) -> dict[str, Any]:
        """Every setting under the name that `--set`, `runs.csv` and MLflow use."""
        raise NotImplementedError

    def takes(self, name: str) -> bool:
        """Whether `changed` accepts this name."""
        return name in self.flat()

    def changed(self, changes: Mapping[str, Any]) -> Self:
        raise NotImplementedError

    def restored(self, stored: Mapping[str, Any]) -> Self:
        """Change settings to values that come from `study.json`."""
        return self.changed({name: revealed(value) for name, value in stored.items()})

    def departures(self) -> dict[str, Any]:
        """The defaults of the built-in settings that have another value, by their flat names."""
        return {}

    def run_id(self, arm: str, seed: int, horizon: int | None = None) -> str:
        raise NotImplementedError

    def why_not_tunable(self, name: str) -> str | None:
        """Say why a search may not vary this setting."""
        raise NotImplementedError

    def why_no_fork_of(self, parent: Self) -> str | None:
        """Say why a run of the `parent` cannot go on with these settings."""
        for name in self.fields_with(WHOLE_HISTORY):
            if getattr(self, name) != getattr(parent, name):
                return f"{name} holds for a run's whole history. Set it in the parent."
        return None

    def prepare(self, seeds: Iterable[int]) -> tuple[str, ...]:
        """Make what only the driver can. Return the files of its cache that workers need."""
        return ()

    def split_digest(self, seed: int) -> str:
        """Of the run's examples, if the user's own `split` makes them."""
        return ""

    def watching(self, events: Mapping[str, Event], *, has_kappa: bool) -> Self:
        """With what a study watches. This checks what only the finished settings can show."""
        settings = self._with(_events=tuple(events.items()), _has_kappa=has_kappa)
        if self.grok_accuracy not in (None, USUAL_GROK_ACCURACY, settings._grok_accuracy):
            reason = "the study's events take its place" if events else "there is no accuracy"
            raise InputError(f"grok_accuracy is set, but {reason}. Use `events` alone.")
        return settings

    def to_horizon(self, horizon: int) -> Self:
        """With the study's horizon, which a loop may need to build its model."""
        return self

    def as_searched(self) -> Self:
        """A candidate keeps no snapshots, and waits for no other event."""
        return self._with(snapshot_every=None, snapshots_per_decade=None, _events=self._events[:1])

    @property
    def _grok_accuracy(self) -> float | None:
        """None unless it is in force."""
        return None if self._events else self.grok_accuracy

    def _fresh(self, value: _T) -> _T:
        if not self.own_parts:
            return value
        # Built-in parts train without cloudpickle.
        from groksweep.trainables.own_code.code_copy import fresh_copy

        return fresh_copy(value, self.own_parts)

    def _with(self, **changes: Any) -> Self:
        return replace(self, **changes)  # type: ignore[type-var]


def run_id_of(identity: Mapping[str, Any]) -> str:
    """It is made of the real values: which of them are hidden depends on the environment."""
    given = {name: value for name, value in identity.items() if value != {}}
    canonical = json.dumps(revealed(json.loads(json.dumps(given, sort_keys=True, default=listed))))
    return hashlib.sha256(canonical.encode()).hexdigest()[:16]
