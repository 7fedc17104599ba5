"""Mirror a folder to MLflow in this process, and read back what it shows."""

from groksweep.cluster.tracking.client import DATABASE, sqlite_uri
from groksweep.cluster.tracking.tracker import Tracker
from tests.tiny import mlflow_contents


def catch_up(folder, uri=None):
    warnings = []
    Tracker(folder, folder.read(), uri, warnings.append).close(in_a_hurry=False)
    return warnings


def synced(folder, uri=None):
    assert catch_up(folder, uri) == []
    runs = mlflow_contents(uri or sqlite_uri(folder.results / DATABASE), folder.name)
    for run in runs.values():
        for of_servers in ("groksweep.folder", "mlflow.runColor"):
            run["tags"].pop(of_servers, None)
    return runs
