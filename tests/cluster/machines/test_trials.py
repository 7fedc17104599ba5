import os
import sys
from contextlib import suppress
from subprocess import PIPE, Popen

import psutil
import pytest

from groksweep.cluster.machines.child_process import ending_children
from tests.processes import Command

SCRIPT = """
import os, time, torch
from groksweep.cluster.machines.trials import as_in_a_worker

with as_in_a_worker(torch.device("cpu")) as attempt:
    print(attempt(os.getpid, []) != os.getpid(), flush=True)
    time.sleep(600)
"""


@pytest.mark.slow
def test_a_trials_process_ends_with_a_driver_that_is_killed(tmp_path):
    with Command("-c", SCRIPT, program=(sys.executable,), cwd=tmp_path) as command:
        command.wait_until(lambda: "True" in command.stdout)
        command.process.kill()
        command.wait(-9)


def test_what_a_trial_starts_ends_with_it_but_not_what_an_older_child_starts():
    def shell(**options):
        script = "read line; sleep 600 & echo $!; wait"
        return Popen(["sh", "-c", script], stdin=PIPE, stdout=PIPE, bufsize=0, **options)

    def child_of(parent):
        parent.stdin.write(b"\n")
        return psutil.Process(int(parent.stdout.readline()))

    with shell() as older:
        with ending_children():
            newer = shell(env={"PATH": os.environ["PATH"]})  # without the mark
            spared, ended = child_of(older), child_of(newer)
        try:
            newer.communicate(timeout=20)  # its child holds the pipe for as long as it lives
            assert newer.returncode == -9
            assert spared.status() != psutil.STATUS_ZOMBIE
        finally:
            for process in (spared, ended):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
