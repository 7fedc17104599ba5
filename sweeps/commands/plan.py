"""`groksweep list` and `groksweep plan`: what there is to run, and what it would cost."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from rich.table import Table

from groksweep.analysis.words import count, listing
from groksweep.cluster.driver import Sweep
from groksweep.cluster.planning.forks import ForkPoints
from groksweep.cluster.planning.plan import Plan
from groksweep.cluster.storage.restart import Origin
from groksweep.cluster.storage.study_folder import RunState, at_origins, by_arm
from groksweep.cluster.views.deciding import CountedRecord, counted
from groksweep.sweeps.commands.costs import Costs, costs_of, disk_needed, memory_needed, time_needed
from groksweep.sweeps.commands.dry_run import dry_run
from groksweep.sweeps.commands.seed_advice import seed_advice
from groksweep.sweeps.design.catalog import BUILT_IN, find_study
from groksweep.sweeps.terminal.output import console, table
from groksweep.trainables.numerics.allocator import keep_freed_memory
from groksweep.trainables.packs.trial import fusion_mode_of


def show_studies() -> None:
    studies = [find_study(name) for name in BUILT_IN]
    rows = [(s.name, s.description, f"{len(s.arms)} × {len(s.seeds)}") for s in studies]
    console().print(table(("study", "question", "arms × seeds"), rows, left=2))


def show_plan(sweep: Sweep, ratio: float | None = None) -> None:
    sweep.machines.check()
    keep_freed_memory()
    known_costs = dry_run(sweep, is_timed=True)
    folder, record, states = sweep.plan.folder, sweep.plan.record, sweep.plan.states
    missing = sweep.plan.unfinished
    print(
        f"{folder.name}: {count(len(states), 'run')}, {len(states) - len(missing):,} done, "
        f"{len(missing):,} to train, in {folder.path}\n"
    )
    console().print(_table_of_arms(sweep.plan))
    if missing and isinstance(so_far := counted(folder, record), CountedRecord):
        print(
            f"\nUntil decided, with looks at {listing(so_far.standing.looks)} seeds. The figures "
            "here are for all of them, which is the most that it can take."
        )
    if notes := sweep.plan.notes:
        print("", *notes, sep="\n")
    if record.follow_ups:
        waiting = len(sweep.missing_follow_ups(folder, record, states))
        print(
            f"\nFollow-ups after each run, beyond the time below: {', '.join(record.follow_ups)}."
            + (f" Finished runs lack {waiting:,} of them." if waiting else "")
        )
    if missing:
        _show_costs(sweep, known_costs)
    if len(record.arms) > 1 or ratio:
        print("", *seed_advice(folder, record, ratio), sep="\n")


def _table_of_arms(plan: Plan) -> Table:
    taken = Counter(takeover.run.arm for takeover in plan.takeovers)
    header, rows = ["arm", "runs", "horizon", "done", "started", "new"], []
    for arm, own in by_arm(plan.states).items():
        done = sum(state.outcome.finished for state in own)
        started = sum(state.commit is not None for state in own) - done
        horizon = max(state.run.stop.horizon for state in own)
        rows.append([arm, len(own), f"{horizon:,}", done, started, len(own) - done - started])
        if taken:
            rows[-1].append(taken[arm])
    return table([*header, "taken over"] if taken else header, rows)


def _show_costs(sweep: Sweep, known_costs: Costs) -> None:
    missing = sweep.plan.unfinished
    origins = sweep.plan.folder.origins(missing)
    for line in _restarts(missing, origins):
        print(f"\n{line}")
    missing = _at_their_forks(sweep, at_origins(missing, origins))
    costs = costs_of(sweep, missing, known_costs)
    print("", time_needed(sweep, missing, costs), disk_needed(sweep, missing, costs), sep="\n")
    if logged := [cost.logged for cost in costs.values() if cost.logged]:
        print(logged[0])
    print(*_fusion_modes(sweep, missing), sep="\n")
    for unsaved in dict.fromkeys(cost.unsaved for cost in costs.values() if cost.unsaved):
        print(f"An interrupted or extended run starts again: its checkpoint lacks {unsaved}.")
    if sweep.memory.most:
        print(memory_needed(sweep))


def _fusion_modes(sweep: Sweep, missing: list[RunState]) -> Iterator[str]:
    arms_by_mode = defaultdict(list)
    for arm in by_arm(missing):
        arms_by_mode[str(fusion_mode_of(sweep.settings[arm]))].append(arm)
    where = "Packs" if sweep.machines.may_pack else "Packs, on a GPU or with --pack-width"
    if len(arms_by_mode) == 1:
        yield f"{where}: every arm trains {next(iter(arms_by_mode))}."
        return
    yield f"{where}:"
    for mode, arms in arms_by_mode.items():
        yield f"  {listing(arms)} {'trains' if len(arms) == 1 else 'train'} {mode}."


def _restarts(missing: list[RunState], origins: Mapping[str, Origin]) -> Iterator[str]:
    by_cause = defaultdict(list)
    for state in missing:
        if (origin := origins[state.run.run_id]).obstacle:
            cause = origin.outdated or origin.unsaved or bool(origin.damaged)
            by_cause[cause, origin.commit is None].append(state)
    for first, *others in by_cause.values():
        origin = origins[first.run.run_id]
        how = f"trains again from {origin.progress.position}" if origin.commit else "starts again"
        line = f"{first.run.name} {how}: {origin.obstacle}."
        if others:
            line += f" The same goes for {count(len(others), 'other run')}."
        yield f"{line} What is stored stays until the new record has passed it."


def _at_their_forks(sweep: Sweep, missing: list[RunState]) -> list[RunState]:
    """A fork that starts from another run's state has that much less to train."""
    ages = {state.run.run_id: state.progress.age for state in missing}
    starts = ForkPoints(sweep.folder.path, sweep.plan.record).starts([s.run for s in missing], ages)
    moved = []
    for state in missing:
        if (age := starts[state.run.run_id].age) > state.progress.age:
            step = age * sweep.settings[state.run.arm].steps_per_unit
            state = replace(state, start=replace(state.start, epoch=age, step=step), commit=None)
        moved.append(state)
    return moved
