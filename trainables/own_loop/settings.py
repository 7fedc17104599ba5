"""The settings of a user's own loop: its keywords, and the few that say how it is watched."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from types import FrameType
from typing import Any, ClassVar, Self

import torch

from groksweep.trainables.config.names import name_of
from groksweep.trainables.config.run_settings import (
    OTHER_PROBLEM,
    USUAL_GROK_ACCURACY,
    GrokAccuracy,
    OwnCode,
    PerDecade,
    RunSettings,
    SnapshotEvery,
    Threads,
    run_id_of,
)
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.errors import InputError, located, unknown
from groksweep.trainables.numerics.determinism import repeatable
from groksweep.trainables.numerics.random_streams import seed_global_generators
from groksweep.trainables.own_code.script import Script, leaving_no_trace
from groksweep.trainables.own_code.watchdog import watched
from groksweep.trainables.own_code.working_folder import throwaway
from groksweep.trainables.own_loop.handed import check_handed, weights_of
from groksweep.trainables.own_loop.handle import Leave, Run
from groksweep.trainables.own_loop.keywords import (
    FROM_THE_RUN,
    REQUIRED,
    Keywords,
    from_stored,
    is_plain,
)
from groksweep.trainables.own_loop.switches import (
    DTYPE,
    MATMUL_PRECISION,
    departures,
    switched_to,
    torch_switches,
)
from groksweep.trainables.parts.fields import Checked
from groksweep.trainables.record.events import Event
from groksweep.trainables.record.kinds import LOOP, Kind

_LOGS_BEFORE_STEPS = 20
"""A function that has logged more often than this is taken not to call `run.steps`."""


@dataclass(frozen=True, kw_only=True)
class LoopSettings(Checked, RunSettings):
    train: Callable[..., object]
    given: Mapping[str, Any] = field(default_factory=dict)
    """The keywords that an arm or an option has set."""
    grok_accuracy: GrokAccuracy = USUAL_GROK_ACCURACY
    snapshot_every: SnapshotEvery = None
    snapshots_per_decade: PerDecade = None
    threads: Threads = 1
    switches: Any = field(default_factory=torch_switches)
    """torch's. A script may set them at its top, which no worker runs."""
    _asked_for: tuple[str, ...] = ()
    """Those of `FROM_THE_RUN` that an arm has named, and that go to its `**keywords`."""
    _events: tuple[tuple[str, Event], ...] = ()
    _has_kappa: bool = True
    _horizon: int = 1
    """For a call that only builds the model. A run has its own."""

    evaluate_every: ClassVar[int] = 1

    @classmethod
    def of(cls, train: Callable[..., object], base: Settings) -> "LoopSettings":
        """Take from a study's `base` the settings that a loop has too, and refuse the others."""
        usual = Settings()
        for name in (f.name for f in fields(base) if f.name not in _OURS):
            if getattr(base, name) != getattr(usual, name):
                raise InputError(
                    f"`base` sets {name}, which {name_of(train)} would never see: its keywords are "
                    f"its settings. With `train`, a base can only set {', '.join(_OURS)}."
                )
        return cls(train=train, **{name: getattr(base, name) for name in _OURS})

    def __post_init__(self) -> None:
        super().__post_init__()
        self.flat()  # refuses a function that cannot be a loop

    @property
    def kind(self) -> Kind:
        return LOOP

    @property
    def own_parts(self) -> list[object]:
        return [self.train]

    @property
    def numerics_version(self) -> int:
        return 2

    @cached_property
    def snapshot_bytes(self) -> int:
        model = self.handed_over(seed=0).get("model")
        return sum(weight.nbytes for weight in weights_of(model).values())

    @property
    def values(self) -> dict[str, Any]:
        return self._keywords.defaults | dict(self.given)

    @property
    def code(self) -> OwnCode:
        """The function, and the given values that are more than their text."""
        found = {name: value for name, value in self.given.items() if not is_plain(value)}
        defaults = (str(self.switches[name]) for name in (DTYPE, MATMUL_PRECISION))
        return OwnCode(
            regularizer=[],
            others=[self.train, partial(dict, **found)] if found else [self.train],
            details={"torch's defaults": ", ".join(defaults)},
            notes={"torch's switches": departures(self.switches) or "as usual"},
            classes={},
        )

    def flat(self) -> dict[str, Any]:
        own = self._keywords.shown(self.given)
        ours = {flat_name: getattr(self, name) for flat_name, name in self._our_names().items()}
        return {"train": name_of(self.train)} | own | ours | {"grok_accuracy": self._grok_accuracy}

    def changed(self, changes: Mapping[str, Any]) -> Self:
        given, ours, our_names = dict(self.given), {}, self._our_names()
        asked_for = self._asked_for
        for name, value in changes.items():
            if name in our_names:
                ours[our_names[name]] = value
            elif name in FROM_THE_RUN:  # as in Arm(name, **vars(args)): it gets the run's
                if self._keywords.takes_any:
                    asked_for += (name,)
            elif name in self.values or self._keywords.takes_any:
                given[name] = self._keywords.converted(name, value)
            else:
                raise unknown("setting", name, [*self.values, *our_names])
        return self._with(given=given, _asked_for=asked_for, **ours)

    def restored(self, stored: Mapping[str, Any]) -> Self:
        like = self.values
        return self.changed({name: from_stored(stored[name], like.get(name)) for name in stored})

    def run_id(self, arm: str, seed: int, horizon: int | None = None) -> str:
        ours = {n: getattr(self, n) for n in _OURS if getattr(self, n) != getattr(LoopSettings, n)}
        own = self._keywords.shown(self.given)
        return run_id_of({"arm": arm, "seed": seed, "keywords": own, **ours})

    def why_not_tunable(self, name: str) -> str | None:
        if name not in self.values:
            return OTHER_PROBLEM
        return None if is_plain(self.values[name]) else "its values are objects"

    def watching(self, events: Mapping[str, Event], *, has_kappa: bool) -> Self:
        if name := next((name for name, value in self.values.items() if value is REQUIRED), None):
            raise InputError(f"{located(self.train)} needs {name}. Give it a default, or set it.")
        return super().watching(events, has_kappa=has_kappa)

    def call(self, run: Run) -> None:
        """Call the function as its script would, after seeding the global generators."""
        of_the_run = {"seed": run.seed, "device": str(run.device)}
        taken = [*self._keywords.from_the_run, *self._asked_for]
        keywords = {name: of_the_run[name] for name in taken} | dict(self.given)
        with self._as_in_its_script(run.device), watched():
            seed_global_generators(run.seed)
            self.train(run, **keywords)

    def handed_over(self, seed: int) -> dict[str, Any]:
        """Run the function on the CPU as far as `run.steps`, and return what it hands to that."""
        opening, script = _Opening(self._horizon), Script(self, self.own_parts)
        with throwaway(), script.running(), suppress(Leave):
            script.value.call(Run(seed, torch.device("cpu"), opening))
        return opening.handed

    def to_horizon(self, horizon: int) -> Self:
        return self._with(_horizon=horizon)

    @cached_property
    def _keywords(self) -> Keywords:
        return Keywords(self.train)

    def _our_names(self) -> dict[str, str]:
        """By flat name. A keyword keeps its name, and ours then gets a prefix."""
        return {f"settings.{name}" if name in self.values else name: name for name in _OURS}

    @contextmanager
    def _as_in_its_script(self, device: torch.device) -> Iterator[None]:
        if device.type == "cuda":
            torch.cuda.init()  # or else it would not be seeded
        with (
            leaving_no_trace(),
            switched_to(self.switches),
            repeatable(device, self.threads, flushes=False),
            torch.enable_grad(),
        ):
            yield


_OURS = [f.name for f in fields(LoopSettings) if hasattr(Settings, f.name) and f.name[0] != "_"]
"""The settings that a loop has beside its keywords."""


class _Opening:
    """A `Keeper` that ends the function as soon as it would begin to train."""

    def __init__(self, horizon: int) -> None:
        self.handed: dict[str, Any] = {}
        self._horizon, self._logs = horizon, 0

    def read_horizon(self) -> int:
        return self._horizon

    def hand_over(self, state: dict[str, Any]) -> None:
        check_handed(state)
        self.handed = state
        raise Leave

    def next_step(self, caller: FrameType, *, is_direct: bool) -> None:
        raise Leave

    def end_of_loop(self) -> None:
        pass

    def log(self, values: Mapping[str, Any]) -> None:
        self._logs += 1
        if values.get("step") or self._logs > _LOGS_BEFORE_STEPS:
            raise Leave
