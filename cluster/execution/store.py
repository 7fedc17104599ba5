"""The one writer of the run folders: a Ray actor on the driver's node, which dies with the driver.

Workers get a run's latest checkpoint from it and send it new ones, so they need no shared disk.
"""

import secrets
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from groksweep.cluster.errors import cannot_write
from groksweep.cluster.execution.messages import Assignment, Heartbeat, News, Order, Recipe
from groksweep.cluster.execution.notices import Notices, machine_of
from groksweep.cluster.machines.version import code_hash, mismatch
from groksweep.cluster.planning.forks import Forking
from groksweep.cluster.storage.follow_up_folder import FollowUpFolder, Measured
from groksweep.cluster.storage.lock import writing
from groksweep.cluster.storage.restart import (
    Origin,
    evidence_for,
    finish_swap,
    origin_of,
    prepare,
    restart_of,
    swap,
)
from groksweep.cluster.storage.run_folder import Commit, RunFolder
from groksweep.cluster.storage.study_folder import RunState, StudyFolder, run_state
from groksweep.cluster.views.follow_up_tables import problem
from groksweep.trainables.credentials import without_secrets
from groksweep.trainables.own_code.folder_listing import Listing
from groksweep.trainables.record.checkpoint import Checkpoint, Evidence, Summary, Trail
from groksweep.trainables.record.progress import Progress
from groksweep.trainables.record.study import RunRecord, StudyRecord

MAX_ATTEMPTS = 3
"""Failures with no progress committed between them, after which a run is `crashed`."""
_SUSPECT_AFTER = 2


@dataclass
class _Attempt:
    token: str
    folder: RunFolder
    """The run's own, or its restart."""
    commit: Commit | None
    progress: Progress
    recorded_age: int
    """How far the run's record reached when the attempt began. A restart has to pass that."""
    since: float = field(default_factory=time.monotonic)
    """When it began, or last committed."""


_P = ParamSpec("_P")
_T = TypeVar("_T")


def _writes(
    method: Callable[Concatenate["Store", _P], _T],
) -> Callable[Concatenate["Store", _P], _T | None]:
    """Fence a method off from the next driver. If the disk refuses it, end the sweep."""

    @wraps(method)
    def fenced(store: "Store", /, *args: _P.args, **kwargs: _P.kwargs) -> _T | None:
        try:
            with writing(store._folder.path, store._token):
                return method(store, *args, **kwargs)
        except OSError as error:
            store.abort(str(cannot_write(error)))
            return None

    return fenced


class Store:
    def __init__(
        self,
        folder: StudyFolder,
        token: str,
        record: StudyRecord,
        recipes: dict[str, Recipe],
    ) -> None:
        self._folder = folder
        self._token = token
        self._record = record
        self._recipes = recipes
        self._forking = Forking(folder.path, record)
        self._runs = {run.run_id: run for run in record.runs}
        self._attempts: dict[str, _Attempt] = {}
        self._failures: Counter[str] = Counter()
        self._furthest: dict[str, int] = {}
        """By run: the highest age that it has gone on from or committed in this sweep."""
        self._listings: dict[Path, Listing] = {}
        self._news = News()
        self._notices = Notices()
        self._dropped: set[str] = set()
        self._stopping = False
        self._fatal: str | None = None

    @_writes
    def begin(
        self, run_id: str, worker: tuple[str, str] | None = None, order: Order | None = None
    ) -> Assignment | None:
        """Open an attempt, which supersedes any other. None: there is nothing to do for the run.

        `worker` is its host's name and the hash of its code.
        """
        if worker is not None and worker[1] != code_hash():
            self.abort(mismatch(worker[0], f"code {worker[1]}"))
        if self._fatal or run_id in self._dropped:
            return None
        if order is not None:
            self._runs[run_id] = order.run
            self._record.arms[order.run.arm] = order.arm
            self._recipes[order.run.arm] = order.recipe
        run = self._runs[run_id]
        if (lost := self._attempts.get(run_id)) is not None:
            self._count_failure(
                run,
                f"The worker process died after {lost.progress.position}: it was killed, ran "
                "out of memory, or lost its node.",
            )
        if self._stopping or self._failures[run_id] >= MAX_ATTEMPTS:
            return None
        folder = self._folder.run_folder(run)
        finish_swap(folder)
        if (state := self._folder.state(self._record, run)).is_at_rest:
            return None  # its worker died between the last commit and telling Tune

        arm, recipe = self._record.arms[run.arm], self._recipes[run.arm]
        folder.start(run.identity(arm))
        origin = origin_of(folder, arm.events, run.stop.horizon)
        if arm.fork and self._forking.take_point(run, folder, origin.progress.age):
            origin = origin_of(folder, arm.events, run.stop.horizon)
            state = self._folder.state(self._record, run)
            if state.is_at_rest:
                self._announce(run, state.commit, crashed=False)
                return None
        evidence = self._evidence(run, folder, origin) if recipe.command_folder else None
        target, checkpoint = prepare(folder, origin)
        checkpoint = checkpoint and replace(checkpoint, evidence=evidence)
        self._notices.of_a_fallback(run, origin)
        # Up to its fork, a run has its parent's version, and the recipe has the fork's own.
        if origin.commit and not (arm.fork and origin.progress.age <= arm.fork.age):
            version = origin.commit.summary.numerics_version
            self._notices.of_numerics(run, version, recipe.numerics_version)
        progress = origin.progress if origin.commit else state.start
        attempt = _Attempt(
            secrets.token_hex(8), target, origin.commit, progress, state.progress.age
        )
        self._attempts[run_id] = attempt
        self._furthest.setdefault(run_id, progress.age)
        self._announce(run, state.commit, crashed=False)
        is_suspect = self._failures[run_id] >= _SUSPECT_AFTER
        stop = self._forking.stop_of(run, progress.age)
        listing = self.listing(recipe.command_folder) if recipe.command_folder else None
        return Assignment(attempt.token, run, recipe, checkpoint, stop, is_suspect, listing)

    def listing(self, folder: Path) -> Listing:
        if folder not in self._listings:
            self._listings[folder] = Listing.of(folder)
        return self._listings[folder]

    def listed_file(self, file: Path) -> bytes | None:
        """Hand a file of the command's folder to a node that lacks it. None if it is gone."""
        with suppress(OSError):
            return file.read_bytes()
        return None

    def cached_file(self, name: str) -> bytes:
        """Hand prepared data to a node that does not have it."""
        return (next(iter(self._recipes.values())).cache / name).read_bytes()

    def heartbeat(self, beats: list[Heartbeat]) -> list[str]:
        """Note how far the attempts are. Return the tokens of those that should commit and end."""
        unwanted = []
        for run_id, token, progress in beats:
            if (attempt := self._current(run_id, token)) is not None:
                attempt.progress = progress
            if attempt is None or self._stopping or self._fatal or run_id in self._dropped:
                unwanted.append(token)
        return unwanted

    @_writes
    def commit(
        self, run_id: str, token: str, checkpoint: Checkpoint, trail: Trail, is_last: bool
    ) -> bool:
        """Publish a checkpoint. Unless this returns True, it is not stored and the attempt ends."""
        attempt = self._current(run_id, token)
        if attempt is None:
            return False
        del self._attempts[run_id]  # until the write has succeeded
        run, before = self._runs[run_id], attempt.commit
        if before and self._has_other_bits(run, before.summary, checkpoint.summary):
            checkpoint = replace(checkpoint, summary=replace(checkpoint.summary, is_mixed=True))
        since, attempt.since = attempt.since, time.monotonic()
        attempt.commit = attempt.folder.commit(before, checkpoint, trail, attempt.since - since)
        dead_end = self._forking.note(run, attempt.folder, attempt.commit)
        # A run that starts again after each failure commits the same ages again and again.
        if (age := checkpoint.summary.progress.age) > self._furthest[run_id]:
            self._furthest[run_id] = age
            del self._failures[run_id]
        if before:
            self._notices.of_a_move(run, before.summary, checkpoint.summary)
        if self._is_the_record(run, attempt, checkpoint.summary.progress):
            self._announce(run, attempt.commit, crashed=False)
        if dead_end:
            self._give_up(run, dead_end)
        elif not is_last:
            self._attempts[run_id] = attempt
        return True

    @_writes
    def fail(self, run_id: str, token: str, traceback: str) -> None:
        if self._current(run_id, token) is not None:
            self._count_failure(self._runs[run_id], traceback)

    @_writes
    def died(self, run_id: str, fatal_error: str) -> None:
        """A worker has found why the one before it died."""
        if run_id in self._attempts:
            self._count_failure(self._runs[run_id], fatal_error)

    def withdraw(self, run_id: str, token: str) -> None:
        """End an attempt with no commit, and no failure."""
        if self._current(run_id, token) is not None:
            del self._attempts[run_id]

    @_writes
    def start_again(self, run_id: str, token: str, unsaved: str) -> None:
        """End an attempt that found its checkpoint to lack state of the user's code."""
        if self._current(run_id, token) is not None:
            age, run = self._attempts.pop(run_id).progress.age, self._runs[run_id]
            if not self._forking.may_start_again(run, age):
                self._give_up(run, f"It cannot fork: {unsaved}.")
                return
            folder = self._folder.run_folder(run)
            for one in (folder, restart_of(folder)):
                one.mark_as_lacking(unsaved)

    @_writes
    def give_up(self, run_id: str, traceback: str) -> None:
        """Record that the run is stuck or keeps no worker alive, unless it has ended."""
        if not self._folder.state(self._record, run := self._runs[run_id]).is_at_rest:
            self._give_up(run, traceback)

    @_writes
    def log_output(self, run_id: str, text: str) -> None:
        self._folder.run_folder(self._runs[run_id]).log_output(without_secrets(text))

    def notice(self, text: str) -> None:
        """Tell the user once, however many workers or tasks have the same to say."""
        self._notices.once(text)

    def drop(self, run_ids: list[str]) -> None:
        """These are not needed after all. Their attempts are asked to commit and end."""
        self._dropped.update(run_ids)

    def abort(self, reason: str) -> None:
        """End the sweep."""
        self._fatal = self._fatal or reason

    def weights(self, state: RunState, steps: list[int]) -> dict[int, bytes]:
        assert state.commit is not None
        folder = self._folder.run_folder(state.run)
        return {step: folder.weights(state.commit, step) for step in steps}

    @_writes
    def start_follow_up(self, folder: FollowUpFolder, description: list[dict[str, Any]]) -> None:
        folder.start(description)

    @_writes
    def keep_measured(self, folder: FollowUpFolder, measured: list[Measured]) -> None:
        folder.keep(measured)

    @_writes
    def fail_follow_up(self, folder: FollowUpFolder, traceback: str) -> None:
        folder.fail(traceback)
        self.notice(f"{problem(folder)}\n  See {folder.failure_file}")

    def end_follow_up(self, run_id: str) -> None:
        """Calls are served in order, so the driver hears of it only once its results are stored."""
        self._news.followed_up.add(run_id)

    def news(self, stop: bool) -> News:
        """Answer the driver. With `stop`, attempts are asked to commit and end, and none begins."""
        self._stopping = stop
        news, self._news = self._news, News()
        news.running = {run_id: attempt.progress for run_id, attempt in self._attempts.items()}
        news.notices, news.fatal = self._notices.take(), self._fatal
        return news

    def _evidence(self, run: RunRecord, folder: RunFolder, origin: Origin) -> Evidence:
        """What proves a resume. Accepted code need not repeat the past, and a fork skips it."""
        is_at_a_fork = self._forking.is_at_a_fork(run, origin.progress.age)
        if not origin.commit or is_at_a_fork or self._record.arms[run.arm].accepted_on:
            return Evidence(run.stop.horizon)
        return evidence_for(folder, origin, run.stop.horizon)

    def _has_other_bits(self, run: RunRecord, before: Summary, now: Summary) -> bool:
        is_renumbered = before.numerics_version != now.numerics_version
        is_elsewhere = machine_of(before) != machine_of(now)
        is_elsewhere |= "pack_width" in before.conditions and "pack_width" not in now.conditions
        is_at_a_fork = self._forking.is_at_a_fork(run, before.progress.age)
        return before.is_mixed or is_elsewhere or (is_renumbered and not is_at_a_fork)

    def _give_up(self, run: RunRecord, cause: str) -> None:
        self._failures[run.run_id] = MAX_ATTEMPTS
        self._count_failure(run, cause)

    def _is_the_record(self, run: RunRecord, attempt: _Attempt, progress: Progress) -> bool:
        """Swap a restart in once it has passed the old record, or will get no further."""
        folder = self._folder.run_folder(run)
        if attempt.folder.path == folder.path:
            return True
        if progress.age < attempt.recorded_age and not run.stop.reached(progress):
            return False
        attempt.folder = folder
        if kept := swap(folder):
            self.notice(f"{run.name} has a new record. The one before it is kept in {kept}")
        return True

    def _count_failure(self, run: RunRecord, traceback: str) -> None:
        self._attempts.pop(run.run_id, None)
        self._failures[run.run_id] += 1
        gave_up = self._failures[run.run_id] >= MAX_ATTEMPTS
        folder = self._folder.run_folder(run)
        heading = f"{run.name} failed at {datetime.now():%Y-%m-%d %H:%M:%S}"
        folder.log_failure(f"{heading}\n{traceback.rstrip()}\n", gave_up=gave_up)
        cause = traceback.strip().splitlines()[-1]
        if gave_up:
            self._announce(run, self._folder.state(self._record, run).commit, crashed=True)
            self._notices.add(f"{run.name} crashed: {cause}\n  See {folder.crash_file}")
        elif self._failures[run.run_id] == 1:
            self._notices.add(f"{run.name} failed, and is tried again: {cause}")

    def _announce(self, run: RunRecord, commit: Commit | None, *, crashed: bool) -> None:
        self._news.changed[run.run_id] = run_state(self._record, run, commit, crashed=crashed)

    def _current(self, run_id: str, token: str) -> _Attempt | None:
        attempt = self._attempts.get(run_id)
        return attempt if attempt is not None and attempt.token == token else None
