"""Try a command for its first steps: what it logs, how fast it is, and whether it has seeds."""

import json
import re
import time

from groksweep.trainables.command.settings import CommandSettings
from groksweep.trainables.command.training import UNSAVED, CommandRun, ScriptError
from groksweep.trainables.errors import InputError, unknown
from groksweep.trainables.probe.base import Cost, Trial
from groksweep.trainables.probe.loop import Beginning, BeginningProbe
from groksweep.trainables.record.progress import Stop

_FEWEST_ROWS = 3
_LOGGING_SECONDS = 2.0
"""From its first row, a script gets this long to log a measure that is waited for."""
_TRAINING_SECONDS, _STARTING_SECONDS = 20.0, 120.0
"""How long its first rows are waited for: from its first update, and from its start."""
_LISTED = 4


class CommandProbe(BeginningProbe[CommandRun]):
    settings: CommandSettings

    @property
    def code_key(self) -> list[object]:
        return [*super().code_key, *self.settings.given]

    def _begin(self, trial: Trial, wanted: set[str] | None) -> Beginning[CommandRun]:
        run = CommandRun(self.settings, trial.seed, device=trial.device)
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
            run.train_to(trial.stop, 0, goes_on)
        except ScriptError as error:
            raise InputError(str(error)) from None
        times.setdefault(run.progress.step, time.monotonic())
        steps = [step for step in times if step] if len(times) > 2 else [0, run.progress.step]
        seconds = times[steps[-1]] - (times[steps[0]] if steps[0] else began)
        pace = seconds / max(1, steps[-1] - steps[0])
        rows = run.trail.rows
        history = json.dumps([row for row in rows if "kappa" not in row])
        row_bytes = len(history) // max(1, run.progress.step) + 1
        cost = Cost(pace, run.weight_bytes, row_bytes, unsaved=UNSAVED, logged=_logged_by(run))
        return Beginning(
            run, rows, set(run.names).union(*rows), run.first_weights, not is_cut, cost
        )

    def _judge(self, begun: Beginning[CommandRun], trial: Trial, wanted: list[str]) -> list[str]:
        warnings = self._check_measures(begun, trial.stop, wanted)
        if begun.run.seedings:
            other = self._begin(trial._replace(seed=trial.seed + 1), set(wanted))
            _check_seeding(begun.run, other.run, trial.stop)
        return warnings

    def _check_measures(
        self, begun: Beginning[CommandRun], stop: Stop, wanted: list[str]
    ) -> list[str]:
        run, program, logged = begun.run, self.settings.program, begun.cost.logged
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
            raise InputError(f"{logged} They did not pass 0. Is that the right step_name?")
        warnings = []
        if not ("seed" in program.placeholders or re.search(r"python|\.py\b", f"{program} {code}")):
            warnings.append(
                f"Warning: {program.name} is not Python, and is given no seed, so its arms are not "
                "paired. Put {seed} into the command."
            )
        for measure in wanted:
            if measure not in begun.measures:
                problem = f"{logged} {unknown('measure', measure, run.names)}"
                if begun.has_ended and (run.settings.named_events or measure == stop.compared):
                    raise InputError(problem)
                warnings.append(
                    f"Warning: {problem} A run that never logs it has no result: `events` and "
                    "`compare` name what is needed."
                )
        return warnings


def _logged_by(run: CommandRun) -> str:
    names = list(run.names)
    steps = [f"{row['step']:,}" for row in run.trail.rows if not row.keys().isdisjoint(names)]
    if len(steps) > _LISTED + 1:
        steps = [*steps[:_LISTED], "…", steps[-1]]
    at = f" at steps {', '.join(steps)}" if steps else ""
    return (
        f"In a trial, {run.settings.program.name} logged {', '.join(names) or 'nothing'}{at}. "
        f"{run.counting()}"
    )


def _check_seeding(ours: CommandRun, theirs: CommandRun, stop: Stop) -> None:
    """Refuse a script that gives the same run under two seeds, if a line shows why."""
    fixed = [line for line, seed in ours.seedings.items() if theirs.seedings.get(line) == seed]
    is_the_same = ours.first_weights == theirs.first_weights and all(
        repr(one[name]) == repr(two.get(name))
        for one, two in zip(ours.trail.rows, theirs.trail.rows, strict=False)
        for name in one
        if name == "kappa" or stop.is_a_result(name, ours.settings.events)
    )
    if fixed and is_the_same:
        raise InputError(
            f"{fixed[0]}: this seeds the script with {ours.seedings[fixed[0]]} whatever the "
            "run's seed is, so all seeds give the same run. Leave that line out, or use --set "
            "shift_seeds=true, which adds the run's seed to it. If a flag sets it, put {seed} "
            "into the command."
        )
