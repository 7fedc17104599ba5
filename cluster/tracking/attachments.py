"""Attach a study's report, with its tables and figures, to MLflow.

An experiment cannot hold files, and a run of their own would count as a run of the study. So they
go to the folder's first run, and the experiment's description links to them.
"""

import json
import os
from typing import TYPE_CHECKING

from groksweep.cluster.storage.atomic import write_if_changed
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.cluster.tracking.client import client_for
from groksweep.cluster.tracking.in_step import Attached
from groksweep.cluster.tracking.own_database import artifacts_in, local_store
from groksweep.cluster.tracking.view import page_of_report

if TYPE_CHECKING:
    from groksweep.cluster.tracking.mirror import Mirror

_INDEX = "report.json"
_DESCRIPTION = "mlflow.note.content"
_LINK = "[The report, with its tables and figures]"


def attach_report(folder: StudyFolder, mirror: "Mirror", uri: str | None) -> Attached | None:
    """None if there is no report, or no run to hold it."""
    first = next((s.run for s in folder.states(mirror.record) if s.commit), None)
    run = mirror.remotes.get(first.run_id) if first else None
    if run is None or not (folder.path / _INDEX).is_file():
        return None
    client = client_for(uri or local_store(folder.results))
    experiment = client.get_experiment(mirror.experiment.id)
    report, place = json.loads((folder.path / _INDEX).read_bytes()), ""
    mark = f"{run.id} {report['digest']}"
    is_new = experiment.tags.get(mirror.experiment.report_tag) != mark
    if uri is None:
        place = os.path.relpath(artifacts_in(folder.results, run.artifact_uri), folder.results)
        copy_report(folder, place)
    elif is_new:
        for name in _names(folder):
            client.log_artifact(run.id, str(folder.path / name), name.rpartition("/")[0] or None)
    page = page_of_report(experiment.experiment_id, run.id)
    if is_new:
        # The description may be a user's, or the link of another folder.
        own = (page_of_report(experiment.experiment_id, one.id) for one in mirror.remotes.values())
        if experiment.tags.get(_DESCRIPTION, "") in ("", *(f"{_LINK}({link})" for link in own)):
            client.set_experiment_tag(experiment.experiment_id, _DESCRIPTION, f"{_LINK}({page})")
        client.set_experiment_tag(experiment.experiment_id, mirror.experiment.report_tag, mark)
    return Attached(page, place)


def _names(folder: StudyFolder) -> list[str]:
    files = json.loads((folder.path / _INDEX).read_bytes())["files"]
    tables = [file.name for file in sorted(folder.path.glob("[!.]*.csv"))]
    return [name for name in (*files, *tables, _INDEX) if (folder.path / name).is_file()]


def copy_report(folder: StudyFolder, artifacts: str) -> None:
    """Of the other files there, only those of the earlier report go: the rest are a user's."""
    names, place = _names(folder), folder.results / artifacts
    place.mkdir(parents=True, exist_ok=True)
    if (place / _INDEX).is_file():
        outdated = set(json.loads((place / _INDEX).read_bytes()).get("files", ())) - set(names)
        for file in (*place.glob("figures/*"), *place.glob("tables/*")):
            if file.relative_to(place).as_posix() in outdated:
                file.unlink()
    for name in names:
        write_if_changed(place / name, (folder.path / name).read_bytes())
