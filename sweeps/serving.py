"""`groksweep ui`: bring the folder's MLflow database up to date, and serve it."""

import time
from contextlib import suppress
from pathlib import Path

from cluster.errors import SweepError
from cluster.lock import holder
from cluster.mlflow_store import ARTIFACTS, DATABASE, client_for, local_store
from cluster.mlflow_view import page_by_arm
from cluster.study_folder import StudyFolder
from cluster.tracker import Tracker
from cluster.ui_server import HOST, choose_port, mlflow_server
from sweeps.terminal import tell
from trainables.errors import InputError


def serve_ui(results: Path, port: int | None) -> None:
    folders = StudyFolder.all_in(results)
    if not folders:
        raise InputError(
            f"{results} holds no results. Name the right folder with --dir, or start with "
            "`groksweep run comparison --quick`."
        )
    port, results = choose_port(port), folders[0].results
    tell("Starting MLflow...")
    try:
        uri = local_store(results)
    except Exception as error:
        raise SweepError(
            f"Cannot open {results / DATABASE}: {error}. "
            "If it is damaged, delete it: it is rebuilt."
        ) from None

    with mlflow_server(uri, results / ARTIFACTS, port) as wait:
        reports = {folder.name: _catch_up(folder) for folder in folders}
        client = client_for(uri)
        experiments = {
            folder.name: client.get_experiment_by_name(folder.name) for folder in folders
        }
        wait()
        for name, experiment in experiments.items():
            if experiment is not None:
                page = page_by_arm(experiment.experiment_id)
                print(f"{name}: http://{HOST}:{port}/{page}", flush=True)
                if reports[name]:
                    tell(f"  its report: http://{HOST}:{port}/{reports[name]}")
        tell("Ctrl-C stops it.")
        with suppress(KeyboardInterrupt):
            while True:
                time.sleep(5)
                wait()


def _catch_up(folder: StudyFolder) -> str | None:
    """Return the page of the study's report, if it has one."""
    if holder(folder.path) is not None:
        return None  # a running study's driver does it
    try:
        tracker = Tracker(folder, folder.read(), None, tell)
    except InputError as error:
        tell(f"Warning: {error}")
        return None
    tracker.close(in_a_hurry=False)
    return tracker.report_page
