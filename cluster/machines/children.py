"""End the processes that a user's code has started, also those that have left their parent."""

import os
import re
import secrets
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

import psutil

_MARK = "GROKSWEEP_STARTED_BY"
_OF_LIBRARIES = re.compile("resource_tracker|forkserver|compile_worker|torch_shm_manager")
"""Python and torch start these once in a process, and count on them afterwards."""


@contextmanager
def ending_children(mark: str | None = None) -> Iterator[None]:
    """They inherit the `mark`, by which another process can find them if this one dies."""
    mark, earlier = mark or secrets.token_hex(8), os.environ.get(_MARK)
    os.environ[_MARK], before = mark, set(psutil.pids())
    try:
        yield
    finally:
        os.environ.pop(_MARK, None)
        os.environ.update({_MARK: earlier} if earlier else {})
        end_children(mark, set(psutil.pids()) - before)


def end_children(mark: str, candidates: Collection[int] | None = None) -> None:
    """Without `candidates`, those of a dead process."""
    me, found = psutil.Process(), []
    for pid in psutil.pids() if candidates is None else candidates:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            is_a_helper = process.ppid() == me.pid and _OF_LIBRARIES.search(str(process.cmdline()))
            is_a_descendant = candidates is not None and me in process.parents()
            if not is_a_helper and (is_a_descendant or process.environ().get(_MARK) == mark):
                found.append(process)
    for process in found:
        with suppress(psutil.Error):
            process.kill()
