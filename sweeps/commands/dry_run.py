"""Find the mistakes in a user's own code before Ray starts, and name their lines."""

import math
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial

import torch

from groksweep.cluster.driver import Sweep
from groksweep.cluster.follow_ups.definition import FollowUp, check_follow_up
from groksweep.cluster.machines.child_process import ending_children
from groksweep.cluster.machines.trials import Attempt, silently, trying_on
from groksweep.sweeps.design.forks import impossible
from groksweep.sweeps.terminal.output import tell
from groksweep.trainables.config.run_settings import RunSettings
from groksweep.trainables.errors import CannotResumeError, InputError
from groksweep.trainables.own_code.user_code import described, users_place
from groksweep.trainables.own_code.watchdog import exits_as_errors
from groksweep.trainables.parts.part import is_built_in
from groksweep.trainables.probe import Cost, Findings, Trial, probe, stand_ins
from groksweep.trainables.proof import Proof
from groksweep.trainables.record.study import ArmRecord, ForkRecord, RunRecord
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


def dry_run(sweep: Sweep, *, is_timed: bool = False) -> dict[str, Cost]:
    """With `is_timed`, return the costs that the checks could find on their way, by arm."""
    with ending_children(), trying_on(_trial_device(sweep)[0]) as attempt:
        return _try_all(sweep, attempt, is_timed)


def _try_all(sweep: Sweep, attempt: Attempt, is_timed: bool) -> dict[str, Cost]:
    with with_their_lines():
        folder, record, states = sweep.plan.folder, sweep.plan.record, sweep.plan.states
    untrained = {state.run.arm: sweep.settings[state.run.arm] for state in sweep.plan.unfinished}
    _try_forks(sweep, untrained, attempt)
    follow_ups = [one for one in sweep.follow_ups.values() if not is_built_in(type(one))]
    probes = {arm: probe(settings) for arm, settings in sweep.settings.items()}
    if not (follow_ups or _wanted(sweep) or any(one.code_key for one in probes.values())):
        return {}
    with with_their_lines():
        for arm, one in probes.items():
            one.check_data(sweep.seeds_of(arm))
    # Runs at their horizon need no training for a new event, whose measure may be misspelt.
    is_watched = bool(record.any_arm.named_events or _wanted(sweep))
    arms = [
        a for a, one in probes.items() if a in untrained or (is_watched and one.sees_all_measures)
    ]
    timed = set(stand_ins(untrained).values() if is_timed else ())
    costs = _try_arms(sweep, arms, timed, attempt)
    begun = {state.run.arm for state in states if state.commit}
    _refuse_idle_differences({arm: record.arms[arm] for arm in sweep.settings}, begun)
    _tell_of_unused_settings({arm: record.arms[arm] for arm in sweep.settings if arm in untrained})
    if untrained or sweep.missing_follow_ups(folder, record, states):
        for follow_up in follow_ups:
            _try_follow_up(follow_up, next(iter(sweep.settings.values())))
    return costs


def _wanted(sweep: Sweep) -> dict[str, str]:
    """The measures that the runs must log beside their events', by what needs them."""
    asked, question = sweep.asked, sweep.asked.question
    wanted = {"The mediator": asked.mediator} if asked.mediator else {}
    if question and question.measure.partition("/")[0] not in asked.follow_ups:
        wanted[str(question)] = question.measure
    return wanted


def _try_forks(sweep: Sweep, arms: Container[str], attempt: Attempt) -> None:
    """Whether own code can hand its state over shows only in a trial: a fork after one unit."""
    device, is_like_workers = _trial_device(sweep)
    if not is_like_workers:
        return
    tried = []
    for arm, lineage in sweep.lineages.items():
        if arm not in arms or lineage.parent is None or not lineage.own_parts:
            continue
        parent, child = lineage.parent.settings, lineage.settings
        changed = [name for name, value in child.flat().items() if parent.flat().get(name) != value]
        if (trial := (probe(parent).code_key, probe(child).code_key, changed)) in tried:
            continue
        tried.append(trial)
        early, run = Lineage(child, Lineage(parent), age=1), sweep.runs_of(arm)[0]
        fork = sweep.asked.arms[arm].fork
        assert fork is not None
        problem = attempt(partial(_fork, early, run, fork, device), early.own_parts)
        if isinstance(problem, str):
            raise InputError(problem)


def _fork(lineage: Lineage, run: RunRecord, fork: ForkRecord, device: torch.device) -> None:
    stop = replace(run.stop, pause=2)
    try:
        with with_their_lines(), silently():
            train_through(lineage, run.seed, stop, device, math.inf, lambda _: True)
            try:
                Proof(lineage.up_to(0), run.seed, run.stop.horizon, device).by_a_trial(fork.age)
            except CannotResumeError as error:
                raise CannotResumeError(f"a checkpoint lacks {error}") from None
    except CannotResumeError as error:
        way_out = "`groksweep run` can leave it out with --arms."
        raise impossible(run.arm, fork.arm, f"{error}. {way_out}") from None


def _trial_device(sweep: Sweep) -> tuple[torch.device, bool]:
    """Also say whether it is like the workers': code for a cluster's GPUs may fail without one."""
    has_gpu = sweep.machines.device != "cpu" and torch.cuda.is_available()
    is_like_workers = has_gpu or sweep.machines.device == "cpu" or sweep.machines.address is None
    return torch.device("cuda" if has_gpu else "cpu"), is_like_workers


def _try_arms(
    sweep: Sweep, arms: list[str], timed: Container[str], attempt: Attempt
) -> dict[str, Cost]:
    """Try one arm of each combination of the user's classes and functions."""
    device, is_like_workers = _trial_device(sweep)
    wanted = _wanted(sweep)
    tried, costs = [], dict[str, Cost]()
    for arm in arms:
        settings, run = sweep.settings[arm], sweep.runs_of(arm)[0]
        key = probe(settings).code_key
        if not (key or wanted) or key in tried:
            continue
        tried.append(key)
        work = partial(_check, settings, Trial(run.seed, run.stop, device), wanted, arm in timed)
        found = attempt(work, settings.own_parts)
        if isinstance(found, Findings):
            for warning in found.warnings:
                tell(warning)
            if found.cost:
                costs[arm] = found.cost
            continue
        problem = f"{found}\nThat was in a check of the arm {arm!r}."
        if is_like_workers:
            raise InputError(problem)
        tell(f"Warning: {problem}")
    return costs


def _check(settings: RunSettings, trial: Trial, wanted: dict[str, str], is_timed: bool) -> Findings:
    with silently() if probe(settings).prints else nullcontext():
        return probe(settings).check(trial, wanted, is_timed=is_timed)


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


def _try_follow_up(follow_up: FollowUp, settings: RunSettings) -> None:
    try:
        check_follow_up(follow_up, settings)
    except Exception as error:
        raise InputError(
            f"{described(error)}\nThat was in a check of {follow_up.name} on initial weights."
        ) from None
