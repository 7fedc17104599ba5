"""Try a user's own loop for its first steps: what it logs, its pace, and its seeding."""

import json
import math
import re
import time
from collections.abc import Mapping
from typing import Any, Generic, NamedTuple, TypeVar

from torch import Tensor

from groksweep.trainables.errors import InputError, located
from groksweep.trainables.own_code.code_text import CodeText
from groksweep.trainables.own_loop.logged_names import unlogged
from groksweep.trainables.own_loop.settings import LoopSettings
from groksweep.trainables.own_loop.training import LoopRun
from groksweep.trainables.probe.base import Cost, Findings, Probe, Trial
from groksweep.trainables.record.checkpoint import Checkpoint, Trail
from groksweep.trainables.record.progress import Row

_ARMS_TIMED = 4
_FEWEST_STEPS = 2
_LOOP_SECONDS = 2.0
"""A loop goes on for this long if it is timed, or has yet to log a measure that is waited for."""
_SLOW_STEP_SECONDS = 5
"""Beyond this, three more starts of a loop would keep the user waiting for too long."""

_Run = TypeVar("_Run")


class Beginning(NamedTuple, Generic[_Run]):
    """What a loop or a command did in its first moments."""

    run: _Run
    rows: list[Row]
    measures: set[str]
    """Those that an event could wait for."""
    weights_sha256: str
    """Empty if no model was found."""
    has_ended: bool
    cost: Cost


class BeginningProbe(Probe, Generic[_Run]):
    """For code that drives its own training. It can only be started, watched and cut short."""

    prints = True
    sees_all_measures = False  # a trial seldom reaches the loop's end

    @classmethod
    def stand_ins(cls, arms: Mapping[str, Any]) -> dict[str, str]:
        """Any setting may set the pace, so a few arms each stand for those that follow them."""
        names, every = list(arms), math.ceil(len(arms) / _ARMS_TIMED)
        return {arm: names[place - place % every] for place, arm in enumerate(names)}

    @property
    def code_key(self) -> list[object]:
        # Numbers seldom decide which lines run, and a grid has many of them.
        return [[one for one in self.settings.flat().values() if type(one) not in (int, float)]]

    def check(self, trial: Trial, needed: Mapping[str, str], *, is_timed: bool = False) -> Findings:
        wanted = [*(event.measure for event in self.settings.events.awaited), *needed.values()]
        begun = self._begin(trial, None if is_timed else set(wanted))
        warnings = self._judge(begun, trial, wanted)
        return Findings(tuple(warnings), begun.cost if is_timed else None)

    def cost(self, trial: Trial) -> Cost:
        return self._begin(trial, None).cost

    def _begin(self, trial: Trial, wanted: set[str] | None) -> Beginning[_Run]:
        """Train until the `wanted` are logged, or its time is up. None takes all that time."""
        raise NotImplementedError

    def _judge(self, begun: Beginning[_Run], trial: Trial, wanted: list[str]) -> list[str]:
        """Refuse what is surely wrong, and return warnings of what may be."""
        raise NotImplementedError


class LoopProbe(BeginningProbe[LoopRun]):
    settings: LoopSettings

    def _begin(
        self, trial: Trial, wanted: set[str] | None, fewest_steps: int = _FEWEST_STEPS
    ) -> Beginning[LoopRun]:
        run = LoopRun(self.settings, trial.seed, device=trial.device)
        times: list[tuple[int, float]] = []
        rows: list[Row] = []
        taken: list[tuple[Checkpoint, Trail]] = []

        def goes_on() -> bool:
            times.append((run.progress.step, time.monotonic()))
            rows.extend(run.trail.rows)
            run.trail = Trail()
            is_content = wanted is not None and wanted <= run.names.keys()
            is_late = times[-1][1] - times[0][1] > _LOOP_SECONDS
            if len(times) >= fewest_steps and (is_content or is_late):
                taken.append(run.checkpoint())
            return not taken

        run.train_to(trial.stop, 0, goes_on, finishes=False)
        checkpoint, trail = taken[0] if taken else run.checkpoint()
        summary = checkpoint.summary
        (first, began), (last, ended) = (times[0], times[-1]) if times else ((0, 0.0), (0, 0.0))
        history = json.dumps([row for row in rows if "kappa" not in row])
        cost = Cost(
            seconds_per_unit=(ended - began) / max(1, last - first),
            checkpoint_bytes=len(checkpoint.tensors),
            row_bytes=math.ceil(len(history) / max(1, last)),
            unsaved=summary.unsaved,
        )
        measures = {*run.names, *summary.kappa}
        return Beginning(run, rows + trail.rows, measures, summary.weights_sha256, not taken, cost)

    def _judge(self, begun: Beginning[LoopRun], trial: Trial, wanted: list[str]) -> list[str]:
        settings, logged = self.settings, list(begun.run.names)
        is_quick = begun.cost.seconds_per_unit < _SLOW_STEP_SECONDS
        warnings = self._check_seeding(trial) if is_quick else []
        if settings.snapshots and not begun.weights_sha256:
            raise InputError("Snapshots need a model. Hand it over, as in run.steps(model=model).")
        # A loop that logs other things may do without the usual event.
        is_needed = settings.named_events or not logged or not settings.events.awaited
        for measure in (one for one in wanted if one not in begun.measures):
            name = rf"\b{re.escape(measure)}\b"
            if measure == trial.stop.compared and re.search(name, CodeText(settings.train).text):
                continue  # it may come after the loop, where no trial goes
            if begun.has_ended and is_needed:
                raise InputError(unlogged(measure, logged))
            warnings.append(
                f"In a trial to {begun.run.progress.position}, the loop did not log {measure}. "
                f"It logged {', '.join(logged) or 'nothing'}. A run that never does has no "
                "result: `events` names what to wait for, and `compare` what to compare."
            )
        return warnings

    def _check_seeding(self, trial: Trial) -> list[str]:
        """Refuse a loop whose seeds all give one run. Warn if a seed does not repeat."""

        def one_step(seed: int) -> tuple[dict[str, Tensor], str, str]:
            begun = self._begin(trial._replace(seed=seed), wanted=set(), fewest_steps=1)
            return begun.run.first_draws, begun.weights_sha256, repr(begun.rows)

        draws, weights, rows = one_step(trial.seed)
        other_draws, other_weights, other_rows = one_step(trial.seed + 1)
        fixed = [n for n in draws if n in other_draws and draws[n].equal(other_draws[n])]
        loop = located(self.settings.train)
        if fixed and (weights, rows) == (other_weights, other_rows):
            raise InputError(
                f"{loop} seeds {fixed[0]} with a constant, so all its seeds give the same run. "
                "Leave that line out, or use run.seed in it."
            )
        if weights and one_step(trial.seed)[1] != weights:
            return [
                f"Warning: {loop} gave other weights when it was called again with the same seed, "
                "so its arms are not paired, and no run can be repeated. Seed each of its "
                "generators with run.seed."
            ]
        return []
