"""Join what is asked for now with what a folder holds: the stored study only grows."""

import json
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import Any

from groksweep.cluster.storage.arm_code import code_differences, has_fingerprint
from groksweep.cluster.storage.horizons import (
    common_steps,
    covering,
    horizons_of,
    is_timed,
    shortfalls,
)
from groksweep.cluster.storage.record import MAX_RUNS, ArmRecord, RunRecord, StudyRecord
from groksweep.cluster.storage.study_folder import RunState, StudyFolder
from groksweep.trainables.custom.redaction import in_every_text, without_home
from groksweep.trainables.errors import InputError
from groksweep.trainables.progress import Outcome, Stop

_THRESHOLD = "grok_accuracy"
"""An event, and so read from the histories: it may change."""


def extended(folder: StudyFolder, asked: StudyRecord, *, trains: bool = True) -> StudyRecord:
    """Return the record that the folder holds once `asked` is added. Nothing is written."""
    stored = folder.read() if folder.exists() else _found_in_run_folders(folder, asked)
    if stored.search is not None and asked.search is None:
        raise InputError(
            f"{folder.path} holds a search, which only `groksweep tune` adds to. "
            "Choose another --name."
        )
    states = {state.run.run_id: state for state in folder.states(stored)}
    # An arm with nothing trained may still change: that is how a regularizer's bug gets fixed.
    trained = {state.run.arm for state in states.values() if state.commit}
    _refuse_changes(folder, stored, asked, trained)
    _refuse_another_schedule(folder, stored, asked, trained)

    base_changed = bool(_differences(stored.base, asked.base))
    rescheduled = _rescheduled(stored, asked)
    replaced = {
        name
        for name, arm in stored.arms.items()
        if base_changed
        or (name in asked.arms and _arm_differences(arm, asked.arms[name]))
        or name in rescheduled
    }
    arms = {name: arm for name, arm in stored.arms.items() if name not in replaced} | asked.arms
    arms = {name: _watched_alike(arm, stored, asked) for name, arm in arms.items()} | asked.arms
    kept = [state for state in states.values() if state.run.arm not in replaced]
    runs = _joined_runs(kept, asked)
    if trains and asked.search is None:  # a search's candidates are not compared in steps
        horizons = _shared_horizons(arms, kept, asked)
        accepted = shortfalls(stored.arms, horizons_of(stored.runs)) if trained else {}
        _refuse_unequal_schedules(arms, horizons, accepted if folder.exists() else trained)
        runs = [replace(run, stop=replace(run.stop, horizon=horizons[run.arm])) for run in runs]
    if len(runs) > MAX_RUNS:
        raise InputError(
            f"With the runs that it already has, {folder.name!r} would have {len(runs):,}, and the "
            f"limit is {MAX_RUNS:,}. Store the new ones under another --name."
        )

    earlier_changes = stored.design["changes"] if trained else {}
    earlier_follow_ups = stored.follow_ups if trained else {}
    standing = {
        name: one for name, one in earlier_follow_ups.items() if one.is_standing and one.is_gcs
    }
    order = {name: place for place, name in enumerate(arms)}
    return replace(
        asked,
        arms=arms,
        follow_ups=earlier_follow_ups | asked.follow_ups | standing,
        runs=sorted(runs, key=lambda run: (order[run.arm], run.seed)),
        tuned_by=asked.tuned_by or stored.tuned_by,
        versions=stored.versions if trained else asked.versions,
        design=asked.design | {"changes": earlier_changes | asked.design["changes"]},
    )


def _watched_alike(arm: ArmRecord, stored: StudyRecord, asked: StudyRecord) -> ArmRecord:
    """An arm that is left out now gets the study's new events too, or it could not be compared."""
    if not asked.arms:
        return arm
    watched, threshold = asked.any_arm, arm.settings[_THRESHOLD]
    if threshold == stored.base.get(_THRESHOLD) or watched.named_events or arm.named_events:
        threshold = None if watched.named_events else asked.base[_THRESHOLD]
    return replace(
        arm,
        settings=arm.settings | {_THRESHOLD: threshold},
        named_events=watched.named_events,
        has_kappa=watched.has_kappa,
    )


def _joined_runs(kept: Sequence[RunState], asked: StudyRecord) -> list[RunRecord]:
    states = {(state.run.arm, state.run.seed): state for state in kept}
    runs = {key: state.run for key, state in states.items()}
    for run in asked.runs:
        state = states.get((run.arm, run.seed))
        runs[run.arm, run.seed] = replace(state.run, stop=_stop(state, run.stop)) if state else run
    return list(runs.values())


def _stop(state: RunState, asked: Stop) -> Stop:
    """A limit that was never reached is only a wish, and the latest wish counts."""
    if not state.outcome.finished:
        return asked
    before = state.run.stop
    return Stop(
        asked.horizon,
        max(before.min_epochs, asked.min_epochs),
        max(before.epochs_after_grok, asked.epochs_after_grok),
    )


def _shared_horizons(
    arms: Mapping[str, ArmRecord], kept: Sequence[RunState], asked: StudyRecord
) -> dict[str, int]:
    """One horizon for the whole study: what is asked, but no less than any run has trained."""
    before, wished = horizons_of(state.run for state in kept), horizons_of(asked.runs)
    horizons = before | wished
    finished = {(state.run.arm, state.run.seed) for state in kept if state.outcome.finished}
    if all((run.arm, run.seed) in finished for run in asked.runs):
        horizons = {name: max(horizon, before[name]) for name, horizon in horizons.items()}
    elif timed := {name: horizon for name, horizon in wished.items() if is_timed(arms[name])}:
        # The arms that are left out would otherwise hold a lowered horizon up.
        steps = common_steps(arms, timed)
        for name in before.keys() - wished.keys():
            if is_timed(arms[name]) and not arms[name].depends_on_horizon:
                horizons[name] = min(before[name], covering(arms[name], steps))
    for state in kept:
        name = state.run.arm
        # One more, or else a crash would pass for censoring.
        age = state.progress.age + (state.outcome is Outcome.CRASHED)
        trained = min(covering(arms[name], age * arms[name].steps_per_unit), before[name])
        horizons[name] = max(horizons[name], trained)
    short = shortfalls(arms, horizons)
    return horizons | {name: short[name] for name in short if not arms[name].depends_on_horizon}


def _refuse_unequal_schedules(
    arms: Mapping[str, ArmRecord], horizons: Mapping[str, int], accepted: Container[str]
) -> None:
    """`accepted` are the arms that were stored with fewer steps than the others."""
    for name, needed in shortfalls(arms, horizons).items():
        if name not in accepted:
            per_epoch = arms[name].steps_per_epoch
            raise InputError(
                f"The arms' epochs differ in length, so {name!r} would stop after "
                f"{horizons[name] * per_epoch:,} steps, where another goes on to about "
                f"{needed * per_epoch:,}. Its warm-up or cosine schedule depends on the horizon, "
                "so it cannot simply train on. Give the horizon in steps, with horizon=Steps(n) "
                "or --steps."
            )


def _found_in_run_folders(folder: StudyFolder, asked: StudyRecord) -> StudyRecord:
    """Stand in for a missing `study.json`, so that runs left in the folder are still checked."""
    arms: dict[str, ArmRecord] = {}
    runs: list[RunRecord] = []
    for run in asked.runs:
        try:
            found = json.loads((folder.run_folder(run).path / "settings.json").read_bytes())
            arm = asked.arms[run.arm]
            changed = not has_fingerprint(arm, found["fingerprint"])
        except (OSError, ValueError, KeyError, TypeError):
            continue
        arms[run.arm] = replace(arm, code="(not stored)") if changed else arms.get(run.arm, arm)
        horizon = max(run.stop.horizon, folder.state(asked, run).progress.age)
        runs.append(replace(run, stop=replace(run.stop, horizon=horizon)))
    return replace(asked, arms=arms, runs=runs)


def _refuse_changes(
    folder: StudyFolder, stored: StudyRecord, asked: StudyRecord, trained: set[str]
) -> None:
    changes = _differences(stored.base, asked.base) if trained else []
    if trained and asked.arms and asked.any_arm.is_loop != stored.any_arm.is_loop:
        changes.append("one has a loop of its own, and the other does not")
    if trained and asked.arms and asked.any_arm.has_kappa > stored.any_arm.has_kappa:
        changes.append("kappa: stored False, now True")
    shared = set(changes)
    for name, arm in asked.arms.items():
        if name in trained:
            differences = _arm_differences(stored.arms[name], arm)
            changes += [f"arm {name!r}, {line}" for line in differences if line not in shared]
    if changes:
        listed = "\n".join(f"  {change}" for change in changes[:10])
        more = f"\n  and {len(changes) - 10} more" if len(changes) > 10 else ""
        raise InputError(
            f"The results in {folder.path} were trained with other settings:\n{listed}{more}\n"
            "Undo the change to go on with them, or keep both by storing this study under "
            "another --name."
        )


def _rescheduled(stored: StudyRecord, asked: StudyRecord) -> dict[str, tuple[int, int]]:
    """Find the arms whose learning rates another horizon would change, with both horizons."""
    before, now = ({run.arm: run.stop.horizon for run in record.runs} for record in (stored, asked))
    # An arm that is left out now would no longer be comparable either.
    steps = {asked.arms[name].steps_per_unit: horizon for name, horizon in now.items()}
    return {
        name: (horizon, wanted)
        for name, horizon in before.items()
        if stored.arms[name].depends_on_horizon
        and (wanted := now.get(name, steps.get(stored.arms[name].steps_per_unit, horizon)))
        != horizon
    }


def _refuse_another_schedule(
    folder: StudyFolder, stored: StudyRecord, asked: StudyRecord, trained: set[str]
) -> None:
    for name, (before, now) in _rescheduled(stored, asked).items():
        if name in trained:
            unit = stored.arms[name].unit
            raise InputError(
                f"The results in {folder.path} were trained toward a horizon of {before:,} "
                f"{unit}s, and cannot be taken to {now:,}: the warm-up and the cosine schedule "
                "depend on the horizon, so every step's learning rate would differ. Go on with "
                f"--{unit}s {before}, or train anew under another --name."
            )


def _arm_differences(stored: ArmRecord, asked: ArmRecord) -> list[str]:
    absent = dict.fromkeys(("task", "model", "optimizer", "measures"))  # named only if they are own
    before = absent | asked.defaults | stored.asked_settings
    settings = _differences(before, absent | asked.asked_settings)
    return settings + code_differences(stored, asked)


def _differences(stored: dict[str, Any], asked: dict[str, Any]) -> list[str]:
    # A setting that only `asked` has is at its default, or came with new code of the user's.
    # An export has no home paths.
    return [
        f"{name}: stored {value!r}, now {asked[name]!r}"
        for name, value in stored.items()
        if name in asked
        and name != _THRESHOLD
        and value not in (asked[name], in_every_text(without_home, asked[name]))
    ]
