"""The options of `analyze`, which are also the keywords of `groksweep.analyze`."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import click

from groksweep.sweeps.design.declared_options import Option, as_names


class _Unnamed(str):
    """A column's default name, which can be told from the same name given by the caller."""


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    time: Annotated[str, Option("COL", "Time to the event, or to censoring.", required=True)] = (
        "time"
    )
    event: Annotated[
        str | None,
        Option("COL", "1/0, true/false or yes/no. Optional with --horizon.", default=None),
    ] = _Unnamed("event")
    horizon: Annotated[
        str | float | None,
        Option(
            "T|COL",
            "How long runs were trained. An empty or infinite time then means: not by the horizon.",
        ),
    ] = None
    arm: Annotated[str | None, Option("COL", "The groups to compare.")] = None
    control: Annotated[
        str | float | None, Option("VALUE", "The arm that the others are compared with.")
    ] = None
    method: Annotated[
        str | None, Option("COL", "Groups of arms, to summarize the mediation by.")
    ] = None
    seed: Annotated[str | None, Option("COL", "Pairs runs across arms.")] = None
    mediator: Annotated[
        str | None, Option("COL", "What may carry the arms' effect, such as κ.")
    ] = None
    landmark: Annotated[float | None, Option("T", "When the mediator was measured.")] = None
    covariates: Annotated[
        Sequence[str], Option("A,B", "The Cox model's columns.", read=as_names, default="")
    ] = ()
    log10: Annotated[
        Sequence[str],
        Option("COL", "Take log₁₀ of it first. Repeatable.", parse=",".join, read=as_names),
    ] = ()
    tau: Annotated[float | None, Option("T", "The time that mean times are restricted to.")] = None
    report: Annotated[
        str | os.PathLike[str] | None,
        Option("DIR", "Also write a report with figures there.", read=os.fspath, type=click.Path()),
    ] = None

    @property
    def event_column(self) -> str | None:
        """With a horizon, a caller who leaves `event` out is like a command without `--event`."""
        is_left_out = isinstance(self.event, _Unnamed) and self.horizon is not None
        return None if is_left_out else self.event
