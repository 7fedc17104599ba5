"""The results folder's own `mlflow.db`: made if missing, fitted to this MLflow, and cleaned."""

import itertools
import os
import sqlite3
from collections.abc import Callable
from contextlib import closing
from functools import cache
from importlib import resources
from pathlib import Path
from urllib.parse import unquote

from filelock import FileLock

from groksweep.cluster.storage.cleaning import delete_reports
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.cluster.tracking.client import (
    ARTIFACTS,
    DATABASE,
    RUN_ID,
    client_for,
    import_mlflow,
    sqlite_uri,
)
from groksweep.trainables.credentials import hidden
from groksweep.trainables.errors import InputError

_JOURNALS = ("-journal", "-wal", "-shm")
_OURS = f"run_uuid IN (SELECT run_uuid FROM tags WHERE key = '{RUN_ID}')"
_UPDATES = (
    f"UPDATE params SET value = hidden(value, key) WHERE {_OURS}",
    f"UPDATE tags SET value = hidden(value, key) WHERE {_OURS}",
    f"UPDATE runs SET name = hidden(name, '') WHERE {_OURS}",
    "UPDATE experiment_tags SET value = hidden(value, '')",
)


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
    numbered = (f"{stem}-{number}.db" for number in itertools.count(2))
    names = itertools.chain([f"{stem}.db"], numbered)
    kept = next(path for path in map(database.with_name, names) if not path.exists())
    _copy(database, kept)
    return kept


def _copy(source: Path, target: Path) -> None:
    with (
        closing(sqlite3.connect(source, timeout=30)) as old,
        closing(sqlite3.connect(target)) as new,
    ):
        old.backup(new)


def clean_databases(folder: StudyFolder) -> None:
    """Take out credentials, by SQL, since MLflow lets no param change.

    That includes the copies that were kept when MLflow's version changed, and attached reports.
    """
    ids = {path.name for path in folder.path.glob("**/runs/*")}
    for database in folder.results.glob("mlflow*.db"):
        try:
            with closing(sqlite3.connect(database, timeout=30)) as connection:
                runs = _clean(connection)
        except sqlite3.Error as error:
            raise InputError(
                f"{database} may hold credentials, and cannot be cleaned: {error}. Try again, or "
                "delete it: it is rebuilt from the results, without your own notes."
            ) from None
        for run_id, artifacts in runs:
            if run_id in ids and artifacts.startswith("mlflow-artifacts:/"):
                delete_reports(artifacts_in(folder.results, artifacts))


def artifacts_in(results: Path, artifact_uri: str) -> Path:
    """Where `groksweep ui` serves from. MLflow's client could write there only through a server."""
    return results / ARTIFACTS / unquote(artifact_uri.removeprefix("mlflow-artifacts:/"))


def _clean(connection: sqlite3.Connection) -> list[tuple[str, str]]:
    """Return each run's id in its folder, with the URI of its artifacts."""
    connection.create_function("hidden", 2, hidden)
    with connection:
        for update in _UPDATES:
            connection.execute(update)
    connection.execute("VACUUM")  # the old values would stay in the file's free space
    connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    select = "SELECT value, artifact_uri FROM runs JOIN tags USING (run_uuid) WHERE key = ?"
    return connection.execute(select, (RUN_ID,)).fetchall()
