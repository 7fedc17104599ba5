"""`groksweep status`: how far studies are, read from their folders alone."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from rich.filesize import decimal

from groksweep.analysis.words import count
from groksweep.cluster.storage.lock import holder
from groksweep.cluster.storage.restart import restart_of
from groksweep.cluster.storage.study_folder import RunState, StudyFolder, by_arm, size_of
from groksweep.cluster.storage.trash import contents
from groksweep.cluster.views.deciding import counted
from groksweep.cluster.views.follow_up_tables import due_follow_ups, problems
from groksweep.sweeps.terminal.output import console, print_list, table
from groksweep.trainables.errors import InputError
from groksweep.trainables.record.horizons import is_timed
from groksweep.trainables.record.progress import Outcome

_LISTED = 10


def show_status(results: Path, name: str | None) -> None:
    if name is None:
        _show_all(results)
    else:
        _show_one(StudyFolder.existing(results, name))


def _show_all(results: Path) -> None:
    out, studies, unreadable = console(), [], []
    for folder in StudyFolder.all_in(results):
        try:
            record = counted(folder)
        except InputError as error:
            unreadable.append(str(error))
        else:
            states = folder.states(record)
            state = _state(folder, states, problems(due_follow_ups(folder, record, states)))
            studies.append((folder.name, state, decimal(size_of(folder.path)), states))
    if studies:
        shown = _worth_a_column([state for *_, states in studies for state in states])
        rows = [
            (name, state, len(runs), *_counts(runs, shown), size)
            for name, state, size, runs in studies
        ]
        out.print(table(("study", "state", "runs", *shown, "size"), rows, left=2))
    elif not unreadable:
        out.print(f"{results} holds no results. Start with: groksweep run demo")
    if unreadable:
        raise InputError("\n".join(unreadable))


def _show_one(folder: StudyFolder) -> None:
    record = counted(folder)
    states = folder.states(record)
    driver, lacking = holder(folder.path), problems(due_follow_ups(folder, record, states))
    done = sum(map(_is_done, states))
    out, in_trash = console(), sum(map(size_of, contents(folder, record)))
    out.print(
        f"{folder.name}: {_state(folder, states, lacking)}{f' ({driver})' if driver else ''}, "
        f"{done:,} of {count(len(states), 'run')} done, {decimal(size_of(folder.path))}"
        + (f", of which {decimal(in_trash)} in the trash" if in_trash else "")
        + "\n"
    )
    has_grokking = any(map(is_timed, record.arms.values()))
    hidden = () if has_grokking else (Outcome.GROKKED, Outcome.CENSORED)
    shown = [outcome for outcome in _worth_a_column(states) if outcome not in hidden]
    rows = [
        (arm, len(own), f"{min(state.run.stop.horizon for state in own):,}", *_counts(own, shown))
        for arm, own in by_arm(states).items()
    ]
    out.print(table(("arm", "runs", "horizon" if record.kind.can_grok else "steps", *shown), rows))

    lines = [
        _standing(folder, state)
        for state in states
        if state.outcome is Outcome.CRASHED or (state.commit and not _is_done(state))
    ] + lacking
    more = [f"and {len(lines) - _LISTED:,} more"] if len(lines) > _LISTED else []
    print_list(out, lines[:_LISTED] + more)
    if (done < len(states) or lacking) and not driver:
        out.print(f"\nTo go on, run the same `groksweep {record.command}` command again.")


def _standing(folder: StudyFolder, state: RunState) -> str:
    name, run_folder = state.run.name, folder.run_folder(state.run)
    if state.outcome is Outcome.CRASHED:
        return f"{name} crashed. See {run_folder.crash_file}"
    if again := restart_of(run_folder).latest_commit():
        return (
            f"{name} has a record to {state.progress.position}, and has been trained again to "
            f"{again.summary.progress.position}."
        )
    return f"{name} has a checkpoint at {state.progress.position}."


def _state(folder: StudyFolder, states: Sequence[RunState], lacking: Sequence[str]) -> str:
    if holder(folder.path):
        return "running"
    return "finished" if all(map(_is_done, states)) and not lacking else "unfinished"


def _is_done(state: RunState) -> bool:
    return state.outcome.finished or state.outcome is Outcome.PRUNED


def _worth_a_column(states: Sequence[RunState]) -> list[Outcome]:
    """A `completed` of 0 would read as if nothing were done."""
    absent = {Outcome.COMPLETED, Outcome.PRUNED} - {state.outcome for state in states}
    return [outcome for outcome in Outcome if outcome not in absent]


def _counts(states: Sequence[RunState], shown: Iterable[Outcome]) -> list[int]:
    counts = Counter(state.outcome for state in states)
    return [counts[outcome] for outcome in shown]
