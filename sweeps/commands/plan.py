"""`groksweep list` and `groksweep plan`: what there is to run, and what it would cost."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

import torch
from rich.filesize import decimal

from groksweep.analysis.survival.verdicts import SAME_TIMING
from groksweep.analysis.words import count, listing
from groksweep.cluster.driver import Sweep
from groksweep.cluster.machines.free_memory import free_memory
from groksweep.cluster.machines.memory import WORKER_BYTES
from groksweep.cluster.machines.slots import START_SECONDS
from groksweep.cluster.storage.deciding import CountedRecord, counted
from groksweep.cluster.storage.disk import free_bytes, snapshot_bytes
from groksweep.cluster.storage.fork_points import ForkPoints
from groksweep.cluster.storage.restart import Origin
from groksweep.cluster.storage.run_folder import KEPT_COMMITS
from groksweep.cluster.storage.study_folder import RunState, at_origins, by_arm
from groksweep.sweeps.commands.dry_run import rehearse_what_is_missing, with_their_lines
from groksweep.sweeps.commands.language_cost import history_bytes, time_needed
from groksweep.sweeps.commands.loop_trial import tried_loop
from groksweep.sweeps.commands.seed_advice import seed_advice
from groksweep.sweeps.design.catalog import BUILT_IN, find_study
from groksweep.sweeps.terminal.output import console, duration, table
from groksweep.trainables.loop.pace import seconds_per_epoch, timed_arms
from groksweep.trainables.numerics.allocator import keep_freed_memory
from groksweep.trainables.own_loop.dry_run import Trial
from groksweep.trainables.packs.trial import way_of

_BYTES_PER_PARAMETER = 12  # the weight and Adam's two moments, in float32
_BYTES_PER_EPOCH = 250
_LOOPS_TIMED = 4


def show_studies() -> None:
    studies = [find_study(name) for name in BUILT_IN]
    rows = [(s.name, s.description, f"{len(s.arms)} × {len(s.seeds)}") for s in studies]
    console().print(table(("study", "question", "arms × seeds"), rows, left=2))


def show_plan(sweep: Sweep, ratio: float | None = None) -> None:
    sweep.machines.check()
    rehearse_what_is_missing(sweep)
    folder, record, states = sweep.outlook.folder, sweep.outlook.record, sweep.outlook.states
    missing = [state for state in states if not state.outcome.finished]
    taken = Counter(offer.run.arm for offer in sweep.outlook.offers)
    out = console()
    out.print(
        f"{sweep.folder.name}: {count(len(states), 'run')}, {len(states) - len(missing):,} done, "
        f"{len(missing):,} to train, in {sweep.folder.path}\n",
        soft_wrap=True,
    )
    rows = []
    for arm, own in by_arm(states).items():
        done = sum(state.outcome.finished for state in own)
        started = sum(state.commit is not None for state in own) - done
        horizon = max(state.run.stop.horizon for state in own)
        counts = [done, started, len(own) - done - started, *[taken[arm]] * bool(taken)]
        rows.append((arm, len(own), f"{horizon:,}", *counts))
    header = ("arm", "runs", "horizon", "done", "started", "new", *["taken over"] * bool(taken))
    out.print(table(header, rows))
    if missing and isinstance(so_far := counted(folder, record), CountedRecord):
        out.print(
            f"\nUntil decided, with looks at {listing(so_far.standing.looks)} seeds. The figures "
            "here are for all of them, which is the most that it can take.",
            soft_wrap=True,
        )
    if notes := sweep.outlook.notes:
        out.print("\n" + "\n".join(notes), soft_wrap=True)
    if record.follow_ups:
        waiting = len(sweep.missing_follow_ups(folder, record, states))
        out.print(
            f"\nFollow-ups after each run, beyond the time below: {', '.join(record.follow_ups)}."
            + (f" Finished runs lack {waiting:,} of them." if waiting else ""),
            soft_wrap=True,
        )
    if missing:
        origins = folder.origins(missing)
        for line in _restarts(missing, origins):
            out.print(f"\n{line}", soft_wrap=True)
        missing = _at_their_forks(sweep, at_origins(missing, origins))
        trials = _tried_loops(sweep, missing) if record.any_arm.is_loop else {}
        for line in (
            "",
            _time_needed(sweep, missing, trials),
            _disk_needed(sweep, missing, trials),
        ):
            out.print(line, soft_wrap=True)
        for line in _ways(sweep, missing):
            out.print(line, soft_wrap=True)
        for unsaved in dict.fromkeys(filter(None, (t.summary.unsaved for t in trials.values()))):
            out.print(
                f"An interrupted or extended run starts again: its checkpoint lacks {unsaved}.",
                soft_wrap=True,
            )
        if sweep.memory.most:
            out.print(_memory_needed(sweep), soft_wrap=True)
    if len(record.arms) > 1 or ratio:
        advice = seed_advice(record, folder.states(record), ratio or SAME_TIMING[0])
        out.print("".join(f"\n{line}" for line in advice), soft_wrap=True)


def _ways(sweep: Sweep, missing: list[RunState]) -> Iterator[str]:
    arms_by_way = defaultdict(list)
    for arm in by_arm(missing):
        arms_by_way[str(way_of(sweep.settings[arm]))].append(arm)
    where = "Packs" if sweep.machines.may_pack else "Packs, on a GPU or with --pack-width"
    if len(arms_by_way) == 1:
        yield f"{where}: every arm trains {next(iter(arms_by_way))}."
        return
    yield f"{where}:"
    for way, arms in arms_by_way.items():
        yield f"  {listing(arms)} {'trains' if len(arms) == 1 else 'train'} {way}."


def _restarts(missing: list[RunState], origins: Mapping[str, Origin]) -> Iterator[str]:
    by_cause = defaultdict(list)
    for state in missing:
        if (origin := origins[state.run.run_id]).obstacle:
            cause = origin.outdated or origin.unsaved or bool(origin.damaged)
            by_cause[cause, origin.commit is None].append(state)
    for first, *others in by_cause.values():
        origin = origins[first.run.run_id]
        how = f"trains again from {origin.progress.position}" if origin.commit else "starts again"
        yield (
            f"{first.run.name} {how}: {origin.obstacle}."
            + f" The same goes for {count(len(others), 'other run')}." * bool(others)
            + " What is stored stays until the new record has passed it."
        )


def _at_their_forks(sweep: Sweep, missing: list[RunState]) -> list[RunState]:
    """A fork that starts from another run's state has that much less to train."""
    ages = {state.run.run_id: state.progress.age for state in missing}
    starts = ForkPoints(sweep.folder.path, sweep.outlook.record).starts(
        [s.run for s in missing], ages
    )
    return [
        replace(state, start=replace(state.start, epoch=age, step=age * per_unit), commit=None)
        if (age := starts[state.run.run_id].age) > state.progress.age
        else state
        for state in missing
        for per_unit in [sweep.settings[state.run.arm].steps_per_unit]
    ]


def _epochs_left(state: RunState) -> tuple[int, int]:
    """If the run groks at once, and if it never does."""
    progress, stop = state.progress, state.run.stop
    soonest, latest = stop.last_age(progress, soonest=True), stop.last_age(progress)
    return soonest - progress.age, latest - progress.age


def _tried_loops(sweep: Sweep, missing: list[RunState]) -> dict[str, Trial]:
    """A few arms are timed, and each stands for those that follow it."""
    arms, device = list(by_arm(missing)), sweep.machines.here(len(missing), sweep.memory)[0]
    every = math.ceil(len(arms) / _LOOPS_TIMED)
    with with_their_lines():
        tried = [tried_loop(sweep, arm, torch.device(device)) for arm in arms[::every]]
    return {arm: tried[place // every] for place, arm in enumerate(arms)}


def _time_needed(sweep: Sweep, missing: list[RunState], trials: Mapping[str, Trial]) -> str:
    keep_freed_memory()
    if not sweep.asked.kind.can_grok:
        return time_needed(sweep, missing)
    _, workers = sweep.machines.here(len(missing), sweep.memory)
    pace = timed_arms(sweep.of_parts, seconds_per_epoch)
    pace |= {arm: trial.seconds_per_step for arm, trial in trials.items()}
    least, most = (
        duration(START_SECONDS + max(sum(seconds) / workers, *seconds))
        for seconds in zip(
            *([pace[s.run.arm] * left for left in _epochs_left(s)] for s in missing), strict=True
        )
    )
    span = least if least == most else f"{least} if every run groks early, {most} if none does"
    return f"Time: about {span}; {workers} at a time, at the speed of a core of this machine."


def _memory_needed(sweep: Sweep) -> str:
    text = f"Memory: about {decimal(WORKER_BYTES + sweep.memory.most)} for each run"
    if sweep.machines.address is not None:
        return f"{text}, on the cluster's nodes."
    if refusal := sweep.memory.refusal_here(sweep.machines):
        return f"Memory: `run` will refuse this study. {refusal}"
    return f"{text}; {decimal(free_memory())} is free."


def _disk_needed(sweep: Sweep, missing: list[RunState], trials: Mapping[str, Trial]) -> str:
    parts = sweep.of_parts
    sizes = {arm: _BYTES_PER_PARAMETER * one.parameter_count for arm, one in parts.items()}
    sizes |= {arm: trial.checkpoint_bytes for arm, trial in trials.items()}
    rows = {arm: math.ceil(trial.row_bytes_per_step) for arm, trial in trials.items()}
    checkpoints = KEPT_COMMITS * sum(sizes[s.run.arm] for s in missing if s.commit is None)
    histories = sum(rows.get(s.run.arm, _BYTES_PER_EPOCH) * _epochs_left(s)[1] for s in missing)
    if not sweep.asked.kind.can_grok:
        histories = history_bytes(sweep, missing)
    snapshots = sum(snapshot_bytes(sweep.settings[s.run.arm], s, soonest=False) for s in missing)
    return (
        f"Disk: up to {decimal(checkpoints)} for checkpoints"
        + (f", {decimal(snapshots)} for snapshots" if snapshots else "")
        + f" and {decimal(histories)} for histories; "
        f"{decimal(free_bytes(sweep.folder.path))} is free."
    )
