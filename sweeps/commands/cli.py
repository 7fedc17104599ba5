"""The command line. Each command imports what it needs when it runs, so that --help is instant."""

import io
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from groksweep.analysis.errors import DataError
from groksweep.cluster.errors import OutOfTimeError, SweepError
from groksweep.cluster.machines.gpus import kept_to
from groksweep.cluster.machines.process import collect_garbage_rarely, interrupt, on_signal
from groksweep.sweeps.commands.table_options import TableOptions
from groksweep.sweeps.design.declared_options import as_names, command_options
from groksweep.sweeps.design.options import Options
from groksweep.trainables.errors import InputError

if TYPE_CHECKING:
    from groksweep.sweeps.design.study import Study

_COUNT = click.IntRange(min=1)
_study_options = command_options(Options)
_dir_option = command_options(Options, "dir")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="groksweep")
def cli() -> None:
    """Run designed experiments on grokking: arms × seeds, resumable, tracked and reported.

    Start with: groksweep run comparison --quick
    """


@cli.command("list")
def list_studies() -> None:
    """List the built-in studies."""
    from groksweep.sweeps.commands.plan import show_studies

    show_studies()


@cli.command()
@click.argument("study")
@click.option(
    "--ratio",
    type=click.FloatRange(1e-3, 1e3),
    metavar="R",
    help="Give the seeds that it takes to see this ratio.  [default: 0.8 for times]",
)
@_study_options
def plan(study: str, ratio: float | None, **options: Any) -> None:
    """Show what `run` would do, its time and disk, and the seeds it needs. Starts nothing."""
    from groksweep.sweeps.commands.plan import show_plan
    from groksweep.sweeps.commands.run import make_sweep

    if ratio is not None and not abs(ratio - 1) > 0:
        raise InputError(f"--ratio {ratio:g} is no difference to see. Try 0.8, for a fifth sooner.")
    with kept_to(options["device"]):
        show_plan(make_sweep(study, Options(**options)), ratio)


@cli.command()
@click.argument("study")
@_study_options
def run(study: "Study | str", **options: Any) -> int:
    """Train what is missing of STUDY, then report on it.

    STUDY is a built-in name or a .py file. Run the same command again to resume, or with more
    seeds, arms or epochs to extend.
    """
    from groksweep.sweeps.commands.run import reserved_sweep, run_sweep

    with kept_to(options["device"]), reserved_sweep(study, Options(**options)) as sweep:
        return run_sweep(sweep)


@cli.command()
@click.argument("study", metavar="NAME")
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option("--grid", metavar="KEY=A,B", multiple=True, help="A setting's values. Repeatable.")
@click.option("--event", metavar="'M>=X'", multiple=True, help="What to wait for. Repeatable.")
@click.option(
    "--metrics",
    metavar="FILE|PATTERN",
    help="Where it logs, or a regular expression with named groups.  [default: W&B or MLflow]",
)
@_study_options
def sweep(
    study: str,
    command: tuple[str, ...],
    grid: tuple[str, ...],
    event: tuple[str, ...],
    metrics: str | None,
    **options: Any,
) -> Any:
    """Sweep a training script as it is: write its study to NAME.py, and run that.

    \b
        groksweep sweep mine --grid lr=0.001,0.01 --seeds 8 --steps 2000 \\
            --event 'val_acc>=0.99' -- python train.py --epochs {steps}
    """
    from groksweep.sweeps.commands.sweep import write_study

    file = write_study(study, command, grid, event, metrics, Options(**options))
    return click.get_current_context().invoke(run, study=str(file), **options | {"set": None})


@cli.command()
@click.argument("study")
@click.option(
    "--trials", type=_COUNT, metavar="N", help="Candidates per arm.  [default: the study's]"
)
@click.option(
    "--objective",
    metavar="time|kappa|EVENT|Q(M)",
    help="The mean time to grok or to an event of the study; κ, provided that every run groks; or "
    "a number such as 'Final(val_loss)'.  [default: the study's question]",
)
@_study_options
def tune(study: str, trials: int | None, objective: str | None, **options: Any) -> int:
    """Search each arm's settings with Optuna, then confirm the winners on fresh seeds.

    STUDY declares the space, with Search and Range from groksweep:

    \b
        Study(..., search=Search(space={"lr": Range(1e-4, 1e-2, log=True)}))

    The candidates are stored as STUDY-search, and the confirmation as STUDY-tuned; with --name,
    as NAME-search and NAME. --seeds counts the confirmation's seeds. Run the same command again
    to resume, or with more trials, arms or seeds to extend.
    """
    from groksweep.sweeps.commands.tune import tune_study

    with kept_to(options["device"]):
        return tune_study(study, trials, objective, Options(**options))


@cli.command()
@click.argument("study")
@click.option("--arm", metavar="A", help="[default: the control]")
@click.option("--seed", type=click.IntRange(min=0), metavar="N", help="[default: the first]")
@command_options(Options, "quick", "epochs", "steps", "set", "device")
def debug(study: str, arm: str | None, seed: int | None, **options: Any) -> None:
    """Train one run in this process, where print and breakpoint() work. Stores nothing."""
    from groksweep.sweeps.commands.debug import debug_run

    debug_run(study, arm, seed, Options(**options))


@cli.command()
@click.argument("name", required=False)
@_dir_option
def status(name: str | None, dir: Path) -> None:
    """Show how far one study is, or all are. Works while they run."""
    from groksweep.sweeps.commands.status import show_status

    show_status(dir, name)


@cli.command()
@click.argument("name")
@click.option("--arms", metavar="A,B", help="Take these arms out.")
@click.option(
    "--from-seed", type=click.IntRange(min=0), metavar="N", help="Take out the seeds from N up."
)
@command_options(Options, "dir", "tracking_uri")
def rm(
    name: str, arms: str | None, from_seed: int | None, dir: Path, tracking_uri: str | None
) -> None:
    """Move arms or seeds to the study's trash. Asking for them again brings them back."""
    from groksweep.sweeps.commands.removing import remove

    remove(dir, name, as_names(arms or ""), from_seed, tracking_uri)


@cli.command()
@click.argument("name")
@_dir_option
@click.option("--snapshots", is_flag=True, help="Also delete finished runs' snapshots.")
@click.option("--files", is_flag=True, help="Also delete the files that finished runs wrote.")
@click.option("--yes", is_flag=True, help="Do not ask.")
def prune(name: str, dir: Path, snapshots: bool, files: bool, yes: bool) -> None:
    """Empty a study's trash, after saying what goes. No other command deletes results."""
    from groksweep.sweeps.commands import removing

    def agrees() -> bool:
        with suppress(click.Abort):  # also at the end of the input
            return yes or click.confirm("Go ahead?", err=True)
        return False

    removing.prune(dir, name, snapshots=snapshots, files=files, agrees=agrees)


@cli.command()
@click.argument("name")
@click.argument("others", nargs=-1)
@_dir_option
@click.option("--event", metavar="'M>=X'", help="Report on this event, as in 'val_accuracy>=0.9'.")
@click.option("--compare", metavar="'Q(M)'", help="Compare this number, as in 'Final(val_loss)'.")
@click.option("--full", is_flag=True, help="Print every table, and not just one screen.")
def report(
    name: str,
    others: tuple[str, ...],
    dir: Path,
    event: str | None,
    compare: str | None,
    full: bool,
) -> None:
    """Write a study's report and print it. Works on a half-finished study.

    With OTHERS, it compares the arms of all these studies with the first one's control.
    """
    from groksweep.cluster.execution.claim import claimed
    from groksweep.cluster.storage.cleaning import needs_cleaning
    from groksweep.cluster.storage.study_folder import FolderReading
    from groksweep.sweeps.reporting.writing import report_on, report_on_another, report_on_several
    from groksweep.trainables.record.events import parsed
    from groksweep.trainables.record.questions import as_question

    if event and compare:
        raise InputError("--event and --compare are two questions. Ask one at a time.")
    question = None if compare is None else as_question(compare)
    if others and event:
        raise InputError("--event takes one study. Add the event to each study's `events`.")
    folders = [FolderReading.existing(dir, one) for one in (name, *others)]
    for folder in filter(needs_cleaning, folders):
        with suppress(InputError), claimed(folder):  # which cleans it, unless it is read-only
            pass
    if others:
        report_on_several(folders, question, full=full)
    elif question:
        report_on_another(folders[0], question, full=full)
    elif event is None:
        report_on(folders[0], rebuild=True, full=full)
    else:
        report_on_another(folders[0], parsed(event), full=full)


@cli.command()
@click.argument("name")
@_dir_option
@click.option("--samples", type=_COUNT, metavar="N", help="Input pairs.  [default: 200]")
@click.option("--neighbours", type=_COUNT, metavar="K", help="Of each sample.  [default: 15]")
@click.option("--dims", type=_COUNT, metavar="D", help="Tangent directions.  [default: 8]")
@command_options(Options, "workers", "address", "tracking_uri")
def gcs(name: str, **options: Any) -> int:
    """Score a study's stored snapshots, without training.

    The default sizes go to gcs.csv. Others get a table of their own beside it, and the report
    compares them.
    """
    from groksweep.sweeps.commands.gcs import score_study

    sizes = {size: options.pop(size) for size in ("samples", "neighbours", "dims")}
    return score_study(name, sizes, Options(**options))


@cli.command()
@click.argument("table", type=click.Path(path_type=Path))
@command_options(TableOptions)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def analyze(table: Path, as_json: bool, **options: Any) -> None:
    """Analyze your own table of runs: CSV, TSV, JSON, Parquet or xlsx."""
    from groksweep.sweeps.commands.analyze import show_analysis

    show_analysis(table, TableOptions(**options), as_json=as_json)


@cli.command()
@click.argument("name")
@_dir_option
@click.option("--output", type=click.Path(path_type=Path), help="[default: NAME-export.zip]")
def export(name: str, dir: Path, output: Path | None) -> None:
    """Write a small archive without weights, which gives a co-author the report and the UI."""
    from groksweep.sweeps.commands.export import export_study

    export_study(name, dir, output)


@cli.command()
@click.argument("name")
@click.option("--runs", type=_COUNT, metavar="N", help="[default: the cheapest of each arm]")
@_dir_option
def verify(name: str, runs: int | None, dir: Path) -> int:
    """Train stored runs again, and say whether they are the same.

    This runs the study's stored code, so use it only on results whose author you trust. It exits
    with 0 if the runs are the same, and with 1 if not.
    """
    from groksweep.sweeps.commands.verify import verify_study

    return verify_study(name, dir, runs)


@cli.command()
@_dir_option
@click.option("--port", type=click.IntRange(1, 65535), help="[default: 5000, or a free one]")
def ui(dir: Path, port: int | None) -> None:
    """Serve MLflow's UI on this machine, with a link to each study by arm."""
    from groksweep.sweeps.commands.ui import serve_ui

    serve_ui(dir, port)


@cli.command()
@command_options(Options, "dir", "address", "tracking_uri")
def doctor(**options: Any) -> int:
    """Check this machine, its GPU, the results folder, MLflow and the cluster."""
    from groksweep.sweeps.commands.doctor import check_up

    return check_up(Options(**options))


def main(study: "Study | None" = None) -> NoReturn:
    """Run the command line and exit. Given a study, act as `groksweep run` on it."""
    collect_garbage_rarely()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # κ, in an ASCII locale
    try:
        command = cli if study is None else _script_command(study)
        with on_signal(interrupt):
            sys.exit(command.main(standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        sys.exit(2)
    except (InputError, DataError) as error:
        _exit(f"Error: {error}", 2)
    except OutOfTimeError as error:
        _exit(str(error), 130)
    except SweepError as error:
        _exit(f"Error: {error}", 1)
    except (KeyboardInterrupt, click.Abort):
        _exit("Interrupted. Run the same command again to go on.", 130)


def _script_command(study: "Study") -> click.Command:
    @click.command(help=study.description, context_settings=cli.context_settings)
    @_study_options
    @click.pass_context
    def script(context: click.Context, /, **options: Any) -> Any:
        return context.invoke(run, study=study, **options)

    return script


def _exit(message: str, status: int) -> NoReturn:
    with suppress(OSError):  # the terminal may be gone
        click.echo(message, err=True)
    sys.exit(status)
