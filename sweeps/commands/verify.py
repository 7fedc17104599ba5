"""`groksweep verify`: train stored runs again from the study's stored code, and compare."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import date
from itertools import chain, zip_longest
from pathlib import Path

from groksweep.analysis.words import count, listing
from groksweep.cluster.planning.replaying import Replayer
from groksweep.cluster.storage.provenance import altered_sources
from groksweep.cluster.storage.run_folder import Commit
from groksweep.cluster.storage.study_folder import FolderReading, RunState, by_arm
from groksweep.cluster.storage.verified import checksum_of, keep, verifications
from groksweep.cluster.views.deciding import counted
from groksweep.sweeps.design.stored_study import invocation_of, loaded_from_copies, stored_lineage
from groksweep.sweeps.design.study import Study
from groksweep.sweeps.reporting.writing import current_report
from groksweep.sweeps.terminal.output import duration, tell
from groksweep.trainables.errors import InputError
from groksweep.trainables.own_code.user_code import described
from groksweep.trainables.record.study import RunRecord, Verification
from groksweep.trainables.replay import Replay

_DAMAGED = "different: its history or its commit was changed after it was stored"


def verify_study(name: str, results: Path, runs: int | None) -> int:
    folder = FolderReading.existing(results, name)
    record = counted(folder)
    if record.search:
        raise InputError(f"{name!r} holds a search's candidates. Verify the study of its winners.")
    states = folder.states(record)
    damaged = [state for state in states if _is_damaged(folder, state.run)]
    chosen = _cheapest([state for state in states if state.commit and state not in damaged], runs)
    if not (chosen or damaged):
        raise InputError(f"{name!r} has no trained run to verify. Start it with `groksweep run`.")
    seconds = sum(state.commit.seconds for state in chosen if state.commit)
    tell(
        f"Training {len(chosen):,} of {count(len(states), 'run')} again"
        + (f", which took {duration(seconds)}" if seconds >= 1 else "")
        + ". This runs the study's code."
    )
    found = []
    for state, is_same, finding in chain(
        ((state, False, _DAMAGED) for state in damaged), _trained_again(folder, chosen)
    ):
        print(f"{state.run.name}: {finding}", flush=True)
        day = date.today().isoformat()
        found.append(Verification(state.run.run_id, checksum_of(state), day, is_same, finding))
    others = sum(not one.is_same for one in found)
    print(
        f"Not verified: {others:,} of {count(len(found), 'run')} did not come out the same."
        if others
        else f"Verified: {count(len(found), 'run')} came out the same."
    )
    try:
        keep(folder, [*verifications(folder, states), *found])
    except OSError as error:
        tell(f"The report does not show this, since it cannot be written: {error.strerror}.")
    else:
        current_report(folder, rebuild=False)
    return int(bool(others))


def _is_damaged(folder: FolderReading, run: RunRecord) -> bool:
    """Every other command would go back to an earlier commit, or take the run as not begun."""
    newest_first = (has_history for _, _, has_history in folder.run_folder(run).commits())
    return not next(newest_first, True)


def _cheapest(states: list[RunState], runs: int | None) -> list[RunState]:
    """Each arm's shortest finished run, then each arm's second, and so on."""
    arms = [
        sorted(own, key=lambda state: (not state.outcome.finished, state.progress.age))
        for own in by_arm(states).values()
    ]
    return [state for turn in zip_longest(*arms) for state in turn if state][: runs or len(arms)]


def _trained_again(
    folder: FolderReading, states: list[RunState]
) -> Iterator[tuple[RunState, bool, str]]:
    record, by_copy = folder.read(), defaultdict(list)
    for state in states:
        invocation = invocation_of(record, state.run)
        by_copy[invocation and invocation.copy].append(state)
    for waiting in by_copy.values():
        invocation = invocation_of(record, waiting[0].run)
        altered = altered_sources(folder, invocation) if invocation else []
        caution = f". But {listing(altered)} is not as it was stored" if altered else ""
        try:
            with loaded_from_copies(folder, record, invocation) as study:
                while waiting:
                    is_same, finding = _finding(folder, study, waiting[0])
                    yield waiting.pop(0), is_same and not altered, finding + caution
        except InputError as error:
            yield from ((state, False, _not_trained(str(error)) + caution) for state in waiting)


def _finding(folder: FolderReading, study: Study | None, state: RunState) -> tuple[bool, str]:
    run, commit = state.run, state.commit
    assert commit is not None
    try:
        lineage = stored_lineage(study, folder.read(), run)
    except Exception as error:
        return False, _not_trained(described(error), commit)
    with Replayer() as replayer:
        history = folder.run_folder(run).history(commit)
        found = replayer.replay(lineage, run, history, commit.summary, is_whole=True)
    if not isinstance(found, Replay):
        return False, _not_trained(str(found), commit)
    return found.is_same, str(found)


def _not_trained(cause: str, commit: Commit | None = None) -> str:
    text = f"cannot be trained here. {cause.rstrip('.')}"
    if commit and commit.summary.files:
        text += f". It read {listing(commit.summary.files)}, named from the study's file"
    return text
