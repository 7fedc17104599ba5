"""The points that MLflow should show for a run."""

import hashlib
import json
import math
from collections.abc import Container, Iterable
from contextlib import suppress
from functools import cached_property
from itertools import pairwise

from groksweep.cluster.storage.follow_up_folder import follow_ups_of
from groksweep.cluster.storage.study_folder import RunState, StudyFolder
from groksweep.cluster.tracking.bulk_metrics import Point
from groksweep.cluster.tracking.view import COMPARED
from groksweep.cluster.views.columns import RunFacts, columns_of
from groksweep.cluster.views.tables import final_row, history_of
from groksweep.cluster.views.thinning import AGES, Thinning
from groksweep.cluster.views.values import values_of
from groksweep.trainables.errors import InputError
from groksweep.trainables.record.progress import Outcome, Row
from groksweep.trainables.record.study import StudyRecord


class RunPoints:
    """The thinned history, which only grows, and the conclusions, which hold until the run goes on.

    Attributes:
        has_ended: it is finished or pruned. Where a run is interrupted is chance, and so adds no
            point.
    """

    def __init__(self, folder: StudyFolder, record: StudyRecord, state: RunState) -> None:
        self.history = history_of(folder, state)
        self._thinning = Thinning.of(record.arms[state.run.arm], state.progress)
        self._follow_ups = [f for f in follow_ups_of(folder, record, state) if f.is_complete()]
        self.has_ended = state.outcome.finished or state.outcome is Outcome.PRUNED
        self._end = final_row(record.arms[state.run.arm], state)
        self._results = _results(record, state)
        self._folder, self._record, self._state = folder, record, state

    @cached_property
    def conclusions(self) -> str:
        """Identify the end, the results and the follow-ups. Empty while there are none."""
        if not self.has_ended:
            return ""
        sources = [(follow_up.name, follow_up.source) for follow_up in self._follow_ups]
        asked = [self._record.compare] if self._record.compare else []
        facts = json.dumps([self._end, self._results, sources, *asked], sort_keys=True)
        return hashlib.sha256(facts.encode()).hexdigest()[:16]

    def after(self, size: int) -> list[Point]:
        """What a run lacks that holds no conclusions, and the history's first `size` bytes."""
        kept, held = self._kept_after(size)
        end = self._end
        if end and held.get("step") == end["step"]:
            end = {name: value for name, value in end.items() if name in AGES or name not in held}
        # Keyed, since the final row may repeat values of the history's last.
        curves = {(name, age): value for name, value, age in self._points([*kept, end])}
        return [
            *((name, value, age) for (name, age), value in curves.items()),
            *self._results,
            *self._answer(),
            *(
                (name, value, measured.step)
                for follow_up in self._follow_ups
                for measured in follow_up.measured()
                for name, value in measured.metrics.items()
            ),
        ]

    def unthinned(self, ages: Container[int]) -> tuple[dict[int, Row], set[str]]:
        """Return the whole rows at these ages, and the names that any row has."""
        rows, names = {}, set[str]()
        for row in self.history:
            names.update(row)
            if (age := int(row[self._thinning.kind.unit])) in ages:
                rows[age] = row
        return rows, names

    def _answer(self) -> list[Point]:
        """To the study's own question. It takes the whole history, so only a sending reads it."""
        state, question = self._state, self._record.question
        if question and state.outcome.finished:
            with suppress(InputError):  # the report says why a run has none
                ((value, _),) = values_of(self._folder, self._record, [state], question)
                return [] if math.isnan(value) else [(COMPARED, value, state.progress.age)]
        return []

    def _kept_after(self, size: int) -> tuple[list[Row], Row]:
        """Return what remains after the last anchor of the first `size` bytes, and that anchor."""
        if not size:
            return self._thinning.kept(self.history, has_ended=self.has_ended), {}
        is_anchor = self._thinning.is_anchor
        earlier = self.history.rows_before(size)
        start, anchor = next(earlier, (0, {}))
        # A stretch can take many commits. It is read only by the one that ends it.
        new = pairwise(self.history.rows(start))
        if not (self.has_ended or any(is_anchor(row, previous) for previous, row in new)):
            return [], {}
        for place, previous in earlier:
            if is_anchor(anchor, previous):
                break
            start, anchor = place, previous
        return self._thinning.kept(self.history.rows(start), has_ended=self.has_ended)[1:], anchor

    def _points(self, rows: Iterable[Row]) -> list[Point]:
        return [
            (name, value, int(row[self._thinning.kind.unit]))
            for row in rows
            for name, value in row.items()
            if name not in AGES
        ]


def _results(record: StudyRecord, state: RunState) -> list[Point]:
    """A finished run's results, each at the age it is true of."""
    run, candidate = RunFacts(record, state), record.candidate(state.run)
    has_result = state.outcome.finished and (run.time is not None or record.compare)
    if not has_result or (candidate is not None and candidate.state != "complete"):
        return []  # a candidate may yet be pruned
    results = [
        (column.metric or column.name, column.value(run), column.true_at(run))
        for column in columns_of(record)
        if column.true_at
    ]
    results.append(("search_objective", candidate and candidate.objective, state.time))
    return [(name, value, step) for name, value, step in results if value is not None]
