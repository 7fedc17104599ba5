"""A search's candidates as the arms of a study: in the search itself, and in its confirmation."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from groksweep.cluster.planning.arm_code import recorded_settings
from groksweep.cluster.planning.extension import extended
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.trainables.config.run_settings import RunSettings
from groksweep.trainables.errors import InputError
from groksweep.trainables.own_code.user_code import described, users_place
from groksweep.trainables.record.progress import Stop
from groksweep.trainables.record.search import Candidate, SearchRecord
from groksweep.trainables.record.study import MAX_RUNS, ArmRecord, RunRecord, StudyRecord

_RULES = ("objective", "seeds", "horizon", "kappa_epoch", "prune_at")


def settings_of(candidate: Candidate, starts: Mapping[str, RunSettings]) -> RunSettings:
    return starts[candidate.arm].restored(candidate.values)


def starting_point(search: SearchRecord, arm: str, start: RunSettings) -> Candidate:
    return Candidate(arm, 0, {name: start.flat()[name] for name in search.spaces[arm]})


def problem_with(start: RunSettings, values: Mapping[str, Any]) -> str | None:
    """Say why an arm cannot have these values, be it by our checks or by the user's own code."""
    try:
        start.restored(values)
    except Exception as error:
        if not isinstance(error, InputError) and users_place(error) is None:
            raise
        return described(error)
    return None


def joined(
    folder: StudyFolder, asked: StudyRecord, starts: Mapping[str, RunSettings]
) -> StudyRecord:
    """Return the search that the folder holds, with what is asked now. Nothing is written."""
    search = asked.search
    assert search is not None
    stored = folder.read() if folder.exists() else None
    if stored is not None and stored.search is None:
        raise InputError(f"{folder.path} holds a study that is no search. Choose another --name.")
    empty = replace(asked, arms={}, runs=[], follow_ups={})
    if stored is None:  # its runs may still be there, and must be of the same code
        firsts = [starting_point(search, arm, start) for arm, start in starts.items()]
        extended(folder, with_candidates(empty, firsts, asked, starts))
    if stored is None or not any(state.commit for state in folder.states(stored)):
        return empty
    assert stored.search is not None
    refuse_other_rules(folder, stored.search, search, starts)
    _refuse_another_aim(folder, stored, asked)
    search = replace(
        search, spaces=stored.search.spaces | search.spaces, candidates=stored.search.candidates
    )
    budgets = (
        max(len(search.of(arm)), search.trials if arm in starts else 0) for arm in search.spaces
    )
    if (runs := sum(budgets) * len(search.seeds)) > MAX_RUNS:
        raise InputError(
            f"With the candidates that it already has, {folder.name!r} would have {runs:,} runs, "
            f"and the limit is {MAX_RUNS:,}. Search the new arms under another --name."
        )
    again = [
        replace(candidate, state="open") if candidate.state == "crashed" else candidate
        for candidate in search.candidates
        if candidate.arm in starts
    ]
    return extended(folder, with_candidates(replace(empty, search=search), again, asked, starts))


def with_candidates(
    record: StudyRecord,
    changed: Sequence[Candidate],
    asked: StudyRecord,
    starts: Mapping[str, RunSettings],
) -> StudyRecord:
    """Add these candidates to a search's record, or put them in place of their earlier selves."""
    search = record.search
    assert search is not None
    arms, runs = dict(record.arms), {(run.arm, run.seed): run for run in record.runs}
    for candidate in changed:
        name, settings = candidate.name, settings_of(candidate, starts)
        arms[name] = arm_record(asked.arms[candidate.arm], settings)
        stop = Stop(
            search.horizon,
            min_epochs=search.kappa_epoch,
            pause=candidate.pause,
            is_pruned=candidate.state == "pruned",
        )
        runs |= {(name, seed): run_record(name, settings, seed, stop) for seed in search.seeds}
    order = {arm: place for place, arm in enumerate(search.spaces)}
    by_name = search.by_name | {candidate.name: candidate for candidate in changed}
    candidates = sorted(by_name.values(), key=lambda one: (order[one.arm], one.number))
    names = [candidate.name for candidate in candidates if candidate.name in arms]
    return replace(
        record,
        arms={name: arms[name] for name in names},
        runs=[runs[name, seed] for name in names for seed in search.seeds],
        search=replace(search, candidates=candidates),
    )


def arm_record(start: ArmRecord, settings: RunSettings) -> ArmRecord:
    arm = replace(start, factors={}, **recorded_settings(settings))
    asked = arm.asked_settings
    for name, value in start.unused.items():
        if asked[name] != value and arm.settings[name] == start.settings[name]:
            raise InputError(
                f"The search varies {name}, which the optimizer {asked['optimizer']} does not use. "
                f"Hand it settings.{name} in `build`, or take it out of the space."
            )
    return arm


def run_record(arm: str, settings: RunSettings, seed: int, stop: Stop) -> RunRecord:
    return RunRecord(settings.run_id(arm, seed, stop.horizon), arm, seed, stop)


def _refuse_another_aim(folder: StudyFolder, stored: StudyRecord, asked: StudyRecord) -> None:
    """Candidates have been pruned by it, so it cannot change as a study's events can."""
    assert stored.search is not None
    if stored.search.question:  # which is one of its rules
        return
    aims = {one.arm: stored.arms[one.name].events.awaited[0] for one in stored.search.candidates}
    for name, arm in asked.arms.items():
        aim = arm.events.awaited[0]
        # Only by its grok_accuracy can a new arm have an aim of its own.
        is_own = (
            not arm.named_events and arm.settings["grok_accuracy"] != asked.base["grok_accuracy"]
        )
        earlier = [aims[name]] if name in aims else [*aims.values(), *([aim] if is_own else [])]
        if aim not in earlier:
            raise InputError(
                f"In {folder.path}, the event that was aimed at is {earlier[0]}, not {aim}. Undo "
                "the change to go on with it, or search under a new --name."
            )


def refuse_other_rules(
    folder: StudyFolder,
    stored: SearchRecord,
    asked: SearchRecord,
    starts: Mapping[str, RunSettings],
) -> None:
    changes = [
        f"{rule}: stored {getattr(stored, rule)}, now {getattr(asked, rule)}"
        for rule in _RULES
        if getattr(stored, rule) != getattr(asked, rule)
    ]
    for arm, space in asked.spaces.items():
        before = stored.spaces.get(arm, space)
        differing = (name for name in before | space if before.get(name) != space.get(name))
        changes += (f"the space of {arm!r}, in {name}" for name in differing)
    for first in (one for one in stored.candidates if one.number == 0 and one.arm in starts):
        flat = starts[first.arm].flat()
        changes += [
            f"the starting point of {first.arm!r}, in {name}: stored {value!r}, now {flat[name]!r}"
            for name, value in first.values.items()
            if flat.get(name, value) != value
        ]
    if changes:
        listed = "".join(f"  {change}\n" for change in changes[:10])
        raise InputError(
            f"The search behind {folder.path} was begun with other rules:\n{listed}"
            "Undo the change to go on with it, or begin another under a new --name."
        )


def confirmation(
    asked: StudyRecord,
    starts: Mapping[str, RunSettings],
    search: SearchRecord,
    earlier: Collection[str] = (),
) -> tuple[StudyRecord, dict[str, RunSettings]]:
    """The winners of the arms in `starts`, beside the control's starting point.

    Several arms' winners are compared with the control's, and a lone one with where it started.
    `earlier` names the candidates that the study already has, which are finished and extended too.
    """
    # The search may also have arms that were begun and then left out, which cannot be the control.
    present = [one for one in search.candidates if one.arm in starts or one.name in earlier]
    eligible, arms = replace(search, candidates=present), {one.arm for one in present}
    control_arm = asked.control if asked.control in arms else present[0].arm
    start = eligible.of(control_arm)[0]
    control = (eligible.winner(control_arm) if len(arms) > 1 else None) or start
    winners = filter(None, map(search.winner, starts))
    kept = filter(None, map(search.by_name.get, earlier))
    chosen = {one.name: one for one in (control, *winners, start, *kept) if one.arm in starts}
    settings = {name: settings_of(candidate, starts) for name, candidate in chosen.items()}
    record = replace(
        asked,
        description=f"The winners of a search over {asked.study}, on seeds that it never saw.",
        control=control.name,
        analyses=[],
        design=asked.design | {"arms": len(chosen)},
        arms={name: arm_record(asked.arms[c.arm], settings[name]) for name, c in chosen.items()},
        runs=[
            run_record(name, settings[name], run.seed, run.stop)
            for name, candidate in chosen.items()
            for run in asked.runs
            if run.arm == candidate.arm
        ],
        tuned_by=search,
    )
    return record, settings
