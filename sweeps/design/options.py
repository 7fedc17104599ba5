"""The options of `plan`, `run` and `tune`, which are also the keywords of `groksweep.run`.

`--help` imports this, so it imports nothing heavy.
"""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import click

from groksweep.cluster.machines.slots import MAX_PACK_WIDTH
from groksweep.sweeps.design.declared_options import Option, as_names
from groksweep.trainables.errors import InputError
from groksweep.trainables.parts.fields import Bounds, Count, Typed

if TYPE_CHECKING:
    from groksweep.sweeps.design.horizon import Epochs, Steps

_Width = Annotated[int, Bounds(at_least=1, at_most=MAX_PACK_WIDTH)]
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_DURATION = r"(\d+(?:\.\d+)?) ?([smhd])(?:in)? ?"


def lasting(folder: Path) -> Path:
    """Keep results out of the copy that `ray job submit --working-dir` runs in, which Ray deletes.

    In such a job, a relative path starts at home, as it does under `ray submit`.
    """
    is_job = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
    if is_job and "working_dir_files" in Path.cwd().parts:
        return Path.home() / folder.expanduser()
    return folder


def _arms(given: str | Sequence[str]) -> list[str]:
    if not (arms := as_names(given)):
        raise InputError("--arms names no arm. Write it as --arms baseline,svb.")
    return arms


def _pairs(texts: Sequence[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--set {text} is not of the form KEY=VALUE, as in --set lr=0.002.")
        pairs[key.strip()] = Typed(value.strip())
    return pairs


def _seconds(given: str | float) -> float:
    """A number from Python is in seconds. A typed one needs its unit."""
    text = f"{given}s" if isinstance(given, int | float) else given.strip().lower()
    parts = re.findall(_DURATION, text) if re.fullmatch(f"(?:{_DURATION})+", text) else []
    if not (seconds := sum(float(number) * _SECONDS[unit] for number, unit in parts)):
        raise InputError(f"{given} is no length of time. Write it as 90s, 45m, 1h30m or 2d.")
    return seconds


@dataclass(frozen=True, kw_only=True)
class Options:
    dir: Annotated[
        str | os.PathLike[str],
        Option(
            None,
            "The folder that holds the results of all studies.",
            read=lambda folder: lasting(Path(folder)),
            type=click.Path(file_okay=False),
            show_default=True,
            is_recorded=False,
        ),
    ] = "results"
    name: Annotated[
        str | None, Option(None, "Store the results under this name, not the study's.")
    ] = None
    quick: Annotated[bool, Option(None, "A few minutes' preset, as STUDY-quick.")] = False
    seeds: Annotated[Count | None, Option("N", "Use the first N seeds.")] = None
    until_decided: Annotated[
        bool,
        Option(None, "Add seeds until each arm is sooner, later or the same. --seeds is the most."),
    ] = False
    epochs: Annotated[Count | None, Option("N", "The horizon, in epochs.")] = None
    steps: Annotated[Count | None, Option("N", "The horizon, in steps.")] = None
    arms: Annotated[Sequence[str] | None, Option("A,B", "Use only these arms.", read=_arms)] = None
    set: Annotated[
        Mapping[str, Any] | None,
        Option("KEY=VALUE", "Change a setting in every arm. Repeatable.", parse=_pairs, read=dict),
    ] = None
    replace: Annotated[
        bool, Option(None, "Move arms that have changed to the trash, and train them anew.")
    ] = False
    accept_code_changes: Annotated[
        bool, Option(None, "Go on although your own code has changed. The report says so.")
    ] = False
    time_limit: Annotated[
        str | float | None,
        Option(
            "TIME",
            "Save and stop after this long, as in 2h or 1h30m.",
            flag="--for",
            is_recorded=False,
            read=_seconds,
            type=str,
        ),
    ] = None
    save_every: Annotated[
        str | float | None,
        Option(
            "TIME",
            "The time between checkpoints.  [default: 20s, and more for large ones]",
            read=_seconds,
            type=str,
            envvar="GROKSWEEP_SAVE_EVERY",
            is_recorded=False,
        ),
    ] = None
    wait: Annotated[
        str | float | None,
        Option(
            "TIME",
            "Give up if a cluster has no node to train on for this long.  [default: 30m]",
            is_recorded=False,
            read=_seconds,
            type=str,
        ),
    ] = None
    workers: Annotated[
        Count | None, Option("N", "Processes that train.  [default: one per core]")
    ] = None
    device: Annotated[
        Literal["auto", "cpu", "cuda"], Option(None, "auto takes the GPUs if there are any.")
    ] = "auto"
    runs_per_gpu: Annotated[
        _Width | None,
        Option("N", "The most runs on one GPU.  [default: a pack that fits; 1 language model]"),
    ] = None
    pack_width: Annotated[
        _Width | None, Option("N", "The most runs fused into one model.  [default: 1 on a CPU]")
    ] = None
    address: Annotated[
        str | None,
        Option(
            "HOST:PORT",
            "Join this Ray cluster; `local` starts one.  [default: this machine's, if it has one]",
            envvar="RAY_ADDRESS",
            is_recorded=False,
        ),
    ] = None
    tracking_uri: Annotated[
        str | None,
        Option(
            "URI",
            "Log to this MLflow store, not to DIR/mlflow.db.",
            envvar="MLFLOW_TRACKING_URI",
            is_recorded=False,
        ),
    ] = None

    def __post_init__(self) -> None:
        if self.epochs and self.steps:
            raise InputError("--epochs and --steps both set the horizon. Give one of them.")
        if self.workers and self.runs_per_gpu:
            raise InputError(
                "--workers and --runs-per-gpu both set the runs at once. Give one of them."
            )

    @property
    def changes(self) -> Mapping[str, Any]:
        return self.set or {}

    @property
    def horizon(self) -> "Epochs | Steps | None":
        from groksweep.sweeps.design.horizon import Epochs, Steps

        return Epochs(self.epochs) if self.epochs else Steps(self.steps) if self.steps else None
