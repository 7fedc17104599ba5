"""A study is plain typed data: arms × seeds. Making one checks it, and starts nothing."""

import re
import sys
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

from groksweep.cluster.follow_ups.definition import FollowUp
from groksweep.sweeps.design.analyses import Function, by_name
from groksweep.sweeps.design.forks import Fork
from groksweep.sweeps.design.horizon import Epochs, Steps
from groksweep.sweeps.design.search import Search
from groksweep.trainables.command.settings import CommandSettings
from groksweep.trainables.config.run_settings import USUAL_GROK_ACCURACY, RunSettings
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.credentials import hidden, note_secrets, revealed
from groksweep.trainables.errors import InputError, unknown
from groksweep.trainables.own_loop.keywords import FROM_THE_RUN
from groksweep.trainables.own_loop.settings import LoopSettings
from groksweep.trainables.parts.fields import Bounds, Checked, Count, Seed, convert
from groksweep.trainables.record.events import Event
from groksweep.trainables.record.kinds import MAX_EPOCHS
from groksweep.trainables.record.progress import SAME_AGE_EPOCH
from groksweep.trainables.record.questions import Question
from groksweep.trainables.record.study import MAX_RUNS, StudyRecord

MAX_ARM_NAME = 100

_Settings = TypeVar("_Settings", bound=RunSettings)
_Age = Annotated[int, Bounds(at_least=0, at_most=MAX_EPOCHS)]


@dataclass(frozen=True, init=False)
class Arm:
    """A named change to the base settings: `Arm("gelu", activation="gelu", regularizer=SVB())`."""

    name: str
    changes: Mapping[str, Any]
    factors: Mapping[str, str] = field(repr=False, compare=False)
    """Its place in a grid."""
    fork: Fork | None = field(repr=False)
    """Then its changes are to its parent's settings, and hold from that age on."""

    def __init__(self, name: str, /, **changes: Any) -> None:
        if not isinstance(fork := changes.pop("fork", None), Fork | None):
            raise InputError(f'fork is {fork!r}. Write fork=Fork("arm", epoch=20).')
        object.__setattr__(self, "fork", fork)
        note_secrets(changes)
        is_text = isinstance(name, str) and name.isprintable() and name == name.strip()
        if not is_text or "," in name or not name or not fits_an_arm(name):
            raise InputError(
                f"{name!r} cannot name an arm. Use 1 to {MAX_ARM_NAME} printable characters, with "
                "no space at either end and no comma, which separates the names in --arms."
            )
        object.__setattr__(self, "name", hidden(str(name)))
        object.__setattr__(self, "changes", changes)
        object.__setattr__(self, "factors", {})

    def settings(self, base: _Settings) -> _Settings:
        try:
            return base.changed(self.changes)
        except InputError as error:
            raise InputError(f"In the arm {self.name!r}: {error}") from None


def fits_an_arm(name: str) -> bool:
    """A digest may be longer than the credential that it hides."""
    return min(len(name), len(revealed(name))) <= MAX_ARM_NAME


@dataclass(frozen=True, kw_only=True)
class Quick(Checked):
    """What `--quick` means for a study. None leaves that part as it is."""

    seeds: Count = 2
    arms: tuple[str, ...] | None = None
    horizon: Epochs | Steps | None = None
    changes: Mapping[str, Any] = field(default_factory=dict)
    """Settings by name, as for `--set`."""
    base: Settings | None = None
    """Unlike `changes`, it leaves each arm's own settings as they are."""
    follow_ups: tuple[FollowUp, ...] | None = None


def _callers_file() -> Path | None:
    """Of the code that calls `Study`, whose `__init__` calls this."""
    names = sys._getframe(2).f_globals
    return Path(names["__file__"]).absolute() if names.get("__file__") else None


@dataclass(frozen=True, kw_only=True)
class Study(Checked):
    """Every arm is trained with every seed. A seed fixes the split, the weights and batch order."""

    name: str
    arms: Sequence[Arm]
    description: str = ""
    base: Settings = field(default_factory=Settings)
    control: str | None = None
    """The arm that the others are compared with; by default the first."""
    seeds: Sequence[int] = range(5)
    until_decided: bool = False
    """Add seeds until each arm has a verdict. `seeds` are then the most."""
    horizon: Epochs | Steps = field(default_factory=lambda: Epochs(300))
    min_epochs: _Age = SAME_AGE_EPOCH
    """A run that has grokked trains on to this age, so that κ is compared at the same age."""
    epochs_after_grok: _Age = 0
    analyses: tuple[str | Function, ...] = ()
    """Further sections of the report: "mediation", or a function from `Results` to a `Section`."""
    follow_ups: tuple[FollowUp, ...] = ()
    """What is measured on each finished run's snapshots, such as GCS()."""
    quick: Quick = field(default_factory=Quick)
    search: Search | None = None
    """What `groksweep tune` searches."""
    events: Mapping[str, Event] = field(default_factory=dict)
    """By name. The first takes the place of grokking, and a run trains until it has had all."""
    compare: Question | None = None
    """The number by which arms are compared, such as Final("val_loss"), in place of a time."""
    kappa: bool | None = None
    """Whether κ is measured and reported. By default it is, unless `compare` is about another."""
    mediator: str | None = None
    """A measure whose value at epoch 10 takes κ's place in the mediation, which this asks for."""
    train: Callable[..., object] | None = None
    """A loop of your own, `train(run, **keywords)`, whose keywords are then the settings."""
    command: str | Sequence[str] | None = None
    """A script as it is, as in "python train.py --epochs {steps}". Text, or a list of words."""
    metrics: str | Path | re.Pattern[str] | None = None
    """The file that a command logs to, or a pattern for what it prints. Not for W&B or MLflow."""
    _file: Path | None = field(default_factory=_callers_file, repr=False, compare=False)
    _inputs: Callable[[], dict[str, str]] = field(default=dict, repr=False, compare=False)
    """Gives the digests of the data that its file read as it was loaded."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.seeds, Collection) or isinstance(self.seeds, str):
            raise InputError(f"seeds is {self.seeds!r}, but must list them, as range(5) does.")
        arms = convert("arms", self.arms, tuple[Arm, ...])
        refuse_too_many(len(arms), len(self.seeds))
        object.__setattr__(self, "arms", arms)
        seeds = getattr(self.seeds, "tolist", lambda: list(self.seeds))()
        object.__setattr__(self, "seeds", convert("seed", seeds, tuple[Seed, ...]))

        if self.train is not None and not callable(self.train):
            raise InputError(f"train is {self.train!r:.60}. Give the function, and do not call it.")
        if self.command is None and self.metrics is not None:
            raise InputError("`metrics` says where a `command` logs, and the study has none.")
        if self.command is not None and (self.train or self.follow_ups):
            raise InputError("A study with a `command` can have no `train` and no `follow_ups`.")
        _check_events(self.events)
        self._check_analyses()
        names = [arm.name for arm in self.arms]
        _require_each_once("arm", names)
        if self.train:
            _refuse_arms_by_seed(arms)
        _require_each_once("seed", self.seeds)
        if self.follow_ups:
            _require_each_once("follow-up", [one.name for one in self.follow_ups])
        for name in (self.control_arm, *hidden(list(self.quick.arms or ()))):
            if name not in names:
                raise unknown("arm", name, names)
        for horizon in (self.horizon, self.quick.horizon or self.horizon):
            if not isinstance(horizon, Epochs | Steps):
                raise InputError(f"horizon is {horizon!r}. Write Epochs(n) or Steps(n).")
        if len({settings.kind for settings in self.arm_settings().values()}) > 1:
            raise InputError("Some arms model language and some do not. Make two studies of them.")

    def _check_analyses(self) -> None:
        if self.mediator and "mediation" not in self.analyses:
            object.__setattr__(self, "analyses", ("mediation", *self.analyses))
        ours = [name for name, own in by_name(self.analyses).items() if own is None]
        needs_kappa = [name for name in ours if name != "mediation" or not self.mediator]
        if needs_kappa and self.kappa is False:
            raise InputError(
                f"The analysis {needs_kappa[0]!r} is about κ, which kappa=False leaves out. For a "
                "mediation, name another measure as the `mediator`."
            )

    def has_kappa(self, stored: StudyRecord | None = None) -> bool:
        """Adding or removing `compare` leaves stored runs as they are, with κ or without."""
        if self.kappa is not None:
            return self.kappa
        is_asked = self.compare is not None and "kappa" in self.compare.measure
        if is_asked or any(isinstance(one, str) for one in self.analyses):
            return True
        if stored and (self.compare or stored.compare):
            return stored.any_arm.has_kappa
        return self.compare is None

    @property
    def base_settings(self) -> RunSettings:
        """What the arms change."""
        base = self.base
        if self.compare and base.grok_accuracy == USUAL_GROK_ACCURACY:
            base = replace(base, grok_accuracy=None)
        if self.command is not None:
            return CommandSettings.of(self.command, self.metrics, base)
        return base if self.train is None else LoopSettings.of(self.train, base)

    def arm_settings(self, names: Collection[str] | None = None) -> dict[str, RunSettings]:
        """Of these arms, or of all, and of their parents."""
        base, settings = self.base_settings, dict[str, RunSettings]()
        for arm in self.with_parents(names or [arm.name for arm in self.arms]):
            settings[arm.name] = arm.settings(settings[arm.fork.parent] if arm.fork else base)
        return settings

    def with_parents(self, names: Collection[str]) -> list[Arm]:
        """These arms in the study's order, but each after those that it forks from."""
        by_name, found = {arm.name: arm for arm in self.arms}, dict[str, Arm]()
        for arm in (arm for arm in self.arms if arm.name in names):
            line = [arm]
            while fork := line[0].fork:
                if fork.parent not in by_name:
                    problem = unknown("arm", fork.parent, by_name)
                    raise InputError(f"In the fork of {line[0].name!r}: {problem}")
                if any(one.name == fork.parent for one in line):
                    raise InputError(
                        f"The arm {fork.parent!r} forks from itself. Give it another parent."
                    )
                line.insert(0, by_name[fork.parent])
            found |= {one.name: one for one in line}
        return list(found.values())

    @property
    def control_arm(self) -> str:
        return str(hidden(self.control or self.arms[0].name))


def refuse_too_many(arms: int, seeds: int) -> None:
    if arms * seeds > MAX_RUNS:
        raise InputError(
            f"{arms:,} arms × {seeds:,} seeds are {arms * seeds:,} runs, and the limit is "
            f"{MAX_RUNS:,} per study. Use fewer, or split them with --arms and --name."
        )


def _refuse_arms_by_seed(arms: Sequence[Arm]) -> None:
    """All may name the same seed or device, as `**vars(args)` does. The run's takes its place."""
    for name in FROM_THE_RUN:
        if len({str(arm.changes.get(name)) for arm in arms if not arm.fork}) > 1:
            raise InputError(
                f"The arms differ in {name}, which is no setting: the study gives it to each run. "
                "Leave it out, and use Study(seeds=...) or --device."
            )


def _check_events(events: object) -> None:
    example = 'as in events={"fit": Below("val_loss", 1e-3)}'
    if not isinstance(events, Mapping) or not all(isinstance(e, Event) for e in events.values()):
        raise InputError(f"events is {events!r}, but must give each event a name, {example}.")
    for name in events:
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w-]{0,49}", name):
            raise InputError(
                f"{name!r} cannot name an event. Use up to 50 letters, digits, _ and -."
            )


def _require_each_once(kind: str, values: Sequence[object]) -> None:
    if not values:
        raise InputError(f"A study needs at least one {kind}.")
    value, count = Counter(values).most_common(1)[0]
    if count > 1:
        raise InputError(f"The {kind} {value!r} is listed {count} times. List each {kind} once.")
