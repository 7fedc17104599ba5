"""Make an MLflow experiment equal to a study's run folders, whatever it holds now."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from cluster.bulk_metrics import Point, write_all_but_latest
from cluster.follow_ups.folder import FollowUpFolder, follow_ups_of
from cluster.mlflow_store import DATABASE, RUN_ID
from cluster.mlflow_view import experiment_tags
from cluster.record import StudyRecord
from cluster.run_folder import Prefix
from cluster.search.record import Candidate
from cluster.study_folder import RunState, StudyFolder
from cluster.tables import perplexities, thinned_rows, thinned_steps
from trainables.progress import LANDMARK_EPOCH, SAME_AGE_EPOCH, Outcome

_SENDING = "groksweep.history_sending"
"""The most of the history that MLflow may hold. Set before metrics are written."""
_SENT = "groksweep.history_sent"
"""The part of the history that MLflow surely holds. Set after they are written."""
_FOLLOW_UP_SOURCE = "groksweep.follow_up_source."
"""With a follow-up's name: its weights and code. Set before its metrics."""
_FOLLOW_UP_SENT = "groksweep.follow_up_sent."
"""With a follow-up's name. Set after its metrics."""
_LIMITS = ("horizon", "min_epochs", "epochs_after_grok")
_STATUS = {Outcome.CRASHED: "FAILED", Outcome.PENDING: "KILLED", Outcome.PRUNED: "KILLED"}


@dataclass
class _Remote:
    id: str
    start_time: int
    status: str
    tags: dict[str, str]
    time: float = 0
    """The `time` metric that it held before this sweep."""

    def metrics(self, points: Iterable[Point]) -> list[Metric]:
        # MLflow skips a repeated point only if its timestamp is the same too.
        # It stores infinity as 1.8e308, which would wreck every chart.
        return [
            Metric(name, value if math.isfinite(value) else math.nan, self.start_time + step, step)
            for name, value, step in points
        ]

    def has_stale_follow_ups(self, due: Iterable[FollowUpFolder]) -> bool:
        """Say whether it holds any that came from other weights, or from other code."""
        sources = {_FOLLOW_UP_SOURCE + follow_up.name: follow_up.source for follow_up in due}
        held = (name for name in self.tags if name.startswith(_FOLLOW_UP_SOURCE))
        return any(self.tags[name] != sources.get(name) for name in held)

    def is_ahead_of(self, state: RunState, history: bytes) -> bool:
        """Say whether it holds a metric that the run's folder does not bear out."""
        is_prefix = _decode(self.tags.get(_SENDING)).begins(history)
        return not is_prefix or self.time > (state.time or state.run.stop.horizon)


class Mirror:
    def __init__(
        self, client: MlflowClient, folder: StudyFolder, record: StudyRecord, *, owns_store: bool
    ) -> None:
        """With `owns_store`, runs of an earlier study of the same name are removed."""
        self._client = client
        self._folder = folder
        self.record = record
        self._database = folder.results / DATABASE if owns_store else None
        self.experiment_id = self._open_experiment(owns_store)
        self._remotes: dict[str, _Remote] = {}
        known = {run.run_id for run in record.runs}
        for remote in list(self._search()):  # whole, since removing one would shift the pages
            run_id = remote.tags.get(RUN_ID)
            if run_id in known and run_id not in self._remotes:
                self._remotes[run_id] = remote
            elif run_id in known or (run_id is not None and owns_store):
                self._remove(remote)

    def sync(self, state: RunState, *, is_running: bool) -> None:
        """Bring one run up to date. It may be cut short anywhere, and done again."""
        run_id = state.run.run_id
        prefix = state.commit.history if state.commit else Prefix()
        tags = _tags(state, self.record.candidate(state.run)) | {_SENT: _encode(prefix)}
        status = "RUNNING" if is_running else _STATUS.get(state.outcome, "FINISHED")
        remote = self._remotes.get(run_id)
        if remote is None and state.commit is None and state.outcome is Outcome.PENDING:
            return
        follow_ups = follow_ups_of(self._folder, self.record, state)
        if remote is not None and remote.has_stale_follow_ups(follow_ups):
            self._remove(self._remotes.pop(run_id))  # MLflow cannot take a metric back
            remote = None
        if remote is None or not tags.items() <= remote.tags.items():
            remote = self._send(state, prefix, tags)
        for follow_up in follow_ups:
            if _FOLLOW_UP_SENT + follow_up.name not in remote.tags and follow_up.is_complete():
                self._send_follow_up(remote, follow_up)
        if remote.status != status:
            if is_running:
                self._client.update_run(remote.id, status=status)
            else:
                self._client.set_terminated(remote.id, status)
            remote.status = status

    def _send(self, state: RunState, prefix: Prefix, tags: dict[str, str]) -> _Remote:
        run, commit = state.run, state.commit
        history = self._folder.run_folder(run).history_bytes(commit) if commit else b""
        remote = self._remotes.get(run.run_id)
        if remote is not None and remote.is_ahead_of(state, history):
            self._remove(remote)  # the run went back, and MLflow cannot take a metric back
            remote = None
        if remote is None:
            first_tags = {RUN_ID: run.run_id, _SENDING: _encode(prefix)}
            info = self._client.create_run(
                self.experiment_id, tags=first_tags, run_name=run.name
            ).info
            remote = _Remote(info.run_id, info.start_time, info.status, first_tags)
            self._remotes[run.run_id] = remote
        else:
            self._set_tag(remote, _SENDING, _encode(prefix))

        unit = self.record.unit
        new = history[_decode(remote.tags.get(_SENT)).size :]
        every = self.record.arms[run.arm].settings["evaluate_every"]
        points: Sequence[Point] = [
            (name, value, int(row[unit]))
            for row in (thinned_rows(new) if unit == "epoch" else thinned_steps(new, every))
            for name, value in row.items()
            if name not in ("epoch", "step")
        ]
        if self._database is not None:
            points = write_all_but_latest(self._database, remote.id, remote.start_time, points)
        metrics = remote.metrics([*points, *_results(state, self.record.candidate(run))])
        params = self._params(state) if _SENT not in remote.tags else []
        self._client.log_batch(remote.id, metrics=metrics, params=params, synchronous=True)
        new_tags = [RunTag(name, value) for name, value in tags.items()]
        self._client.log_batch(remote.id, tags=new_tags, synchronous=True)
        remote.tags |= tags
        return remote

    def _send_follow_up(self, remote: _Remote, follow_up: FollowUpFolder) -> None:
        self._set_tag(remote, _FOLLOW_UP_SOURCE + follow_up.name, follow_up.source)
        metrics = remote.metrics(
            (name, value, measured.step)
            for measured in follow_up.measured()
            for name, value in measured.metrics.items()
        )
        self._client.log_batch(remote.id, metrics=metrics, synchronous=True)
        self._set_tag(remote, _FOLLOW_UP_SENT + follow_up.name, "true")

    def _set_tag(self, remote: _Remote, name: str, value: str) -> None:
        self._client.set_tag(remote.id, name, value, synchronous=True)
        remote.tags[name] = value

    def _params(self, state: RunState) -> list[Param]:
        run = state.run
        values = {"arm": run.arm, "seed": run.seed, **self.record.arms[run.arm].settings}
        return [
            Param(name, ",".join(map(str, value)) if isinstance(value, list) else str(value))
            for name, value in values.items()
        ]

    def _open_experiment(self, owns_store: bool) -> str:
        name, tags = self._folder.name, experiment_tags(self.record.unit, self.record.arms)
        experiment = self._client.get_experiment_by_name(name)
        if experiment is None:
            # No path of this machine, so the folder can be moved; no sign that a URL would read.
            plain = re.sub(r"[^A-Za-z0-9-]", "_", name)
            location = f"mlflow-artifacts:/{plain}" if owns_store else None
            return str(self._client.create_experiment(name, location, tags))
        if experiment.lifecycle_stage == "deleted":
            self._client.restore_experiment(experiment.experiment_id)
        for key, value in tags.items():
            if experiment.tags.get(key) != value:
                self._client.set_experiment_tag(experiment.experiment_id, key, value)
        return str(experiment.experiment_id)

    def _search(self) -> Iterator[_Remote]:
        """Oldest first, so that of two copies of a run the original is kept."""
        order, token = ["attributes.start_time ASC"], None
        while True:
            page = self._client.search_runs(
                [self.experiment_id], max_results=200, order_by=order, page_token=token
            )
            for run in page:
                info, data = run.info, run.data
                time = data.metrics.get("time", 0)
                yield _Remote(info.run_id, info.start_time, info.status, data.tags, time)
            if not (token := page.token):
                return

    def _remove(self, remote: _Remote) -> None:
        if remote.status == "RUNNING":
            self._client.set_terminated(remote.id, "KILLED")
        self._client.delete_run(remote.id)


def _results(state: RunState, candidate: Candidate | None) -> list[Point]:
    """A finished run's results, each at the age it is true of, so an extension supersedes it."""
    if state.commit is None or state.time is None:
        return []
    if candidate is not None and candidate.state != "complete":
        return []  # it may yet be pruned, and MLflow cannot take a metric back
    progress = state.progress
    results = [
        ("time", state.time, state.time),
        ("event", int(state.outcome is Outcome.GROKKED), state.time),
        ("grok_epoch", progress.grok_epoch, state.time),
        ("memorized_epoch", progress.memorized_epoch, progress.memorized_epoch or 0),
        ("final_kappa", state.commit.summary.kappa["kappa"], progress.age),
        ("kappa_at_100", progress.kappa_at_100, SAME_AGE_EPOCH),
        ("kappa_landmark", progress.kappa_landmark, LANDMARK_EPOCH),
        ("search_objective", candidate.objective if candidate else None, state.time),
        *((name, value, progress.age) for name, value in perplexities(state).items()),
    ]
    return [(name, value, step) for name, value, step in results if value is not None]


def _tags(state: RunState, candidate: Candidate | None) -> dict[str, str]:
    limits = {name: str(getattr(state.run.stop, name)) for name in _LIMITS}
    final = state.commit.summary if state.commit and state.outcome.finished else None
    weights = final.weights_sha256 if final else ""
    search = {"searched_arm": candidate.arm, "candidate": candidate.state} if candidate else {}
    return {"outcome": state.outcome.value, **limits, "weights_sha256": weights, **search}


def _encode(prefix: Prefix) -> str:
    return f"{prefix.size}:{prefix.crc32}"


def _decode(tag: str | None) -> Prefix:
    return Prefix(*map(int, tag.split(":"))) if tag else Prefix()
