"""`run`, `rm`, `prune` and `analyze` as Python functions, and `load`."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from groksweep.analysis.errors import DataError
from groksweep.analysis.results import Results
from groksweep.cluster.errors import SweepError
from groksweep.cluster.machines.gpus import kept_to
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.sweeps.commands import removing
from groksweep.sweeps.commands.analyze import read_and_analyze
from groksweep.sweeps.commands.run import reserved_sweep, run_sweep
from groksweep.sweeps.commands.table_options import TableOptions
from groksweep.sweeps.design.catalog import find_study
from groksweep.sweeps.design.declared_options import as_names, called_as
from groksweep.sweeps.design.options import Options, lasting
from groksweep.sweeps.design.study import Study
from groksweep.sweeps.reporting.reading import results_in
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
    with kept_to(call.device), reserved_sweep(study, call) as sweep:
        if run_sweep(sweep):
            raise SweepError(
                f"Part of {sweep.folder.name!r} did not finish; the lines above say why. The same "
                "call tries again, and groksweep.load opens what there is."
            )
        return results_in(sweep.folder, sweep.settings)


def load(
    study: Study | str | os.PathLike[str],
    *,
    dir: str | os.PathLike[str] = "results",
    name: str | None = None,
) -> Results:
    """Open stored results, finished or not, by their name, their study or its file.

    Results hold no code, so the models of a user's own `Model` or `Task` need the study.
    """
    if not isinstance(study, Study):
        if not (study := os.fspath(study)).endswith(".py"):
            return results_in(StudyFolder.existing(lasting(Path(dir)), name or study), {})
        study = find_study(study)
    own = study.arm_settings()
    return results_in(StudyFolder.existing(lasting(Path(dir)), name or study.name), own)


def rm(
    name: Study | str,
    *,
    arms: Sequence[str] | None = None,
    from_seed: int | None = None,
    dir: str | os.PathLike[str] = "results",
    tracking_uri: str | None = None,
) -> None:
    """Move arms, or the seeds from one up, to the study's trash, as `groksweep rm` does."""
    uri = tracking_uri or os.environ.get("MLFLOW_TRACKING_URI")
    removing.remove(lasting(Path(dir)), _name_of(name), as_names(arms or ()), from_seed, uri)


def prune(
    name: Study | str,
    *,
    snapshots: bool = False,
    files: bool = False,
    dir: str | os.PathLike[str] = "results",
) -> int:
    """Do what `groksweep prune --yes` does, and return the bytes that were freed."""
    return removing.prune(
        lasting(Path(dir)), _name_of(name), snapshots=snapshots, files=files, agrees=lambda: True
    )


def _name_of(study: Study | str) -> str:
    return study.name if isinstance(study, Study) else study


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
