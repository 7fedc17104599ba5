"""`groksweep list` and `groksweep plan`: what there is to run, and what it would cost."""

import shutil
from collections.abc import Mapping

from rich.filesize import decimal

from cluster.driver import Sweep
from cluster.extension import extended
from cluster.run_folder import KEPT_COMMITS
from cluster.study_folder import RunState
from sweeps.catalog import BUILT_IN, find_study
from sweeps.terminal import console, count, duration, table
from trainables.allocator import keep_freed_memory
from trainables.errors import InputError
from trainables.pace import seconds_per_epoch
from trainables.settings import Settings

_BYTES_PER_PARAMETER = 12  # the weight and Adam's two moments, in float32
_BYTES_PER_EPOCH = 250
_START_SECONDS = 20


def show_studies() -> None:
    studies = [find_study(name) for name in BUILT_IN]
    rows = [(s.name, s.description, f"{len(s.arms)} × {len(s.seeds)}") for s in studies]
    console().print(table(("study", "question", "arms × seeds"), rows, left=2))


def show_plan(sweep: Sweep) -> None:
    sweep.machines.check()
    record = extended(sweep.folder, sweep.asked)
    states = [sweep.folder.state(record, run) for run in sweep.runs_in(record)]
    missing = [state for state in states if not state.outcome.finished]
    out = console()
    out.print(
        f"{sweep.folder.name}: {count(len(states), 'run')}, {len(states) - len(missing):,} done, "
        f"{len(missing):,} to train, in {sweep.folder.path}\n",
        soft_wrap=True,
    )
    rows = []
    for arm in sweep.settings:
        own = [state for state in states if state.run.arm == arm]
        done = sum(state.outcome.finished for state in own)
        started = sum(state.commit is not None for state in own) - done
        horizon = max(state.run.stop.horizon for state in own)
        rows.append((arm, len(own), f"{horizon:,}", done, started, len(own) - done - started))
    out.print(table(("arm", "runs", "horizon", "done", "started", "new"), rows))
    if missing:
        out.print(
            f"\n{_time_needed(sweep, missing)}\n{_disk_needed(sweep, missing)}", soft_wrap=True
        )


def _epochs_left(state: RunState) -> tuple[int, int]:
    """If the run groks at once, and if it never does."""
    progress, stop = state.progress, state.run.stop
    soonest = stop.last_age(progress.grok_epoch or progress.age + 1)
    return soonest - progress.age, stop.last_age(progress.grok_epoch) - progress.age


def _time_needed(sweep: Sweep, missing: list[RunState]) -> str:
    keep_freed_memory()
    workers = sweep.machines.workers or sweep.machines.local_slots().count
    pace = _seconds_per_epoch(sweep.settings)
    least, most = (
        duration(_START_SECONDS + max(sum(seconds) / workers, *seconds))
        for seconds in zip(
            *([pace[s.run.arm] * left for left in _epochs_left(s)] for s in missing), strict=True
        )
    )
    span = least if least == most else f"{least} if every run groks early, {most} if none does"
    return f"Time: about {span}; {workers} at a time, at the speed of a core of this machine."


def _seconds_per_epoch(arms: Mapping[str, Settings]) -> dict[str, float]:
    """Time each arm, but only once for arms whose epochs are the same amount of work."""
    by_work: dict[object, float] = {}
    by_arm = {}
    for arm, settings in arms.items():
        work = (settings.task, settings.model, settings.batch_size, settings.regularizer.method)
        try:
            by_work[work] = by_arm[arm] = by_work.get(work) or seconds_per_epoch(settings)
        except Exception as error:
            raise InputError(
                f"A trial step of the arm {arm!r} failed. {type(error).__name__}: {error}"
            ) from None
    return by_arm


def _disk_needed(sweep: Sweep, missing: list[RunState]) -> str:
    new = [sweep.settings[state.run.arm] for state in missing if state.commit is None]
    checkpoints = KEPT_COMMITS * _BYTES_PER_PARAMETER * sum(s.parameter_count for s in new)
    histories = _BYTES_PER_EPOCH * sum(_epochs_left(state)[1] for state in missing)
    nearest = next(folder for folder in sweep.folder.path.parents if folder.exists())
    return (
        f"Disk: up to {decimal(checkpoints)} for checkpoints and {decimal(histories)} for "
        f"histories; {decimal(shutil.disk_usage(nearest).free)} is free."
    )
