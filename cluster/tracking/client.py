"""Reach MLflow's tracking store: the results folder's own SQLite file, or the user's server."""

import logging
import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, urlsplit

from filelock import FileLock

from groksweep.cluster.machines.offline import MLFLOW
from groksweep.cluster.tracking.uri_secrets import escaped
from groksweep.trainables.errors import InputError

if TYPE_CHECKING:
    from mlflow import MlflowClient

DATABASE = "mlflow.db"
ARTIFACTS = ".mlflow-artifacts"
RUN_ID = "groksweep.run_id"
"""The tag by which a run's folder and its MLflow run find each other."""

_IMPATIENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "15"}


def checked_uri(uri: str) -> str:
    """Also make a database's path absolute: the working folder changes while Ray starts.

    A refusal does not quote the URI: where it cannot be read, its secrets cannot be told apart.
    """
    uri = escaped(uri.strip())
    way_out = "Give --tracking-uri or MLFLOW_TRACKING_URI as http://HOST:PORT or sqlite:///FILE."
    try:
        scheme = urlsplit(uri).scheme
    except ValueError:
        raise InputError(f"The tracking URI has a host that cannot be read. {way_out}") from None
    if not uri.lower().startswith(f"{scheme}://") and re.search("[@?=]", uri):
        raise InputError(f"The tracking URI does not begin with a scheme and ://. {way_out}")
    if scheme in ("", "file") and uri != "databricks":
        raise InputError(
            f"The tracking URI names a folder, which MLflow no longer writes to. {way_out}"
        )
    is_relative = uri.startswith("sqlite:///") and not uri.startswith("sqlite:////")
    return f"{sqlite_uri(Path.cwd())}/{uri.removeprefix('sqlite:///')}" if is_relative else uri


def sqlite_uri(database: Path) -> str:
    # SQLAlchemy ends the path at "?" and decodes "%".
    return "sqlite:///" + re.sub(r"[?%]", lambda match: quote(match[0]), str(database))


def client_for(uri: str) -> "MlflowClient":
    os.environ.update(MLFLOW | {"MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true"})
    for name, value in _IMPATIENT.items():  # by default, MLflow retries for minutes
        os.environ.setdefault(name, value)
    from mlflow import MlflowClient

    for name in ("mlflow", "alembic", "urllib3", "sqlalchemy"):  # their logs quote the URI
        logging.getLogger(name).setLevel(logging.CRITICAL)
    return MlflowClient(tracking_uri=uri)


def local_store(results: Path) -> str:
    """Return the URI of the folder's own database, after creating it if there is none."""
    database = results / DATABASE
    with FileLock(results / f".{DATABASE}.lock"):
        if not database.exists():
            _create(database)
    # MLflow would retry an unreadable file for minutes.
    with closing(sqlite3.connect(database, timeout=30)) as connection:
        connection.execute("SELECT version_num FROM alembic_version")
    return sqlite_uri(database)


def _create(database: Path) -> None:
    """Build it under another name: MLflow cannot open a database whose creation was cut short."""
    journals = [database.with_name(f"{DATABASE}-{kind}") for kind in ("journal", "wal", "shm")]
    for leftover in [*journals, *database.parent.glob(f".{DATABASE}.*.partial*")]:
        leftover.unlink(missing_ok=True)
    partial = database.with_name(f".{DATABASE}.{os.urandom(4).hex()}.partial")
    client_for(sqlite_uri(partial)).search_experiments()
    partial.replace(database)
