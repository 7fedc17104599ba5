"""The content of `study.json`: all that the status, the tables and the report need of a study."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

from groksweep.trainables.record.checkpoint import SnapshotSchedule
from groksweep.trainables.record.events import Events, parsed
from groksweep.trainables.record.kinds import COMMAND, KINDS, LOOP, Kind
from groksweep.trainables.record.progress import Stop, Unit
from groksweep.trainables.record.questions import Question, as_question
from groksweep.trainables.record.search import Candidate, SearchRecord
from groksweep.trainables.record.upgrades import FORMAT_VERSION as FORMAT_VERSION
from groksweep.trainables.record.upgrades import upgraded_arm, upgraded_study

MAX_RUNS = 10_000

_Record = TypeVar("_Record")


@dataclass(frozen=True)
class ForkRecord:
    arm: str
    """The parent's name."""
    age: int
    parent: "ArmRecord"
    """In full, so that a fork says by itself what it computes."""


@dataclass(frozen=True)
class ArmRecord:
    settings: dict[str, Any]
    steps_per_epoch: int
    code: str
    """The user's own code that the arm runs, without comments or formatting. Often empty."""
    fingerprint: str
    unit: Unit = "epoch"
    """Of the runs' ages and horizons."""
    other_code: str | None = None
    """Of the user's other parts; `code` is the regularizer's. The first format does not have it."""
    factors: dict[str, str] = field(default_factory=dict)
    """The arm's place in a grid: each factor's level."""
    details: dict[str, str] = field(default_factory=dict)
    """What else the user's code computes with: see `CodeText`."""
    unused: dict[str, Any] = field(default_factory=dict)
    """The settings that the user's optimizer passes over. `settings` has what it uses instead."""
    defaults: dict[str, Any] = field(default_factory=dict)
    """Of the built-in settings that have another value. Results from before a setting had these."""
    classes: dict[str, str] = field(default_factory=dict)
    """The offered names of the `task` and the `model`, where they are built in."""
    named_events: dict[str, str] = field(default_factory=dict)
    """The study's, as text. Without any, `grok_accuracy` says when a run groks."""
    has_kappa: bool = True
    is_loop: bool = False
    """Of the user's own. Its keywords are among the `settings`, and may have any name."""
    is_command: bool = False
    """Then that loop is a script's, which runs as it is."""
    fork: ForkRecord | None = None
    accepted_on: list[str] = field(default_factory=list)
    """The days on which it went on although its code had changed."""
    accepted_files: dict[str, str] = field(default_factory=dict)
    """By the digest that a file or a split had: the one that was accepted in its place."""

    def accepting_as(self, stored: "ArmRecord") -> "ArmRecord":
        return replace(self, accepted_on=stored.accepted_on, accepted_files=stored.accepted_files)

    @property
    def fork_age(self) -> int:
        """From which it has its own settings."""
        return self.fork.age if self.fork else 0

    def stretches(self, end: float = math.inf) -> Iterator[tuple["ArmRecord", int, float]]:
        """Yield, latest first, each arm that trains a run of this one, with from and to."""
        yield self, self.fork_age, end
        if self.fork:
            yield from self.fork.parent.stretches(self.fork.age)

    @cached_property
    def events(self) -> Events:
        named = {name: parsed(text) for name, text in self.named_events.items()}
        return Events.of(named, self.settings["grok_accuracy"]) if self.kind.can_grok else Events()

    @property
    def snapshots(self) -> SnapshotSchedule:
        every, per_decade = (
            self.settings.get(f"settings.{name}", self.settings.get(name))  # a keyword may have it
            for name in ("snapshot_every", "snapshots_per_decade")
        )
        return SnapshotSchedule(every, per_decade)

    @property
    def evaluate_every(self) -> int:
        return self.kind.evaluate_every(self.settings)

    @property
    def method(self) -> str:
        """The regularizer's name, or a loop's, unless that has a keyword `method`."""
        own = self.settings.get("command" if self.is_command else "train")
        return str(self.settings.get("method", own))

    @property
    def kind(self) -> Kind:
        return COMMAND if self.is_command else LOOP if self.is_loop else KINDS[self.unit]

    @property
    def asked_settings(self) -> dict[str, Any]:
        return self.settings | self.unused

    @property
    def steps_per_unit(self) -> int:
        return self.kind.steps_per_unit(self.steps_per_epoch)

    @property
    def depends_on_horizon(self) -> bool:
        if self.fork and self.fork.parent.depends_on_horizon:
            return True
        return self.kind.depends_on_horizon(self.settings)


@dataclass(frozen=True)
class FollowUpRecord:
    kind: str
    settings: dict[str, Any]
    is_standing: bool = True
    """Whether every run is owed it. Settings that were only tried on stored runs are not."""
    fingerprint: str = ""
    """Of a user's own code and settings. Results made with another are computed again."""
    is_built_in: bool = False
    """Then its record is enough to make it again."""
    needs_snapshots: bool = False
    has_section: bool = False
    """Of its own in the report, in place of the curves that any follow-up gets."""


@dataclass(frozen=True)
class RunRecord:
    run_id: str
    arm: str
    seed: int
    stop: Stop
    invocation: int | None = field(default=None, compare=False)
    """The place of the last one that found work to do on it."""

    @property
    def name(self) -> str:
        return f"{self.arm} seed {self.seed}"

    def identity(self, arm: ArmRecord) -> dict[str, Any]:
        """The content of its `settings.json`."""
        names = {"run_id": self.run_id, "arm": self.arm, "seed": self.seed}
        return names | {"fingerprint": arm.fingerprint, "settings": arm.settings}


@dataclass(frozen=True)
class Invocation:
    """One time that a study was run."""

    at: str
    command: str
    file: str | None = None
    """The name of the study's file. A notebook has none."""
    copy: str | None = None
    """Its path in the results folder. The user's modules lie beside it."""
    folder: str = "."
    """Where the file was, from the folder of the command."""
    digests: dict[str, str] = field(default_factory=dict)
    """Of the file and those modules. Up to format 4, only the file was kept."""
    inputs: dict[str, str] = field(default_factory=dict)
    """The digests of the data that they read as they were loaded. A run's commit has its own."""
    git_commit: str | None = None
    git_dirty: bool | None = None
    """Whether that file, or another Python file of the repository, had uncommitted changes."""


@dataclass(frozen=True)
class Verification:
    """What came of training one run again, as `verified.json` holds it."""

    run_id: str
    history: int | None
    """The checksum of the run's history then."""
    day: str
    is_same: bool
    finding: str


@dataclass(frozen=True)
class StudyRecord:
    study: str
    """The name in the study's file. The results take theirs from their folder."""
    description: str
    control: str
    analyses: list[str]
    design: dict[str, Any]
    """The full study's `arms`, `seeds`, `horizon` and any `search`; `quick` and `changes`."""
    versions: dict[str, str]
    base: dict[str, Any]
    arms: dict[str, ArmRecord]
    runs: list[RunRecord]
    follow_ups: dict[str, FollowUpRecord] = field(default_factory=dict)
    search: SearchRecord | None = None
    """If the arms are a search's candidates."""
    tuned_by: SearchRecord | None = None
    """If the arms are a search's winners."""
    mediator: str | None = None
    """The measure that takes κ's place in the mediation."""
    compare: str | None = None
    """The study's question, as text. Without one, arms are compared by their times."""
    invocations: list[Invocation] = field(default_factory=list)
    until_decided: bool = False
    """Then `runs` are all that the study may use, and `deciding.py` says which it does."""
    least_seeds: int = 0
    """Its stages of up to so many seeds had a fixed number, before it went on until decided."""
    keeps_finished: bool = False
    """It was decided by the rule of format 4, which may have counted runs that today's does not."""
    finished_with: list[int] = field(default_factory=list)
    """The numbers of seeds with which it had finished, each time that more were added."""

    @property
    def seeds(self) -> list[int]:
        return sorted({run.seed for run in self.runs})

    @property
    def question(self) -> Question | None:
        return as_question(self.compare) if self.compare else None

    @property
    def any_arm(self) -> ArmRecord:
        """For what all arms share: the kind, the named events, and whether κ is measured."""
        return next(iter(self.arms.values()))

    @property
    def kind(self) -> Kind:
        return self.any_arm.kind

    @property
    def unit(self) -> Unit:
        return self.kind.unit

    @property
    def command(self) -> str:
        """The one that goes on with it."""
        return "tune" if self.search or self.tuned_by else "run"

    @property
    def forks(self) -> dict[str, tuple[str, int]]:
        """By arm: its parent and its age."""
        return {name: (arm.fork.arm, arm.fork.age) for name, arm in self.arms.items() if arm.fork}

    def candidate(self, run: RunRecord) -> Candidate | None:
        return self.search.by_name.get(run.arm) if self.search else None

    def as_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **asdict(self)}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "StudyRecord":
        content = upgraded_study(content)
        arms = {name: upgraded_arm(arm) for name, arm in content["arms"].items()}
        return from_json(cls, content | {"arms": arms})


def from_json(record: type[_Record], content: object) -> _Record:
    """Raise `ValueError` if a field is missing, or has another type."""
    from pydantic import TypeAdapter  # a machine that only trains need not have it

    return TypeAdapter(record).validate_python(content)
