"""What a follow-up is, how it measures a snapshot, and how a user's own is checked."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar

import torch

from groksweep.cluster.follow_ups.snapshots import Snapshot, initial_weights, snapshot_maker
from groksweep.trainables.config.measures import KEY, KEY_RULE
from groksweep.trainables.config.run_settings import RunSettings
from groksweep.trainables.errors import InputError, located
from groksweep.trainables.numerics.determinism import repeatable
from groksweep.trainables.numerics.random_streams import seed_global_generators
from groksweep.trainables.own_code.code_copy import fresh_copy
from groksweep.trainables.own_code.own_files import OwnFiles
from groksweep.trainables.own_code.watchdog import watched
from groksweep.trainables.own_code.working_folder import in_a_working_folder
from groksweep.trainables.parts.part import Part, snake_case

Rows = list[dict[str, Any]]

MAX_ROWS = 10_000
"""Per snapshot."""
_NAME = re.compile(r"\w[\w-]{0,99}")
_OUR_COLUMNS = ("run_id", "arm", "seed", "step")


@dataclass(frozen=True, kw_only=True)
class FollowUp(Part):
    """Subclass this as a frozen dataclass whose fields are the settings, and define `measure`."""

    _needs_snapshots: ClassVar[bool] = False
    """Whether the end of a run alone would say too little."""
    _has_section: ClassVar[bool] = False
    """Whether a plug-in reports on it. Neither of these passes to a user's subclass."""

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

    def _is_beyond(self, settings: RunSettings) -> bool:
        """Whether it asks for more examples than a run has."""
        return False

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


def check_follow_up(follow_up: FollowUp, settings: RunSettings) -> None:
    """Try a user's own on initial weights, so that a mistake shows before anything is trained."""
    alone = _last_rows(follow_up, settings, [0])
    if not settings.snapshots or _is_same(alone, _last_rows(follow_up, settings, [1, 0])):
        return
    if _is_same(alone, _last_rows(follow_up, settings, [0])):  # or else it is random anyway
        raise InputError(
            f"{located(follow_up.measure)} depends on the snapshots that it has measured before. "
            "They are shared out among processes, so return what each one has, and compare the "
            "rows in the table."
        )


def files_read_by(follow_up: FollowUp, settings: RunSettings) -> dict[str, str]:
    files = OwnFiles([follow_up])
    with suppress(Exception), files.noting():  # its check reports a mistake
        _last_rows(follow_up, settings, [0])
    return files.read


def _last_rows(follow_up: FollowUp, settings: RunSettings, steps: list[int]) -> Rows:
    """Each step's snapshot has the initial weights of another seed."""
    own = [follow_up, *settings.own_parts]
    follow_up, make = fresh_copy((follow_up, snapshot_maker(settings)), own)

    def snapshot(step: int) -> Snapshot:
        weights = initial_weights(settings, step)
        seed_global_generators(step)
        return make(0, step, weights)

    with in_a_working_folder(), repeatable(torch.device("cpu")):
        reference = reference_of(follow_up, snapshot(0))
        return [rows_of(follow_up, snapshot(step), reference) for step in steps][-1]


def _is_same(one: Rows, other: Rows) -> bool:
    return json.dumps(one) == json.dumps(other)  # NaN too
