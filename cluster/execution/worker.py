"""Train a fixed list of runs, alone or in packs, and keep their checkpoints in the store."""

import os
import pickle
import re
import shlex
import socket
import sys
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast

from groksweep.cluster.execution.messages import Assignment, Heartbeat, Order
from groksweep.cluster.machines.child_process import end_children, ending_children
from groksweep.cluster.machines.printed import caught, fatal_error_in, left_at
from groksweep.cluster.machines.version import code_hash
from groksweep.cluster.storage.atomic import write_atomically
from groksweep.trainables.cache import cache_folder
from groksweep.trainables.credentials import without_secrets
from groksweep.trainables.errors import (
    AfterTheLoopError,
    CannotResumeError,
    LastingError,
    MachineError,
)
from groksweep.trainables.own_code.user_code import described, users_lines, users_place
from groksweep.trainables.own_code.watchdog import listeners
from groksweep.trainables.record.progress import Stop
from groksweep.trainables.record.study import RunRecord

if TYPE_CHECKING:
    from groksweep.trainables.loop.training import Run
    from groksweep.trainables.own_code.working_folder import WorkingFolder
    from groksweep.trainables.packs.packs import Packs
    from groksweep.trainables.runs import AnyRun

HEARTBEAT_SECONDS = 1.0
"""How long a worker trains between heartbeats, and so how soon it notices Ctrl-C."""
TRAINING_PER_SAVING = 25
"""Train at least this many times as long as the last commits took: saving stays under 5%."""
USUAL_PAUSE, LONGEST_PAUSE = 20.0, 900.0
BYTES_PER_SECOND = 10**6
"""What a worker writes at most, on average. A cloud's file system bills every byte."""


class StoreClient(Protocol):
    """The way to the store."""

    def ask(self, method: str, *arguments: object) -> Any: ...

    def unwanted(self, heartbeats: list[Heartbeat]) -> list[str]:
        """Send heartbeats without waiting, and return the tokens of attempts that should end."""


@dataclass(frozen=True, kw_only=True)
class WorkerConfig:
    device: str
    commit_seconds: float | None = None
    """None leaves it to the checkpoints' size."""
    pack_width: int = 1
    """At most."""
    sharers: int = 1
    """How many workers use this one's GPU."""

    def pause_after(self, written: int) -> float:
        """Until the next commits, if the last ones had so many bytes."""
        if self.commit_seconds is not None:
            return self.commit_seconds
        return min(LONGEST_PAUSE, max(USUAL_PAUSE, written / BYTES_PER_SECOND))


@dataclass(eq=False)
class _Attempt:
    token: str
    record: RunRecord
    run: "AnyRun"
    stop: Stop
    """The record's, with a pause at the next fork."""
    can_fuse: bool
    is_suspect: bool
    """Until it has committed again."""
    folder: "WorkingFolder | None"
    """Built-in parts need none."""

    @property
    def run_id(self) -> str:
        return self.record.run_id

    @property
    def is_fused(self) -> bool:
        return self.can_fuse and not self.is_suspect


class Worker:
    def __init__(
        self,
        store: StoreClient,
        run_ids: Iterable[str],
        config: WorkerConfig,
        orders: Iterable[Order] = (),
        scratch: Path | None = None,
    ) -> None:
        """In `scratch`, a worker that dies leaves what it printed to the one that replaces it."""
        self._store, self._scratch = store, scratch
        self._children = ExitStack()
        self._orders = {order.run.run_id: order for order in orders}
        self._config = config
        self._waiting = deque(run_ids)
        self._open: list[_Attempt] = []
        self._packs: Packs | None = None
        self._unfused: set[str] = set()
        """The runs that a pack turned out not to suit."""
        self._commit_at = 0.0

    @property
    def is_done(self) -> bool:
        return not (self._waiting or self._open)

    def work(self) -> None:
        """Fill the free places, train for a moment, and commit what is due."""
        while self._waiting and self._has_room():
            self._begin(self._waiting.popleft())
        if unfused := [attempt for attempt in self._open if not attempt.is_fused]:
            self._train_and_commit(unfused[:1])
        elif self._open:
            self._train_and_commit(self._open[:])
        if not self._open:
            self._children.close()

    def _train_and_commit(self, training: list[_Attempt]) -> None:
        try:
            self._train(training)
        except CannotResumeError as error:  # a user's own loop finds that out only now
            self._close(training[0])
            self._start_again(training[0].run_id, training[0].token, error)
        except Exception as error:
            self._fail(training, error)
        else:
            self._commit_what_is_due()
        if self.is_done and self._packs:
            self._packs.close()

    def _has_room(self) -> bool:
        # A suspect may take the process down, which would count against every run that is open.
        if self._packs is None or not all(attempt.is_fused for attempt in self._open):
            return not self._open
        return self._packs.has_room([cast("Run", attempt.run) for attempt in self._open])

    def _begin(self, run_id: str) -> None:
        self._report_a_death(run_id)
        worker, order = (socket.gethostname(), code_hash()), self._orders.get(run_id)
        assignment: Assignment | None = self._store.ask("begin", run_id, worker, order)
        if assignment is None:
            return
        record, recipe, config = assignment.run, assignment.recipe, self._config
        # Even a pack of one gives a GPU its graph.
        fuses = recipe.pack_key is not None and (config.pack_width > 1 or config.device == "cuda")
        fuses &= run_id not in self._unfused
        try:
            self._fetch(recipe.cached_files)
            folder, resume = self._working_folder(assignment), assignment.checkpoint
            if folder and not self._open:
                self._children.close()
                self._children.enter_context(ending_children(self._mark))
            with self._attending(record, folder):
                start = pickle.loads(recipe.pickled_start)
                run = start(record.seed, device=config.device, resume=resume, is_for_a_pack=fuses)
                self._check_gpu(run)
                if fuses:
                    self._packs = self._packs or self._new_packs(run)
                    fuses = self._packs.admit(run)
        except MachineError as error:
            self._store.ask("abort", f"On {socket.gethostname()}: {error}")
        except CannotResumeError as error:
            self._start_again(run_id, assignment.attempt, error)
        except Exception as error:
            if self._packs and self._packs.makes_room_after(error, len(self._open)):
                self._withdraw(run_id, assignment.attempt)
            else:
                self._report_failure({run_id: assignment.attempt}, error)
        else:
            if not self._open:
                self._commit_at = time.monotonic() + config.pause_after(0)
            token, stop, is_suspect = assignment.attempt, assignment.stop, assignment.is_suspect
            self._open.append(_Attempt(token, record, run, stop, fuses, is_suspect, folder))

    def _close(self, attempt: _Attempt) -> None:
        self._open.remove(attempt)
        if attempt.folder:
            attempt.folder.give_back()

    def _working_folder(self, assignment: Assignment) -> "WorkingFolder | None":
        from groksweep.trainables.own_code.folder_mirror import Source
        from groksweep.trainables.own_code.working_folder import WorkingFolder

        if assignment.listing is None:
            return None
        sharers = self._config.pack_width if assignment.recipe.pack_key else 1
        source = Source(assignment.listing, partial(self._store.ask, "listed_file"), sharers)
        return WorkingFolder(source, assignment.checkpoint.files if assignment.checkpoint else None)

    @property
    def _mark(self) -> str | None:
        return str(self._scratch) if self._scratch else None

    def _printed_file(self, run_id: str) -> Path | None:
        return self._scratch and self._scratch / f"{run_id}.printed"

    def _report_a_death(self, run_id: str) -> None:
        if (file := self._printed_file(run_id)) and self._mark and file.exists():
            end_children(self._mark)
            self._store.ask("log_output", run_id, printed := left_at(file))
            if fatal_error := fatal_error_in(printed):
                self._store.ask("died", run_id, fatal_error)

    def _check_gpu(self, run: "AnyRun") -> None:
        from groksweep.trainables.packs.trial import check_gpu

        if notice := check_gpu(run.settings, run.device):
            self._store.ask("notice", notice)

    def _withdraw(self, run_id: str, token: str) -> None:
        self._store.ask("withdraw", run_id, token)
        self._waiting.appendleft(run_id)

    def _start_again(self, run_id: str, token: str, error: CannotResumeError) -> None:
        self._store.ask("start_again", run_id, token, str(error))
        self._waiting.appendleft(run_id)

    def _listen_for(self, run: RunRecord) -> None:
        def end_the_process(cause: str) -> None:
            self._store.ask("give_up", run.run_id, cause)
            os._exit(1)  # Tune replaces it

        def pass_over(*arguments: object, **keywords: object) -> None:
            place = "".join(users_lines(traceback.walk_stack(sys._getframe(1)))[:1])
            if place not in passed:
                passed.add(place)
                options = shlex.join(["--arm", run.arm])
                self._store.ask(
                    "notice",
                    f"{place}: a worker has no terminal, so it passes over breakpoint(). To stop "
                    f"there, use `groksweep debug` with {options}.",
                )

        passed: set[str] = set()
        sys.breakpointhook = pass_over
        listeners.slow = lambda text: self._store.ask("notice", f"{run.name} is slow: {text}")
        listeners.unresponsive = end_the_process

    @contextmanager
    def _attending(
        self, run: RunRecord, folder: "WorkingFolder | None"
    ) -> Iterator[Callable[[], None]]:
        """In here, what the user's code prints, writes or gets stuck in is put down to this run."""
        self._listen_for(run)
        keep = partial(self._store.ask, "log_output", run.run_id)
        with caught(keep, self._printed_file(run.run_id)) as keep_output, _inside(folder):
            yield keep_output

    def _new_packs(self, first: "Run") -> "Packs":
        from groksweep.trainables.packs.packs import Packs, usable_bytes

        def attending(run: "Run") -> AbstractContextManager[object]:
            attempt = next(one for one in self._open if one.run is run)
            return self._attending(attempt.record, attempt.folder)

        memory = usable_bytes(first.device, self._config.sharers)
        return Packs(self._config.pack_width, memory, attending)

    def _train(self, attempts: list[_Attempt]) -> None:
        seconds, packs = min(HEARTBEAT_SECONDS, self._config.pause_after(0)), self._packs
        if packs is None or not attempts[0].is_fused:
            self._train_alone(attempts[0], seconds)
            return
        by_run = {cast("Run", attempt.run): attempt for attempt in attempts}
        if not any(attempt.stop.reached(attempt.run.progress) for attempt in attempts):
            # Code that they share may read files, but never writes any.
            with _inside(next(filter(None, (attempt.folder for attempt in attempts)), None)):
                packs.advance({run: attempt.stop for run, attempt in by_run.items()}, seconds)
        while packs.notices:
            self._store.ask("notice", packs.notices.pop(0))
        while packs.failures:
            run, error = packs.failures.popitem()
            self._fail([by_run[run]], error)

    def _train_alone(self, attempt: _Attempt, seconds: float) -> None:
        with self._attending(attempt.record, attempt.folder) as keep_output:

            def goes_on() -> bool:
                keep_output()
                self._commit_what_is_due()
                return attempt in self._open and not attempt.is_fused

            try:
                attempt.run.train_to(attempt.stop, seconds, goes_on)
            except AfterTheLoopError as error:
                traceback.print_exception(error.__cause__)
                self._store.ask("notice", f"The training is kept, but after the loop: {error}")

    def _commit_what_is_due(self) -> None:
        beats = [Heartbeat(one.run_id, one.token, one.run.progress) for one in self._open]
        unwanted, started = self._store.unwanted(beats), time.monotonic()
        is_time, written = started >= self._commit_at, 0
        for attempt in self._open[:]:
            is_last = attempt.stop.reached(attempt.run.progress) or attempt.token in unwanted
            if is_last or is_time or attempt.run.trail.is_full:
                size = self._commit(attempt, is_last=is_last)
                written += 0 if is_last else size
        if is_time:
            now = time.monotonic()
            pause = max(self._config.pause_after(written), TRAINING_PER_SAVING * (now - started))
            self._commit_at = now + pause

    def _commit(self, attempt: _Attempt, *, is_last: bool) -> int:
        """Return the checkpoint's bytes."""
        if self._packs and attempt.can_fuse and not self._packs.can_trust(cast("Run", attempt.run)):
            self._unfused.add(attempt.run_id)
            self._close(attempt)
            self._withdraw(attempt.run_id, attempt.token)
            self._store.ask(
                "notice",
                f"Runs of {attempt.record.arm!r} go back to their last checkpoints and train "
                "alone: their code has changed something that a pack shares.",
            )
            return 0
        try:
            with _inside(attempt.folder):
                checkpoint, trail = attempt.run.checkpoint()
            if attempt.folder:
                written, files = attempt.folder.collect()
                summary = replace(checkpoint.summary, written=written)
                checkpoint = replace(checkpoint, summary=summary, files=files)
        except Exception as error:
            self._fail([attempt], error)
            return 0
        stored = self._store.ask(
            "commit", attempt.run_id, attempt.token, checkpoint, trail, is_last
        )
        attempt.is_suspect = False
        if is_last or not stored:
            self._close(attempt)
            if not (stored and attempt.record.stop.reached(attempt.run.progress)):
                self._waiting.appendleft(attempt.run_id)  # the store knows whether work is left
        return len(checkpoint.tensors) + sum(map(len, checkpoint.files.values()))

    def _fail(self, attempts: list[_Attempt], error: Exception) -> None:
        failed = [attempt for attempt in attempts if attempt in self._open]
        for attempt in failed:
            self._close(attempt)
        self._report_failure({attempt.run_id: attempt.token for attempt in failed}, error)

    def _report_failure(self, tokens: dict[str, str], error: Exception) -> None:
        text = without_secrets("".join(traceback.format_exception(error)))
        if users_place(error):  # the last line is the one that is shown
            text += " ".join(described(error).split())
        for run_id, token in tokens.items():
            if isinstance(error, LastingError):
                self._store.ask("give_up", run_id, text)
            else:
                self._store.ask("fail", run_id, token, text)
        self._waiting.extendleft(reversed(tokens))
        if self._config.device == "cuda" and re.search("CUDA|CU(BLAS|DNN|SOLVER)_", str(error)):
            raise error  # it spoils the process, so let Tune replace that

    def _fetch(self, cached_files: tuple[str, ...]) -> None:
        for file in (cache_folder() / name for name in cached_files):
            if not file.exists():
                file.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(file, self._store.ask("cached_file", file.name))


def _inside(folder: "WorkingFolder | None") -> AbstractContextManager[None]:
    return folder.entered() if folder else nullcontext()
