"""Keep a search's record up with its runs, and say which of them should train next.

Nothing here knows Ray. All that it decides follows from the folder, so it goes on after any kill.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from groksweep.cluster.search.arms import (
    joined,
    problem_with,
    settings_of,
    starting_point,
    with_candidates,
)
from groksweep.cluster.search.judging import judged, next_pause, scored
from groksweep.cluster.search.sampling import proposal
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.cluster.views.tables import history_of, never_logged
from groksweep.cluster.views.values import answers_to
from groksweep.trainables.config.run_settings import RunSettings
from groksweep.trainables.errors import InputError
from groksweep.trainables.record.progress import Outcome
from groksweep.trainables.record.search import Candidate, SearchRecord
from groksweep.trainables.record.study import RunRecord, StudyRecord


class Steering:
    def __init__(
        self, folder: StudyFolder, asked: StudyRecord, starts: Mapping[str, RunSettings]
    ) -> None:
        """`asked` has the search's rules and the arms to search, whose settings are `starts`."""
        self._folder, self._asked, self._starts = folder, asked, starts
        self.record = joined(folder, asked, starts)
        self._training: set[str] = set()
        self._handed_out: set[RunRecord] = set()
        self._spent: set[str] = set()
        """The arms whose spaces have no new candidate left."""

    @property
    def search(self) -> SearchRecord:
        assert self.record.search is not None
        return self.record.search

    def settings(self, run: RunRecord) -> RunSettings:
        return settings_of(self.search.by_name[run.arm], self._starts)

    def advance(self, returned: Iterable[str] = ()) -> list[RunRecord]:
        """Take back the runs of these ids, judge and draw what can be, and hand out more runs."""
        self._training.difference_update(returned)
        while changed := [*filter(None, map(self._next_of, self._starts))]:
            self.record = with_candidates(self.record, changed, self._asked, self._starts)
        due = [
            run
            for arm in self._starts
            for candidate in self._resting(arm)
            for run in self._runs(candidate)
            if run not in self._handed_out and not self._folder.state(self.record, run).is_at_rest
        ]
        self._handed_out.update(due)
        self._training.update(run.run_id for run in due)
        return due

    def _next_of(self, arm: str) -> Candidate | None:
        """Return a candidate of the arm that is new or has changed, if there is one."""
        return next(filter(None, map(self._judged, self._resting(arm))), None) or self._drawn(arm)

    def _judged(self, candidate: Candidate) -> Candidate | None:
        states = [self._folder.state(self.record, run) for run in self._runs(candidate)]
        if any(s.outcome is Outcome.CRASHED and s.run in self._handed_out for s in states):
            return replace(candidate, state="crashed")
        if not all(state.is_at_rest for state in states):
            return None
        if question := self.search.question:
            values = answers_to(self._folder, self.record, states, question)
            return scored(question, candidate, states, [one.value for one in values])
        if lacking := never_logged(self._folder, states):
            raise InputError(lacking[0])
        histories = [history_of(self._folder, state) for state in states]
        return judged(self.search, candidate, states, histories)

    def _drawn(self, arm: str) -> Candidate | None:
        search, start = self.search, self._starts[arm]
        space, earlier = search.spaces[arm], search.of(arm)
        if not earlier:
            return starting_point(search, arm, start)
        number = len(earlier)
        known = search.known_to(arm, number)
        is_over = number >= search.trials or not space or arm in self._spent
        if is_over or any(rival.state == "open" for rival in known):
            return None

        def is_wanted(values: dict[str, Any]) -> bool:
            is_new = all(values != candidate.values for candidate in earlier)
            return is_new and problem_with(start, values) is None

        costs = [replace(c, objective=c.objective and search.sign * c.objective) for c in known]
        if (values := proposal(space, costs, number, is_wanted)) is None:
            self._spent.add(arm)
            return None
        candidate = Candidate(arm, number, values)
        return replace(candidate, pause=next_pause(search, candidate))

    def _resting(self, arm: str) -> list[Candidate]:
        """The open candidates of which no run is training."""
        return [
            candidate
            for candidate in self.search.of(arm)
            if candidate.state == "open"
            and self._training.isdisjoint(run.run_id for run in self._runs(candidate))
        ]

    def _runs(self, candidate: Candidate) -> list[RunRecord]:
        name = candidate.name
        return [run for run in self.record.runs if run.arm == name]
