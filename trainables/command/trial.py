"""Try a command for its first steps: what it logs, how fast it is, and whether it has seeds."""

import json
import re
import time
from typing import NamedTuple

import torch

from groksweep.trainables.command.settings import CommandSettings
from groksweep.trainables.command.training import CommandRun, ScriptError
from groksweep.trainables.errors import InputError, unknown
from groksweep.trainables.record.progress import Row, Stop

_FEWEST_ROWS = 3
_LOGGING_SECONDS = 2.0
"""From its first row, a script gets this long to log a measure that is waited for."""
_TRAINING_SECONDS, _STARTING_SECONDS = 20.0, 120.0
"""How long its first rows are waited for: from its first update, and from its start."""
_LISTED = 4


class Beginning(NamedTuple):
    """What a command did in its first moments."""

    run: CommandRun
    rows: list[Row]
    stop: Stop
    has_ended: bool
    seconds_per_step: float

    @classmethod
    def of(
        cls,
        settings: CommandSettings,
        seed: int,
        stop: Stop,
        device: torch.device,
        wanted: set[str] | None,
    ) -> "Beginning":
        """Go on until the `wanted` are logged, or its time is up."""
        run = CommandRun(settings, seed, device=device)
        deadline = time.monotonic() + _STARTING_SECONDS
        times: dict[int, float] = {}
        is_cut = False

        def goes_on() -> bool:
            nonlocal deadline, is_cut
            now = time.monotonic()
            if run.first_weights:
                deadline = min(deadline, now + _TRAINING_SECONDS)
            if has_rows := len(run.trail.rows) >= _FEWEST_ROWS:
                deadline = min(deadline, now + _LOGGING_SECONDS)
            times.setdefault(run.progress.step, now)
            is_content = has_rows and wanted is not None and wanted <= run.names.keys()
            is_cut = is_content or now > deadline
            return not is_cut

        began = time.monotonic()
        try:
            run.train_to(stop, 0, goes_on)
        except ScriptError as error:
            raise InputError(str(error)) from None
        times.setdefault(run.progress.step, time.monotonic())
        steps = [step for step in times if step] if len(times) > 2 else [0, run.progress.step]
        seconds = times[steps[-1]] - (times[steps[0]] if steps[0] else began)
        pace = seconds / max(1, steps[-1] - steps[0])
        return cls(run, run.trail.rows, stop, not is_cut, pace)

    @property
    def row_bytes(self) -> int:
        """For each step."""
        rows = [row for row in self.rows if "kappa" not in row]
        return len(json.dumps(rows)) // max(1, self.run.progress.step) + 1

    def __str__(self) -> str:
        names = list(self.run.names)
        steps = [f"{row['step']:,}" for row in self.rows if not row.keys().isdisjoint(names)]
        shown = [*steps[:_LISTED], "…", steps[-1]] if steps[_LISTED + 1 :] else steps
        at = f" at steps {', '.join(shown)}" if steps else ""
        return (
            f"In a trial, {self.run.settings.program.name} logged "
            f"{', '.join(names) or 'nothing'}{at}. {self.run.counting()}"
        )

    def check_measures(self, wanted: list[str]) -> list[str]:
        """Refuse what is surely wrong, and return warnings of what may be."""
        run, program = self.run, self.run.settings.program
        code = "".join(program.sources.values()).lower()
        if not run.names:
            if run.settings.metrics is None and "wandb" not in code and "mlflow" not in code:
                raise InputError(run.silence())
            return [f"Warning: in its first moments, {run.silence()}"]
        if program.counts_epochs and "own/epoch" in run.names and not run.settings.step_name:
            raise InputError(
                f"The command takes {{steps}} as epochs, which {program.name} logs too. "
                f"{run.counting()} To count epochs, add --set step_name=epoch."
            )
        if run.settings.step_name and not run.progress.step:
            raise InputError(f"{self} They did not pass 0. Is that the right step_name?")
        warnings = []
        if not ("seed" in program.placeholders or re.search(r"python|\.py\b", f"{program} {code}")):
            warnings.append(
                f"Warning: {program.name} is not Python, and is given no seed, so its arms are not "
                "paired. Put {seed} into the command."
            )
        for measure in wanted:
            if measure not in run.names and not any(measure in row for row in self.rows):
                problem = f"{self} {unknown('measure', measure, run.names)}"
                if self.has_ended and (run.settings.named_events or measure == self.stop.compared):
                    raise InputError(problem)
                warnings.append(
                    f"Warning: {problem} A run that never logs it has no result: `events` and "
                    "`compare` name what is needed."
                )
        return warnings

    def check_seeding(self, other: "Beginning") -> None:
        """Refuse a script that gives the same run under the `other` seed, if a line shows why."""
        ours, theirs = self.run, other.run
        fixed = [line for line, seed in ours.seedings.items() if theirs.seedings.get(line) == seed]
        is_the_same = ours.first_weights == theirs.first_weights and all(
            repr(one[name]) == repr(two.get(name))
            for one, two in zip(self.rows, other.rows, strict=False)
            for name in one
            if name == "kappa" or self.stop.is_a_result(name, ours.settings.events)
        )
        if fixed and is_the_same:
            raise InputError(
                f"{fixed[0]}: this seeds the script with {ours.seedings[fixed[0]]} whatever the "
                "run's seed is, so all seeds give the same run. Leave that line out, or use --set "
                "shift_seeds=true, which adds the run's seed to it. If a flag sets it, put {seed} "
                "into the command."
            )
