"""Write and delete points straight in the results folder's own MLflow database.

MLflow's client takes a few thousand points a second, which a few dozen runs can outpace, and
it deletes none.
"""

import math
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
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
    rows = [_row(run_id, start_time, point) for point in points if point is not latest[point[0]]]
    if not rows:
        return points
    with _opened(database) as connection:
        if connection is None:
            return points
        insert = f"INSERT OR IGNORE INTO metrics ({', '.join(_COLUMNS)}) VALUES (?, ?, ?, ?, ?, ?)"
        connection.executemany(insert, rows)
    return list(latest.values())


def delete_all_but(
    database: Path, run_id: str, start_time: int, corrections: int, points: Sequence[Point]
) -> bool:
    """Delete our other points of the run. False if the table is not the one that we know.

    Ours are those that `Remote.wrote`. `points` have to be written next.
    """
    # Each metric's last point goes too: the client sets the latest value only from a new point.
    latest = {point[0]: point for point in points}
    start = start_time + corrections
    wanted = {_row(run_id, start, point) for point in points if point is not latest[point[0]]}
    with _opened(database) as connection:
        if connection is None:
            return False
        select = f"SELECT {', '.join(_COLUMNS)} FROM metrics WHERE run_uuid = ?"
        rows = set(connection.execute(select, (run_id,)))
        ours = {row for row in rows if 0 <= row[2] - start_time - row[4] <= corrections}
        # One of a user's many points may have such a timestamp by chance.
        users = {row[0] for row in rows - ours} - latest.keys()
        stale = [row for row in ours - wanted if row[0] not in users]
        is_row = " AND ".join(f"{column} = ?" for column in _COLUMNS)
        for table in ("metrics", "latest_metrics"):
            connection.executemany(f"DELETE FROM {table} WHERE {is_row}", stale)
    return True


def _row(run_id: str, start_time: int, point: Point) -> tuple[str, float, int, str, int, bool]:
    name, value, step = point
    is_finite = math.isfinite(value)
    return name, value if is_finite else 0, start_time + step, run_id, step, not is_finite


@contextmanager
def _opened(database: Path) -> Iterator[sqlite3.Connection | None]:
    """Yield a transaction, or None if the tables are not those that we know."""
    # With mode=rw, a database that was deleted meanwhile is not made anew without its tables.
    uri = f"{database.as_uri()}?mode=rw"
    with closing(sqlite3.connect(uri, uri=True, timeout=30)) as connection, connection:
        is_known = all(
            {column[1] for column in connection.execute(f"PRAGMA table_info({table})")}
            == {*_COLUMNS}
            for table in ("metrics", "latest_metrics")
        )
        yield connection if is_known else None
