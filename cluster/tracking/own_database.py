"""The results folder's own `mlflow.db`: made if it is missing, and fitted to this MLflow."""

import itertools
import os
import sqlite3
from collections.abc import Callable
from contextlib import closing
from functools import cache
from importlib import resources
from pathlib import Path

from filelock import FileLock

from groksweep.cluster.tracking.client import DATABASE, client_for, import_mlflow, sqlite_uri

_JOURNALS = ("-journal", "-wal", "-shm")


def local_store(results: Path, tell: Callable[[str], None] = lambda text: None) -> str:
    """Return its URI. MLflow opens only its own schema, and results travel between machines."""
    database = results / DATABASE
    with FileLock(results / f".{DATABASE}.lock"):
        if not database.exists():
            _build(database).replace(database)
        elif (revision := revision_of(database)) != (ours := known_revisions())[0]:
            is_older = revision in ours
            fitted, kept = _build(database, from_it=is_older), _keep(database, revision)
            fitted.replace(database)
            tell(
                f"{database} was an older MLflow's, and is upgraded. The original is {kept.name}."
                if is_older
                else f"{database} was a newer MLflow's, and is rebuilt from the results. Your own "
                f"notes and tags stay in {kept.name}: upgrade MLflow, and rename it back."
            )
    return sqlite_uri(database)


def revision_of(database: Path) -> str:
    """This also finds an unreadable file, which MLflow would retry for minutes."""
    with closing(sqlite3.connect(database, timeout=30)) as connection:
        return str(connection.execute("SELECT version_num FROM alembic_version").fetchone()[0])


@cache
def known_revisions() -> list[str]:
    """Newest first."""
    import_mlflow()
    from alembic.script import ScriptDirectory

    migrations = resources.files("mlflow.store").joinpath("db_migrations")
    return [script.revision for script in ScriptDirectory(str(migrations)).walk_revisions()]


def _build(database: Path, *, from_it: bool = False) -> Path:
    """Under another name: MLflow cannot open a database whose making was cut short."""
    leftovers = list(database.parent.glob(f".{DATABASE}.*.partial*"))
    if not database.exists():
        leftovers += [database.with_name(DATABASE + kind) for kind in _JOURNALS]
    for leftover in leftovers:
        leftover.unlink(missing_ok=True)
    partial = database.with_name(f".{DATABASE}.{os.urandom(4).hex()}.partial")
    if from_it:
        from mlflow.db import upgrade

        _copy(database, partial)
        upgrade.main([sqlite_uri(partial)], standalone_mode=False)
    client_for(sqlite_uri(partial)).search_experiments()
    return partial


def _keep(database: Path, revision: str) -> Path:
    stem = "mlflow-" + "".join(filter(str.isalnum, revision))
    names = (f"{stem}{f'-{n}' * (n > 1)}.db" for n in itertools.count(1))
    kept = next(path for path in map(database.with_name, names) if not path.exists())
    _copy(database, kept)
    return kept


def _copy(source: Path, target: Path) -> None:
    with (
        closing(sqlite3.connect(source, timeout=30)) as old,
        closing(sqlite3.connect(target)) as new,
    ):
        old.backup(new)
