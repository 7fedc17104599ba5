"""Find the mistakes in a user's own parts before Ray starts, and name their lines."""

import math
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import torch

from groksweep.cluster.driver import Sweep
from groksweep.cluster.execution.printed import caught
from groksweep.cluster.follow_ups.definition import FollowUp
from groksweep.cluster.follow_ups.dry_run import rehearse_follow_up
from groksweep.cluster.storage.record import ArmRecord, RunRecord
from groksweep.sweeps.design.forks import impossible
from groksweep.sweeps.terminal.output import tell
from groksweep.trainables.config.run_settings import RunSettings
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.custom.user_code import described, users_place
from groksweep.trainables.custom.watchdog import exits_as_errors
from groksweep.trainables.errors import CannotResumeError, InputError
from groksweep.trainables.loop.dry_run import has_batch_of_one, rehearse
from groksweep.trainables.models.own_model import Model
from groksweep.trainables.own_loop.dry_run import Trial, check_seeding, rehearse_loop
from groksweep.trainables.own_loop.logged_names import unlogged
from groksweep.trainables.own_loop.settings import LoopSettings
from groksweep.trainables.parts.part import is_built_in
from groksweep.trainables.runs import Lineage, train_through


@contextmanager
def with_their_lines() -> Iterator[None]:
    """Turn an error that passed through the user's code into a plain message."""
    try:
        with exits_as_errors():
            yield
    except Exception as error:
        if users_place(error) is None:
            raise
        raise InputError(described(error)) from None


def rehearse_what_is_missing(sweep: Sweep) -> None:
    with with_their_lines():
        record, states = sweep.planned
    _rehearse_forks(sweep, {state.run.arm for state in states if not state.outcome.finished})
    follow_ups = [one for one in sweep.follow_ups.values() if not is_built_in(type(one))]
    is_plain = not follow_ups and not sweep.asked.mediator
    if is_plain and not any(map(_trial_of, sweep.settings.values())):
        return
    with with_their_lines():
        for arm, settings in sweep.of_parts.items():
            for seed in sweep.seeds_of(arm) if settings.split_digest(0) else ():
                settings.data_of(seed)
    untrained = {state.run.arm for state in states if not state.outcome.finished}
    # Runs at their horizon need no training for a new event, whose measure may be misspelt.
    is_watched = record.any_arm.named_events or record.mediator
    _rehearse_parts(sweep, set(sweep.settings) if is_watched else untrained)
    begun = {state.run.arm for state in states if state.commit}
    _refuse_idle_differences({arm: record.arms[arm] for arm in sweep.settings}, begun)
    _tell_of_unused_settings({arm: record.arms[arm] for arm in sweep.settings if arm in untrained})
    if untrained or sweep.missing_follow_ups(record, states):
        for follow_up in follow_ups:
            _rehearse_follow_up(follow_up, next(iter(sweep.settings.values())))


def _rehearse_forks(sweep: Sweep, arms: set[str]) -> None:
    """Whether own code can hand its state over shows only in a trial: a fork after one unit."""
    tried = []
    for arm, lineage in sweep.lineages.items():
        if arm not in arms or lineage.parent is None or not lineage.own_parts:
            continue
        parent, child = lineage.parent.settings, lineage.settings
        changed = [name for name, value in child.flat().items() if parent.flat().get(name) != value]
        if (trial := (_trial_of(parent), _trial_of(child), changed)) in tried:
            continue
        tried.append(trial)
        early, seed = Lineage(child, Lineage(parent), age=1), sweep.seeds_of(arm)[0]
        stop = replace(_first_run(sweep, arm).stop, pause=2)
        try:
            with with_their_lines(), _silently():
                train_through(early, seed, stop, "cpu", math.inf, lambda run: True)
        except CannotResumeError as error:
            fork = sweep.asked.arms[arm].fork
            assert fork is not None
            way_out = "`groksweep run` can leave it out with --arms."
            raise impossible(arm, fork.arm, f"{error}. {way_out}") from None


def _trial_of(settings: RunSettings) -> list[object]:
    """What decides whether an arm's parts fit together. Empty if they surely do."""
    if not isinstance(settings, Settings):
        # Numbers seldom decide which lines run, and a grid has many of them.
        return [[value for value in settings.flat().values() if type(value) not in (int, float)]]
    kinds: list[object] = [getattr(part, "__name__", type(part)) for part in settings.own_parts]
    is_usual = settings.scoring.is_usual and not isinstance(settings.model, Model)
    if is_usual and not (kinds or settings.named_events or settings.optimizer):
        return []
    scores, parts = (settings.loss, settings.accuracy), (settings.task, settings.model)
    return [*kinds, *scores, settings.shapes, *map(type, parts), has_batch_of_one(settings)]


def _rehearse_parts(sweep: Sweep, arms: set[str]) -> None:
    """Try one arm of each combination of the user's classes and functions."""
    has_gpu = sweep.machines.device != "cpu" and torch.cuda.is_available()
    # Code that is written for a cluster's GPUs may fail on a driver that has none.
    is_like_workers = has_gpu or sweep.machines.device == "cpu" or sweep.machines.address is None
    device, tried = torch.device("cuda" if has_gpu else "cpu"), []
    for arm, settings in sweep.settings.items():
        trial = _trial_of(settings)
        if not (trial or sweep.asked.mediator) or arm not in arms or trial in tried:
            continue
        tried.append(trial)
        try:
            if isinstance(settings, Settings):
                rehearse(settings, device, sweep.asked.mediator)
            else:
                _rehearse_loop(sweep, arm, device)
        except Exception as error:
            problem = f"{described(error)}\nThat was in a check of the arm {arm!r}."
            if is_like_workers:
                raise InputError(problem) from None
            tell(f"Warning: {problem}")


def tried_loop(sweep: Sweep, arm: str, device: torch.device, wanted: set[str] | None) -> Trial:
    settings, run = sweep.settings[arm], _first_run(sweep, arm)
    assert isinstance(settings, LoopSettings)
    with _silently():
        return rehearse_loop(settings, run.seed, run.stop, device, wanted)


def _rehearse_loop(sweep: Sweep, arm: str, device: torch.device) -> None:
    """Whether a loop ever logs a measure is known only at its end, which a trial seldom sees."""
    settings, mediator = sweep.settings[arm], sweep.asked.mediator
    wanted = [*(event.measure for event in settings.events.awaited), *filter(None, [mediator])]
    trial = tried_loop(sweep, arm, device, set(wanted))
    assert isinstance(settings, LoopSettings)
    run = _first_run(sweep, arm)
    with _silently():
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


def _first_run(sweep: Sweep, arm: str) -> RunRecord:
    return next(run for run in sweep.asked.runs if run.arm == arm)


@contextmanager
def _silently() -> Iterator[None]:
    """A trial's output is dropped, so nobody would see a debugger's prompt."""
    hook, sys.breakpointhook = sys.breakpointhook, lambda *arguments, **keywords: None
    try:
        with caught(lambda printed: None):
            yield
    finally:
        sys.breakpointhook = hook


def _refuse_idle_differences(arms: Mapping[str, ArmRecord], begun: set[str]) -> None:
    first_of: dict[str, str] = {}
    for name, arm in arms.items():
        twin = first_of.setdefault(repr((arm.settings, arm.fingerprint)), name)
        asked, others = arm.asked_settings, arms[twin].asked_settings
        if name not in begun and (idle := [key for key in asked if asked[key] != others[key]]):
            raise InputError(
                f"The arms {twin!r} and {name!r} differ only in {idle[0]}, which their optimizer "
                f"does not use. Leave one arm out, or have your own optimizer use it."
            )


def _tell_of_unused_settings(arms: Mapping[str, ArmRecord]) -> None:
    told = set()
    for name, arm in arms.items():
        for setting, asked in arm.unused.items():
            used = arm.settings[setting]
            if used is not None and (fact := (arm.settings["optimizer"], setting)) not in told:
                told.add(fact)
                tell(
                    f"The optimizer of the arm {name!r} has {setting} {used}, not the setting's "
                    f"{asked}. The results give {used}."
                )


def _rehearse_follow_up(follow_up: FollowUp, settings: RunSettings) -> None:
    try:
        rehearse_follow_up(follow_up, settings)
    except Exception as error:
        raise InputError(
            f"{described(error)}\nThat was in a check of {follow_up.name} on initial weights."
        ) from None
