"""Attach a study's report, with its tables and figures, to MLflow.

An experiment cannot hold files, and a run of their own would count as a run of the study. So they
go to the study's first run, and the experiment's description links to them.
"""

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from cluster.atomic import write_if_changed
from cluster.mlflow_store import ARTIFACTS, RUN_ID, client_for, local_store
from cluster.mlflow_view import page_of_report
from cluster.study_folder import StudyFolder

if TYPE_CHECKING:
    from mlflow.entities import Experiment, Run

_ATTACHED = "groksweep.report"
"""On the experiment: the run that has the report, and the report's digest."""
_DESCRIPTION = "mlflow.note.content"
_LINK = "[The report, with its tables and figures]"


def attach_report(folder: StudyFolder, uri: str | None) -> str | None:
    """Return the UI's page that shows it. None: there is no report, or no run to hold it."""
    client = client_for(uri or local_store(folder.results))
    experiment = client.get_experiment_by_name(folder.name)
    first = next((s.run for s in folder.states(folder.read()) if s.commit), None)
    if experiment is None or first is None or not (folder.path / "report.json").is_file():
        return None
    runs = client.search_runs([experiment.experiment_id], f"tags.`{RUN_ID}` = '{first.run_id}'")
    if not runs:
        return None
    run, report = runs[0], json.loads((folder.path / "report.json").read_bytes())
    tables = [file.name for file in sorted(folder.path.glob("[!.]*.csv"))]
    names = [name for name in (*report["files"], *tables) if (folder.path / name).is_file()]
    mark = f"{run.info.run_id} {report['digest']}"
    is_new = experiment.tags.get(_ATTACHED) != mark
    if uri is None:
        _copy(folder, names, _place_in(folder.results, run))
    elif is_new:
        for name in names:
            client.log_artifact(
                run.info.run_id, str(folder.path / name), name.rpartition("/")[0] or None
            )
    page = page_of_report(experiment.experiment_id, run.info.run_id)
    if is_new:
        if _has_no_description_of_the_users(experiment):
            client.set_experiment_tag(experiment.experiment_id, _DESCRIPTION, f"{_LINK}({page})")
        client.set_experiment_tag(experiment.experiment_id, _ATTACHED, mark)
    return page


def _place_in(results: Path, run: "Run") -> Path:
    """Where `groksweep ui` serves from. MLflow's client could write there only through a server."""
    return results / ARTIFACTS / unquote(run.info.artifact_uri.removeprefix("mlflow-artifacts:/"))


def _copy(folder: StudyFolder, names: list[str], place: Path) -> None:
    place.mkdir(parents=True, exist_ok=True)
    for name in names:
        write_if_changed(place / name, (folder.path / name).read_bytes())
    for file in (*place.glob("figures/*"), *place.glob("tables/*")):
        if file.relative_to(place).as_posix() not in names:
            file.unlink()


def _has_no_description_of_the_users(experiment: "Experiment") -> bool:
    description = experiment.tags.get(_DESCRIPTION, "")
    return not description or bool(re.fullmatch(rf"{re.escape(_LINK)}\(\S+\)", description))
