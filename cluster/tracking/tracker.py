"""Feed MLflow from a background thread, so that no fault of the store can hold training up."""

import threading
from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING

from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.cluster.tracking.attachments import attach_report, copy_report
from groksweep.cluster.tracking.client import DATABASE, client_for
from groksweep.cluster.tracking.in_step import attached_if_in_step, note_in_step
from groksweep.cluster.tracking.own_database import local_store
from groksweep.cluster.tracking.uri_secrets import cause_of, without_password
from groksweep.cluster.tracking.view import page_by_arm
from groksweep.cluster.views.deciding import counted
from groksweep.trainables.record.study import StudyRecord

if TYPE_CHECKING:
    from groksweep.cluster.tracking.mirror import Mirror

_RETRY_SECONDS = 30.0
_HURRIED_SECONDS = 8.0
_SERVER_SECONDS = 20.0
"""How long a server gets at the end, before it has to show that it is quick."""


class Tracker:
    """Starts by catching up on every run, then follows the runs that `update` names.

    Attributes:
        page: where the UI shows the study, once MLflow has answered.
        report_page: where the UI shows the report, once `close` has attached it.
    """

    def __init__(
        self, folder: StudyFolder, record: StudyRecord, uri: str | None, warn: Callable[[str], None]
    ) -> None:
        self._folder = folder
        self.record = record = counted(folder, record)
        self.page: str | None = None
        self.report_page: str | None = None
        self._uri = uri
        self._warn = warn
        self._runs = {run.run_id: run for run in record.runs}
        self._changed = threading.Condition()
        self._stale = dict.fromkeys(self._runs)  # a set that keeps its order
        self._running: Collection[str] = ()
        self._has_news = False
        self._closing = False
        self._wants_report = False
        self._abandoned = False
        self._warned = False
        self._synced = 0
        self._thread = threading.Thread(target=self._follow, name="mlflow", daemon=True)
        self._thread.start()

    def update(self, changed: Iterable[str], running: Collection[str]) -> None:
        with self._changed:
            self._stale |= dict.fromkeys(run_id for run_id in changed if run_id in self._runs)
            self._running, self._has_news = self._runs.keys() & running, True
            self._changed.notify()

    def follow(self, record: StudyRecord) -> None:
        """Go by a newer record, and update its new runs and those of changed candidates."""
        with self._changed:
            before, self.record = self.record, record
            known, self._runs = self._runs, {run.run_id: run for run in record.runs}
            changed = (
                run
                for run in record.runs
                if run.run_id not in known or record.candidate(run) != before.candidate(run)
            )
            self._stale |= dict.fromkeys(run.run_id for run in changed)
            self._changed.notify()

    def close(self, *, in_a_hurry: bool) -> None:
        """Check every run once more, and wait for that as long as is reasonable."""
        with self._changed:
            # Those that MLflow shows as running go first, in case time runs out.
            self._stale = dict.fromkeys([*self._running, *self._stale, *self._runs])
            self._running, self._closing, self._wants_report = (), True, not in_a_hurry
            self._changed.notify()
        if in_a_hurry or self._uri is None:
            self._thread.join(_HURRIED_SECONDS if in_a_hurry else None)
        else:
            self._thread.join(_SERVER_SECONDS)
            self._wait_while_quick()
        self._abandoned = True
        if self._thread.is_alive():
            self._warn_once("it is taking too long")

    def _wait_while_quick(self) -> None:
        """Go on waiting for a server while it takes at least a run, or gives a curve, a second."""
        while self._thread.is_alive() and self._synced:
            before = self._synced
            self._thread.join(5)
            if self._synced - before < 5:
                return

    def _follow(self) -> None:
        while True:
            is_last_try = self._closing
            try:
                if self._stays_in_step():
                    return
                mirror = open_mirror(self._folder, self.record, self._uri, self._warn)
                mirror.on_progress = self._count_progress
                self.page = page_by_arm(mirror.experiment.id)
                self._sync_until_closed(mirror)
                is_wanted = self._wants_report and not self._abandoned
                if is_wanted and (attached := attach_report(self._folder, mirror, self._uri)):
                    self.report_page = attached.page
                    if self._uri is None:
                        note_in_step(self._folder, self.record, attached)
                return
            except Exception as error:
                self._warn_once(cause_of(error, self._uri))
            with self._changed:
                self._stale = dict.fromkeys(self._runs)
                if is_last_try:
                    return
                self._changed.wait_for(lambda: self._closing, _RETRY_SECONDS)

    def _stays_in_step(self) -> bool:
        """If MLflow has all there is, wait for whether anything trains."""
        if self._uri or not attached_if_in_step(self._folder, self.record):
            return False
        with self._changed:
            self._changed.wait_for(lambda: self._has_news or self._closing)
        attached = None if self._has_news else attached_if_in_step(self._folder, self.record)
        if attached and self._wants_report:
            copy_report(self._folder, attached.artifacts)
            self.report_page = attached.page
        return attached is not None

    def _sync_until_closed(self, mirror: "Mirror") -> None:
        while not self._abandoned:
            with self._changed:
                self._changed.wait_for(lambda: self._stale or self._closing)
                if not self._stale:
                    return
                run_id = next(iter(self._stale))
                del self._stale[run_id]
                record, run, is_running = self.record, self._runs[run_id], run_id in self._running
            state = self._folder.state(record, run)
            mirror.record = record
            mirror.sync(state, is_running=is_running and not state.is_at_rest)
            self._count_progress()

    def _count_progress(self) -> None:
        self._synced += 1

    def _warn_once(self, cause: str) -> None:
        if not self._warned:
            self._warned = True
            hint = "" if self._uri else " If the file is damaged, move it away: it is rebuilt."
            message = (
                f"Warning: MLflow at {self._uri or self._folder.results / DATABASE} is behind: "
                f"{cause.rstrip('.')}. The results are safe. Once that cause is gone, "
                f"`groksweep {self.record.command}` catches it up.{hint}"
            )
            self._warn(without_password(message))


def open_mirror(
    folder: StudyFolder,
    record: StudyRecord,
    uri: str | None,
    tell: Callable[[str], None] = lambda text: None,
) -> "Mirror":
    client = client_for(uri or local_store(folder.results, tell))
    from groksweep.cluster.tracking.mirror import Mirror

    return Mirror(client, folder, record, owns_store=uri is None)
