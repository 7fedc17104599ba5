"""The run folders as tables: one row per run, and one row per run and epoch."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from groksweep.analysis.csv_text import csv_bytes
from groksweep.cluster.storage.atomic import write_if_changed
from groksweep.cluster.storage.record import StudyRecord
from groksweep.cluster.storage.study_folder import RunState, StudyFolder
from groksweep.trainables.progress import Outcome, Progress, Row

_KAPPA_COLUMNS = ("arithmetic", "embed", "attn", "mlp", "unembed", "dropped")


def runs_table(record: StudyRecord, states: list[RunState]) -> list[dict[str, Any]]:
    """One row per run. A value that does not exist is None."""
    varied, has_language = varied_settings(record), record.unit == "step"
    rows = []
    for state in states:
        row, settings = _row(record, state), record.arms[state.run.arm].settings
        if has_language:
            row |= {"steps_trained": state.progress.step, **perplexities(state)}
        for name in varied:
            row[f"setting.{name}" if name in row else name] = settings.get(name)
        rows.append(row)
    return rows


def varied_settings(record: StudyRecord) -> list[str]:
    """Name the settings, beside the method and its strength, that differ between arms."""
    arms = [arm.settings for arm in record.arms.values()]
    names = dict.fromkeys(name for settings in arms for name in settings)
    return [
        name
        for name in names
        if name not in ("method", "strength")
        and any(settings.get(name) != arms[0].get(name) for settings in arms)
    ]


def write_runs_table(folder: StudyFolder, record: StudyRecord, states: list[RunState]) -> None:
    write_table(folder.path / "runs.csv", runs_table(record, states))


def write_table(path: Path, rows: list[dict[str, Any]]) -> None:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    write_if_changed(path, csv_bytes([columns, *(map(row.get, columns) for row in rows)]))


def histories(folder: StudyFolder, states: list[RunState]) -> Iterator[tuple[str, list[Row]]]:
    """Yield the id and the committed history of each run that has one."""
    for state in states:
        if state.commit is not None:
            history = folder.run_folder(state.run).history_bytes(state.commit)
            yield state.run.run_id, all_rows(history)


def all_rows(history: bytes) -> list[Row]:
    return [json.loads(line) for line in history.splitlines()]


def final_row(state: RunState) -> Row:
    """What was measured where a finished run stopped, and its history may lack. Else empty."""
    if state.commit is None or not state.outcome.finished:
        return {}
    progress = state.progress
    row = {"val_accuracy": progress.val_accuracy, "val_perplexity": progress.perplexity}
    measured = {name: value for name, value in row.items() if value is not None}
    return {
        "epoch": progress.epoch,
        "step": progress.step,
        **measured,
        **state.commit.summary.kappa,
    }


def _row(record: StudyRecord, state: RunState) -> dict[str, Any]:
    run, progress, time = state.run, state.progress, state.time
    arm = record.arms[run.arm]
    final = state.commit.summary if state.commit and state.outcome.finished else None
    kappa = final.kappa if final else {}
    grok_epoch, memorized_epoch = progress.grok_epoch, progress.memorized_epoch
    return {
        "run_id": run.run_id,
        "arm": run.arm,
        "method": arm.settings["method"],
        "strength": arm.settings.get("strength"),
        "seed": run.seed,
        "outcome": state.outcome.value,
        "time": time,
        "event": None if time is None else int(state.outcome is Outcome.GROKKED),
        "time_steps": None if time is None else time * arm.steps_per_unit,
        "horizon": run.stop.horizon,
        "epochs_trained": progress.epoch,
        "grok_epoch": grok_epoch,
        "memorized_epoch": memorized_epoch,
        "grok_delay": grok_epoch - memorized_epoch if grok_epoch and memorized_epoch else None,
        "lost_grok": _lost_grok(progress, arm.settings["grok_accuracy"]),
        "diverged_at": progress.diverged_at,
        "val_accuracy": progress.val_accuracy,
        "kappa": kappa.get("kappa"),
        "kappa_at_100": progress.kappa_at_100,
        "kappa_landmark": progress.kappa_landmark,
        **{f"kappa_{column}": kappa.get(f"kappa_{column}") for column in _KAPPA_COLUMNS},
        "weights_sha256": final.weights_sha256 if final else None,
    }


def _lost_grok(progress: Progress, threshold: float) -> int | None:
    """None unless the run was evaluated after it had grokked."""
    if progress.grok_epoch is None or progress.epoch == progress.grok_epoch:
        return None
    # The last evaluation may lie after the history's last row.
    return int(progress.lost_grok or (progress.val_accuracy or 0) < threshold)


def perplexities(state: RunState) -> dict[str, Any]:
    progress, is_complete = state.progress, state.outcome is Outcome.COMPLETED
    best = progress.best_perplexity if state.outcome.finished else None
    final = progress.perplexity if is_complete else None
    best_step = progress.best_step
    if final and best and final < best:  # the horizon lies between two rows of the history
        best, best_step = final, progress.step
    return {
        "best_perplexity": best,
        "best_step": None if best is None else best_step,
        "final_perplexity": final,
        "degradation": final / best if final and best else None,
    }
