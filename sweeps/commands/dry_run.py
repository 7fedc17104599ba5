"""Find the mistakes in a user's own code before Ray starts, and name their lines."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import cast

import torch

from groksweep.cluster.driver import Sweep
from groksweep.cluster.follow_ups.definition import FollowUp
from groksweep.cluster.follow_ups.dry_run import rehearse_follow_up
from groksweep.cluster.machines.children import ending_children
from groksweep.cluster.storage.record import ArmRecord, RunRecord
from groksweep.sweeps.commands.loop_trial import check_loop, silently
from groksweep.sweeps.commands.trial_process import Attempt, trying_on
from groksweep.sweeps.design.forks import impossible
from groksweep.sweeps.terminal.output import tell
from groksweep.trainables.config.run_settings import RunSettings
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.custom.user_code import described, users_place
from groksweep.trainables.custom.watchdog import exits_as_errors
from groksweep.trainables.errors import CannotResumeError, InputError
from groksweep.trainables.loop.dry_run import has_batch_of_one, rehearse
from groksweep.trainables.models.own_model import Model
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
    with ending_children(), trying_on(_trial_device(sweep)[0]) as attempt:
        _rehearse(sweep, attempt)


def _rehearse(sweep: Sweep, attempt: Attempt) -> None:
    with with_their_lines():
        folder, record, states = sweep.outlook.folder, sweep.outlook.record, sweep.outlook.states
    untrained = {state.run.arm for state in states if not state.outcome.finished}
    _rehearse_forks(sweep, untrained, attempt)
    follow_ups = [one for one in sweep.follow_ups.values() if not is_built_in(type(one))]
    is_plain = not follow_ups and not sweep.asked.mediator
    if is_plain and not any(map(_trial_of, sweep.settings.values())):
        return
    with with_their_lines():
        for arm, settings in sweep.of_parts.items():
            for seed in sweep.seeds_of(arm) if settings.split_digest(0) else ():
                settings.data_of(seed)
    # Runs at their horizon need no training for a new event, whose measure may be misspelt.
    is_watched = not record.any_arm.is_loop and (record.any_arm.named_events or record.mediator)
    _rehearse_parts(sweep, set(sweep.settings) if is_watched else untrained, attempt)
    begun = {state.run.arm for state in states if state.commit}
    _refuse_idle_differences({arm: record.arms[arm] for arm in sweep.settings}, begun)
    _tell_of_unused_settings({arm: record.arms[arm] for arm in sweep.settings if arm in untrained})
    if untrained or sweep.missing_follow_ups(folder, record, states):
        for follow_up in follow_ups:
            _rehearse_follow_up(follow_up, next(iter(sweep.settings.values())))


def _rehearse_forks(sweep: Sweep, arms: set[str], attempt: Attempt) -> None:
    """Whether own code can hand its state over shows only in a trial: a fork after one unit."""
    (device, is_like_workers), tried = _trial_device(sweep), []
    for arm, lineage in sweep.lineages.items() if is_like_workers else ():
        if arm not in arms or lineage.parent is None or not lineage.own_parts:
            continue
        parent, child = lineage.parent.settings, lineage.settings
        changed = [name for name, value in child.flat().items() if parent.flat().get(name) != value]
        if (trial := (_trial_of(parent), _trial_of(child), changed)) in tried:
            continue
        tried.append(trial)
        early, run = Lineage(child, Lineage(parent), age=1), sweep.runs_of(arm)[0]
        fork = sweep.asked.arms[arm].fork
        assert fork is not None
        if problem := attempt(partial(_fork, early, run, fork.arm, device), early.own_parts):
            raise InputError(problem)


def _fork(lineage: Lineage, run: RunRecord, parent: str, device: torch.device) -> None:
    stop = replace(run.stop, pause=2)
    try:
        with with_their_lines(), silently():
            train_through(lineage, run.seed, stop, device, math.inf, lambda _: True)
    except CannotResumeError as error:
        way_out = "`groksweep run` can leave it out with --arms."
        raise impossible(run.arm, parent, f"{error}. {way_out}") from None


def _trial_device(sweep: Sweep) -> tuple[torch.device, bool]:
    """And whether that is like the workers': code for a cluster's GPUs may fail without one."""
    has_gpu = sweep.machines.device != "cpu" and torch.cuda.is_available()
    is_like_workers = has_gpu or sweep.machines.device == "cpu" or sweep.machines.address is None
    return torch.device("cuda" if has_gpu else "cpu"), is_like_workers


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


def _rehearse_parts(sweep: Sweep, arms: set[str], attempt: Attempt) -> None:
    """Try one arm of each combination of the user's classes and functions."""
    (device, is_like_workers), tried = _trial_device(sweep), []
    for arm, settings in sweep.settings.items():
        trial = _trial_of(settings)
        if not (trial or sweep.asked.mediator) or arm not in arms or trial in tried:
            continue
        tried.append(trial)
        if isinstance(settings, LoopSettings):
            work: Callable[..., object] = partial(check_loop, settings, sweep.runs_of(arm)[0])
        else:
            work = partial(rehearse, cast(Settings, settings))
        if problem := attempt(partial(work, device, sweep.asked.mediator), settings.own_parts):
            problem += f"\nThat was in a check of the arm {arm!r}."
            if is_like_workers:
                raise InputError(problem) from None
            tell(f"Warning: {problem}")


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
