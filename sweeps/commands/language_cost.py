"""What a study of language models costs: they train to the horizon, and validate now and then."""

import math
from collections.abc import Sequence
from functools import partial

import torch

from groksweep.analysis.words import count
from groksweep.cluster.driver import Sweep
from groksweep.cluster.machines.slots import START_SECONDS
from groksweep.cluster.storage.study_folder import RunState, at_origins
from groksweep.sweeps.terminal.output import duration, tell
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.loop.pace import seconds_per_step, timed_arms

_ROW_BYTES, _ROW_BYTES_PER_MATRIX = 600, 120
_LONG_SECONDS = 1800


def time_needed(sweep: Sweep, missing: Sequence[RunState]) -> str:
    device, workers = sweep.machines.here(len(missing), sweep.memory)
    arms = sweep.of_parts
    paces = timed_arms(arms, partial(seconds_per_step, device=torch.device(device)))

    def seconds(arm: str, steps: int) -> float:
        step, row = paces[arm]
        return step * steps + row * _rows(arms[arm], steps)

    def total(runs: list[float]) -> float:
        # Runs of one length go in rounds, and the last round may not be full.
        return START_SECONDS + math.ceil(len(runs) / workers) * sum(runs) / len(runs)

    asked = total([seconds(state.run.arm, _steps_left(state)) for state in missing])
    where = "this machine's GPU" if device == "cuda" else "a core of this machine"
    text = f"Time: about {duration(asked)}; {workers} at a time, at the speed of {where}."

    design = sweep.asked.design
    runs = design["arms"] * design["seeds"]
    full = total([seconds(missing[0].run.arm, design["horizon"])] * runs)
    if device == "cpu" and not design["quick"] and full > _LONG_SECONDS:
        is_all = len(missing) == runs and _steps_left(missing[0]) == design["horizon"]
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
    states = sweep.outlook.states
    missing = [state for state in states if not state.outcome.finished]
    if missing and machines.here(len(missing), sweep.memory)[0] == "cpu":
        tell(time_needed(sweep, at_origins(missing, sweep.folder.origins(missing))))


def history_bytes(sweep: Sweep, missing: Sequence[RunState]) -> int:
    def size(settings: Settings, steps: int) -> int:
        row = _ROW_BYTES + _ROW_BYTES_PER_MATRIX * len(settings.matrices)
        return row * (1 + _rows(settings, steps))

    arms = sweep.of_parts
    return sum(size(arms[state.run.arm], _steps_left(state)) for state in missing)


def _steps_left(state: RunState) -> int:
    return state.run.stop.horizon - state.progress.step


def _rows(settings: Settings, steps: int) -> int:
    return math.ceil(steps / settings.evaluate_every)
