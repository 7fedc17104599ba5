"""Reach MLflow's tracking store: the results folder's own SQLite file, or the user's server."""

import importlib
import logging
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote, urlsplit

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


def checked_uri(uri: str | None, results: Path = Path("results")) -> str | None:
    """None stands for the database in `results`, also if the URI names that."""
    uri = _absolute(uri) if uri else None
    database = database_of(uri) if uri else None
    is_own = database and database.resolve() == (results.expanduser() / DATABASE).resolve()
    return None if is_own else uri


def _absolute(uri: str) -> str:
    """Check it, and make a database's path absolute: the working folder changes while Ray starts.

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


def database_of(uri: str) -> Path | None:
    """If the URI names a file."""
    is_file = uri.startswith("sqlite:///")
    return Path(unquote(uri.removeprefix("sqlite:///").partition("?")[0])) if is_file else None


def experiment_name(uri: str | None, study: str) -> str:
    """Databricks takes only a path in its workspace."""
    if uri is None or uri.partition(":")[0] != "databricks":
        return study
    from databricks.sdk import WorkspaceClient

    workspace = WorkspaceClient(profile=urlsplit(uri).netloc.partition(":")[0] or None)
    return f"/Users/{workspace.current_user.me().user_name}/{study}"


def import_mlflow() -> None:
    """Offline, impatient and quiet."""
    os.environ.update(MLFLOW | {"MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true"})
    for name, value in _IMPATIENT.items():  # by default, MLflow retries for minutes
        os.environ.setdefault(name, value)
    importlib.import_module("mlflow")
    for name in ("mlflow", "alembic", "urllib3", "sqlalchemy"):  # their logs quote the URI
        logging.getLogger(name).setLevel(logging.CRITICAL)


def client_for(uri: str) -> "MlflowClient":
    import_mlflow()
    from mlflow import MlflowClient

    return MlflowClient(tracking_uri=uri)
