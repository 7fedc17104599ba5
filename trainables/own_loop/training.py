"""One run of a user's own loop: its rows of history, and checkpoints between its steps."""

import inspect
import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from types import FrameType
from typing import Any, NoReturn

import safetensors.torch
import torch
from torch import Tensor

from groksweep.trainables.errors import AfterTheLoopError, CannotResumeError, LastingError, located
from groksweep.trainables.loop.snapshots import serialized, snapshot_of, weights_sha256
from groksweep.trainables.numerics.determinism import conditions, usable, watch_use_of
from groksweep.trainables.numerics.random_streams import GlobalGenerators
from groksweep.trainables.own_code import working_folder
from groksweep.trainables.own_code.own_files import OwnFiles, noted_by
from groksweep.trainables.own_code.script import Script
from groksweep.trainables.own_code.user_code import described
from groksweep.trainables.own_code.watchdog import note_sign_of_life, unwatched
from groksweep.trainables.own_loop import handed
from groksweep.trainables.own_loop.handle import Leave, Run, Steps
from groksweep.trainables.own_loop.history import History
from groksweep.trainables.own_loop.logged import note_names, numbers_of
from groksweep.trainables.own_loop.loop_state import LoopState
from groksweep.trainables.own_loop.settings import LoopSettings
from groksweep.trainables.record.checkpoint import Checkpoint, Summary, Trail
from groksweep.trainables.record.progress import DIVERGED, Progress, Row, Stop

_RANDOM = "random/"

_Save = Callable[[], tuple[dict[str, Tensor], str | None]]


class LoopRun:
    """The function has the control, and gives it back whenever it asks for a step or logs one.

    Attributes:
        names: all that it has logged.
        first_draws: the states of the global generators as the loop began.
    """

    def __init__(
        self,
        settings: LoopSettings,
        seed: int,
        *,
        device: torch.device | str = "cpu",
        resume: Checkpoint | None = None,
        parent: LoopSettings | None = None,
    ) -> None:
        """With a `parent`, the checkpoint is one that those settings have made."""
        self._parent = parent
        self._parents_build: LoopState | None = None
        self._parents_files: dict[str, bytes] = {}
        self._horizon_read = resume.summary.horizon if resume else None
        self.settings, self.seed, self.device = settings, seed, usable(device)
        self._used_device = watch_use_of(self.device)
        start = resume.summary.progress if resume else Progress.of("step", settings.events)
        self._history = History(start)
        self._looks_at = 0
        """The next step with κ or a snapshot, or the horizon."""
        self.trail = Trail()
        self.names: dict[str, None] = {}
        self.first_draws: dict[str, Tensor] = {}
        self._resume = resume
        self._files = OwnFiles(settings.own_parts)
        self._handle = Run(seed, self.device, self)
        self._handed: dict[str, Any] | None = None
        self._model: handed.Model = None
        self._parameters = handed.Parameters()
        self._state: LoopState | None = None
        self._step = 0
        """That of `_row`, which is open until the next step begins."""
        self._row: Row = {}
        self._is_numbered = False
        self._save: _Save = lambda: ({}, "the state of a function that does not call run.steps")
        self._generators = GlobalGenerators.now(torch.device("cpu"))
        self._last: Checkpoint | None = None
        """Taken before the lines after the loop could change anything."""
        self._after_the_loop: Row = {}
        self._has_left = self._only_builds = self._is_past_the_loop = False
        self._fault: BaseException | None = None
        """Of ours or the worker's, kept from the function's own handlers."""

    @property
    def progress(self) -> Progress:
        return self._history.progress

    def train_to(
        self, stop: Stop, seconds: float, goes_on: Callable[[], bool], *, finishes: bool = True
    ) -> None:
        """Call the function, once. See `Run.train_to`.

        Unless it `finishes`, the lines after its loop are left out, which may write files.
        """
        self._finishes = finishes
        self._stop, self._seconds, self._goes_on = stop, seconds, goes_on
        self._pause_at = time.monotonic() + seconds
        with working_folder.in_a_working_folder():
            folder = working_folder.current()
            if self._parent:
                self._build_the_parent(self._parent)
            elif folder:
                folder.restore()
            try:
                self._call()
            except Exception:
                # Its set-up may not expect its own files, as `mkdir` does not.
                if not (self._resume and folder and folder.withhold()):
                    raise
                self._handed, self._state, self._step, self._row = None, None, 0, {}
                self._has_left, self._fault, self._is_past_the_loop = False, None, False
                self._call()
        if self._last is None and not self._has_left:
            self._after_an_early_return()

    def checkpoint(self) -> tuple[Checkpoint, Trail]:
        """Return the present state, and the rows and snapshots since the last call."""
        checkpoint = self._last or self._present()
        summary = replace(checkpoint.summary, after_the_loop=self._after_the_loop)
        trail, self.trail = self.trail, Trail()
        return replace(checkpoint, summary=summary), trail

    # What follows is called by the function, through its `run`.

    def read_horizon(self) -> int:
        self._horizon_read = self._stop.horizon
        return self._horizon_read

    def hand_over(self, state: dict[str, Any]) -> None:
        if self._handed is not None:
            raise LastingError(
                "run.steps was called twice. Call it once, and tell the phases apart by the step."
            )
        if self._step > (0 if self._is_numbered else 1):
            raise LastingError(
                "run.log has counted steps before run.steps. Log each name once before the loop: "
                "that is step 0."
            )
        handed.check_handed(state)
        model = state.get("model")
        if model is not None and any(model is value for value in self._made_earlier):
            raise LastingError(
                "The model was built at the top of the file, where no run's seed decides its "
                "weights. Build it inside the function."
            )
        self._handed, self._model, self._step = state, model, 0

    def next_step(self, caller: FrameType, *, is_direct: bool) -> int | None:
        if self._has_left:
            raise Leave
        if self._last:
            return None
        note_sign_of_life()
        if self._state is None:
            self._begin(caller)
        else:
            self._save = partial(self._state.save, caller, self._step, is_direct=is_direct)
            self._close_row()
            if self._history.rest_by(self._step, self._stop) is not None:
                self._take_the_last_checkpoint()
                if self._finishes and self._stop.ends(self.progress):
                    return None
                self._leave()
            self._pause_if_due()
        self._step += 1
        return self._step

    def end_of_loop(self) -> None:
        self._is_past_the_loop = True

    def log(self, values: Mapping[str, Any]) -> None:
        if self._has_left:
            raise Leave
        note_sign_of_life()
        row = numbers_of(values)
        if not row.keys() <= self.names.keys():
            note_names(self.names, row)
        if self._last or self._is_past_the_loop:
            self._after_the_loop |= row
            return
        step = values.get("step")
        if self._handed is None:
            self._count(step, row)
        elif step is not None and step != self._step:
            raise LastingError(
                f"run.log was given step={step} while run.steps is at {self._step}. Leave it out."
            )
        self._row |= row

    def _call(self) -> None:
        script = Script(self.settings, self.settings.own_parts)
        self._code, is_resumed = script.value, self._resume is not None
        function = inspect.unwrap(getattr(self._code.train, "func", self._code.train))
        self._made_earlier = list(getattr(function, "__globals__", {}).values())
        try:
            with (
                suppress(Leave),
                script.running(),
                self._parameters.watching(),
                self._files.noting(),
            ):
                self._code.call(self._handle)
        except Exception as error:
            if is_resumed and isinstance(error, NameError):
                cause = f"a variable that one step leaves to a later one ({described(error)})"
                raise CannotResumeError(cause) from error
            if self._last is not None:
                raise AfterTheLoopError(described(error)) from error
            raise
        if self._fault:
            raise self._fault

    def _build_the_parent(self, settings: LoopSettings) -> None:
        """Call its function only until the loop begins."""
        parent = LoopRun(settings, self.seed, device=self.device)
        parent._only_builds = True
        with working_folder.throwaway() as folder:
            parent.train_to(self._stop, 0, lambda: False)
            self._parents_build, self._parents_files = parent._state, folder.collect()[1]

    def _begin(self, caller: FrameType) -> None:
        assert self._handed is not None
        self.first_draws = GlobalGenerators.now(self.device).tensors()
        self._parameters.add_handed(self._handed)
        with unwatched():
            self._state = LoopState(
                self._code.train,
                self._handed,
                caller,
                called_from=LoopSettings.call.__code__,
                is_ours=lambda value: isinstance(value, Run | Steps),
                device=handed.device_of(self._model, self.device),
            )
            self._files.note_named(self._state.objects.values())
            if self._only_builds:
                self._leave()
            if self._resume is None:
                self._close_row()
                return
            saved = safetensors.torch.load(self._resume.tensors)
            try:
                self._restore(self._state, saved, self._resume.summary)
            except Exception as error:
                self._leave(error)
            if folder := working_folder.current():
                folder.restore(self._parents_files)  # the set-up may have begun a log anew
        states = {k.removeprefix(_RANDOM): v for k, v in saved.items() if k.startswith(_RANDOM)}
        GlobalGenerators.of(states).restore(self.device)
        self._files.resume(self._resume.summary.files)
        self._step, self._row, self._resume = self.progress.step, {}, None
        self._looks_at = self._next_look()

    def _restore(self, state: LoopState, saved: dict[str, Tensor], summary: Summary) -> None:
        if self._parents_build is None:
            state.objects.load(saved)
            return
        state.objects.take_over(self._parents_build.objects, saved)
        weights = handed.weights_of(self._model)
        if weights and weights_sha256(weights) != summary.weights_sha256:
            raise CannotResumeError("the fork's settings build another model")
        self._parents_build = None

    def _count(self, given: Any, row: Row) -> None:
        """Find the step of a function that only logs, and close the row before it."""
        earliest = self._step if self._is_numbered else 0
        if given is None:
            repeats_a_name = not self._row.keys().isdisjoint(row)
            step = self._step + 1 if repeats_a_name else self._step
            step = step if self._is_numbered else max(1, step)
        elif (step := int(given)) != given or step < earliest:
            raise LastingError(
                f"run.log was given step={given} after step {self._step}. Steps are whole "
                "numbers that never fall."
            )
        self._is_numbered |= given is not None
        if step > self._step and (self._step or self._is_numbered):
            self.first_draws = self.first_draws or GlobalGenerators.now(self.device).tensors()
            self._close_row()
            if (last := self._history.rest_by(step - 1, self._stop)) is not None:
                self._history.move_to(max(last, self._step))
                self._take_the_last_checkpoint()
                self._leave()
            if self._step:
                self._pause_if_due()
        self._step = step

    def _close_row(self, *, has_returned: bool = False) -> None:
        step, row = self._step, self._row
        # Most steps need none of this, and each test of that would run from cold caches.
        is_finite = math.isfinite(sum(row.values()))
        if step >= self._looks_at or has_returned or not is_finite:
            self._look_at_the_model(row, has_broken_off=has_returned and not is_finite)
        if row or not step:
            self.trail.rows.append(row := {"step": step, **row})
            self._row = {}
        self._history.move_to(step, row)

    def _look_at_the_model(self, row: Row, *, has_broken_off: bool) -> None:
        """Its weights show a divergence, since a loop may log NaN for what it has not measured."""
        step, model, settings = self._step, self._model, self.settings
        if model is not None and step in settings.snapshots:
            self.trail.snapshots[step] = snapshot_of(handed.weights_of(model))
            if self.trail.is_full:
                self._pause_at = 0
        if settings.kind.has_kappa(step) and settings.has_kappa:
            row |= handed.kappa_of(model)
        if step >= self._looks_at:
            self._looks_at = self._next_look()
        if has_broken_off or not self._parameters.are_finite():
            row[DIVERGED] = 1

    def _next_look(self) -> int:
        has_kappa, snapshots = self.settings.kind.has_kappa, self.settings.snapshots
        ahead = range(self._step + 1, self._stop.horizon)
        return next((n for n in ahead if has_kappa(n) or n in snapshots), self._stop.horizon)

    def _pause_if_due(self) -> None:
        if time.monotonic() < self._pause_at:
            return
        self._generators = GlobalGenerators.now(self.device)  # Ray's client may draw from them
        try:
            with unwatched(), noted_by(None):
                goes_on = self._goes_on()
        except Exception as error:
            self._leave(error)
        if not goes_on:
            self._leave()
        self._generators.restore(self.device)
        self._pause_at = time.monotonic() + self._seconds

    def _take_the_last_checkpoint(self) -> None:
        self._generators = GlobalGenerators.now(self.device)
        with unwatched():
            self._last = self._present()

    def _after_an_early_return(self) -> None:
        """That is in order once the events have happened, as after `if accuracy > 0.99: break`."""
        self._close_row(has_returned=self._step < self._stop.horizon)
        if self._is_numbered and self._handed is None and self._step == self._stop.horizon - 1:
            self._history.move_to(self._stop.horizon)  # it has counted from 0
        self._history.note_return()
        self._save = lambda: ({}, "the state of a function that has returned")
        if not self._stop.reached(self.progress):
            name = located(self.settings.train)
            if not self.names:
                raise LastingError(f"{name} returned, and never called run.log.")
            raise LastingError(
                f"{name} returned after step {self._step:,}, before {self._stop.needs}. Loop over "
                f"run.steps() to its end, or set horizon=Steps({max(1, self._step)}). If it has "
                "diverged, log the loss before you break off."
            )

    def _present(self) -> Checkpoint:
        weights = handed.weights_of(self._model)
        state, unsaved = self._save()
        state |= {f"weights/{name}": weight for name, weight in weights.items()}
        if not unsaved:
            state |= {_RANDOM + name: one for name, one in self._generators.tensors().items()}
        summary = Summary(
            progress=self.progress,
            kappa=handed.kappa_of(self._model) if self.settings.has_kappa else {},
            weights_sha256=weights_sha256(weights) if weights else "",
            numerics_version=self.settings.numerics_version,
            conditions=conditions(handed.device_of(self._model, self._used_device())),
            unsaved=unsaved,
            files=self._files.read,
            horizon=self._horizon_read,
        )
        return Checkpoint(summary, serialized(state))

    def _leave(self, fault: BaseException | None = None) -> NoReturn:
        self._has_left, self._fault = True, fault
        raise Leave
