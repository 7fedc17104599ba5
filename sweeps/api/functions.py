"""`run` and `analyze` as Python functions."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from groksweep.analysis.errors import DataError
from groksweep.cluster.errors import SweepError
from groksweep.sweeps.commands.analyze import read_and_analyze
from groksweep.sweeps.commands.run import reserved_sweep, run_sweep
from groksweep.sweeps.commands.table_options import TableOptions
from groksweep.sweeps.design.declared_options import called_as
from groksweep.sweeps.design.options import Options
from groksweep.sweeps.design.study import Study
from groksweep.sweeps.report.results import Results
from groksweep.trainables.errors import InputError


@dataclass(frozen=True)
class _RunCall(Options):
    study: Study | str | os.PathLike[str]


@dataclass(frozen=True)
class _AnalyzeCall(TableOptions):
    table: pd.DataFrame | str | os.PathLike[str]


@called_as(_RunCall)
def run(call: _RunCall) -> Results:
    """Do what `groksweep run` does with the options of these names, and return the results.

    Raises:
        InputError: where the command would exit with 2.
        RuntimeError: if runs or follow-ups did not finish. `load` opens what there is.
    """
    study = call.study if isinstance(call.study, Study) else os.fspath(call.study)
    with reserved_sweep(study, call) as sweep:
        if run_sweep(sweep):
            raise SweepError(
                f"Part of {sweep.folder.name!r} did not finish; the lines above say why. The same "
                "call tries again, and groksweep.load opens what there is."
            )
        return Results(sweep.folder, sweep.settings)


@called_as(_AnalyzeCall)
def analyze(call: _AnalyzeCall) -> dict[str, Any]:
    """Return what `groksweep analyze --json` prints, for a DataFrame or a file with a row per run.

    With a `horizon`, leaving `event` out is the same as leaving out `--event`.

    Raises:
        InputError: where the command would exit with 2.
    """
    if isinstance(table := call.table, str | os.PathLike):
        table = Path(table).expanduser()
    elif not isinstance(table, pd.DataFrame):
        raise InputError(
            f"analyze takes a DataFrame, such as results.runs, or a path, not {table!r:.60}."
        )
    try:
        return read_and_analyze(table, call).as_json()
    except DataError as error:
        raise InputError(str(error)) from None
