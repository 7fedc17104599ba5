"""Child processes that end with what started them: our own, and those of a user's code.

Ours take all their descendants with them when their parent ends, even by kill -9. Each has a
session of its own, so Ctrl-C and signals to the parent's group pass it by, and the parent can
still use it while winding down. It watches a pipe, which the kernel closes.
"""

import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_MARK = "GROKSWEEP_STARTED_BY"
_OF_LIBRARIES = re.compile("resource_tracker|forkserver|compile_worker|torch_shm_manager")
"""Python and torch start these once in a process, and count on them afterwards."""


@contextmanager
def dependent_process(
    module: str,
    arguments: Sequence[str],
    scratch: Path,
    environment: Mapping[str, str],
    descriptors: Sequence[int] = (),
) -> Iterator[subprocess.Popen[bytes]]:
    """Run a module that calls `end_with_parent`, in `scratch`. Its stderr goes to `scratch/log`."""
    with (scratch / "log").open("wb") as log:
        child = subprocess.Popen(
            [sys.executable, "-m", module, *arguments],
            cwd=scratch,
            env={**environment, "PYTHONPATH": _python_path()},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            pass_fds=descriptors,
            start_new_session=True,
        )
    try:
        with child:  # closes the pipe, and waits
            yield child
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def last_words(scratch: Path) -> str:
    lines = (scratch / "log").read_text(errors="replace").strip().splitlines()
    return lines[-1] if lines else "it gave no reason"


def end_with_parent() -> None:
    """In the child: once the parent lets go, end every descendant and remove the scratch folder."""
    scratch = Path.cwd()

    def watch() -> None:
        os.read(0, 1)
        end_descendants()
        shutil.rmtree(scratch, ignore_errors=True)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


def end_without(parent: int) -> None:
    """In a pool's process, which would otherwise outlive a parent that is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        end_descendants()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def end_descendants() -> None:
    """It looks again until it finds no more, since Ray may start a worker at this very moment."""
    me, killed = psutil.Process(), set[int]()
    while family := {pid: one for pid, one in _family_of(me).items() if pid not in killed}:
        _kill(family.values())
        killed.update(family)


def _family_of(me: psutil.Process) -> dict[int, psutil.Process]:
    family = {process.pid: process for process in me.children(recursive=True)}
    for process in psutil.process_iter():  # those whose parent has died keep our session
        with suppress(OSError):
            # macOS lists the kernel as process 0, which `getsid` takes to mean the caller.
            if process.pid not in (0, me.pid) and os.getsid(process.pid) == me.pid:
                family[process.pid] = process
    return family


def _python_path() -> str:
    """Let the child import this very copy of the code, and the parent's PYTHONPATH after it."""
    # Not resolved: in a checkout, this file lies behind a link.
    ours = Path(__file__).absolute().parents[3]
    inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    paths = [] if ours.name == "site-packages" else [ours]
    return os.pathsep.join(str(path) for path in [*paths, *(Path(p).absolute() for p in inherited)])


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


def end_children(mark: str, new: Collection[int] | None = None) -> None:
    """Of the `new` processes, end those that this one started. Without them, a dead one's."""
    found = []
    for pid in psutil.pids() if new is None else new:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            is_ours = _is_started_here(process, new or ()) or process.environ().get(_MARK) == mark
            if is_ours and not _is_a_helper(process):
                found.append(process)
    _kill(found)


def _is_started_here(process: psutil.Process | None, new: Collection[int]) -> bool:
    """What an older child starts is that child's affair, as with a Ray that is coming up."""
    while process and (process.pid in new or _is_a_helper(process)):
        if process.ppid() == os.getpid():
            return True
        process = process.parent()
    return False


def _is_a_helper(process: psutil.Process) -> bool:
    return process.ppid() == os.getpid() and bool(_OF_LIBRARIES.search(str(process.cmdline())))


def _kill(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
