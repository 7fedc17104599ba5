"""What the runs that are missing will take: time, memory and disk."""

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext

import torch
from rich.filesize import decimal

from groksweep.analysis.words import count
from groksweep.cluster.driver import Sweep
from groksweep.cluster.machines.memory import WORKER_BYTES, free_memory
from groksweep.cluster.machines.slots import START_SECONDS
from groksweep.cluster.machines.trials import silently
from groksweep.cluster.planning.disk import free_bytes, snapshot_bytes
from groksweep.cluster.storage.run_folder import KEPT_COMMITS
from groksweep.cluster.storage.study_folder import RunState, at_origins
from groksweep.sweeps.commands.dry_run import with_their_lines
from groksweep.sweeps.terminal.output import duration, tell
from groksweep.trainables.errors import InputError
from groksweep.trainables.probe import Cost, Trial, probe, stand_ins

Costs = Mapping[str, Cost]
"""By arm."""

_LONG_SECONDS = 1800


def costs_of(sweep: Sweep, missing: Sequence[RunState], known: Costs) -> Costs:
    """Time one of each group of arms that are alike, unless its cost is `known`."""
    device = torch.device(sweep.machines.here(len(missing), sweep.memory)[0])
    timed_for = stand_ins({state.run.arm: sweep.settings[state.run.arm] for state in missing})
    costs = dict(known)
    for arm in timed_for.values():
        if arm not in costs:
            costs[arm] = _timed(sweep, arm, device)
    return {arm: costs[timed] for arm, timed in timed_for.items()}


def _timed(sweep: Sweep, arm: str, device: torch.device) -> Cost:
    tried, run = probe(sweep.settings[arm]), sweep.runs_of(arm)[0]
    try:
        with with_their_lines(), silently() if tried.prints else nullcontext():
            return tried.cost(Trial(run.seed, run.stop, device))
    except Exception as error:
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(f"A trial step of the arm {arm!r} failed. {cause}") from None


def time_needed(sweep: Sweep, missing: Sequence[RunState], costs: Costs) -> str:
    if not sweep.asked.kind.can_grok:
        return _time_to_the_horizon(sweep, missing, costs)
    _, workers = sweep.machines.here(len(missing), sweep.memory)
    by_run = (map(costs[state.run.arm].seconds, _units_left(state)) for state in missing)
    least, most = (
        duration(START_SECONDS + max(sum(seconds) / workers, *seconds))
        for seconds in zip(*by_run, strict=True)
    )
    span = least if least == most else f"{least} if every run groks early, {most} if none does"
    return f"Time: about {span}; {workers} at a time, at the speed of a core of this machine."


def _time_to_the_horizon(sweep: Sweep, missing: Sequence[RunState], costs: Costs) -> str:
    device, workers = sweep.machines.here(len(missing), sweep.memory)

    def total(runs: list[float]) -> float:
        # Runs of one length go in rounds, and the last round may not be full.
        return START_SECONDS + math.ceil(len(runs) / workers) * sum(runs) / len(runs)

    asked = total([costs[state.run.arm].seconds(_units_left(state)[1]) for state in missing])
    where = "this machine's GPU" if device == "cuda" else "a core of this machine"
    text = f"Time: about {duration(asked)}; {workers} at a time, at the speed of {where}."

    design = sweep.asked.design
    runs = design["arms"] * design["seeds"]
    full = total([costs[missing[0].run.arm].seconds(design["horizon"])] * runs)
    if device == "cpu" and not design["quick"] and full > _LONG_SECONDS:
        is_all = len(missing) == runs and _units_left(missing[0])[1] == design["horizon"]
        text += (
            f"\nOn a CPU, the full study ({count(runs, 'run')} of {design['horizon']:,} steps) "
            f"takes about {duration(asked if is_all else full)} with these settings. It is meant "
            "for a GPU. For a small version that takes a few minutes, add --quick."
        )
    return text


def warn_of_cpu(sweep: Sweep) -> None:
    """Before a language model trains on this machine's CPU, say how long that takes."""
    asked, machines = sweep.asked, sweep.machines
    if asked.kind.can_grok or asked.design["quick"] or machines.address is not None:
        return
    missing = sweep.plan.unfinished
    if missing and machines.here(len(missing), sweep.memory)[0] == "cpu":
        missing = at_origins(missing, sweep.folder.origins(missing))
        tell(time_needed(sweep, missing, costs_of(sweep, missing, {})))


def memory_needed(sweep: Sweep) -> str:
    text = f"Memory: about {decimal(WORKER_BYTES + sweep.memory.most)} for each run"
    if sweep.machines.address is not None:
        return f"{text}, on the cluster's nodes."
    if refusal := sweep.memory.refusal_here(sweep.machines):
        return f"Memory: `run` will refuse this study. {refusal}"
    return f"{text}; {decimal(free_memory())} is free."


def disk_needed(sweep: Sweep, missing: Sequence[RunState], costs: Costs) -> str:
    new = [state.run for state in missing if state.commit is None]
    checkpoints = KEPT_COMMITS * sum(costs[run.arm].checkpoint_bytes for run in new)
    histories = sum(costs[s.run.arm].history_bytes(_units_left(s)[1]) for s in missing)
    snapshots = sum(snapshot_bytes(sweep.settings[s.run.arm], s, soonest=False) for s in missing)
    return (
        f"Disk: up to {decimal(checkpoints)} for checkpoints"
        + (f", {decimal(snapshots)} for snapshots" if snapshots else "")
        + f" and {decimal(histories)} for histories; "
        f"{decimal(free_bytes(sweep.folder.path))} is free."
    )


def _units_left(state: RunState) -> tuple[int, int]:
    """How far the run has to go if it groks at once, and if it never does."""
    progress, stop = state.progress, state.run.stop
    soonest, latest = stop.last_age(progress, soonest=True), stop.last_age(progress)
    return soonest - progress.age, latest - progress.age
