"""Compare the rows of a training with a stored history, allowing for rounding and scatter."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import dropwhile, islice

import torch

from groksweep.trainables.numerics.determinism import conditions
from groksweep.trainables.record.checkpoint import Summary
from groksweep.trainables.record.progress import Progress, Row, Stop, Unit
from groksweep.trainables.replay.likeness import WEIGHTS, Likeness, Replay
from groksweep.trainables.replay.training import Sample, Training, is_of_kappa, measures_of, step_of
from groksweep.trainables.runs import Lineage

FIRST_STEPS, _MOST_FIRST_ROWS = 20, 1000

_HERE, _ANOTHER_CPU, _A_GPU = 1e-9, 1e-3, 1e-2
"""What rounding explains. Here, that is only Python's own, whose `sum` has changed over time."""
_TIPPED_OVER = 0.03
"""Elsewhere, rounding may tip a few examples over, and so move an accuracy by this much."""
_STEPS_OF_ROUNDING = 20
"""After so many steps, a difference in the last bit may have grown to any size."""
_SAMPLES, _SCATTERS = 5, 10
"""Code that does not repeat may stray by so many times the range of so many trainings."""


def expects_bits(lineage: Lineage, summary: Summary, device: torch.device | str) -> bool:
    """Whether a run is trained here as it was then."""
    has_its_numerics = summary.numerics_version == lineage.at(summary.progress.age).numerics_version
    is_as_then = has_its_numerics and summary.conditions == conditions(torch.device(device))
    return is_as_then and was_on_a_cpu(summary) and not summary.is_mixed


def was_on_a_cpu(summary: Summary) -> bool:
    """A CPU goes by its architecture, and a GPU by its product's name."""
    architectures = ("x86", "amd64", "arm", "aarch", "ppc", "s390", "riscv")
    return summary.conditions["processor"].lower().startswith(architectures)


@dataclass(frozen=True)
class StoredRun:
    training: Training
    history: Iterable[Row]
    summary: Summary
    stop: Stop

    def is_a_result(self, measure: str) -> bool:
        return self.stop.is_a_result(measure, self.training.lineage.settings.events)

    @property
    def age(self) -> int:
        return self.summary.progress.age

    @property
    def unit(self) -> Unit:
        return self.summary.progress.unit

    @property
    def start(self) -> Progress | None:
        return self.training.resume.summary.progress if self.training.resume else None

    @property
    def is_on_its_device(self) -> bool:
        """A GPU draws other random numbers than a CPU."""
        return was_on_a_cpu(self.summary) == (torch.device(self.training.device).type == "cpu")

    def rows(self) -> Iterable[Row]:
        start = self.start.age if self.start else -1
        return dropwhile(lambda row: row[self.unit] <= start, self.history)

    @property
    def first_moments(self) -> int:
        """The age at which they end."""
        counts: dict[str, int] = {}
        first_step = self.start.step if self.start else 0
        end, has_enough_steps = self.age, False
        for row in islice(self.rows(), _MOST_FIRST_ROWS):
            counts |= {name: counts.get(name, 0) + 1 for name in row}
            if not has_enough_steps or any(counts[name] <= 2 for name in row):
                end = int(row[self.unit])
            has_enough_steps = step_of(row) - first_step >= FIRST_STEPS
        return max(1, end)

    def compared(
        self, sample: Sample, slack: Mapping[str, float] | None = None, *, repeats: bool = True
    ) -> Replay:
        comparison = _Comparison(self, self._tolerance if repeats else _A_GPU, slack or {})
        comparison.add(sample.rows)
        weights = sample.summary.weights_sha256 if repeats else ""
        return comparison.result(sample.summary.progress.age, weights)

    def compared_to_the_end(self, slack: Mapping[str, float]) -> Replay:
        # Rounding would show in the first moments, unless the run has changed machines.
        comparison = _Comparison(self, 0 if self._tolerance == _HERE else self._tolerance, slack)
        last = {k: v for k, v in self.summary.after_the_loop.items() if self.is_a_result(k)}
        is_ended = last and not self.start and self.stop.ends(self.summary.progress)
        until = self.stop if is_ended else max(1, self.age)
        end = self.training.run(until, lambda rows, _: comparison.add(rows)).summary
        found = comparison.result(end.progress.age, end.weights_sha256)
        if is_ended and found.likeness is Likeness.IDENTICAL and end.progress.age == self.age:
            for name, then in last.items():
                if not _is_equal(then, now := end.after_the_loop.get(name, math.nan)):
                    return Replay(Likeness.DIFFERENT, self.unit, self.age, name, then, now)
        return found

    def scatter(self, first: Sample) -> tuple[dict[str, float], bool]:
        """Return how far each measure may stray by itself, and whether the training repeats."""
        until = max(1, first.summary.progress.age)
        samples = [first, self.training.sample(until)]
        repeats = first.summary.weights_sha256 == samples[1].summary.weights_sha256
        repeats &= not any(map(self.is_a_result, _ranges(samples)))
        if not repeats:
            samples += [self.training.sample(until) for _ in range(_SAMPLES - len(samples))]
        slack = {
            name: _SCATTERS * size if self.is_a_result(name) else math.inf
            for name, size in _ranges(samples).items()
        }
        return slack, repeats

    @property
    def _tolerance(self) -> float:
        if expects_bits(self.training.lineage, self.summary, self.training.device):
            return _HERE
        return _ANOTHER_CPU if was_on_a_cpu(self.summary) and self.is_on_its_device else _A_GPU


class _Comparison:
    """Takes today's rows as they come. Each stored value has to be among them."""

    def __init__(self, stored: StoredRun, tolerance: float, slack: Mapping[str, float]) -> None:
        self._stored, self._tolerance, self._slack = stored, tolerance, slack
        self._rows = iter(stored.rows())
        self._next = next(self._rows, None)
        self._found = Replay(Likeness.UNKNOWN, stored.unit, 0)
        self._exact_until = stored.start.step if stored.start else 0
        self._is_over = False

    def add(self, rows: Iterable[Row]) -> bool:
        """Return whether later rows could still tell anything."""
        for row in rows:
            self._compare_up_to(int(row[self._stored.unit]), row)
        return not self._is_over

    def result(self, age: int, weights_sha256: str) -> Replay:
        stored = self._stored
        self._compare_up_to(age if age >= stored.age else age - 1, {})
        if self._is_over:
            return self._found
        weights = weights_sha256, stored.summary.weights_sha256
        if age == stored.age and all(weights) and self._found.likeness is not Likeness.CLOSE:
            if weights[0] == weights[1]:
                return Replay(Likeness.IDENTICAL, stored.unit, age)
            if self._tolerance <= _HERE:
                return Replay(Likeness.DIFFERENT, stored.unit, age, WEIGHTS)
            if self._found.is_same:
                return Replay(Likeness.CLOSE, stored.unit, age)
        return replace(self._found, age=age)

    def _compare_up_to(self, age: int, row: Row) -> None:
        unit = self._stored.unit
        while not self._is_over and self._next and self._next[unit] <= age:
            self._compare(self._next, row if self._next[unit] == age else {})
            self._next = next(self._rows, None)

    def _compare(self, then: Row, now: Row) -> None:
        unit, likeness = self._stored.unit, self._found.likeness
        age, steps = int(then[unit]), step_of(then) - self._exact_until
        may_have_grown = self._tolerance > _HERE and steps > _STEPS_OF_ROUNDING
        if may_have_grown and likeness is Likeness.CLOSE:
            self._is_over = True
            return
        for name in measures_of(then):
            is_switched_off = name not in now and is_of_kappa(name)
            if is_switched_off or self._slack.get(name) == math.inf:
                continue
            if name in now and _is_equal(then[name], now[name]):
                likeness = Likeness.IDENTICAL if likeness is Likeness.UNKNOWN else likeness
            elif name in now and self._is_near(name, then[name], now[name]):
                likeness = Likeness.CLOSE
            else:
                is_sure = self._stored.is_on_its_device and not may_have_grown
                likeness = Likeness.DIFFERENT if is_sure else Likeness.UNKNOWN
                self._found = Replay(likeness, unit, age, name, then[name], now.get(name))
                self._is_over = True
                return
        if likeness is Likeness.IDENTICAL:
            self._exact_until = step_of(then)
        self._found = Replay(likeness, unit, age)

    def _is_near(self, name: str, then: float, now: float) -> bool:
        tolerance = self._tolerance
        if is_of_kappa(name) and "kappa" in name and then and now:
            # Rounding moves the least singular value by a share of the largest.
            return abs(1 / then - 1 / now) <= tolerance
        least = self._slack.get(name, 0)
        if tolerance > _HERE:
            least += tolerance if "loss" in name else _TIPPED_OVER
        return math.isclose(then, now, rel_tol=tolerance, abs_tol=least)


def _ranges(samples: list[Sample]) -> dict[str, float]:
    """Of each measure that does not repeat: the widest that its values are apart in one row."""
    ranges: dict[str, float] = {}
    for rows in zip(*(sample.rows for sample in samples), strict=False):
        for name in measures_of(rows[0]):
            values = [row.get(name, math.nan) for row in rows]
            if not all(_is_equal(values[0], value) for value in values):
                size = max(values) - min(values) if math.isfinite(sum(values)) else math.inf
                ranges[name] = max(size, ranges.get(name, 0))
    return ranges


def _is_equal(one: float, other: float) -> bool:
    return one == other or (math.isnan(one) and math.isnan(other))
