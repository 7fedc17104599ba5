"""What was asked of a study, and how far it has come: its arms, events, seeds and units."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from groksweep.analysis.inference.design import Looks
from groksweep.analysis.inference.verdicts import Standing
from groksweep.analysis.words import EventWords
from groksweep.trainables.record.events import Event
from groksweep.trainables.record.search import SearchRecord
from groksweep.trainables.record.study import StudyRecord


@dataclass(kw_only=True, eq=False)
class StudyDesign:
    """The part of `Results` that needs no history and no estimate."""

    record: StudyRecord
    runs: pd.DataFrame
    event_names: Sequence[str] = ()  # if the study names its events, which all arms then share
    standing: Standing | None = None  # if seeds are added until each arm is decided
    looks: Looks = field(default_factory=Looks)

    @property
    def arms(self) -> list[str]:
        return list(self.record.arms)

    @property
    def control(self) -> str:
        return self.record.control

    @cached_property
    def settings(self) -> dict[str, dict[str, Any]]:
        """Each arm's settings, by its name."""
        return {name: arm.settings for name, arm in self.record.arms.items()}

    def method_of(self, arm: str) -> str:
        return self.record.arms[arm].method

    @property
    def parents(self) -> dict[str, str]:
        """Each fork's parent."""
        return {arm: parent for arm, (parent, _) in self.record.forks.items()}

    @property
    def awaited(self) -> list[Event]:
        """The events that any arm waits for."""
        return [event for arm in self.record.arms.values() for event in arm.events.awaited]

    @property
    def asked_measures(self) -> list[str]:
        """Those of the study's question and of its events."""
        return [one.measure for one in (self.record.question, *self.awaited) if one]

    @property
    def words(self) -> EventWords:
        """For the study's own event."""
        return EventWords(*self.event_names[:1])

    @property
    def main_events(self) -> set[Event]:
        """The events that count as grokking. Most often, all arms have the same."""
        return {event for arm in self.record.arms.values() for event in arm.events.awaited[:1]}

    @property
    def search(self) -> SearchRecord | None:
        """The search whose candidates, or whose winners, the arms are."""
        return self.record.search or self.record.tuned_by

    @property
    def is_search(self) -> bool:
        """If so, pruning has chosen which runs have a time, and no estimate may be made of them."""
        return self.record.search is not None

    @property
    def provisional(self) -> bool:
        return bool((self.runs["outcome"] == "pending").any())

    @property
    def has_verdicts(self) -> bool:
        """Quick runs finish first, so an unfinished study has only those that a look has given."""
        return not self.provisional or bool(self.standing and self.standing.decisions)

    @property
    def is_a_first_look(self) -> bool:
        """With two seeds, intervals span orders of magnitude, and no verdict is possible."""
        return bool(self.runs["seed"].nunique() == 2 and len(self.arms) > 1)

    @property
    def one_seed(self) -> bool:
        """With one seed there are no medians and no intervals, only each arm's run."""
        return bool(self.runs["seed"].nunique() == 1)

    # Units. The columns that are named after epochs count steps in a user's own loop.

    @property
    def unit(self) -> str:
        """What a run's age is counted in."""
        return self.record.unit

    @cached_property
    def has_equal_epochs(self) -> bool:
        return len({arm.steps_per_unit for arm in self.record.arms.values()}) == 1

    @property
    def time_unit(self) -> str:
        """Times are compared in steps where epochs differ in length."""
        return self.unit if self.has_equal_epochs else "step"

    @cached_property
    def _scales(self) -> dict[str, int]:
        return time_scales(self.record)

    @property
    def horizons(self) -> "pd.Series[int]":
        """Each run's horizon, in `time_unit`."""
        return self.runs["horizon"] * self.runs["arm"].map(self._scales)

    @property
    def fork_times(self) -> dict[str, tuple[str, int]]:
        """Each fork's parent, and its age at the fork in `time_unit`."""
        forks = self.record.forks.items()
        return {arm: (parent, age * self._scales[arm]) for arm, (parent, age) in forks}


def time_scales(record: StudyRecord) -> dict[str, int]:
    """Each arm's factor from its own unit to the one in which times are compared."""
    steps = {name: arm.steps_per_unit for name, arm in record.arms.items()}
    return steps if len(set(steps.values())) > 1 else dict.fromkeys(steps, 1)
