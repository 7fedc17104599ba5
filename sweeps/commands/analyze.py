"""`groksweep analyze`: the statistics, on a researcher's own table."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from groksweep.analysis.errors import Caveat
from groksweep.analysis.report.estimate_tables import summarize
from groksweep.analysis.summary import TableAnalysis, analyze_table
from groksweep.analysis.tables import as_label, read_table
from groksweep.sweeps.commands.table_options import TableOptions
from groksweep.sweeps.terminal.output import console, print_list, print_section, tell
from groksweep.trainables.errors import InputError


@dataclass(frozen=True)
class Findings:
    table_warnings: tuple[Caveat, ...]
    analysis: TableAnalysis

    def as_json(self) -> dict[str, Any]:
        warnings = (*self.table_warnings, *self.analysis.warnings)
        return replace(self.analysis, warnings=warnings).as_json()


def read_and_analyze(table: Path | pd.DataFrame, options: TableOptions) -> Findings:
    """Do the work of the command and of `groksweep.analyze`."""
    read = read_table(
        table,
        time=options.time,
        event=options.event_column,
        horizon=options.horizon,
        numbers=[options.mediator] if options.mediator else [],
        labels=[column for column in (options.arm, options.method, options.seed) if column],
        covariates=options.covariates,
        seed=options.seed,
    )
    analysis = analyze_table(
        read.frame,
        time=options.time,
        event=read.event,
        arm=options.arm,
        control=None if options.control is None else as_label(options.control),
        method=options.method,
        seed=options.seed,
        mediator=options.mediator,
        landmark=options.landmark,
        covariates=options.covariates,
        log10=options.log10,
        tau=options.tau,
        of_study=read.of_study,
    )
    findings = Findings(read.warnings, analysis)
    if options.report is not None:
        name = table.name if isinstance(table, Path) else "A table of runs"
        _write_report(Path(options.report).expanduser(), name, findings, options.time)
    return findings


def _write_report(folder: Path, name: str, findings: Findings, time: str) -> None:
    from groksweep.analysis.report.table_report import table_report
    from groksweep.sweeps.reporting.writing import write_report

    if (folder / "study.json").exists():
        raise InputError(f"{folder} holds a study, which has a report of its own. Choose another.")
    cautions = list(map(str, findings.table_warnings))
    write_report(folder, table_report(name, time, findings.analysis, cautions).files())


def show_analysis(table: Path, options: TableOptions, *, as_json: bool) -> None:
    findings = read_and_analyze(table, options)
    if as_json:
        print(json.dumps(findings.as_json(), indent=1, allow_nan=False))
    else:
        # First, since how the table was read bears on every number below.
        print_list(console(), list(map(str, findings.table_warnings)), bullet="!", style="yellow")
        print_section(console(), summarize(findings.analysis).as_json())
    if options.report is not None:
        tell(f"Report:  {Path(options.report) / 'report.html'}")
