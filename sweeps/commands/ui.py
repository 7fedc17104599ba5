"""`groksweep ui`: bring the folder's MLflow database up to date, and serve it."""

import secrets
import socket
import time
from contextlib import suppress
from pathlib import Path

from groksweep.cluster.errors import SweepError
from groksweep.cluster.storage.lock import holder
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.cluster.tracking.client import ARTIFACTS, DATABASE, client_for
from groksweep.cluster.tracking.own_database import local_store
from groksweep.cluster.tracking.tracker import Tracker
from groksweep.cluster.tracking.ui.server import HOST, listen_on, mlflow_server
from groksweep.cluster.tracking.view import MOST_RUNS, page_by_arm
from groksweep.cluster.views.deciding import counted
from groksweep.sweeps.terminal.output import tell
from groksweep.trainables.errors import InputError


def serve_ui(results: Path, port: int | None) -> None:
    folders = StudyFolder.all_in(results)
    if not folders:
        raise InputError(
            f"{results} holds no results. Name the right folder with --dir, or start with "
            "`groksweep run demo`."
        )
    with listen_on(port) as listener:
        _serve(folders, listener)


def _serve(folders: list[StudyFolder], listener: socket.socket) -> None:
    results = folders[0].results
    token = secrets.token_hex(24)
    site = f"http://{HOST}:{listener.getsockname()[1]}/?token={token}"
    tell("Starting MLflow...")
    try:
        uri = local_store(results, tell)
    except Exception as error:
        raise SweepError(
            f"Cannot open {results / DATABASE}: {error}. "
            "If it is damaged, move it away: it is rebuilt."
        ) from None

    with mlflow_server(uri, results / ARTIFACTS, listener, token) as wait:
        notes = {folder.name: _catch_up(folder, site) for folder in folders}
        client = client_for(uri)
        experiments = {name: client.get_experiment_by_name(name) for name in notes}
        wait()
        for name, experiment in experiments.items():
            if experiment is not None:
                print(f"{name}: {site}{page_by_arm(experiment.experiment_id)}", flush=True)
                for note in notes[name]:
                    tell(f"  {note}")
        tell("Whoever has a link can read and change these runs. Ctrl-C stops it.")
        with suppress(KeyboardInterrupt):
            while True:
                time.sleep(5)
                wait()


def _catch_up(folder: StudyFolder, site: str) -> list[str]:
    """Return what to say beneath the study's link."""
    try:
        record = counted(folder)
    except InputError as error:
        tell(f"Warning: {error}")
        return []
    notes = []
    if holder(folder.path) is None:  # a running study's driver does it
        tracker = Tracker(folder, record, None, tell)
        tracker.close(in_a_hurry=False)
        if tracker.report_page:
            notes.append(f"Its report: {site}{tracker.report_page}")
    if len(record.runs) > MOST_RUNS:
        notes.append(
            f'The charts hold {MOST_RUNS:,} of its {len(record.runs):,} runs. "Load more", below '
            "the list of arms, adds the others."
        )
    return notes
