"""`groksweep analyze`: the statistics, on a researcher's own table."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from groksweep.analysis.report.table_summary import summarize
from groksweep.analysis.summary import TableAnalysis, analyze_table
from groksweep.analysis.tables import as_label, read_table
from groksweep.sweeps.terminal.output import console, print_list, print_section


@dataclass(frozen=True)
class Findings:
    table_warnings: tuple[str, ...]
    analysis: TableAnalysis

    def as_json(self) -> dict[str, Any]:
        warnings = (*self.table_warnings, *self.analysis.warnings)
        return replace(self.analysis, warnings=warnings).as_json()


def read_and_analyze(
    *,
    table: Path | pd.DataFrame,
    time: str,
    event: str | None,
    horizon: float | str | None,
    arm: str | None,
    control: str | float | None,
    method: str | None,
    seed: str | None,
    mediator: str | None,
    landmark: float | None,
    covariates: Sequence[str],
    log10: Sequence[str],
    tau: float | None,
) -> Findings:
    """Do the work of the command and of `groksweep.analyze`."""
    read = read_table(
        table,
        time=time,
        event=event,
        horizon=horizon,
        numbers=[mediator] if mediator else [],
        labels=[column for column in (arm, method, seed) if column],
        covariates=covariates,
    )
    analysis = analyze_table(
        read.frame,
        time=time,
        event=read.event,
        arm=arm,
        control=None if control is None else as_label(control),
        method=method,
        seed=seed,
        mediator=mediator,
        landmark=landmark,
        covariates=covariates,
        log10=log10,
        tau=tau,
    )
    return Findings(read.warnings, analysis)


def show_analysis(*, as_json: bool, **options: Any) -> None:
    findings = read_and_analyze(**options)
    if as_json:
        print(json.dumps(findings.as_json(), indent=1, allow_nan=False))
    else:
        # First, since how the table was read bears on every number below.
        print_list(console(), findings.table_warnings, bullet="!", style="yellow")
        print_section(console(), summarize(findings.analysis).as_json())
