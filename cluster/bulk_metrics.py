"""Write histories straight into the results folder's own MLflow database.

MLflow's client takes a few thousand points a second, which a few dozen runs can outpace.
"""

import math
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

Point = tuple[str, float, int]
"""A metric's name, its value and the step."""

_COLUMNS = ("key", "value", "timestamp", "run_uuid", "step", "is_nan")


def write_all_but_latest(
    database: Path, run_id: str, start_time: int, points: Sequence[Point]
) -> Sequence[Point]:
    """Return the points that are left for the client, which keeps each metric's latest value.

    That is all of them if the table is not the one that we know. `points` are in order of step.
    """
    latest = {point[0]: point for point in points}
    rows = [
        (name, value if is_finite else 0, start_time + step, run_id, step, not is_finite)
        for name, value, step in points
        if step != latest[name][2]
        for is_finite in [math.isfinite(value)]
    ]
    if not rows:
        return points
    # With mode=rw, a database that was deleted meanwhile is not made anew without its tables.
    uri = f"{database.as_uri()}?mode=rw"
    with closing(sqlite3.connect(uri, uri=True, timeout=30)) as connection, connection:
        if {column[1] for column in connection.execute("PRAGMA table_info(metrics)")} != {
            *_COLUMNS
        }:
            return points
        insert = f"INSERT OR IGNORE INTO metrics ({', '.join(_COLUMNS)}) VALUES (?, ?, ?, ?, ?, ?)"
        connection.executemany(insert, rows)
    return list(latest.values())
