"""The content of `study.json`: all that the status, the tables and the report need of a study."""

from dataclasses import asdict, dataclass
from typing import Any

from trainables.progress import Stop

FORMAT_VERSION = 1
MAX_RUNS = 10_000


@dataclass(frozen=True)
class ArmRecord:
    settings: dict[str, Any]
    steps_per_epoch: int
    code: str
    """The user's own code that the arm runs, without comments or formatting. Often empty."""
    fingerprint: str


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
    """The full study's `arms`, `seeds` and `horizon`, and the `quick` and `changes` options."""
    versions: dict[str, str]
    base: dict[str, Any]
    arms: dict[str, ArmRecord]
    runs: list[RunRecord]

    def as_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **asdict(self)}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "StudyRecord":
        values = {key: value for key, value in content.items() if key != "format_version"}
        values["arms"] = {name: ArmRecord(**arm) for name, arm in content["arms"].items()}
        values["runs"] = [
            RunRecord(**run | {"stop": Stop(**run["stop"])}) for run in content["runs"]
        ]
        return cls(**values)
