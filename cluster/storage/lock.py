"""One driver per study, and one writer per driver.

The driver holds `driver.lock` for as long as it lives; the kernel frees it when the driver dies.
Its store may outlive it by a moment, so each write also checks, under `write.lock`, that
`driver.json` still names the store's own driver. `signed.lock` is held once it does.
"""

import fcntl
import getpass
import json
import os
import secrets
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path
from typing import IO

from groksweep.trainables.errors import InputError


class SupersededError(RuntimeError):
    """Another driver has taken the study over."""


@contextmanager
def hold_study(study: Path) -> Iterator[str]:
    """Lock a study's folder, and yield the token with which the store may write to it."""
    (study / ".locks").mkdir(parents=True, exist_ok=True)
    with reserve_study(study) as sign:
        yield sign()


def can_reserve(study: Path) -> bool:
    """Whether an earlier driver has left the locks, so that taking them creates no file."""
    return all(os.access(study / ".locks" / f"{one}.lock", os.W_OK) for one in ("driver", "write"))


@contextmanager
def reserve_study(study: Path) -> Iterator[Callable[[], str]]:
    """Keep all writers out, and write nothing until the yielded function is asked for the token."""
    locks = study / ".locks"
    # `holder` takes a shared lock for an instant, which must not turn a driver away.
    with _locked(locks / "driver.lock", wait=0.3) as is_ours, ExitStack() as held:
        if not is_ours:
            raise InputError(
                f"{study.name!r} is being run by {holder(study) or 'another driver'}. Wait for it "
                "or stop it, watch it with `groksweep status`, or use another --name."
            )
        until_signed = held.enter_context(ExitStack())
        until_signed.enter_context(_write_lock(study))

        def sign() -> str:
            token = secrets.token_hex(8)
            identity = {
                "token": token,
                "pid": os.getpid(),
                "user": _user(),
                "host": socket.gethostname(),
                "since": f"{datetime.now():%Y-%m-%d %H:%M:%S}",
            }
            (locks / "driver.json").write_text(json.dumps(identity))
            held.enter_context(_locked(locks / "signed.lock", wait=0.3))
            until_signed.close()
            return token

        yield sign


def holder(study: Path) -> str | None:
    """Describe the driver that is running the study, if one is."""
    if not _is_held(study / ".locks" / "driver.lock"):
        return None
    identity = _identity(study) if _is_held(study / ".locks" / "signed.lock") else {}
    template = "process {pid} of {user} on {host}, since {since}"
    return template.format(**identity) if identity else "a driver that is just starting"


def _is_held(lock: Path) -> bool:
    try:
        with lock.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


@contextmanager
def writing(study: Path, token: str) -> Iterator[None]:
    """Guard one write of the store's."""
    with _write_lock(study):
        if _identity(study).get("token") != token:
            raise SupersededError(f"Another driver has taken {study} over.")
        yield


@contextmanager
def _write_lock(study: Path) -> Iterator[None]:
    with _locked(study / ".locks" / "write.lock", wait=60) as is_ours:
        if not is_ours:
            raise InputError(
                f"A process of an earlier driver has been writing to {study} for a minute. "
                "End it, then run the same command again."
            )
        yield


@contextmanager
def _locked(path: Path, wait: float) -> Iterator[bool]:
    deadline = time.monotonic() + wait
    with path.open("ab") as file:
        while not (is_ours := _try_to_lock(file, path.parents[2])) and time.monotonic() < deadline:
            time.sleep(0.02)
        try:
            yield is_ours
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # a process that the user's code forked shares it


def check_locks(folder: Path) -> None:
    """Refuse a folder on a file system without locks."""
    with tempfile.TemporaryFile(dir=folder) as file:
        _try_to_lock(file, folder)


def _try_to_lock(file: IO[bytes], results: Path) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        raise InputError(
            f"The file system of {results} has no locks (flock gives error {error.errno}), so two "
            "commands could spoil a study there. Give --dir on another, such as your centre's "
            "scratch or a local disk. Lustre has them when it is mounted with `-o flock`."
        ) from None
    return True


def _identity(study: Path) -> dict[str, object]:
    try:
        return dict(json.loads((study / ".locks" / "driver.json").read_text()))
    except (OSError, ValueError):
        return {}


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"user {os.getuid()}"
