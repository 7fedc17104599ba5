"""What a user's code prints, and where it can be stopped."""

import os
import subprocess
import sys

import pytest

from groksweep import Arm, Regularizer
from groksweep.cluster.storage.run_folder import MAX_OUTPUT_BYTES, RunFolder
from groksweep.sweeps.design.catalog import find_study
from tests.cluster.execution.test_worker import finish, worker_on
from tests.tiny import contents, open_store, tiny_study, train

FILE = """
from groksweep import *
class Nosy(Regularizer):
    def transform_gradient(self, gradient, context):
        if context.step == 4:
            {line}
        return gradient
STUDY = Study(name="nosy", arms=[Arm("plain"), Arm("nosy", regularizer=Nosy())], horizon=Epochs(6),
              base=Settings().changed(dict(p=7, width=8, mlp_width=8)), seeds=[2, 5])
"""


def test_debug_trains_what_run_would_and_stores_nothing(cli, tmp_path):
    (tmp_path / "nosy.py").write_text(FILE.format(line="print('at', context.step)"))
    printed = cli("debug", "nosy.py", "--arm", "nosy", "--seed", 5).out
    assert not (tmp_path / "results").exists()
    weights = contents(train(tmp_path, find_study("nosy.py")))["nosy seed 5"][1]
    assert printed == f"at 4\nnosy seed 5: censored. weights_sha256 {weights}\n"


def test_debug_lets_an_exception_through(cli, tmp_path):
    (tmp_path / "nosy.py").write_text(FILE.format(line="1 / 0"))
    with pytest.raises(ZeroDivisionError) as raised:
        cli("debug", "nosy.py", "--arm", "nosy")
    assert (raised.traceback[-1].path.name, raised.traceback[-1].lineno + 1) == ("nosy.py", 6)


def test_a_breakpoint_waits_for_longer_than_code_may_hang(tmp_path):
    (tmp_path / "nosy.py").write_text(FILE.format(line="breakpoint()"))
    ended = subprocess.run(
        [
            sys.executable,
            "-c",
            "import groksweep; groksweep.main()",
            "debug",
            "nosy.py",
            "--arm=nosy",
        ],
        input="!import time; time.sleep(2.5)\np context.step * 111\ncontinue\n",
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env=os.environ | {"GROKSWEEP_PATIENCE": "1"},
    )
    assert ended.returncode == 0, ended.stderr
    assert "444" in ended.stdout


def test_a_worker_keeps_each_runs_output_and_tells_of_a_breakpoint(tmp_path, capsys, monkeypatch):
    class Talkative(Regularizer):
        def transform_gradient(self, gradient, context):
            print("step", context.step, os.environ["MY_KEY"])
            os.write(2, b"from C \xff\n" * (context.step == 1))
            breakpoint()
            assert context.step < 4
            return gradient

    monkeypatch.setenv("MY_KEY", "a-long-secret-value")
    monkeypatch.setattr(sys, "breakpointhook", sys.breakpointhook)
    study = tiny_study(Arm("plain"), Arm("talkative", regularizer=Talkative()), seeds=[0])
    with open_store(tmp_path, study) as (store, folder, record), capsys.disabled():
        finish(worker_on(store, record, pack_width=1))
        notices = store.news(False).notices
    quiet, log = (folder.run_folder(run).path / "output.log" for run in record.runs)
    assert not quiet.exists()
    assert all(text in log.read_text() for text in ("step 0", "from C", "step 4"))
    assert "secret" not in log.read_text()
    assert sum("groksweep debug" in notice for notice in notices) == 1


def test_the_log_keeps_its_end_within_the_limit(tmp_path):
    for number in range(30):
        RunFolder(tmp_path).log_output(f"{number}\n".rjust(100_000))
        assert (tmp_path / "output.log").stat().st_size <= MAX_OUTPUT_BYTES
    assert (tmp_path / "output.log").read_text().split()[-3:] == ["27", "28", "29"]
