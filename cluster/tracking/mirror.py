"""Make a study's runs in MLflow equal to its run folders, and keep what users added to them."""

from collections.abc import Callable, Sequence

from mlflow import MlflowClient
from mlflow.entities import Param, RunTag

from groksweep.cluster.storage.history_file import Prefix
from groksweep.cluster.storage.study_folder import RunState, StudyFolder
from groksweep.cluster.storage.trash import entries
from groksweep.cluster.tracking.bulk_metrics import Point, delete_all_but, write_all_but_latest
from groksweep.cluster.tracking.client import DATABASE, RUN_ID
from groksweep.cluster.tracking.colours import colour_of
from groksweep.cluster.tracking.corrections import Curves, corrections
from groksweep.cluster.tracking.experiment import StudyExperiment
from groksweep.cluster.tracking.points import RunPoints
from groksweep.cluster.tracking.remote_run import CORRECTIONS, SENDING, SENT, Extent, Remote
from groksweep.trainables.record.progress import Outcome
from groksweep.trainables.record.redaction import without_home
from groksweep.trainables.record.search import Candidate
from groksweep.trainables.record.study import Invocation, StudyRecord

_LIMITS = ("horizon", "min_epochs", "epochs_after_grok")
_STATUS = {Outcome.CRASHED: "FAILED", Outcome.PENDING: "KILLED", Outcome.PRUNED: "KILLED"}
_COLOUR = "mlflow.runColor"
_LONGEST_TAG = 5_000
_NOTHING = str(Extent(Prefix(), ""))


class Mirror:
    """Writes only to the runs that are the folder's own.

    Attributes:
        remotes: those runs, by the id of their run folder.
        on_progress: is called whenever a server has given back one of a run's dozens of curves.
    """

    def __init__(
        self, client: MlflowClient, folder: StudyFolder, record: StudyRecord, *, owns_store: bool
    ) -> None:
        """Runs that the folder no longer holds go to MLflow's trash until it does.

        On a server, only those that were taken out on purpose do.
        """
        self._client = client
        self._folder = folder
        self.record = record
        self.on_progress: Callable[[], object] = lambda: None
        self._database = folder.results / DATABASE if owns_store else None
        self.experiment = StudyExperiment(client, folder, record, owns_store=owns_store)
        self.remotes: dict[str, Remote] = {}
        known, own = {run.run_id for run in record.runs}, self.experiment.own_runs()
        removed = {run.run_id for entry in entries(folder).values() for run in entry.runs}
        # Of two copies of a run, the original is kept. Of those in the trash, the latest.
        own.sort(key=lambda one: (one.is_deleted, -one.start_time if one.is_deleted else 0))
        for remote in own:
            is_double = self.remotes.setdefault(remote.tags[RUN_ID], remote) is not remote
            is_gone = remote.tags[RUN_ID] not in known and (
                owns_store or remote.tags[RUN_ID] in removed
            )
            if (is_double or is_gone) and not remote.is_deleted:
                self._remove(remote)
            elif not remote.is_deleted:
                self._set_tags(remote, self.experiment.run_tags)

    def sync(self, state: RunState, *, is_running: bool) -> None:
        """Bring one run up to date. It may be cut short anywhere, and done again."""
        remote = self.remotes.get(state.run.run_id)
        is_shown = remote is not None and not remote.is_deleted
        if not is_shown and state.commit is None and state.outcome is Outcome.PENDING:
            return
        remote = remote or self._create(state)
        if remote.is_deleted:
            self._client.restore_run(remote.id)
            remote.is_deleted = False
            self._set_tags(remote, self.experiment.run_tags)
        if SENT not in remote.tags:
            self._client.log_batch(remote.id, params=self._params(state), synchronous=True)

        points = RunPoints(self._folder, self.record, state)
        extent = str(Extent(points.history.prefix, points.conclusions))
        tags = _tags(state, self.record.candidate(state.run))
        if state.run.invocation is not None:
            tags |= _source_tags(self.record.invocations[state.run.invocation])
        if self._database is None and _COLOUR not in remote.tags:  # there, every run is drawn
            tags[_COLOUR] = colour_of(self.record, state.run.arm)
        if not remote.tags.get(SENDING) == remote.tags.get(SENT) == extent:
            tags |= self._send(remote, points, extent)
        self._set_tags(remote, tags)

        status = "RUNNING" if is_running else _STATUS.get(state.outcome, "FINISHED")
        # MLflow shows the end less the start as the duration, so that is made the training time.
        seconds = state.commit.seconds if state.commit and not is_running else 0
        end = remote.start_time + round(1000 * seconds) if seconds else None
        if remote.status != status or end not in (None, remote.end_time):
            if is_running:
                self._client.update_run(remote.id, status=status)
            else:
                self._client.set_terminated(remote.id, status, end)
            remote.status, remote.end_time = status, end

    def _create(self, state: RunState) -> Remote:
        run = state.run
        tags = {RUN_ID: run.run_id, SENDING: _NOTHING, **self.experiment.run_tags}
        created = self._client.create_run(self.experiment.id, tags=tags, run_name=run.name)
        self.remotes[run.run_id] = Remote.of(created)
        return self.remotes[run.run_id]

    def _send(self, remote: Remote, points: RunPoints, extent: str) -> dict[str, str]:
        """Return the tags that say what the run holds now."""
        held = remote.sending
        is_same_history = points.history.begins_with(held.history)
        is_whole = remote.tags.get(SENDING) == remote.tags.get(SENT, _NOTHING)
        if is_whole and is_same_history and held.conclusions == "":
            self._set_tags(remote, {SENDING: extent})
            self._write(remote, points.after(held.history.size))
            return {SENT: extent}

        self._set_tags(remote, {SENT: ""})
        wanted = points.after(0)
        if self._database is not None and delete_all_but(
            self._database, remote.id, remote.start_time, remote.corrections, wanted
        ):
            self._write(remote, wanted)
            return {SENDING: extent, SENT: extent}
        curves = self._held(remote, {name for name, _, _ in wanted})
        found = corrections(curves, wanted, points, is_same_history=is_same_history)
        if found.overrules:
            self._set_tags(remote, {CORRECTIONS: str(remote.corrections + 1)})
        self._write(remote, found.points)
        return {} if found.is_ahead else {SENDING: extent, SENT: extent}

    def _held(self, remote: Remote, names: set[str]) -> Curves:
        """Read back the points of ours that count. `names` are known to be ours."""
        held: Curves = {}
        for name in self._client.get_run(remote.id).data.metrics:
            metrics = self._client.get_metric_history(remote.id, name)
            ours = sorted(filter(remote.wrote, metrics), key=lambda metric: metric.timestamp)
            # One of a user's many points may have a timestamp like ours by chance.
            if name in names or len(ours) == len(metrics):
                held[name] = {metric.step: metric.value for metric in ours}
            self.on_progress()
        return held

    def _write(self, remote: Remote, points: Sequence[Point]) -> None:
        if self._database is not None:
            start = remote.start_time + remote.corrections
            points = write_all_but_latest(self._database, remote.id, start, points)
        self._client.log_batch(remote.id, metrics=remote.metrics(points), synchronous=True)

    def _set_tags(self, remote: Remote, tags: dict[str, str]) -> None:
        if new := [RunTag(*tag) for tag in tags.items() if tag not in remote.tags.items()]:
            self._client.log_batch(remote.id, tags=new, synchronous=True)
            remote.tags |= tags

    def _params(self, state: RunState) -> list[Param]:
        run = state.run
        arm = self.record.arms[run.arm]
        fork = {"fork_of": arm.fork.arm, "fork_age": arm.fork.age} if arm.fork else {}
        values = {"arm": run.arm, "seed": run.seed, **fork, **arm.settings}
        return [
            Param(name, ",".join(map(str, value)) if isinstance(value, list) else str(value))
            for name, value in values.items()
        ]

    def _remove(self, remote: Remote) -> None:
        if remote.status == "RUNNING":
            self._client.set_terminated(remote.id, "KILLED")
            remote.status = "KILLED"
        self._client.delete_run(remote.id)
        remote.is_deleted = True


def _tags(state: RunState, candidate: Candidate | None) -> dict[str, str]:
    limits = {name: str(getattr(state.run.stop, name)) for name in _LIMITS}
    final = state.commit.summary if state.commit and state.outcome.finished else None
    weights = final.weights_sha256 if final else ""
    search = {"searched_arm": candidate.arm, "candidate": candidate.state} if candidate else {}
    limits["events"] = "; ".join(map(str, state.progress.events.awaited))
    return {"outcome": state.outcome.value, **limits, "weights_sha256": weights, **search}


def _source_tags(invocation: Invocation) -> dict[str, str]:
    tags = {
        "mlflow.source.type": "LOCAL" if invocation.file else "NOTEBOOK",
        "mlflow.source.name": invocation.file,
        "mlflow.source.git.commit": invocation.git_commit,
        "mlflow.source.git.dirty": invocation.git_commit and str(invocation.git_dirty).lower(),
        "groksweep.command": without_home(invocation.command)[:_LONGEST_TAG],
    }
    return {name: value for name, value in tags.items() if value}
