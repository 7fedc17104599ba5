"""However a script starts another Python, that one is watched too, and sends nothing."""

import socket

import pytest

from groksweep import InputError
from groksweep.trainables.command.program import Program
from groksweep.trainables.command.training import CommandRun, ScriptError
from groksweep.trainables.record.progress import Stop
from tests.scripts import PYTHON, study_of, write

STAND_IN = """
import socket, types
sdk = types.SimpleNamespace()
def init(mode):
    if mode == "online":
        socket.create_connection(("127.0.0.1", {port})).close()
    return types.SimpleNamespace()
def setup(): pass
def log(values, step): pass
"""
CHILD = """
import os, sys
sys.path.insert(0, "")
import wandb
wandb.init(mode="online")
seen = dict(isolated=sys.flags.isolated, no_site=sys.flags.no_site, own=os.getenv("OWN", 0))
wandb.log(dict(seen, acc=1, arguments=len(sys.argv) - 1), step=1)
"""
PARENT = """
import multiprocessing, os, runpy, subprocess, sys
from subprocess import run
P, CODE = sys.executable, open("child.py").read()
if __name__ == "__main__":
    {start}
"""
SPAWNING = "multiprocessing.get_context('spawn').Process(target=exec, args=(CODE, {})).start()"
WAYS = {
    "run([P, 'child.py'], env={'OWN': '7'})": {"own": 7},
    "run([P, 'child.py'], env={b'PYTHONPATH': b'src'}, close_fds=False)": {},
    "run(f'{P} child.py', env={}, shell=True)": {},
    "os.environ['PYTHONPATH'] = 'src'; run([P, 'child.py'])": {},
    "os.environ.clear(); os.system(f'PYTHONPATH=src:$PYTHONPATH {P} child.py')": {},
    "run([P, '-I', 'child.py', '-c'])": {"isolated": 1, "arguments": 1},
    "run([P, '-W', 'ignore', '-uSm', 'child', 'a'])": {"no_site": 1, "arguments": 1},
    "run([P, '-Ec' + CODE, 'a', 'b'])": {"arguments": 2},
    "run([P, '-I'], input=CODE, text=True)": {"isolated": 1},
    "run(['nice', P, '-E', 'child.py'])": {},
    "os.execle(P, P, '-I', 'child.py', {})": {"isolated": 1},
    "os.spawnl(os.P_WAIT, P, P, '-S', 'child.py')": {"no_site": 1},
    "multiprocessing.Pool(1).map(os.system, [f'{P} child.py'])": {},
    "os.waitpid(os.posix_spawnp(P, [P, 'child.py'], {}), 0)": {},
}


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """It stands for W&B's, and no test may reach it."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    with socket.create_server(("127.0.0.1", 0)) as server:
        write("wandb.py", STAND_IN.format(port=server.getsockname()[1]))
        write("child.py", CHILD)
        yield
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def last_row(start, **fields):
    study = study_of(PARENT.format(start=start), metrics=None, **fields)
    run = CommandRun(study.base_settings.watching(study.events, has_kappa=True), seed=3)
    run.train_to(Stop(20, min_epochs=0), 1, lambda: True)
    return run.trail.rows[-1]


@pytest.mark.parametrize("start", WAYS)
def test_a_child_logs_to_its_run_and_keeps_its_flags_and_variables(start):
    usual = {"step": 1, "acc": 1, "isolated": 0, "no_site": 0, "own": 0, "arguments": 0}
    assert last_row(start) == usual | WAYS[start]


@pytest.mark.parametrize("command", [f"{PYTHON} -I train.py", f"PYTHONPATH=src {PYTHON} train.py"])
def test_so_does_one_that_inherits_them_from_the_command(command):
    assert last_row(SPAWNING, command=command)["acc"] == 1


@pytest.mark.parametrize(
    "start",
    [
        "os.system(f'PYTHONPATH=src {P} child.py')",
        "run(f'{P} -u -I child.py', shell=True)",
        "run(['env', '-i', P, 'child.py'])",
    ],
)
def test_a_line_for_a_shell_that_would_hide_it_is_refused(start):
    with pytest.raises(ScriptError, match="would hide Python from groksweep"):
        last_row(start)


@pytest.mark.parametrize(
    "line",
    [
        "export PYTHONPATH=.; python child.py",
        "unset PYTHONPATH; python child.py",
        "env -u PYTHONPATH python child.py",
        "python3 -W ignore -BE child.py",
    ],
)
def test_so_is_a_shell_script_or_a_command_with_such_a_line(line):
    write("run.sh", line)
    for command in ("sh run.sh", ["sh", "-c", line]):
        with pytest.raises(InputError, match="would hide Python from groksweep"):
            Program(command).call({}, seed=0, steps=1)


@pytest.mark.parametrize(
    "words", ["-I/usr/include/python3.11 -I/usr/local", "PY=/bin/python3 -S ."]
)
def test_another_programs_options_that_name_python_are_left_alone(words):
    echo = f"run(['echo', *{words.split()}], capture_output=True, text=True).stdout.strip()"
    assert last_row(f"assert {echo} == {words!r}; run([P, 'child.py'])")["acc"] == 1


def test_a_shell_script_may_add_to_the_path():
    lines = [
        "# PYTHONPATH=src",
        "cd .  # PYTHONPATH=src is not needed",
        'export PYTHONPATH="$(git rev-parse --show-toplevel):${PYTHONPATH:-}"',
        "conda env list; echo MY_PYTHONPATH=1",
        "python -Wignore::ImportWarning -m child -I",
    ]
    write("run.sh", "\n".join(lines))
    assert Program("sh run.sh").call({}, seed=0, steps=1).arguments[:2] == ["sh", "run.sh"]
