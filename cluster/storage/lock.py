"""One driver per study, and one writer per driver.

The driver holds `driver.lock` for as long as it lives; the kernel frees it when the driver dies.
Its store may outlive it by a moment, so each write also checks, under `write.lock`, that
`driver.json` still names the store's own driver.
"""

import fcntl
import getpass
import json
import os
import secrets
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from groksweep.trainables.errors import InputError


class SupersededError(RuntimeError):
    """Another driver has taken the study over."""


@contextmanager
def hold_study(study: Path) -> Iterator[str]:
    """Lock a study's folder, and yield the token with which the store may write to it."""
    locks = study / ".locks"
    locks.mkdir(parents=True, exist_ok=True)
    # `holder` takes a shared lock for an instant, which must not turn a driver away.
    with _locked(locks / "driver.lock", wait=0.3) as is_ours:
        if not is_ours:
            raise InputError(
                f"{study.name!r} is being run by {holder(study) or 'another driver'}. Wait for it "
                "or stop it, watch it with `groksweep status`, or use another --name."
            )
        token = secrets.token_hex(8)
        identity = {
            "token": token,
            "pid": os.getpid(),
            "user": _user(),
            "host": socket.gethostname(),
            "since": f"{datetime.now():%Y-%m-%d %H:%M:%S}",
        }
        with _write_lock(study):
            (locks / "driver.json").write_text(json.dumps(identity))
        yield token


def holder(study: Path) -> str | None:
    """Describe the driver that is running the study, if one is."""
    try:
        with (study / ".locks" / "driver.lock").open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        identity = _identity(study)
        template = "process {pid} of {user} on {host}, since {since}"
        return template.format(**identity) if identity else "a driver that is just starting"
    except OSError:
        return None
    return None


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
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if time.monotonic() < deadline:
                    time.sleep(0.02)
                    continue
                is_ours = False
            else:
                is_ours = True
            break
        yield is_ours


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
