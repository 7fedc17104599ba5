"""Join what is asked for now with what a folder holds: nothing that was trained is dropped."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

from groksweep.analysis.words import listing
from groksweep.cluster.planning.inputs import COMES_OUT_OTHERWISE
from groksweep.cluster.storage.differences import (
    THRESHOLD,
    Differences,
    arm_differences,
    setting_differences,
)
from groksweep.cluster.storage.study_folder import RunState, StudyFolder
from groksweep.cluster.views.deciding import with_its_looks
from groksweep.trainables.errors import InputError
from groksweep.trainables.record.horizons import (
    common_steps,
    covering,
    horizons_of,
    is_timed,
    shortfalls,
)
from groksweep.trainables.record.progress import Outcome, Stop
from groksweep.trainables.record.study import MAX_RUNS, ArmRecord, RunRecord, StudyRecord
from groksweep.trainables.record.upgrades import is_same_fingerprint

_LISTED = 10


def extended(folder: StudyFolder, asked: StudyRecord, *, trains: bool = True) -> StudyRecord:
    """Return the record that the folder holds once `asked` is added. Nothing is written."""
    stored = stored_study(folder, asked)
    if stored.search is not None and asked.search is None:
        raise InputError(
            f"{folder.path} holds a search, which only `groksweep tune` adds to. "
            "Choose another --name."
        )
    states = {state.run.run_id: state for state in folder.states(stored)}
    # An arm with nothing trained may still change: that is how a regularizer's bug gets fixed.
    trained = {state.run.arm for state in states.values() if state.commit}
    replaced = changes_to(stored, asked) if stored.arms else {}
    if refused := {name: lines for name, lines in replaced.items() if name in trained}:
        raise refusal(folder, asked, refused)

    staying = {name: arm for name, arm in stored.arms.items() if name not in replaced}
    arms = {name: _watched_alike(arm, stored, asked) for name, arm in staying.items()}
    arms |= {name: arm.accepting_as(staying.get(name, arm)) for name, arm in asked.arms.items()}
    if asked.until_decided and (left_out := [name for name in arms if name not in asked.arms]):
        raise InputError(
            f"The arms of {folder.name!r} are decided together, so ask for {listing(left_out)} "
            "too. Or take that out with `groksweep rm`, or use another --name."
        )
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
        name: one for name, one in earlier_follow_ups.items() if one.is_standing and one.is_built_in
    }
    order = {name: place for place, name in enumerate(arms)}
    record = replace(
        asked,
        arms=arms,
        follow_ups=earlier_follow_ups | asked.follow_ups | standing,
        runs=sorted(runs, key=lambda run: (order[run.arm], run.seed)),
        invocations=stored.invocations,
        tuned_by=asked.tuned_by or stored.tuned_by,
        versions=stored.versions if trained else asked.versions,
        design=asked.design | {"changes": earlier_changes | asked.design["changes"]},
    )
    return with_its_looks(folder, stored, record) if trained and not asked.search else record


def stored_study(folder: StudyFolder, asked: StudyRecord) -> StudyRecord:
    return folder.read() if folder.exists() else _found_in_run_folders(folder, asked)


def _watched_alike(arm: ArmRecord, stored: StudyRecord, asked: StudyRecord) -> ArmRecord:
    """An arm that is left out now gets the study's new events too, or it could not be compared."""
    if not asked.arms:
        return arm
    watched, threshold = asked.any_arm, arm.settings[THRESHOLD]
    if threshold == stored.base.get(THRESHOLD) or watched.named_events or arm.named_events:
        threshold = None if watched.named_events else asked.base[THRESHOLD]
    return replace(
        arm,
        settings=arm.settings | {THRESHOLD: threshold},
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
    """An unfinished run takes the limits that are asked for. A finished one's can only rise."""
    if not state.outcome.finished:
        return asked
    before = state.run.stop
    return replace(
        asked,
        min_epochs=max(before.min_epochs, asked.min_epochs),
        epochs_after_grok=max(before.epochs_after_grok, asked.epochs_after_grok),
        pause=None,
        is_pruned=False,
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
        if (stored := folder.run_folder(run).fingerprint()) is None:
            continue
        arm = arms.setdefault(run.arm, asked.arms[run.arm])
        if not is_same_fingerprint(stored, arm.fingerprint):
            arms[run.arm] = replace(arm, code="(not stored)")
        horizon = max(run.stop.horizon, folder.state(asked, run).progress.age)
        runs.append(replace(run, stop=replace(run.stop, horizon=horizon)))
    return replace(asked, arms=arms, runs=runs)


def changes_to(stored: StudyRecord, asked: StudyRecord) -> dict[str, Differences]:
    """Find the stored arms that cannot go on as they are asked for."""
    of_base = setting_differences(stored.base, asked.base)
    if asked.arms and asked.any_arm.has_kappa > stored.any_arm.has_kappa:
        of_base.append("kappa: stored False, now True")
    if asked.arms and asked.kind is not stored.kind:
        of_base.append("it is another kind of study")
    # Of an arm that is left out, only the base says whether it would be the same.
    found = {
        name: arm_differences(arm, asked.arms[name])
        if name in asked.arms
        else Differences(list(of_base), [])
        for name, arm in stored.arms.items()
    }
    for name, (before, now) in _rescheduled(stored, asked).items():
        found[name].settings.append(
            f"the horizon: stored {before:,}, now {now:,}. The warm-up and the cosine schedule "
            f"depend on the horizon, so go on with --{stored.unit}s {before}"
        )
    return {name: differences for name, differences in found.items() if differences}


def refusal(
    folder: StudyFolder, asked: StudyRecord, changes: Mapping[str, Differences]
) -> InputError:
    arms_by_line: dict[str, list[str]] = {}
    for name, (settings, code) in changes.items():
        for line in (*settings, *code):
            arms_by_line.setdefault(line, []).append(repr(name))
    lines = [
        f"  {'arms' if arms[1:] else 'arm'} {listing(arms)}, {line}"
        for line, arms in arms_by_line.items()
    ]
    more = [f"  and {len(lines) - _LISTED} more"] if len(lines) > _LISTED else []
    ways = ["Undo the change to go on with them, or keep both with another --name."]
    cause = "settings"
    if any(COMES_OUT_OTHERWISE in line for line in arms_by_line):
        cause = "settings or inputs"
        ways.insert(
            0,
            "Something that the code depends on has changed, such as its data or a variable of "
            "the environment, or the top of its file draws random numbers without a seed.",
        )
    if asked.command == "run" and "search" not in asked.design:
        ways.append(
            "`groksweep run` with --replace moves these arms to the trash, and trains them anew."
        )
        if not any(one.settings for one in changes.values()):
            ways.append("If the change cannot alter any result, go on with --accept-code-changes.")
    opening = f"The results in {folder.path} were trained with other {cause}:"
    return InputError("\n".join([opening, *lines[:_LISTED], *more, " ".join(ways)]))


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
