"""One run of a command: its rows of history, its weights, and when it is ended."""

import glob
import math
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch

from groksweep.trainables.command.inside import trackers, watcher
from groksweep.trainables.command.inside.records import RecordError, Records
from groksweep.trainables.command.process import PRINTED, Process
from groksweep.trainables.command.settings import CommandSettings
from groksweep.trainables.errors import LastingError
from groksweep.trainables.loop.snapshots import serialized, weights_sha256
from groksweep.trainables.models.own_model import group_by_name
from groksweep.trainables.numerics.determinism import conditions, repeatable, usable
from groksweep.trainables.numerics.kappa import measure_kappa
from groksweep.trainables.own_code import folder_mirror, working_folder
from groksweep.trainables.own_code.own_files import OwnFiles
from groksweep.trainables.own_code.watchdog import Patience
from groksweep.trainables.own_loop.history import History
from groksweep.trainables.own_loop.logged import OWN, note_names, numbers_of
from groksweep.trainables.record.checkpoint import Checkpoint, Summary, Trail
from groksweep.trainables.record.events import Above
from groksweep.trainables.record.progress import DIVERGED, Progress, Row, Stop

UNSAVED = "the state of a command's process"
GRACE_SECONDS = 10.0
"""Between asking a script to end and killing it."""

_POLL_SECONDS, _CALL_SECONDS = 0.1, 1.0
"""A script with an optimizer calls by itself, also as it ends."""
_CPU = torch.device("cpu")
_COUNTERS = ["step", "global_step", "_step", "iter", "iteration", "epoch"]
_ERROR = re.compile(r"(?i)(error|exception)\w*:|^Could not ")
_HOW_TO_LOG = (
    "What it gives to wandb.log or MLflow is its history. Otherwise, name the file that it "
    "writes, or a pattern for what it prints, as the study's `metrics`."
)

Weights = dict[str, Any]
"""As `inside/weights.py` copies them."""


class ScriptError(RuntimeError):
    """A command has failed."""


class CommandRun:
    """It follows what the script logs, and answers the watcher inside it.

    Attributes:
        names: all that it has logged.
        seedings: the first value with which each line of the script has seeded a generator.
        first_weights: their digest before the first update, once there has been one.
    """

    def __init__(
        self, settings: CommandSettings, seed: int, *, device: torch.device | str = "cpu"
    ) -> None:
        self.settings, self.seed, self.device = settings, seed, usable(device)
        self.trail = Trail()
        self.names: dict[str, None] = {}
        self.seedings: dict[str, int] = {}
        self.first_weights, self.weight_bytes = "", 0
        self._history = History(Progress.of("step", settings.events))
        self._files = OwnFiles(settings.own_parts)
        self._first_row: Row | None = {"step": 0}
        """It waits for the κ of the initial weights, until another row follows."""
        self._row: Row = {}
        self._step = 0
        """That of `_row`, which is open until a later step is logged."""
        self._widest_gap = 0
        self._looks_at = 1
        """The next step with κ."""
        self._starts_at_zero = self._is_watched = self._is_at_rest = self._is_told = False
        self._kept: Weights | None = None
        """The newest that the script has handed over."""
        self._last: Weights | None = None
        """Where the run has ended."""
        self._takes_the_last = True
        self._updates = 0, 0
        """How many there were in all, and by the last record."""

    @property
    def progress(self) -> Progress:
        return self._history.progress

    @property
    def counter(self) -> str | None:
        return self._records.counter

    def train_to(self, stop: Stop, seconds: float, goes_on: Callable[[], bool]) -> None:
        """Run the command, once. See `Run.train_to`."""
        self._stop, self._patience = stop, Patience()
        is_debugged = working_folder.is_the_users()
        folder = nullcontext() if working_folder.current() else working_folder.throwaway()
        with folder, Process() as self._process:
            self._start(is_debugged)
            if self._follow(seconds, goes_on):
                self._end()

    def checkpoint(self) -> tuple[Checkpoint, Trail]:
        """Return the present state, and the rows since the last call."""
        if self._process.status is None:
            self._process.signal(signal.SIGSTOP)  # its files are collected next
        last = self._last if self._is_at_rest else None
        weights, seen = last["weights"] if last else {}, last or self._kept
        facts = conditions(torch.device(seen["device"]) if seen else self.device)
        summary = Summary(
            progress=self.progress,
            kappa=self._kappa_of(last),
            weights_sha256=weights_sha256(weights) if weights else "",
            numerics_version=self.settings.numerics_version,
            conditions=facts | {"torch": seen["torch"]} if seen else facts,
            unsaved=UNSAVED,
            files=self._files.read,
            horizon=self._stop.horizon if "steps" in self.settings.program.placeholders else None,
        )
        trail, self.trail = self.trail, Trail()
        tensors = serialized({f"weights/{name}": weight for name, weight in weights.items()})
        return Checkpoint(summary, tensors), trail

    def silence(self) -> str:
        """Say that nothing was logged, and the way out."""
        metrics, name = self.settings.metrics, self.settings.program.name
        if metrics is None:
            return f"{name} logged nothing. {_HOW_TO_LOG}"
        if isinstance(metrics, str):
            what = f"wrote no numbers to {metrics}, as CSV with a header or as JSON Lines"
        else:
            what = f"printed no line that matches {metrics.pattern}"
        last = "\n  ".join(self._process.last_lines[-3:]) or "nothing"
        return f"{name} {what}. It last printed:\n  {last}"

    def _start(self, is_debugged: bool) -> None:
        settings, program, scratch = self.settings, self.settings.program, self._process.scratch
        call = program.call(settings.given, self.seed, self._stop.horizon)
        pattern = settings.metrics if isinstance(settings.metrics, re.Pattern) else None
        file = str(scratch / (PRINTED if pattern else trackers.LOGGED))
        if isinstance(settings.metrics, str):
            file = os.path.normpath(Path(glob.escape(str(Path.cwd())), settings.metrics))
            for earlier in filter(Path.is_file, Path().glob(settings.metrics)):
                earlier.unlink()  # it is from when the user ran the script alone
        records: dict[str, Any] = {
            "file": file,
            "pattern": pattern and (pattern.pattern, pattern.flags),
            "counters": ["epoch", *_COUNTERS] if program.counts_epochs else _COUNTERS,
            "counter": settings.step_name,
        }
        self._records = Records(**records)
        self._process.callback(self._records.close)
        self._sources = {
            os.path.realpath(folder / name): text
            for name, text in call.sources.items()
            for folder in (Path.cwd(), program.folder)
        }
        orders = {
            "seed": self.seed,
            "shift_seeds": settings.shift_seeds,
            "horizon": self._stop.horizon,
            "events": list(folder_mirror.USES),
            "records": records,
            "sources": self._sources,
        }
        variables = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(settings.threads))
        if self.device.type == "cpu":
            variables["CUDA_VISIBLE_DEVICES"] = ""
        if not is_debugged:
            variables["PYTHONBREAKPOINT"] = "0"
        self._process.start(call, orders, variables, None if is_debugged else subprocess.DEVNULL)

    def _follow(self, seconds: float, goes_on: Callable[[], bool]) -> bool:
        """Until the run is at rest or the script has ended. False if it is not to go on."""
        process, pause_at = self._process, time.monotonic() + seconds
        while not self._is_at_rest and process.status is None:
            is_training = self._is_watched and not any(self._updates)
            process.listen(self._answer, _CALL_SECONDS if is_training else _POLL_SECONDS)
            process.pass_on_output()
            if not self._is_watched:  # or else rows are read while the script waits
                self._read()
            if self._is_at_rest:
                break
            if verdict := self._patience.verdict():
                self._after_the_script(LastingError(f"{self.settings.program.name}: {verdict}"))
            elif time.monotonic() >= pause_at or self.trail.is_full:
                if not goes_on():
                    return False
                process.signal(signal.SIGCONT)
                pause_at = time.monotonic() + seconds
        if not self._is_at_rest:
            self._after_the_script(self._failure() if process.status else None)
        return True

    def _end(self) -> None:
        """A script that waits for our word has been told by that."""
        process, deadline = self._process, time.monotonic() + GRACE_SECONDS
        if not self._is_told:
            process.signal(signal.SIGTERM)
        while process.status is None and time.monotonic() < deadline:
            process.listen(self._answer, _POLL_SECONDS)

    def _answer(self, subject: str, arguments: list[Any]) -> object:
        match subject, arguments:
            case "uses", _:
                self._note_use(*arguments)
            case "seeded", [line, value]:
                self.seedings.setdefault(line, value)
            case "trains", _:
                is_the_first, self._is_watched = not self._is_watched, True
                return is_the_first
            case "began" | "waits", [has_weights]:
                return self._next_orders(self._load() if has_weights else None, subject == "began")
            case "ended", [updates, at_the_last_record]:
                self._updates = updates, at_the_last_record
                if self._takes_the_last:
                    self._last = self._load()
        return None

    def _next_orders(self, weights: Weights | None, is_initial: bool) -> object:
        """Say when the script has to call again. None ends it."""
        self._patience.renew()
        if weights and not is_initial:
            self._kept = weights
        self._read()
        if weights and is_initial:
            self.first_weights = weights_sha256(weights["weights"])
            self.weight_bytes = sum(one.nbytes for one in weights["weights"].values())
            self._kept = weights | {"step": -1}
            if self._first_row is not None:
                self._first_row |= self._kappa_of(weights)
        if self._is_at_rest:
            self._is_told = True
            return None
        progress = self.progress
        awaited = [
            (one.measure.removeprefix(OWN), 1 if isinstance(one, Above) else -1, one.threshold)
            for one in progress.unconfirmed
        ]
        return min(self._looks_at, self._stop.next_rest(progress)), awaited

    def _note_use(self, event: str, path: str, *others: Any) -> None:
        sys.audit(event, path, *others)  # the working folder hears of it as of a loop's
        if event == "open" and os.path.realpath(path) not in self._sources:
            self._files.note(Path(path), is_written=others[1] & os.O_ACCMODE != os.O_RDONLY)

    def _load(self) -> Weights:
        weights: Weights = torch.load(self._process.scratch / watcher.WEIGHTS, weights_only=True)
        return weights

    def _read(self, *, is_final: bool = False) -> None:
        try:
            records = [] if self._is_at_rest else self._records.new(is_final=is_final)
        except RecordError as error:
            raise LastingError(f"{self.settings.program.name}: {error}") from None
        for step, values in records:
            if step > self._step:
                self._patience.renew()
                self._close_row()
                if step > self._stop.horizon and not self._is_at_rest:
                    self._history.move_to(self._stop.horizon)
                    self._is_at_rest = True
                if self._is_at_rest:
                    self._keep_the_last(has_gone_on=records[-1][0] > step)
                    return
                self._widest_gap = max(self._widest_gap, step - self._step)
            self._step, row = step, numbers_of(values)
            self._starts_at_zero |= step == 0
            if not row.keys() <= self.names.keys():
                note_names(self.names, row)
            self._row |= row

    def _keep_the_last(self, *, has_gone_on: bool) -> None:
        """Those of the last row. Or else those at which the script ends, unless it is far ahead."""
        is_kept = self._kept is not None and self._kept["step"] == self.progress.step
        self._takes_the_last = not (is_kept or has_gone_on)
        if is_kept:
            self._last = self._kept
        elif has_gone_on:
            self._last = None

    def _close_row(self, *, has_diverged: bool = False) -> None:
        step, row, self._row = self._step, self._row, {}
        if self._first_row is not None and not step:
            self._first_row |= row
            return
        self._add_the_first_row()
        weights = self._kept if self._kept and self._kept["step"] == step else None
        if step >= self._looks_at:
            row |= self._kappa_of(weights)
            unit = 10 ** (len(str(step)) - 1)
            self._looks_at = (step // unit + 1) * unit
        if has_diverged or (weights and not weights["are_finite"]):
            row[DIVERGED] = 1
        self.trail.rows.append(row := {"step": step, **row})
        self._history.move_to(step, row)
        self._is_at_rest = self._history.rest_by(step, self._stop) is not None

    def _add_the_first_row(self) -> None:
        if self._first_row is not None:
            self.trail.rows.append(self._first_row)
            self._history.move_to(0, self._first_row)
            self._first_row = None

    def _after_the_script(self, failure: Exception | None) -> None:
        """That is in order at the horizon, and once the events have happened."""
        self._read(is_final=True)
        if self._is_at_rest:
            return
        name, horizon = self.settings.program.name, self._stop.horizon
        if not self.names:
            raise failure or LastingError(self.silence())
        is_through = failure is None and self._has_trained_to(horizon)
        has_broken_off = not is_through and not math.isfinite(sum(self._row.values()))
        has_diverged = not self._last["are_finite"] if self._last else has_broken_off
        self._step = self._step or int(has_diverged)
        self._close_row(has_diverged=has_diverged)
        self._add_the_first_row()
        if is_through and not (has_diverged or self._is_at_rest):
            self._history.move_to(horizon)
        self._history.note_return()
        progress, self._is_at_rest = self.progress, True
        if failure and not (has_diverged or all(one.age for one in progress.sightings)):
            raise failure
        if not self._stop.reached(progress):
            raise failure or LastingError(
                f"{name} ended after step {self._step:,}, before {self._stop.needs}. Give it its "
                "length, as in --epochs {steps}, or set the horizon to "
                f"{max(1, self._step):,} steps. " + self.counting()
            )

    def counting(self) -> str:
        if self.counter:
            return f"Its steps are what it logs as {self.counter!r}."
        return "It logs no step, so a new one begins whenever a name comes again."

    def _has_trained_to(self, horizon: int) -> bool:
        """A script may count from 0, and need not log its last step."""
        updates, at_the_last_record = self._updates
        if at_the_last_record:
            counted = self._step + (self.counter is not None and at_the_last_record != self._step)
            return counted * updates >= horizon * at_the_last_record
        return self._step + self._widest_gap + self._starts_at_zero > horizon

    def _failure(self) -> ScriptError:
        self._process.pass_on_output(is_final=True)
        status, lines = self._process.status or 0, self._process.last_lines
        how = f"signal {signal.Signals(-status).name}" if status < 0 else f"status {status}"
        for file, line in reversed(re.findall(r'File "(.+)", line (\d+)', "\n".join(lines))):
            if os.path.realpath(file) in self._sources:
                how += f" in {Path(file).name}, line {line}"
                break
        # A library may print its advice after the error, as Hydra does.
        causes = list(filter(_ERROR.search, lines)) or lines or ["It printed nothing."]
        return ScriptError(f"{self.settings.program.name} ended with {how}: {causes[-1].strip()}")

    def _kappa_of(self, weights: Weights | None) -> dict[str, float]:
        if not (weights and weights["matrices"] and self.settings.has_kappa):
            return {}
        matrices = weights["matrices"].items()
        groups = {n: role or group_by_name(n) for n, role in matrices if n in weights["weights"]}
        with repeatable(_CPU, flushes=False):
            return measure_kappa(weights["weights"], groups) if groups else {}
