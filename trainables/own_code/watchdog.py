"""Keep a user's code from ending the process or holding it for ever, and name the line that did."""

import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from types import FrameType

from groksweep.trainables.errors import InputError, LastingError
from groksweep.trainables.own_code.user_code import users_lines
from groksweep.trainables.parts.fields import Positive, convert

PATIENCE = "GROKSWEEP_PATIENCE"
_USUAL_PATIENCE = 60
"""Seconds for which one call may wait without computing."""
_COMPUTING_PER_WAITING = 60
"""A call that computes may take this many times as long."""
_POLLS_PER_PATIENCE = 20
_IDLE_SHARE = 0.1
"""Of a core. Ray's own threads take a few percent."""


class StuckError(LastingError):
    """A call of the user's code did not return."""


class _Interruption(BaseException):
    """Passes through an `except Exception` in a loop that retries."""


@dataclass
class Listeners:
    """They are called from the watchdog's thread."""

    slow: Callable[[str], object] = lambda text: print(text, file=sys.stderr, flush=True)
    unresponsive: Callable[[str], object] = lambda text: None
    """For code that ignores the interruption, as a loop in C does."""


@dataclass
class _Call:
    patience: float
    polls: int = 0
    """Counted, not timed: the clock jumps when a laptop wakes up."""
    idle_polls: int = 0
    is_named: bool = False
    verdict: str | None = None
    polls_since_verdict: int = 0


class Patience:
    """The same limits, for a child process that this one polls."""

    def __init__(self) -> None:
        self._seconds = _patience(os.environ.get(PATIENCE))
        self.renew()

    def renew(self) -> None:
        self._looks_at, self._looks, self._used = time.monotonic() + self._seconds / 2, 0, 0.0

    def verdict(self) -> str | None:
        if time.monotonic() < self._looks_at:
            return None
        self._looks_at, self._looks = time.monotonic() + self._seconds / 2, self._looks + 1
        before, self._used = self._used, _cpu_seconds()
        is_idle = self._looks > 1 and abs(self._used - before) < _IDLE_SHARE * self._seconds / 2
        if is_idle or self._looks > 2 * _COMPUTING_PER_WAITING:
            return _verdict("taken a step", self._looks * self._seconds / 2, self._seconds)
        return None


listeners = Listeners()
_call: _Call | None = None
_has_call = threading.Event()


@contextmanager
def exits_as_errors() -> Iterator[None]:
    try:
        yield
    except SystemExit as ending:
        *_, (last, _) = traceback.walk_tb(ending.__traceback__)
        if last.f_globals.get("__name__", "").startswith("ray."):
            raise  # Ray ends a worker in this way, wherever it is
        code = "" if ending.code is None else repr(ending.code)
        error = InputError(f"sys.exit({code}) was called. To fail, raise an exception.")
        raise error.with_traceback(ending.__traceback__) from None


@contextmanager
def watched() -> Iterator[None]:
    """Around one call of the user's code. Only the main thread can be interrupted."""
    global _call
    is_outermost = _call is None and threading.current_thread() is threading.main_thread()
    if is_outermost:
        _start()
        _call = _Call(_patience(os.environ.get(PATIENCE)))
        _has_call.set()
    try:
        with exits_as_errors():
            yield
    except _Interruption as interruption:
        raise StuckError(interruption).with_traceback(interruption.__traceback__) from None
    finally:
        if is_outermost:
            _call = None


def note_sign_of_life() -> None:
    """A loop of the user's is one long call, in which each step counts as a return."""
    if _call is not None:
        _call.polls = _call.idle_polls = 0


@contextmanager
def unwatched() -> Iterator[None]:
    """For our own work within such a call, which may wait for the store."""
    global _call
    call, _call = _call, None
    try:
        yield
    finally:
        _call = call
        _has_call.set()


@cache
def _patience(text: str | None) -> float:
    return float(convert(PATIENCE, text or _USUAL_PATIENCE, Positive))


@cache
def _start() -> None:
    signal.signal(signal.SIGURG, _interrupt)  # of no other use, and ignored by default
    threading.Thread(target=_watch, name="watchdog", daemon=True).start()


def _interrupt(number: int, frame: FrameType | None) -> None:
    if _call is not None and _call.verdict is not None:
        raise _Interruption(_call.verdict)


def _watch() -> None:
    pause = 0.0
    while True:
        _has_call.clear()
        if _call is None:
            _has_call.wait()
        call, used = _call, _cpu_seconds()
        pause = call.patience / _POLLS_PER_PATIENCE if call else pause
        time.sleep(pause)
        if call is not None and call is _call:
            is_idle = abs(_cpu_seconds() - used) < _IDLE_SHARE * pause
            with suppress(Exception):  # a listener that fails must not end the watch
                _judge(call, is_idle)


def _judge(call: _Call, is_idle: bool) -> None:
    main = threading.main_thread().ident
    assert main is not None
    stack = list(traceback.walk_stack(sys._current_frames()[main]))
    lines, modules = users_lines(stack), [frame.f_globals.get("__name__") for frame, _ in stack]
    if not lines or "bdb" in modules:
        return  # a large built-in model is slow, and a debugger waits, but neither is stuck
    call.polls += 1
    call.idle_polls = call.idle_polls + 1 if is_idle else 0
    seconds = call.polls * call.patience / _POLLS_PER_PATIENCE
    has_waited_too_long = call.idle_polls >= _POLLS_PER_PATIENCE
    if has_waited_too_long or call.polls > _POLLS_PER_PATIENCE * _COMPUTING_PER_WAITING:
        call.verdict = _verdict("returned", seconds, call.patience)
        call.polls_since_verdict += 1
        if call.polls_since_verdict > _POLLS_PER_PATIENCE // 4:
            listeners.unresponsive(f"{lines[0]}: {call.verdict}")
        signal.pthread_kill(main, signal.SIGURG)
    elif call.polls >= _POLLS_PER_PATIENCE // 2 and not call.is_named:
        call.is_named = True
        listeners.slow(f"{lines[0]} has not returned for {seconds:,.0f} s.")


def _verdict(done: str, seconds: float, patience: float) -> str:
    return (
        f"It was stopped, since it had not {done} after {seconds:,.0f} s. If it is only slow, "
        f"raise the variable {PATIENCE} from {patience:g}."
    )


def _cpu_seconds() -> float:
    """With its children's: a program that the code waits for may be computing in its place."""
    of_children = sum(os.times()[2:4])
    with suppress(ImportError):  # `make gpu-check` does without
        import psutil

        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                of_children += sum(child.cpu_times()[:4])
    return of_children + time.process_time() - time.thread_time()  # less the watchdog's own
