"""What a follow-up is: settings, a reference from the final model, and a measure of a snapshot."""

from dataclasses import dataclass
from typing import Any

from trainables.fields import Checked
from trainables.parts import Model, Task, Weights

Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class Snapshot:
    """A run's model after `step` optimizer steps."""

    task: Task
    model: Model
    seed: int
    step: int
    weights: Weights


@dataclass(frozen=True, kw_only=True)
class FollowUp(Checked):
    @property
    def name(self) -> str:
        """Of its table, NAME.csv. Follow-ups that differ in their settings differ in it."""
        raise NotImplementedError

    def check(self, task: Task, model: Model) -> None:
        """Refuse, before anything is trained, a run that cannot be measured."""

    def reference(self, final: Snapshot) -> Any:
        """Compute, once per run, what every snapshot is measured against."""
        return None

    def describe(self, reference: Any) -> Rows:
        """Return facts about the reference, for the report."""
        return []

    def measure(self, snapshot: Snapshot, reference: Any) -> Rows:
        """Return the snapshot's rows of the table."""
        raise NotImplementedError

    def metrics(self, rows: Rows) -> dict[str, float]:
        """Name what MLflow shows of one snapshot's rows."""
        raise NotImplementedError
