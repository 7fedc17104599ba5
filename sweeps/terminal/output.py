"""Words and tables for the terminal. Results go to stdout, and all else to stderr."""

import shlex
import sys
from collections.abc import Container, Iterable, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

_PIPED_WIDTH = 200
_GAP = 3  # between two columns


def console(*, stderr: bool = False) -> Console:
    """Names from users are printed as they are, never read as rich's markup."""
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    width = None if is_terminal else _PIPED_WIDTH
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def tell(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def table(header: Sequence[str], rows: Iterable[Sequence[object]], *, left: int = 1) -> Table:
    """The first `left` columns hold names, and the others numbers."""
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for place, title in enumerate(header):
        result.add_column(Text(title), justify="left" if place < left else "right", overflow="fold")
    for row in rows:
        result.add_row(*(Text(str(cell)) for cell in row))
    return result


def print_table(
    out: Console,
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    references: Container[int] = (),
) -> None:
    """A table too wide for the terminal goes on below, with its first column repeated.

    The columns at the places `references` stay beside their left neighbours.
    """
    widths = [max(map(cell_len, column)) + _GAP for column in zip(header, *rows, strict=True)]
    parts = [[0]]
    for column in range(1, len(header)):
        if sum(widths[c] for c in (*parts[-1], column)) - _GAP > out.width and len(parts[-1]) > 1:
            moved = [parts[-1].pop()] if column in references and len(parts[-1]) > 2 else []
            parts.append([0, *moved])
        parts[-1].append(column)
    for part in parts:
        if part is not parts[0]:
            out.print()
        out.print(table([header[c] for c in part], ([row[c] for c in part] for row in rows)))


def print_list(out: Console, items: Iterable[object], bullet: str = "•", style: str = "") -> None:
    for item in items:
        if out.is_terminal:
            hanging = Table.grid(padding=(0, 1))
            hanging.add_row(bullet, Text(str(item)), style=style)
            out.print(hanging)
        else:
            out.print(f"{bullet} {item}", soft_wrap=True)


def print_section(out: Console, section: dict[str, Any]) -> None:
    """Print a section of a report, as it stands in `report.json`, without its figures."""
    blocks = [block for block in section["blocks"] if block["kind"] != "picture"]
    if blocks:
        out.print(f"\n{section['title']}", style="bold underline")
    for block in blocks:
        if block["kind"] == "table":
            out.print(f"\n{block['title']}", style="bold")
            print_table(out, block["header"], block["rows"], block["references"])
            if block["caption"]:
                out.print(block["caption"], style="dim", soft_wrap=not out.is_terminal)
        elif block["kind"] == "notes":
            print_list(out, block["notes"], style="dim")
        else:
            out.print(f"\n{block['text']}", soft_wrap=not out.is_terminal)


def duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("h", 3_600)):
        if seconds >= 1.5 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds / 60:.0f} min" if seconds >= 90 else f"{seconds:.0f} s"


def dir_option(results: Path) -> str:
    """What a suggested command needs in order to find `results`."""
    return "" if results == Path("results").absolute() else f" --dir {shlex.quote(str(results))}"
