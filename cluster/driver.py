"""Bring a results folder up to what is asked: train what is missing, and keep MLflow in step."""

import errno
import os
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from cluster.connection import ray_session
from cluster.errors import SweepError, cannot_write
from cluster.extension import extended
from cluster.lock import hold_study
from cluster.machines import Machines, Slots
from cluster.record import RunRecord, StudyRecord
from cluster.shipping import pickled
from cluster.signals import on_signal
from cluster.store import News, Recipe
from cluster.study_folder import RunState, StudyFolder
from cluster.tables import write_runs_table
from cluster.tracker import Tracker
from trainables.errors import InputError
from trainables.settings import Settings

if TYPE_CHECKING:
    from cluster.tuning import Tuning

COMMIT_SECONDS = 20.0
_POLL_SECONDS = 0.25
_GRACE_SECONDS = 25.0
"""How long workers get to commit after a signal. Schedulers commonly kill after 30 seconds."""
_SILENCE_POLLS = 240


class Watcher(Protocol):
    """Shows a sweep to its user."""

    def started(self, states: list[RunState], slots: Slots) -> None: ...
    def update(self, news: News) -> None: ...
    def notice(self, text: str) -> None: ...


@dataclass(frozen=True)
class Sweep:
    folder: StudyFolder
    asked: StudyRecord
    settings: Mapping[str, Settings]
    """By arm."""
    machines: Machines
    tracking_uri: str | None

    def run(self, watcher: Watcher) -> list[RunState]:
        """Return the states of the runs that were asked for.

        Raises:
            KeyboardInterrupt: after a signal, once the running runs have been saved.
        """
        with ExitStack() as stack:
            token, record = self._claim(stack)
            runs = self.runs_in(record)
            states = [self.folder.state(record, run) for run in runs]

            tracker = Tracker(self.folder, record, self.tracking_uri, watcher.notice)
            try:
                if not all(state.outcome.finished for state in states):
                    self._train(token, record, states, tracker, watcher)
            except BaseException:
                self._wind_up(record, tracker, in_a_hurry=True)
                raise
            self._wind_up(record, tracker, in_a_hurry=False)
            return [self.folder.state(record, run) for run in runs]

    def runs_in(self, record: StudyRecord) -> list[RunRecord]:
        """Pick the runs that were asked for out of the extended study."""
        asked = {(run.arm, run.seed) for run in self.asked.runs}
        return [run for run in record.runs if (run.arm, run.seed) in asked]

    def _claim(self, stack: ExitStack) -> tuple[str, StudyRecord]:
        """Lock the folder, and store the extended study in it."""
        self.machines.check()
        try:
            token = stack.enter_context(hold_study(self.folder.path))
            record = extended(self.folder, self.asked)
            self.folder.write(record)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise cannot_write(error) from None
            raise InputError(
                f"Cannot write to {self.folder.path}: {error.strerror}. Choose another --dir. To "
                "go on with results that are there, copy them into it first."
            ) from None
        return token, record

    def _train(
        self,
        token: str,
        record: StudyRecord,
        states: list[RunState],
        tracker: Tracker,
        watcher: Watcher,
    ) -> None:
        # Seed by seed, so that a half-finished study has about as many runs in every arm.
        missing = sorted((s.run for s in states if not s.outcome.finished), key=lambda r: r.seed)
        recipes = {
            arm: Recipe(pickled(arm, settings), settings.model.numerics_version)
            for arm, settings in self.settings.items()
        }
        with ray_session(self.machines.address) as scratch:
            import ray

            from cluster.tuning import Tuning, start_store

            resources = ray.cluster_resources()
            slots = self.machines.slots(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)))
            name, store = start_store(self.folder, token, record, recipes)
            commit_seconds = float(os.environ.get("GROKSWEEP_COMMIT_SECONDS", COMMIT_SECONDS))
            config = {"store": name, "commit_seconds": commit_seconds}
            tuning = Tuning([[run.run_id] for run in missing], slots, scratch, config)
            watcher.started(states, slots)
            _supervise(tuning, store, tracker, watcher)

    def _wind_up(self, record: StudyRecord, tracker: Tracker, *, in_a_hurry: bool) -> None:
        try:
            write_runs_table(self.folder, record, self.folder.states(record))
        except OSError as error:
            if not in_a_hurry:  # or else a more telling error is already on its way
                raise cannot_write(error) from None
        finally:
            tracker.close(in_a_hurry=in_a_hurry)


def _supervise(tuning: "Tuning", store: Any, tracker: Tracker, watcher: Watcher) -> None:
    """Pass the store's news on until Tune is done, the disk fails or a signal comes."""
    signalled_at: list[float] = []

    def note_signal() -> None:
        signalled_at.append(time.monotonic())

    def relay() -> News:
        news = _ask_for_news(store, stop=bool(signalled_at))
        watcher.update(news)
        tracker.update(news.changed, news.running)
        return news

    with on_signal(note_signal):
        tuning.start()
        try:
            while tuning.is_alive() and not signalled_at and not relay().fatal:
                tuning.join(_POLL_SECONDS)
            if signalled_at:
                watcher.notice("Stopping: saving the running runs. Ctrl-C again skips that.")
                while relay().running and not _out_of_patience(signalled_at):
                    time.sleep(_POLL_SECONDS)
                raise KeyboardInterrupt
            for run_id, reason in tuning.errors.items():
                store.give_up.remote(run_id, reason)
            if fatal := relay().fatal:
                raise SweepError(fatal)
            if tuning.failure is not None:
                raise _ray_failed(tuning.failure)
        finally:
            tuning.stop()
            tuning.join(3)


def _out_of_patience(signalled_at: list[float]) -> bool:
    # Signals within a moment are one request: `timeout` signals its child, then the child's group.
    asked_twice = signalled_at[-1] - signalled_at[0] > 0.3
    return asked_twice or time.monotonic() - signalled_at[0] > _GRACE_SECONDS


def _ask_for_news(store: Any, *, stop: bool) -> News:
    import ray

    answer = store.news.remote(stop)
    # Counted in polls, not by the clock, which jumps when a laptop wakes up.
    for _ in range(_SILENCE_POLLS):
        try:
            news: News = ray.get(answer, timeout=0.5)
            return news
        except ray.exceptions.GetTimeoutError:
            continue
        except ray.exceptions.RayError as error:
            raise _ray_failed(error) from None
    raise _ray_failed("it has not answered for two minutes")


def _ray_failed(cause: object) -> SweepError:
    reason = str(cause).strip().split("\n")[0].rstrip(".")
    return SweepError(
        f"Ray failed: {reason}. What was stored is whole. Run the same command again to go on."
    )
