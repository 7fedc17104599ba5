"""Settings of the command's own process: its signal handlers, and its garbage collection."""

import atexit
import gc
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_NEW_OBJECTS_PER_PASS = 50_000


@contextmanager
def on_signal(action: Callable[[], None]) -> Iterator[None]:
    with keeping_handlers():
        for number in _signals():
            # Under nohup, SIGHUP is ignored on purpose.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda number, frame: action())
        yield


@contextmanager
def keeping_handlers() -> Iterator[None]:
    before = {number: signal.getsignal(number) for number in _signals()}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def interrupt() -> None:
    raise KeyboardInterrupt


def _signals() -> tuple[signal.Signals, ...]:
    is_main = threading.current_thread() is threading.main_thread()  # no other may set handlers
    return (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if is_main else ()


def collect_garbage_rarely() -> None:
    """For a process that is ours alone and that does not train, where cycles may hold tensors."""
    gc.set_threshold(_NEW_OBJECTS_PER_PASS)
    atexit.register(gc.freeze)  # or the interpreter takes two seconds to end
