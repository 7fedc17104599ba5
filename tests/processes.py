"""The real command in a process of its own, and the processes that it starts."""

import os
import secrets
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

GROKSWEEP = str(Path(sys.executable).with_name("groksweep"))


class Command:
    """Everything that it starts inherits a mark, by which a test finds it even as an orphan."""

    def __init__(self, *arguments, cwd, program=(GROKSWEEP,), **environment):
        self.mark = secrets.token_hex(8)
        self._streams = [tempfile.TemporaryFile() for _ in range(2)]  # noqa: SIM115
        self.process = subprocess.Popen(
            [*program, *map(str, arguments)],
            cwd=cwd,
            # Ray renames its processes, which on Linux would overwrite the mark.
            env={**os.environ, "TEST_MARK": self.mark, "SPT_NOENV": "1", **environment},
            stdin=subprocess.DEVNULL,
            stdout=self._streams[0],
            stderr=self._streams[1],
            start_new_session=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in self.family():
            with suppress(psutil.Error):
                process.kill()
        self.process.kill()  # sshd overwrites its environment, and with it the mark
        self.process.wait()

    @property
    def stdout(self):
        return os.pread(self._streams[0].fileno(), 10**7, 0).decode()

    @property
    def stderr(self):
        return os.pread(self._streams[1].fileno(), 10**7, 0).decode()

    def wait(self, status=0):
        assert self.process.wait(timeout=600) == status, self.stderr
        self.assert_all_gone()
        return self

    def wait_until(self, condition, seconds=300):
        deadline = time.monotonic() + seconds
        while True:
            asked_at = time.thread_time()
            if condition():
                return
            assert self.process.poll() is None or condition(), self.stderr
            assert time.monotonic() < deadline, self.stderr
            time.sleep(max(0.05, 20 * (time.thread_time() - asked_at)))  # 5% of a core at most

    def family(self, title=""):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                is_ours = process.environ().get("TEST_MARK") == self.mark
                if is_ours and title in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def assert_all_gone(self):
        deadline = time.monotonic() + 20
        while (left := self.family()) and time.monotonic() < deadline:
            time.sleep(0.1)
        assert not left, [process.as_dict(["cmdline", "status"]) for process in left]


def run(*arguments, status=0, **options):
    with Command(*arguments, **options) as command:
        return command.wait(status)
