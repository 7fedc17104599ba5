"""Try a user's own loop before Ray starts, and say what it fails to log."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from groksweep.cluster.driver import Sweep
from groksweep.cluster.execution.printed import caught
from groksweep.cluster.machines.children import ending_children
from groksweep.cluster.storage.record import RunRecord
from groksweep.sweeps.terminal.output import tell
from groksweep.trainables.errors import InputError
from groksweep.trainables.own_loop.dry_run import Trial, check_seeding, rehearse_loop
from groksweep.trainables.own_loop.logged_names import unlogged
from groksweep.trainables.own_loop.settings import LoopSettings

_SLOW_STEP_SECONDS = 5
"""Beyond this, three more trials would keep the user waiting for too long."""


def tried_loop(sweep: Sweep, arm: str, device: torch.device) -> Trial:
    settings, run = sweep.settings[arm], sweep.runs_of(arm)[0]
    assert isinstance(settings, LoopSettings)
    with silently():
        return rehearse_loop(settings, run.seed, run.stop, device, None)


def check_loop(
    settings: LoopSettings, run: RunRecord, device: torch.device, mediator: str | None
) -> None:
    """Whether a loop ever logs a measure is known only at its end, which a trial seldom sees."""
    wanted = [*(event.measure for event in settings.events.awaited), *filter(None, [mediator])]
    with silently():
        trial = rehearse_loop(settings, run.seed, run.stop, device, set(wanted))
    if trial.seconds_per_step < _SLOW_STEP_SECONDS:
        with silently():
            warning = check_seeding(settings, run.seed, run.stop, device)
        if warning:
            tell(f"Warning: {warning}")
    if settings.snapshots and not trial.summary.weights_sha256:
        raise InputError("Snapshots need a model. Hand it over, as in run.steps(model=model).")
    for measure in (one for one in wanted if one not in (*trial.logged, *trial.summary.kappa)):
        if trial.has_ended and (settings.named_events or not trial.logged):
            raise InputError(unlogged(measure, trial.logged))
        tell(
            f"In a trial to {trial.summary.progress.position}, the loop did not log {measure}. "
            f"It logged {', '.join(trial.logged) or 'nothing'}. A run that never does has no "
            "time to grok: `events` names what to wait for."
        )


@contextmanager
def silently() -> Iterator[None]:
    """A trial's output is dropped, so nobody would see a debugger's prompt."""
    hook, sys.breakpointhook = sys.breakpointhook, lambda *arguments, **keywords: None
    try:
        with caught(lambda printed: None), ending_children():
            yield
    finally:
        sys.breakpointhook = hook
