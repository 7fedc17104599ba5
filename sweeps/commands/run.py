"""`groksweep run`: from the options to a sweep, and from the sweep to an exit status."""

import math
import os
import shlex
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from groksweep.analysis.words import EventWords, count, listing
from groksweep.cluster.driver import Sweep
from groksweep.cluster.execution.claim import reserved
from groksweep.cluster.machines.slots import USUAL_PATIENCE, Machines, chosen_address
from groksweep.cluster.planning.correction import CorrectionFlags
from groksweep.cluster.planning.plan import asked_states
from groksweep.cluster.storage.provenance import Provenance
from groksweep.cluster.storage.study_folder import FolderReading, RunState, by_arm
from groksweep.cluster.tracking.client import checked_uri
from groksweep.cluster.tracking.uri_secrets import without_password
from groksweep.cluster.views.follow_up_tables import problem
from groksweep.cluster.views.tables import never_logged
from groksweep.sweeps.commands.costs import warn_of_cpu
from groksweep.sweeps.commands.dry_run import dry_run, with_their_lines
from groksweep.sweeps.commands.removing import rm_command
from groksweep.sweeps.design.analyses import own_functions
from groksweep.sweeps.design.catalog import BUILT_IN, find_study, stop_if_looked_for
from groksweep.sweeps.design.declared_options import as_typed
from groksweep.sweeps.design.options import Options
from groksweep.sweeps.design.request import as_texts, make_request, results_name
from groksweep.sweeps.design.study import Study
from groksweep.sweeps.reporting.writing import current_report, write_own_sections
from groksweep.sweeps.terminal.output import dir_option, tell
from groksweep.sweeps.terminal.report import print_report
from groksweep.sweeps.terminal.study_progress import Display
from groksweep.trainables.own_code.imported_modules import modules_of
from groksweep.trainables.own_code.working_folder import stored_name
from groksweep.trainables.parts.part import snake_case
from groksweep.trainables.record.progress import Outcome
from groksweep.trainables.record.study import RunRecord, StudyRecord

_BUILT_IN_FOLDER = Path(__file__).resolve().parents[1]


@contextmanager
def reserved_sweep(study: Study | str, options: Options) -> Iterator[Sweep]:
    """A sweep that is to run, whose folder is locked before it is first read."""
    study = find_study(study) if isinstance(study, str) else study
    stop_if_looked_for(study)
    with reserved(_folder_of(study, options)) as folder:
        yield make_sweep(study, options, folder)


def make_sweep(study: Study | str, options: Options, folder: FolderReading | None = None) -> Sweep:
    began = time.monotonic()
    tracking_uri = checked_uri(options.tracking_uri, Path(options.dir))
    study = find_study(study) if isinstance(study, str) else study
    folder = folder or _folder_of(study, options)
    with with_their_lines():
        request = make_request(study, options, folder)
    every = request.settings.values()
    machines = Machines(
        chosen_address(options.address),
        options.workers,
        options.device,
        options.runs_per_gpu,
        options.pack_width,
        usual_sharers=min(settings.runs_per_gpu for settings in every),
        threads=max(settings.threads for settings in every),
        deadline=began + float(options.time_limit or math.inf),
        save_every=float(options.save_every) if options.save_every else None,
        patience=float(options.wait or USUAL_PATIENCE),
    ).with_usable_device(tell)
    return Sweep(
        folder,
        request.record,
        request.settings,
        request.follow_ups,
        machines,
        tracking_uri,
        keeps_up_follow_ups=request.keeps_up_follow_ups,
        own_sections=own_functions(study.analyses),
        flags=CorrectionFlags(
            options.replace, options.accept_code_changes, [a.name for a in study.arms]
        ),
        provenance=provenance_of("run", study, options),
    )


def provenance_of(command: str, study: Study, options: Options) -> Provenance:
    file = study._file
    is_built_in = study.name in BUILT_IN and file and file.resolve().parent == _BUILT_IN_FOLDER
    subject = file.name if file and not is_built_in else study.name
    words = as_typed(replace(options, set=as_texts(options.changes)), Options)
    file = file if file and file.is_file() else None
    modules = _code_of(study, file) if file else {}
    provenance = Provenance.of(file, modules, shlex.join(["groksweep", command, subject, *words]))
    return replace(provenance, inputs=study._inputs)


def _code_of(study: Study, file: Path) -> dict[str, Path]:
    """Its modules, and its command's files, but for distant ones, whose paths may name a user."""
    top = Path.cwd() if file.is_relative_to(Path.cwd()) else file.parent
    sources = (Path(os.path.normpath(one)) for one in study.base_settings.source_files)
    near = {stored_name(one, file.parent): one for one in sources if one.is_relative_to(top)}
    return modules_of(file) | near


def _folder_of(study: Study, options: Options) -> FolderReading:
    return FolderReading(Path(options.dir), results_name(study, options.name, quick=options.quick))


def run_sweep(sweep: Sweep) -> int:
    warn_of_cpu(sweep)
    mistakes: list[str] = []

    @cache
    def report() -> tuple[dict[str, Any], list[RunState]]:
        mistakes.extend(write_own_sections(sweep.folder, sweep.own_sections, sweep.settings))
        return current_report(sweep.folder, rebuild=False)

    words = EventWords(*list(sweep.asked.any_arm.named_events)[:1])
    with sweep.local_ray:
        if _trains_own_code_here(sweep):
            sweep.local_ray.start()  # it comes up while that code is tried
        dry_run(sweep)
        with Display(sweep.asked.kind, words.past) as display:
            work = sweep.run(display, report)
    states = asked_states(sweep.folder, work.record, sweep.asked)
    if not display.has_worked and sweep.trains:
        tell(
            f"Nothing to train: {sweep.folder.name} has the {count(len(states), 'run')} asked for."
        )
    document, stored = report()
    print_report(document, sweep.folder.path)
    first_follow_up = next(iter(sweep.follow_ups), None)
    if first_follow_up and (table := sweep.folder.path / f"{first_follow_up}.csv").exists():
        print(f"Scores:  {table}")
    ui = f"groksweep ui{dir_option(sweep.folder.results)}"
    print(f"MLflow:  {_link(sweep.tracking_uri, work.mlflow_page) if sweep.tracking_uri else ui}")
    _tell_of_other_runs(sweep, states, stored)

    problems = [*_unfinished_work(sweep, work.record, states), *mistakes]
    # Without `events`, a loop need not log an accuracy. The report then says so.
    if sweep.asked.any_arm.named_events:
        problems += never_logged(sweep.folder, states)
    for text in problems:
        tell(text)
    if sweep.machines.address is not None:
        _print_way_home(sweep)
    return 1 if problems else 0


def _tell_of_other_runs(sweep: Sweep, states: list[RunState], stored: list[RunState]) -> None:
    """The report is of all `stored` runs, and not only of those that were asked for."""
    asked, in_file = {state.run.run_id for state in states}, sweep.flags.arms_in_file
    others = (state for state in stored if state.run.run_id not in asked)
    if waiting := [state.run for state in others if state.outcome is Outcome.PENDING]:
        tell(
            f"The report is provisional because of {count(len(waiting), 'run')} asked for earlier, "
            f"such as {waiting[0].name}: all runs of a study share its horizon. "
            f"Finish them with {_options_for(waiting, stored)}. Or take them out with "
            f"`{_removal(sweep, waiting)}`."
        )
    elif in_file and (gone := [arm for arm in by_arm(stored) if arm not in in_file]):
        tell(
            f"The report also has {listing(gone)}, which the study no longer lists. To take that "
            f"out, use `{rm_command(sweep.folder, '--arms', ','.join(gone))}`."
        )


def _unfinished_work(sweep: Sweep, record: StudyRecord, states: list[RunState]) -> Iterator[str]:
    if unfinished := [state for state in states if sweep.trains and not state.outcome.finished]:
        crashed = [state.run for state in unfinished if state.outcome is Outcome.CRASHED]
        text = f"{count(len(unfinished), 'run')} did not finish, of which {len(crashed)} crashed. "
        if crashed:
            text += f"See {sweep.folder.run_folder(crashed[0]).crash_file}. "
        if sweep.asked.until_decided:
            text += "A look needs every seed, so their arms stay undecided. "
        yield text + "The same command tries them again."
    if lacking := sweep.missing_follow_ups(sweep.folder, record, states):
        switch = snake_case(type(sweep.follow_ups_in(record)[lacking[0].name]))
        yield (
            f"{count(len(lacking), 'follow-up')} did not finish. {problem(lacking[0])} "
            "The training is kept, and the same command tries them again. "
            f"`groksweep run` leaves them out with --set {switch}=false."
        )


def _trains_own_code_here(sweep: Sweep) -> bool:
    if sweep.machines.address or not any(one.own_parts for one in sweep.settings.values()):
        return False
    with with_their_lines():
        return sweep.trains and bool(sweep.plan.unfinished)


def _link(uri: str, page: str | None) -> str:
    shown = without_password(uri)
    can_be_linked = shown == uri and uri.startswith("http")
    return f"{uri.rstrip('/')}/{page}" if page and can_be_linked else shown


def _options_for(waiting: Sequence[RunRecord], stored: Sequence[RunState]) -> str:
    arms = dict.fromkeys(run.arm for run in waiting)
    seeds = {state.run.seed for state in stored if state.run.arm in arms}
    return shlex.join(["--arms", ",".join(arms), "--seeds", str(len(seeds))])


def _removal(sweep: Sweep, waiting: Sequence[RunRecord]) -> str:
    if arms := dict.fromkeys(run.arm for run in waiting if run.arm not in sweep.settings):
        return rm_command(sweep.folder, "--arms", ",".join(arms))
    return rm_command(sweep.folder, "--from-seed", str(min(run.seed for run in waiting)))


def _print_way_home(sweep: Sweep) -> None:
    """On a cluster, the results are on a machine that the user is not sitting at."""
    host, results = socket.gethostname(), shlex.quote(f"{sweep.folder.results}/")
    # Not into results/, where it would mix with a study of the same name that was tried at home.
    print(
        f"\nThe results are on {host}, in {sweep.folder.path}. From your own machine:\n"
        f"  fetch them   ray rsync-down cluster.yaml {results} cluster-results/\n"
        f"               or: rsync -a {host}:{results} cluster-results/"
    )
    if sweep.tracking_uri is None:
        ui = shlex.quote(f"groksweep ui --port 5000 --dir {results}")
        print(
            "  MLflow's UI  groksweep ui --dir cluster-results, once they are fetched\n"
            f"               or, by the link that this prints: ray exec cluster.yaml -p 5000 {ui}"
        )
