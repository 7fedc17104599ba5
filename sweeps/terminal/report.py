"""A report in the terminal: one screen, or all of it."""

from pathlib import Path
from typing import Any

from groksweep.sweeps.terminal.output import console, print_list, print_section, print_table

_ROWS = 12


def print_report(document: dict[str, Any], path: Path | None, *, full: bool = False) -> None:
    """The findings come last, since in a terminal that is read first."""
    out = console()
    out.print(": ".join(filter(None, (document["name"], document["description"]))), style="bold")
    out.print(document["design"], soft_wrap=not out.is_terminal)
    if full:
        for section in document["sections"]:
            if section["title"] not in ("Settings", "Methods", "Provenance"):
                print_section(out, section)
    elif summary := document["summary"]:
        out.print(f"\n{summary['title']}", style="bold")
        print_table(out, summary["header"], _most_telling(summary), summary["references"])
        if more := len(summary["rows"][_ROWS:]):
            out.print(f"and {more:,} more", style="dim")
    out.print("\nFindings", style="bold underline")
    print_list(out, document["findings"])
    print_list(out, document["cautions"], bullet="!", style="yellow")
    if path is not None:
        print(f"\nReport:  {path / 'report.html'}\nRuns:    {path / 'runs.csv'}")


def _most_telling(summary: dict[str, Any]) -> list[list[str]]:
    """Keep the control and the arms with a verdict first, and leave the rows in their order."""
    rows, header = summary["rows"], summary["header"]
    verdicts = [row[header.index("verdict")] if "verdict" in header else "" for row in rows]
    ranks = [0 if one == "control" else 2 if "not enough" in one else 1 for one in verdicts]
    kept = sorted(range(len(rows)), key=ranks.__getitem__)[:_ROWS]
    return [rows[place] for place in sorted(kept)]
