import sys

import pytest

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
