"""The content of `study.json`: all that the status, the tables and the report need of a study."""

from dataclasses import asdict, dataclass, field
from typing import Any

from groksweep.cluster.storage.search_record import Candidate, SearchRecord
from groksweep.trainables.config.later_settings import LATER_SETTINGS
from groksweep.trainables.custom.redaction import in_every_text, masked, without_secrets
from groksweep.trainables.progress import Stop, Unit, depends_on_horizon

FORMAT_VERSION = 4
MAX_RUNS = 10_000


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

    @property
    def asked_settings(self) -> dict[str, Any]:
        return self.settings | self.unused

    @property
    def steps_per_unit(self) -> int:
        return self.steps_per_epoch if self.unit == "epoch" else 1

    @property
    def depends_on_horizon(self) -> bool:
        return depends_on_horizon(self.settings["schedule"], self.settings["warmup_fraction"])


@dataclass(frozen=True)
class FollowUpRecord:
    kind: str
    settings: dict[str, Any]
    is_standing: bool = True
    """Whether every run is owed it. Sizes that were only tried with `groksweep gcs` are not."""
    fingerprint: str = ""
    """Of a user's own code and settings. Results made with another are computed again."""

    @property
    def is_gcs(self) -> bool:
        return self.kind == "GCS" and not self.fingerprint


@dataclass(frozen=True)
class RunRecord:
    run_id: str
    arm: str
    seed: int
    stop: Stop

    @property
    def name(self) -> str:
        return f"{self.arm} seed {self.seed}"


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

    @property
    def unit(self) -> Unit:
        """All arms of a study have the same."""
        return next(iter(self.arms.values())).unit

    @property
    def command(self) -> str:
        """The one that goes on with it."""
        return "tune" if self.search or self.tuned_by else "run"

    def candidate(self, run: RunRecord) -> Candidate | None:
        return self.search.by_name.get(run.arm) if self.search else None

    def as_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **asdict(self)}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "StudyRecord":
        if content["format_version"] < 4:
            content = _without_leaks(content)
        values = {key: value for key, value in content.items() if key != "format_version"}
        values["arms"] = {name: ArmRecord(**arm) for name, arm in content["arms"].items()}
        if content["format_version"] == 1:
            for settings in (values["base"], *(arm.settings for arm in values["arms"].values())):
                _upgrade(settings)
        values["runs"] = [
            RunRecord(**run | {"stop": Stop(**run["stop"])}) for run in content["runs"]
        ]
        values["follow_ups"] = {
            name: FollowUpRecord(**one) for name, one in content.get("follow_ups", {}).items()
        }
        for name in ("search", "tuned_by"):
            values[name] = content.get(name) and SearchRecord.from_json(content[name])
        return cls(**values)


def _without_leaks(content: dict[str, Any]) -> dict[str, Any]:
    """Up to format 3, code was stored with all its values, keys from the environment too."""
    arms = {
        name: arm | {key: masked(arm[key]) for key in ("code", "other_code") if arm.get(key)}
        for name, arm in content["arms"].items()
    }
    texts = {key: content[key] for key in ("base", "design", "follow_ups") if key in content}
    return content | dict(in_every_text(without_secrets, texts | {"arms": arms}))


def _upgrade(settings: dict[str, Any]) -> None:
    for name, value in LATER_SETTINGS.items():
        if name in settings:  # a user's regularizer had a setting of that name
            settings[f"regularizer.{name}"] = settings[name]
        settings[name] = value
