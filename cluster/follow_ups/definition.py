"""What a follow-up is: settings, a reference from the final model, and a measure of a snapshot."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from groksweep.cluster.follow_ups.snapshots import Snapshot
from groksweep.trainables.config.measures import KEY, KEY_RULE
from groksweep.trainables.config.run_settings import RunSettings
from groksweep.trainables.custom.watchdog import watched
from groksweep.trainables.errors import InputError, located
from groksweep.trainables.parts.part import Part, snake_case

Rows = list[dict[str, Any]]

MAX_ROWS = 10_000
"""Per snapshot."""
_NAME = re.compile(r"\w[\w-]{0,99}")
_OUR_COLUMNS = ("run_id", "arm", "seed", "step")


@dataclass(frozen=True, kw_only=True)
class FollowUp(Part):
    """Subclass this as a frozen dataclass whose fields are the settings, and define `measure`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_definition(FollowUp, "measure")
        if not _NAME.fullmatch(self.name) or self.name.lower() == "runs":
            raise InputError(
                f"{self.name!r} cannot name a follow-up's table. Give the class a `name` of "
                "letters, digits, _ and -."
            )

    @property
    def name(self) -> str:
        """Of its table, NAME.csv. By default, the class's name in snake case."""
        return snake_case(type(self))

    def reference(self, final: Snapshot) -> Any:
        """Compute, once per run, what every snapshot is measured against."""
        return None

    def measure(self, snapshot: Snapshot, reference: Any) -> dict[str, Any] | Rows:
        """Return the snapshot's row of the table, or a list of rows, of numbers and text."""
        raise NotImplementedError

    def _check(self, settings: RunSettings) -> None:
        """Refuse, before anything is trained, a run that cannot be measured."""

    def _describe(self, reference: Any) -> Rows:
        """Return facts about the reference, for the report."""
        return []

    def _metrics(self, rows: Rows) -> dict[str, float]:
        """Name what MLflow and the report show of a snapshot: the numbers of a single row."""
        return {
            f"{self.name}/{column}": value
            for column, value in (rows[0] if len(rows) == 1 else {}).items()
            if isinstance(value, int | float)
        }


def reference_of(follow_up: FollowUp, final: Snapshot) -> Any:
    with watched():
        return follow_up.reference(final)


def rows_of(follow_up: FollowUp, snapshot: Snapshot, reference: Any) -> Rows:
    """Measure, and return rows that can be stored."""
    with watched():
        result, source = follow_up.measure(snapshot, reference), located(follow_up.measure)
    rows = [result] if isinstance(result, Mapping) else result
    if not isinstance(rows, list) or not all(isinstance(row, Mapping) for row in rows):
        raise InputError(f"{source} must return a dict or a list of dicts, not {result!r:.60}.")
    if len(rows) > MAX_ROWS:
        raise InputError(f"{source} returned {len(rows):,} rows, and the limit is {MAX_ROWS:,}.")
    for column in {column for row in rows for column in row}:
        if column in _OUR_COLUMNS or not isinstance(column, str) or not KEY.fullmatch(column):
            raise InputError(
                f"{source} returned the column {column!r}. {KEY_RULE} These are taken: "
                f"{', '.join(_OUR_COLUMNS)}."
            )
    try:
        return list(json.loads(json.dumps(rows, default=lambda value: value.item())))
    except (AttributeError, ValueError, RuntimeError):
        raise InputError(
            f"{source} must return single numbers or text. For several, return a list of rows."
        ) from None
