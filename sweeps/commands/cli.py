"""The command line. Each command imports what it needs when it runs, so that --help is instant."""

import io
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import click

from groksweep.analysis.errors import DataError
from groksweep.analysis.words import names_in
from groksweep.cluster.errors import SweepError
from groksweep.cluster.machines.garbage import collect_garbage_rarely
from groksweep.cluster.machines.signals import interrupt, on_signal
from groksweep.cluster.storage.job_folder import lasting
from groksweep.trainables.errors import InputError

if TYPE_CHECKING:
    from groksweep.sweeps.design.study import Study

_Command = TypeVar("_Command", bound=Callable[..., Any])
_COUNT = click.IntRange(min=1)
_WIDTH = click.IntRange(1, 256)

_dir_option = click.option(
    "--dir",
    "results",
    type=click.Path(file_okay=False, path_type=Path),
    default="results",
    show_default=True,
    callback=lambda context, option, folder: lasting(folder),
    help="The folder that holds the results of all studies.",
)
_workers_option = click.option(
    "--workers", type=_COUNT, metavar="N", help="Runs at once.  [default: one per core]"
)
_address_option = click.option(
    "--address",
    envvar="RAY_ADDRESS",
    show_envvar=True,
    metavar="HOST:PORT",
    help="Join this Ray cluster; `local` starts one.  [default: this machine's, if it has one]",
)
_tracking_option = click.option(
    "--tracking-uri",
    envvar="MLFLOW_TRACKING_URI",
    show_envvar=True,
    metavar="URI",
    help="Log to this MLflow store, not to DIR/mlflow.db.",
)


def _names(context: click.Context, option: click.Parameter, text: str | None) -> list[str] | None:
    return None if text is None else names_in(text)


def _changes(context: click.Context, option: click.Parameter, texts: list[str]) -> dict[str, str]:
    changes = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--set {text} is not of the form KEY=VALUE, as in --set lr=0.002.")
        changes[key.strip()] = value.strip()
    return changes


def _study_options(command: _Command) -> _Command:
    for option in reversed(
        (
            _dir_option,
            click.option("--name", help="Store the results under this name, not the study's."),
            click.option("--quick", is_flag=True, help="A few minutes' preset, as STUDY-quick."),
            click.option("--seeds", type=_COUNT, metavar="N", help="Use the first N seeds."),
            click.option("--epochs", type=_COUNT, metavar="N", help="The horizon, in epochs."),
            click.option("--steps", type=_COUNT, metavar="N", help="The horizon, in steps."),
            click.option("--arms", metavar="A,B", callback=_names, help="Use only these arms."),
            click.option(
                "--set",
                "changes",
                multiple=True,
                metavar="KEY=VALUE",
                callback=_changes,
                help="Change a setting in every arm. Repeatable.",
            ),
            _workers_option,
            click.option(
                "--device",
                type=click.Choice(["auto", "cpu", "cuda"]),
                default="auto",
                help="auto takes the GPUs if there are any.",
            ),
            click.option(
                "--runs-per-gpu",
                type=_WIDTH,
                metavar="N",
                help="The most runs on one GPU.  [default: a pack that fits; 1 language model]",
            ),
            click.option(
                "--pack-width",
                type=_WIDTH,
                metavar="N",
                help="The most runs fused into one model.  [default: 1 on a CPU]",
            ),
            _address_option,
            _tracking_option,
        )
    ):
        command = option(command)
    return command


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
@_study_options
def plan(**options: Any) -> None:
    """Show what `run` would do, and its time and disk. Starts nothing."""
    from groksweep.sweeps.commands.plan import show_plan
    from groksweep.sweeps.commands.run import make_sweep

    show_plan(make_sweep(**options))


@cli.command()
@click.argument("study")
@_study_options
def run(**options: Any) -> int:
    """Train what is missing of STUDY, then report on it.

    STUDY is a built-in name or a .py file. Run the same command again to resume, or with more
    seeds, arms or epochs to extend.
    """
    from groksweep.sweeps.commands.run import make_sweep, run_sweep

    return run_sweep(make_sweep(**options))


@cli.command()
@click.argument("study")
@click.option(
    "--trials", type=_COUNT, metavar="N", help="Candidates per arm.  [default: the study's]"
)
@click.option(
    "--objective",
    type=click.Choice(["time", "kappa"]),
    help="The mean time to grok; or κ, provided that every run groks.",
)
@_study_options
def tune(**options: Any) -> int:
    """Search each arm's settings with Optuna, then confirm the winners on fresh seeds.

    STUDY declares the space, with Search and Range from groksweep:

    \b
        Study(..., search=Search(space={"lr": Range(1e-4, 1e-2, log=True)}))

    The candidates are stored as STUDY-search, and the confirmation as STUDY-tuned; with --name,
    as NAME-search and NAME. --seeds counts the confirmation's seeds. Run the same command again
    to resume, or with more trials, arms or seeds to extend.
    """
    from groksweep.sweeps.commands.tune import tune_study

    return tune_study(**options)


@cli.command()
@click.argument("name", required=False)
@_dir_option
def status(name: str | None, results: Path) -> None:
    """Show how far one study is, or all are. Works while they run."""
    from groksweep.sweeps.commands.status import show_status

    show_status(results, name)


@cli.command()
@click.argument("name")
@_dir_option
def report(name: str, results: Path) -> None:
    """Write a study's report and print it. Works on a half-finished study."""
    from groksweep.cluster.storage.study_folder import StudyFolder
    from groksweep.sweeps.report.writing import report_on

    report_on(StudyFolder.existing(results, name), rebuild=True)


@cli.command()
@click.argument("name")
@_dir_option
@click.option("--samples", type=_COUNT, metavar="N", help="Input pairs.  [default: 200]")
@click.option("--neighbours", type=_COUNT, metavar="K", help="Of each sample.  [default: 15]")
@click.option("--dims", type=_COUNT, metavar="D", help="Tangent directions.  [default: 8]")
@_workers_option
@_address_option
@_tracking_option
def gcs(**options: Any) -> int:
    """Score a study's stored snapshots, without training.

    The default sizes go to gcs.csv. Others get a table of their own beside it, and the report
    compares them.
    """
    from groksweep.sweeps.commands.gcs import scoring_sweep
    from groksweep.sweeps.commands.run import run_sweep

    return run_sweep(scoring_sweep(**options))


@cli.command()
@click.argument("table", type=click.Path(path_type=Path))
@click.option("--time", required=True, metavar="COL", help="Time to the event, or to censoring.")
@click.option("--event", metavar="COL", help="1/0, true/false or yes/no. Optional with --horizon.")
@click.option(
    "--horizon",
    metavar="T|COL",
    help="How long runs were trained. An empty or infinite time then means: not by the horizon.",
)
@click.option("--arm", metavar="COL", help="The groups to compare.")
@click.option("--control", metavar="VALUE", help="The arm that the others are compared with.")
@click.option("--method", metavar="COL", help="Groups of arms, to summarize the mediation by.")
@click.option("--seed", metavar="COL", help="Pairs runs across arms.")
@click.option("--mediator", metavar="COL", help="What may carry the arms' effect, such as κ.")
@click.option("--landmark", type=float, metavar="T", help="When the mediator was measured.")
@click.option(
    "--covariates", default="", metavar="A,B", callback=_names, help="The Cox model's columns."
)
@click.option("--log10", multiple=True, metavar="COL", help="Take log₁₀ of it first. Repeatable.")
@click.option("--tau", type=float, metavar="T", help="The time that mean times are restricted to.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def analyze(log10: tuple[str, ...], **options: Any) -> None:
    """Analyze your own table of runs: CSV, TSV, JSON, Parquet or xlsx."""
    from groksweep.sweeps.commands.analyze import show_analysis

    show_analysis(log10=names_in(",".join(log10)), **options)


@cli.command()
@click.argument("name")
@_dir_option
@click.option("--output", type=click.Path(path_type=Path), help="[default: NAME-export.zip]")
def export(name: str, results: Path, output: Path | None) -> None:
    """Write a small archive without weights, which gives a co-author the report and the UI."""
    from groksweep.sweeps.commands.export import export_study

    export_study(name, results, output)


@cli.command()
@_dir_option
@click.option("--port", type=click.IntRange(1, 65535), help="[default: 5000, or a free one]")
def ui(results: Path, port: int | None) -> None:
    """Serve MLflow's UI on this machine, with a link to each study by arm."""
    from groksweep.sweeps.commands.ui import serve_ui

    serve_ui(results, port)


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
