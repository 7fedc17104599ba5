"""Each run's answer to a question, such as its final loss, with all runs taken at the same age."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from groksweep.cluster.storage.follow_up_folder import follow_ups_of
from groksweep.cluster.storage.history_file import StoredHistory
from groksweep.cluster.storage.study_folder import RunState, StudyFolder
from groksweep.cluster.views.tables import final_row, history_of
from groksweep.trainables.errors import InputError, unknown
from groksweep.trainables.record.questions import At, Question
from groksweep.trainables.record.study import StudyRecord


class Value(NamedTuple):
    value: float = math.nan
    """NaN if the run is unfinished, or lacks the measure. Infinite if it has diverged."""
    step: float = math.nan
    """The last that was looked at."""


@dataclass(frozen=True)
class _Series:
    """One measure of one run. It holds no rows, so that it can be the key of a cache."""

    measure: str
    history: StoredHistory
    others: tuple[tuple[float, float], ...]
    """Steps and values that the history lacks: a follow-up's, or those where the run stopped."""

    def read(self) -> tuple[dict[float, float], float]:
        """Return the numbers by step after the start, and the step at which they turned NaN.

        A loop may log NaN for what it has not measured, so it takes a longer gap than any before.
        """
        logged = ((row["step"], row[self.measure]) for row in self.history if self.measure in row)
        numbers, last, longest_gap, step = {}, 0.0, 0.0, 0.0
        for step, value in chain(logged, self.others):
            if step and not math.isnan(value):
                numbers[step], longest_gap, last = value, max(longest_gap, step - last), step
        return numbers, last + 1 if step - last >= max(longest_gap, 1) else math.inf


def values_of(
    folder: StudyFolder, record: StudyRecord, states: Sequence[RunState], question: Question
) -> list[Value]:
    finished = [state for state in states if state.outcome.finished]
    series = {one.run: _series(folder, record, one, question.measure) for one in finished}
    sound = list(filter(_is_sound, states))
    ends = _last_steps(record, sound, question)
    samples: dict[str, tuple[_Series, ...]] = {}
    for state in sound:
        samples[state.run.arm] = (*samples.get(state.run.arm, ()), series[state.run])[:2]
    steps = None
    if len({arm.steps_per_unit for arm in record.arms.values()}) == 1:
        steps = _common_steps(tuple(samples.values()), min(ends.values()))

    def value_of(state: RunState) -> Value:
        arm, diverged_at = state.run.arm, state.progress.diverged_at
        if not state.outcome.finished:
            return Value()
        if diverged_at is not None and diverged_at * record.arms[arm].steps_per_unit <= ends[arm]:
            return Value(question.worst)
        return _value(series[state.run], question, ends[arm], steps)

    return list(map(value_of, states))


def answers_to(
    folder: StudyFolder, record: StudyRecord, states: Sequence[RunState], question: Question
) -> list[Value]:
    """`values_of`, but a question that no sound run answers is refused."""
    found = values_of(folder, record, states, question)
    sound = [n for n, state in enumerate(states) if _is_sound(state)]
    if sound and all(math.isnan(found[n].value) for n in sound):
        raise _unanswered(folder, record, states[sound[0]], question)
    return found


def _unanswered(
    folder: StudyFolder, record: StudyRecord, state: RunState, question: Question
) -> InputError:
    names = {name for row in history_of(folder, state) for name in row} - {"epoch", "step"}
    names.update(final_row(record.arms[state.run.arm], state).keys() - {"epoch", "step"})
    for follow_up in follow_ups_of(folder, record, state):
        names.update(name for measured in follow_up.measured() for name in measured.metrics)
    if question.measure not in names:
        problem = unknown("measure", question.measure, sorted(names))
        return InputError(f"{question} is about a measure that was never logged. {problem}")
    return InputError(
        f"The runs have {question.measure} at no age that all of them reached. Give the study "
        f"compare={question}, and run it again: all runs then train equally long."
    )


def _is_sound(state: RunState) -> bool:
    return state.outcome.finished and state.progress.diverged_at is None


def _series(folder: StudyFolder, record: StudyRecord, state: RunState, measure: str) -> _Series:
    if (name := measure.partition("/")[0]) in record.follow_ups:
        due = (one for one in follow_ups_of(folder, record, state) if one.name == name)
        measured = (each for one in due if one.is_complete() for each in one.measured())
        points = ((one.step, one.metrics[measure]) for one in measured if measure in one.metrics)
        return _Series(measure, StoredHistory(), tuple(points))
    end = final_row(record.arms[state.run.arm], state)
    at_the_end = ((end["step"], end[measure]),) if measure in end else ()
    return _Series(measure, history_of(folder, state), at_the_end)


def _last_steps(
    record: StudyRecord, sound: Sequence[RunState], question: Question
) -> dict[str, float]:
    """By arm. A run that stops at its event cuts all others short, or they would be older."""
    if isinstance(question, At):
        youngest = min(sound, key=lambda state: state.progress.age, default=None)
        if youngest and youngest.progress.age < question.age:
            raise InputError(
                f"{youngest.run.name} stopped at {youngest.progress.position}, before {question}. "
                f"Ask about an earlier {record.unit}, or train the runs further."
            )
        return {name: question.age * arm.steps_per_unit for name, arm in record.arms.items()}
    stopped = (one.progress.step for one in sound if one.progress.age < one.run.stop.horizon)
    return dict.fromkeys(record.arms, min(stopped, default=math.inf))


@lru_cache(maxsize=4)
def _common_steps(samples: Iterable[Sequence[_Series]], end: float) -> frozenset[float] | None:
    """The steps at which all arms have the measure, by two runs of each.

    None if there are none, or if it depends on the run when the measure is logged.
    """
    schedules = []
    for of_arm in samples:
        whole = (own for own, broken_at in map(_Series.read, of_arm) if broken_at == math.inf)
        schedules.append({frozenset(step for step in own if step <= end) for own in whole})
    if any(len(of_arm) > 1 for of_arm in schedules) or not any(schedules):
        return None
    return frozenset.intersection(*chain.from_iterable(schedules)) or None


@lru_cache(maxsize=10_000)
def _value(
    series: _Series, question: Question, end: float, steps: frozenset[float] | None
) -> Value:
    numbers, broken_at = series.read()
    if math.isfinite(broken_at) and broken_at <= end:
        return Value(question.worst)
    kept = [step for step in numbers if step <= end and (steps is None or step in steps)]
    return Value(question.pick([numbers[step] for step in kept]), kept[-1]) if kept else Value()
