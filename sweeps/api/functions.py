"""`run` and `analyze` as Python functions."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from groksweep.analysis.errors import DataError
from groksweep.analysis.words import names_in
from groksweep.cluster.errors import SweepError
from groksweep.cluster.machines.slots import MAX_PACK_WIDTH
from groksweep.cluster.storage.job_folder import lasting
from groksweep.sweeps.commands.analyze import read_and_analyze
from groksweep.sweeps.commands.run import make_sweep, run_sweep
from groksweep.sweeps.design.study import Study
from groksweep.sweeps.report.results import Results
from groksweep.trainables.errors import InputError
from groksweep.trainables.parts.fields import Bounds, Count, convert


class _Unnamed(str):
    """A column's default name, which can be told from the same name given by the caller."""


_EVENT = _Unnamed("event")


def run(
    study: Study | str | os.PathLike[str],
    *,
    dir: str | os.PathLike[str] = "results",
    name: str | None = None,
    quick: bool = False,
    seeds: int | None = None,
    epochs: int | None = None,
    steps: int | None = None,
    arms: Sequence[str] | None = None,
    set: Mapping[str, Any] | None = None,
    workers: int | None = None,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    runs_per_gpu: int | None = None,
    pack_width: int | None = None,
    address: str | None = None,
    tracking_uri: str | None = None,
) -> Results:
    """Do what `groksweep run` does with the options of these names, and return the results.

    Raises:
        InputError: where the command would exit with 2.
        RuntimeError: if runs or follow-ups did not finish. `load` opens what there is.
    """
    counts = {"seeds": seeds, "epochs": epochs, "steps": steps, "workers": workers}
    widths = {"runs_per_gpu": runs_per_gpu, "pack_width": pack_width}
    counts = {key: convert(key, n, Count | None) for key, n in (counts | widths).items()}
    for key in widths:
        Bounds(at_most=MAX_PACK_WIDTH).check(key, counts[key] or 1)
    sweep = make_sweep(
        study=study if isinstance(study, Study) else os.fspath(study),
        results=lasting(Path(dir)),
        name=name,
        quick=quick,
        arms=None if arms is None else names_in(arms if isinstance(arms, str) else ",".join(arms)),
        changes={str(key).strip(): _as_typed(value).strip() for key, value in (set or {}).items()},
        device=convert("device", device, Literal["auto", "cpu", "cuda"]),
        address=address or os.environ.get("RAY_ADDRESS"),
        tracking_uri=tracking_uri or os.environ.get("MLFLOW_TRACKING_URI"),
        **counts,
    )
    if run_sweep(sweep):
        raise SweepError(
            f"Part of {sweep.folder.name!r} did not finish; the lines above say why. The same call "
            "tries again, and groksweep.load opens what there is."
        )
    return Results(sweep.folder, sweep.settings)


def analyze(
    table: pd.DataFrame | str | os.PathLike[str],
    *,
    time: str = "time",
    event: str | None = _EVENT,
    horizon: float | str | None = None,
    arm: str | None = None,
    control: str | float | None = None,
    method: str | None = None,
    seed: str | None = None,
    mediator: str | None = None,
    landmark: float | None = None,
    covariates: Sequence[str] = (),
    log10: Sequence[str] = (),
    tau: float | None = None,
) -> dict[str, Any]:
    """Return what `groksweep analyze --json` prints, for a DataFrame or a file with a row per run.

    With a `horizon`, leaving `event` out is the same as leaving out `--event`.

    Raises:
        InputError: where the command would exit with 2.
    """
    if not isinstance(table, pd.DataFrame | str | os.PathLike):
        raise InputError(
            f"analyze takes a DataFrame, such as results.runs, or a path, not {table!r:.60}."
        )
    if event is _EVENT and horizon is not None:
        event = None
    columns = {"event": event, "arm": arm, "method": method, "seed": seed, "mediator": mediator}
    try:
        return read_and_analyze(
            table=table if isinstance(table, pd.DataFrame) else Path(table).expanduser(),
            time=str(time),
            horizon=horizon,
            control=control,
            landmark=_as_number("landmark", landmark),
            covariates=_as_names(covariates),
            log10=_as_names(log10),
            tau=_as_number("tau", tau),
            **{role: None if name is None else str(name) for role, name in columns.items()},
        ).as_json()
    except DataError as error:
        raise InputError(str(error)) from None


def _as_names(columns: Sequence[str]) -> list[str]:
    return names_in(columns) if isinstance(columns, str) else list(map(str, columns))


def _as_number(name: str, value: float | None) -> float | None:
    try:
        return None if value is None else float(value)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a number, not {value!r:.60}.") from None


def _as_typed(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
