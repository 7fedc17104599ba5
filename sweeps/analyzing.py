"""`groksweep analyze`: the statistics, on a researcher's own table."""

import json
from dataclasses import replace
from pathlib import Path

from analysis.report.table_summary import summarize
from analysis.summary import analyze_table
from analysis.tables import as_label, read_table
from analysis.words import names_in
from sweeps.terminal import console, print_list, print_section


def show_analysis(
    *,
    table: Path,
    time: str,
    event: str,
    arm: str | None,
    control: str | None,
    method: str | None,
    seed: str | None,
    mediator: str | None,
    landmark: float | None,
    covariates: list[str],
    log10: tuple[str, ...],
    tau: float | None,
    as_json: bool,
) -> None:
    read = read_table(
        table,
        time=time,
        event=event,
        numbers=[mediator] if mediator else [],
        labels=[column for column in (arm, method, seed) if column],
        covariates=covariates,
    )
    analysis = analyze_table(
        read.frame,
        time=time,
        event=event,
        arm=arm,
        control=None if control is None else as_label(control),
        method=method,
        seed=seed,
        mediator=mediator,
        landmark=landmark,
        covariates=covariates,
        log10=[column for option in log10 for column in names_in(option)],
        tau=tau,
    )
    if as_json:
        whole = replace(analysis, warnings=(*read.warnings, *analysis.warnings))
        print(json.dumps(whole.as_json(), indent=1, allow_nan=False))
    else:
        # First, since a doubt about the table is a doubt about every number below.
        print_list(console(), read.warnings, bullet="!", style="yellow")
        print_section(console(), summarize(analysis).as_json())
