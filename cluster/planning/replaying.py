"""Replay a stored run from the driver, whose process is not quite like a worker's."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from groksweep.cluster.machines.trials import Attempt, as_in_a_worker, silently, trying_on
from groksweep.trainables.record.checkpoint import Checkpoint, Summary
from groksweep.trainables.record.progress import Row
from groksweep.trainables.record.study import RunRecord
from groksweep.trainables.replay import Replay, Sample, replay, was_on_a_cpu
from groksweep.trainables.runs import Lineage


class Replayer(ExitStack):
    """This process is quick. A difference counts only once one like a worker's has shown it too."""

    def __init__(self, *, may_use_a_gpu: bool = True) -> None:
        super().__init__()
        self._may_use_a_gpu = may_use_a_gpu
        self._workers: dict[torch.device, Attempt] = {}

    def replay(
        self,
        lineage: Lineage,
        run: RunRecord,
        history: Iterable[Row],
        summary: Summary,
        **options: Any,
    ) -> Replay | str:
        """The `options` are those of `replay`. If the code fails, return its error as text."""
        wants_a_gpu = self._may_use_a_gpu and not was_on_a_cpu(summary)
        device = torch.device("cuda" if wants_a_gpu and torch.cuda.is_available() else "cpu")

        def tried(attempt: Attempt) -> Replay | str:
            arguments = lineage, run.seed, run.stop, history, summary
            work = partial(_silent_replay, *arguments, device=device, **options)
            found = attempt(work, lineage.own_parts)
            assert isinstance(found, Replay | str)
            return found

        here = None
        if device.type == "cpu":
            with trying_on(device) as attempt:
                found = tried(attempt)
            if isinstance(found, str) or found.is_same or not lineage.own_parts:
                return found
            here = found.sample
        lineage.prepare([run.seed])
        if device not in self._workers:
            self._workers[device] = self.enter_context(as_in_a_worker(device))
        while isinstance(found := tried(self._workers[device]), Replay) and found.measure:
            is_a_result = run.stop.is_a_result(found.measure, lineage.settings.events)
            if is_a_result or not _is_of_the_process(found, here):
                break
            history = _Without(found.measure, history)
        return found


@dataclass(frozen=True)
class _Without:
    measure: str
    rows: Iterable[Row]

    def __iter__(self) -> Iterator[Row]:
        for row in self.rows:
            yield {name: value for name, value in row.items() if name != self.measure}


def _is_of_the_process(found: Replay, other: Sample | None) -> bool:
    """Whether the measure that differs does so between two processes, as their memory would."""
    rows = (row for row in (other.rows if other else ()) if row[found.unit] == found.age)
    return next(rows, {}).get(found.measure or "", found.now) != found.now


def _silent_replay(*arguments: Any, **options: Any) -> Replay:
    """Without the weights, of which a large study's would fill the memory."""
    with silently():
        found = replay(*arguments, **options)
    sample = found.sample and Sample(found.sample.rows, Checkpoint(found.sample.summary, b""))
    return replace(found, sample=sample)
