"""Turn Ctrl-C, SIGTERM and a closed terminal into a request to stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def on_signal(action: Callable[[], None]) -> Iterator[None]:
    def handler(number: int, frame: FrameType | None) -> None:
        action()

    is_main = threading.current_thread() is threading.main_thread()
    # Under nohup, SIGHUP is ignored on purpose.
    ignored = {signal.SIGHUP} if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else set()
    before = {n: signal.signal(n, handler) for n in _SIGNALS if is_main and n not in ignored}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


def interrupt() -> None:
    raise KeyboardInterrupt
