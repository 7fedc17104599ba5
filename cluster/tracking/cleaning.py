"""Take credentials out of the results folder's own MLflow database, whose params cannot change."""

import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote

from groksweep.cluster.storage.cleaning import delete_reports
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.cluster.tracking.client import ARTIFACTS, RUN_ID
from groksweep.trainables.credentials import hidden
from groksweep.trainables.errors import InputError

_OURS = f"run_uuid IN (SELECT run_uuid FROM tags WHERE key = '{RUN_ID}')"
_UPDATES = (
    f"UPDATE params SET value = hidden(value, key) WHERE {_OURS}",
    f"UPDATE tags SET value = hidden(value, key) WHERE {_OURS}",
    f"UPDATE runs SET name = hidden(name, '') WHERE {_OURS}",
    "UPDATE experiment_tags SET value = hidden(value, '')",
)


def clean_databases(folder: StudyFolder) -> None:
    """Also those that were kept when MLflow's version changed, and the reports in them."""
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
