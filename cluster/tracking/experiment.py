"""Find a study's experiment in MLflow, and the runs in it that are this folder's.

In the folder's own database, an experiment belongs to one folder. On a server, folders of one name
share an experiment, and each run names its folder.
"""

import re

from mlflow import MlflowClient
from mlflow.entities import Experiment, ViewType

from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.cluster.tracking.client import ARTIFACTS, RUN_ID, database_of, experiment_name
from groksweep.cluster.tracking.owner import ids_in_use, owner_of
from groksweep.cluster.tracking.remote_run import OWNER, Remote, runs_in
from groksweep.cluster.tracking.view import experiment_tags
from groksweep.trainables.record.study import StudyRecord


class StudyExperiment:
    """Opening it creates, restores or renames the experiment, as needed."""

    def __init__(
        self, client: MlflowClient, folder: StudyFolder, record: StudyRecord, *, owns_store: bool
    ) -> None:
        self._client, self._folder, self._record = client, folder, record
        self._runs = {run.run_id: run for run in record.runs}
        self._owner, self._owns_store = owner_of(folder), owns_store
        self._mark = f"{OWNER}.{self._owner.id}"
        self.run_tags = {} if owns_store else {OWNER: self._owner.id}
        self.report_tag = f"groksweep.report.{self._owner.id}"
        self.id = self._open()

    def own_runs(self) -> list[Remote]:
        return [remote for remote in runs_in(self._client, self.id) if self._is_own(remote)]

    def _open(self) -> str:
        client, name = self._client, experiment_name(self._client.tracking_uri, self._folder.name)
        named = client.get_experiment_by_name(name)
        experiment = self._find(named)
        is_another = named and (not experiment or named.experiment_id != experiment.experiment_id)
        if named and is_another and self._owns_store:
            # Its folder is gone, or has another name now, which it will take to the experiment.
            self._rename(named, f"{name} (earlier, {named.experiment_id})")
            named = None
        tags = experiment_tags(self._record) | {self._mark: "true"}
        if experiment is None:
            # No path of this machine, so the folder can be moved; no sign that a URL would read.
            plain = re.sub(r"[^A-Za-z0-9-]", "_", name)
            location = f"mlflow-artifacts:/{plain}" if self._owns_store else None
            if not self._owns_store and (database := database_of(client.tracking_uri)):
                location = (database.parent / ARTIFACTS / plain).as_uri()  # or else ./mlruns
            return str(client.create_experiment(name, location, tags))
        if named is None and (self._owns_store or self._is_alone_in(experiment)):
            self._rename(experiment, name)
        elif experiment.lifecycle_stage == "deleted":
            client.restore_experiment(experiment.experiment_id)
        for key, value in tags.items():
            if experiment.tags.get(key) != value:
                client.set_experiment_tag(experiment.experiment_id, key, value)
        if self._owns_store:
            for other in _owners(experiment).intersection(self._owner.copied_from):
                client.delete_experiment_tag(experiment.experiment_id, f"{OWNER}.{other}")
        return str(experiment.experiment_id)

    def _find(self, named: Experiment | None) -> Experiment | None:
        if named and self._mark in named.tags:
            return named
        query = f"tags.`{self._mark}` = 'true'"
        if marked := self._client.search_experiments(ViewType.ALL, filter_string=query):
            return marked[0]
        if not self._owns_store:
            return named
        # The database may have been copied along with the folder, or name no folders at all.
        folders = StudyFolder.all_in(self._folder.results)
        originals = set(self._owner.copied_from) - ids_in_use(folders)
        if named and not _owners(named) and self._may_be_own(named):
            return named
        for experiment in self._client.search_experiments(ViewType.ALL):
            if owners := _owners(experiment):
                if owners & originals:
                    return experiment
            elif all(folder.name != experiment.name for folder in folders):
                remotes = runs_in(self._client, experiment.experiment_id)
                if any(map(self._could_have_written, remotes)):
                    return experiment
        return None

    def _may_be_own(self, experiment: Experiment) -> bool:
        """A folder that has trained none of its runs is a new one of the same name."""
        held = {remote.tags[RUN_ID] for remote in runs_in(self._client, experiment.experiment_id)}
        runs = (self._runs[run_id] for run_id in held & self._runs.keys())
        return not held or any(self._folder.run_folder(run).latest_commit() for run in runs)

    def _is_own(self, remote: Remote) -> bool:
        if (owner := remote.tags.get(OWNER)) is not None:
            return owner == self._owner.id
        return self._owns_store or self._could_have_written(remote)

    def _could_have_written(self, remote: Remote) -> bool:
        """For a run that names no folder: this one has its history, and was there before it."""
        if (run := self._runs.get(remote.tags[RUN_ID])) is None:
            return False
        folder = self._folder.run_folder(run)
        if (commit := folder.latest_commit()) is None:
            return False
        # The lock dates from the folder's first run, and is never written to.
        files = (*self._folder.path.glob(".locks/driver.lock"), *folder.path.glob("[!.]*"))
        is_older = min(file.stat().st_mtime for file in files) * 1000 <= remote.start_time
        return is_older and folder.history(commit).begins_with(remote.sending.history)

    def _is_alone_in(self, experiment: Experiment) -> bool:
        remotes = runs_in(self._client, experiment.experiment_id)
        return _owners(experiment) == {self._owner.id} and all(map(self._is_own, remotes))

    def _rename(self, experiment: Experiment, name: str) -> None:
        if experiment.lifecycle_stage == "deleted":  # MLflow renames no other
            self._client.restore_experiment(experiment.experiment_id)
        self._client.rename_experiment(experiment.experiment_id, name)


def _owners(experiment: Experiment) -> set[str]:
    return {key.rpartition(".")[2] for key in experiment.tags if key.startswith(f"{OWNER}.")}
