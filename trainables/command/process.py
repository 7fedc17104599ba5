"""A command's process: started, listened to, and ended with its children."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from groksweep.trainables.command.inside import watcher
from groksweep.trainables.command.inside.children import LAUNCHER, watched_environment
from groksweep.trainables.command.inside.records import Lines
from groksweep.trainables.command.program import Call
from groksweep.trainables.errors import LastingError
from groksweep.trainables.own_code.folder_listing import SCRATCH_PREFIX

PRINTED = "printed"

_GUARD = 'read _; kill -s KILL -- "-$0"; rm -rf -- "$1"'
"""It waits on a pipe, which the kernel closes however this process ends."""
_LONGEST_TEMP_PATH = 70
"""A socket's path may have 103 characters."""
_KEPT_LINES = 20


class Process(ExitStack):
    """Leaving it kills all that is left of the process group, and removes the scratch folder."""

    def __init__(self) -> None:
        super().__init__()
        parent = None if len(tempfile.gettempdir()) <= _LONGEST_TEMP_PATH else "/tmp"
        self.scratch = Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=parent)).resolve()
        self.callback(shutil.rmtree, self.scratch, ignore_errors=True)
        self.last_lines: list[str] = []
        self._printed = Lines(str(self.scratch / PRINTED))
        self.callback(self._printed.close)

    def start(
        self, call: Call, orders: Mapping[str, Any], variables: Mapping[str, str], stdin: int | None
    ) -> None:
        (self.scratch / watcher.ORDERS).write_text(json.dumps(orders))
        self._listener = self.enter_context(socket.socket(socket.AF_UNIX))
        self._listener.bind(str(self.scratch / watcher.SOCKET))
        self._listener.listen()
        variables = {"PYTHONHASHSEED": "0", **os.environ, **variables}
        with (self.scratch / PRINTED).open("ab") as printed:
            try:
                self._child = subprocess.Popen(
                    _launched(call),
                    env=watched_environment(variables, str(self.scratch)),
                    stdin=stdin,
                    stdout=printed,
                    stderr=printed,
                    start_new_session=True,
                )
            except OSError as error:
                raise LastingError(f"Cannot run {call.arguments[0]}: {error.strerror}.") from None
        self.callback(self.pass_on_output, is_final=True)
        self.callback(self._child.wait)
        guard = ["/bin/sh", "-c", _GUARD, str(self._child.pid), str(self.scratch)]
        self._guard = subprocess.Popen(
            guard, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
        )
        self.enter_context(self._guard)
        self.callback(self._guard.kill)
        self.callback(self.signal, signal.SIGKILL)

    @property
    def status(self) -> int | None:
        return self._child.poll()

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):  # macOS says that of the dead
            os.killpg(self._child.pid, number)

    def listen(self, answer: Callable[[str, list[Any]], object], seconds: float) -> None:
        """Answer a call of the watcher's, if one comes in time."""
        self._listener.settimeout(seconds)
        try:
            line, _ = self._listener.accept()
        except TimeoutError:
            return
        with line, line.makefile("rb") as calls, suppress(ConnectionError):
            if call := calls.readline():
                line.sendall(f"{json.dumps(answer(*json.loads(call)))}\n".encode())

    def pass_on_output(self, *, is_final: bool = False) -> None:
        if lines := self._printed.new(is_final=is_final)[0]:
            os.write(1, "".join(lines).encode())
            self.last_lines += filter(None, map(str.rstrip, lines))
            del self.last_lines[:-_KEPT_LINES]


def _launched(call: Call) -> list[str]:
    words = list(call.arguments)
    if call.script_at is not None:
        words.insert(call.script_at, str(LAUNCHER))
    if words[0] in ("python", "python3") and not shutil.which(words[0]):
        words[0] = sys.executable
    return ["env", *words] if re.match(r"\w+=", words[0]) else words
