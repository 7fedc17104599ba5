"""Scripts without torch, which start in a moment."""

import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from groksweep import Above, Arm, InputError, grid
from groksweep.sweeps.commands.plan import show_plan
from groksweep.sweeps.commands.run import make_sweep
from groksweep.sweeps.design.options import Options
from groksweep.trainables.command import training
from groksweep.trainables.command.training import CommandRun
from groksweep.trainables.own_code import folder_listing
from groksweep.trainables.record.progress import Stop
from tests.manual import ROOT
from tests.scripts import PYTHON, runs_of, study_of, write

RISING = """
import itertools, random, time
SPEED = 0.1
for step in itertools.count(1):
    print("step", step, "acc", min(1, SPEED * step) - (step < 4) * random.random())
    time.sleep(0.001)
"""
COUNTING = "for step in range({}): print('step', step, 'acc', 0.5)\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


def trained(study, stop=Stop(20, min_epochs=0)):  # noqa: B008
    """Without the trial that comes before a sweep."""
    run = CommandRun(study.base_settings.watching(study.events, has_kappa=True), seed=3)
    run.train_to(stop, 1, lambda: True)
    return run


@pytest.mark.parametrize("ending", ["raise MemoryError", "pass"])
def test_a_script_that_ends_after_its_event_has_not_answered_the_question(ending):
    study = study_of(f"for step in range(5): print('step', step, 'acc', 1)\n{ending}")
    assert trained(study, Stop(20, min_epochs=20)).progress.grok_epoch == 1
    with pytest.raises(Exception, match=r"MemoryError|at which the study compares its runs"):
        trained(study, Stop(20, min_epochs=20, compared="acc", compared_at=20))


def assert_gone(pid):
    deadline = time.monotonic() + 30
    while psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_an_endless_script_is_seeded_given_its_constants_and_ended():
    slow, fast = runs_of(study_of(RISING, arms=grid(speed=[0.01, 0.125])))
    assert (slow.outcome, slow.progress.age, slow.rows[-1]["acc"]) == ("censored", 20, 0.2)
    assert (fast.outcome, fast.progress.grok_epoch, fast.progress.age) == ("grokked", 8, 8)
    assert fast.rows[1] == {"step": 1, "acc": 0.125 - random.Random(3).random()}
    assert "step 8 acc 1" in (fast.path / "output.log").read_text()


@pytest.mark.parametrize("how", ["-I train.py", "-S -B train.py", "-m pkg", "{folder}/train.py"])
def test_python_may_be_called_in_any_way(how):
    write("pkg/__main__.py", RISING)
    command = f"SIZE=1 {PYTHON} {how.format(folder=Path.cwd())}"
    (run,) = runs_of(study_of(RISING, command=command, arms=[Arm("a", speed=0.25)]))
    assert run.rows[1]["acc"] == 0.25 - random.Random(3).random()


def test_another_environment_needs_no_groksweep_and_keeps_its_sitecustomize(monkeypatch):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "../other"], check=True)
    write("../site/sitecustomize.py", "import builtins\nbuiltins.ACC = 1")
    monkeypatch.setenv("PYTHONPATH", str(Path("../site").resolve()))
    script = "import importlib.util as u\nprint('step 1 acc', ACC * (not u.find_spec('torch')))"
    (run,) = runs_of(study_of(script, command="../other/bin/python train.py"))
    assert run.outcome == "grokked"


def test_a_spawned_child_has_the_constants_and_draws_of_its_own():
    script = """
    import multiprocessing, random
    SPEED = 0
    def work(queue):
        queue.put(SPEED * (random.random() != random.Random(3).random()))
    if __name__ == "__main__":
        spawn = multiprocessing.get_context("spawn")
        spawn.Process(target=work, args=[queue := spawn.Queue()]).start()
        print("step 1 acc", queue.get())
    """
    assert runs_of(study_of(script, arms=[Arm("a", speed=1)]))[0].outcome == "grokked"


def test_any_program_gets_its_values_as_arguments_and_logs_to_its_own_file():
    script = 'echo "$3" > note; echo step,acc >> log.csv; seq -f "%g,0.$1" $2 >> log.csv'
    write("run.sh", script)
    write("log.csv", mine := "step,acc\n1,1\n")
    note = "a b; $(touch x) *"
    fields = {"command": "sh run.sh {seed} {steps} {note}", "arms": [Arm("a", note=note)]}
    study = study_of(metrics="log.csv", **fields)
    (run,) = runs_of(study)
    assert (run.outcome, run.rows[1:]) == (
        "censored",
        [{"step": n + 1, "acc": 0.3} for n in range(20)],
    )
    assert (run.path / "files/note").read_text() == f"{note}\n"
    assert Path("log.csv").read_text() == mine
    (longer,) = runs_of(study, steps=30)
    assert (longer.outcome, longer.rows[:21], len(longer.rows)) == ("censored", run.rows, 31)


@pytest.mark.parametrize("steps", ["20", "0, 20, 5", "5, 21, 5", "4, 20, 5", "0, 99, 7"])
def test_a_script_that_has_trained_to_the_horizon_is_censored_there(steps):
    progress = trained(study_of(COUNTING.format(steps))).progress
    assert (progress.age, progress.grok_epoch) == (20, None)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (COUNTING.format("19"), "ended after step 18, before its events and the horizon of 20"),
        (COUNTING.format("5, 16, 5"), "ended after step 15"),
        (COUNTING.format("21") + "1 / 0", "status 1 in train.py, line 2: ZeroDivisionError"),
        (COUNTING.format("5") + "import os; os.kill(os.getpid(), 9)", "signal SIGKILL"),
        (COUNTING.format("21") + "import time; time.sleep(999)", "had not taken a step"),
        ("print('accuracy 1')", "no line that matches.*\n  accuracy 1"),
    ],
)
def test_one_that_ends_early_fails_or_hangs_is_not(script, message, monkeypatch):
    monkeypatch.setenv("GROKSWEEP_PATIENCE", "2" if "sleep" in script else "60")
    with pytest.raises((InputError, training.ScriptError), match=message):
        trained(study_of(script))


def test_a_run_that_fails_is_crashed_and_one_that_breaks_off_at_nan_has_diverged():
    script = COUNTING.format(21) + "FATE = 0\nassert FATE != 1"
    good, bad = runs_of(study_of(script, arms=grid(fate=[0, 1])))
    assert (good.outcome, bad.outcome) == ("censored", "crashed")
    assert "line 3: AssertionError" in bad.crash
    assert trained(study_of("print('step 4 acc nan'); 1 / 0")).progress.diverged_at == 4
    assert trained(study_of("print('step 4 acc 1'); 1 / 0")).progress.grok_epoch == 4


STUBBORN = """
import signal, subprocess, sys
signal.signal(signal.SIGTERM, lambda *_: open("{0}/asked", "w").close())
child = subprocess.Popen(["sh", "-c", "trap '' TERM; echo; sleep 999"], stdout=subprocess.PIPE)
child.stdout.readline()
with open("{0}/pid", "w") as file:
    print(child.pid, file=file)
"""


def test_a_script_is_asked_to_end_and_then_killed_with_its_children(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "GRACE_SECONDS", 2)
    assert trained(study_of(STUBBORN.format(tmp_path) + RISING)).progress.grok_epoch == 10
    assert (tmp_path / "asked").exists()
    assert_gone(int((tmp_path / "pid").read_text()))


@pytest.mark.slow
def test_its_children_end_when_the_worker_is_killed(tmp_path):
    write("train.py", STUBBORN.format(tmp_path) + "child.wait()")
    work = "from tests.scripts import *; runs_of(study_of())"
    paths = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
    with subprocess.Popen(
        [sys.executable, "-c", work], env=os.environ | {"PYTHONPATH": paths}
    ) as worker:
        while not ((tmp_path / "pid").exists() and (pid := (tmp_path / "pid").read_text())):
            assert worker.poll() is None
            time.sleep(0.1)
        script = psutil.Process(int(pid)).ppid()
        worker.kill()
    assert_gone(int(pid))
    assert_gone(script)


def test_a_fixed_seed_is_refused_with_its_line_and_can_be_shifted():
    study = study_of("import random\nrandom.seed(42)" + RISING)
    with pytest.raises(InputError, match=r"train.py, line 2: this seeds the script with 42"):
        runs_of(study)
    (run,) = runs_of(study, set={"shift_seeds": True, "speed": 0.5})
    assert run.rows[1]["acc"] == 0.5 - random.Random(45).random()


def test_a_numpy_generator_without_a_seed_gets_one():
    script = "from numpy.random import default_rng\nprint('step 20 acc', default_rng().random())"
    assert trained(study_of(script)).trail.rows[-1]["acc"] == np.random.default_rng([3, 1]).random()


def test_a_flag_that_the_parser_refuses_and_a_misspelt_event_stop_the_sweep():
    script = "import argparse\nargparse.ArgumentParser().parse_args()\n" + COUNTING.format(21)
    with pytest.raises(InputError, match="unrecognized arguments: --lr 1"):
        runs_of(study_of(script, arms=[Arm("a", lr=1)]))
    write("train.py", r"""open("log", "w").write("step,val_acc\n10,0\n20,0")""")
    with pytest.raises(InputError, match=r"logged val_acc at steps 10, 20.*mean 'val_acc'"):
        runs_of(study_of(metrics="log", events={"grok": Above("valacc", 1)}))
    assert not list(Path("results").glob("*/runs"))


def test_the_plan_shows_the_measures_and_steps(capsys):
    show_plan(make_sweep(study_of(COUNTING.format("0, 99, 2")), Options(device="cpu")))
    assert "train.py logged acc at steps 0, 2, 4, 6, …, 20." in capsys.readouterr().out


INPUTS = """
import importlib, os
import helper
plugin = importlib.import_module("plug" + "in")
for step in range(1, 21):
    print("step", step, "acc", helper.A * plugin.B * float(open("c.txt").read()))
"""


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("train.py", INPUTS.replace("21", "31"), r"train.py:\n.*range\(1, 21\)"),
        ("helper.py", "A = 0.25", r"helper.py:\n.*\n.*\+A = 0.25"),
        ("plugin.py", "B = 0.25", "another plugin.py"),
        ("c.txt", "0.25", "another c.txt"),
    ],
)
def test_edits_are_noticed_but_for_comments(file, text, message):
    for name, content in {"helper.py": "A = 0.5", "plugin.py": "B = 0.5", "c.txt": "0.5"}.items():
        write(name, content)
    (first,) = runs_of(study_of(INPUTS))
    assert set(first.summary.files) == {"plugin.py", "c.txt"}
    assert runs_of(study_of(INPUTS + "# the end"))[0].summary == first.summary
    write(file, text)
    with pytest.raises(InputError, match=message):
        runs_of(study_of())


def test_replay_notices_an_input_that_nobody_saw_being_read():
    write("run.sh", 'seq -f "step %g acc $(cat acc.txt)" 20')
    write("acc.txt", "0.5")
    study = study_of(command="sh run.sh {seed}")
    assert runs_of(study)[0].summary == runs_of(study)[0].summary
    write("acc.txt", "0.25")
    with pytest.raises(InputError, match=r"comes out otherwise.*acc was 0.5, and is 0.25"):
        runs_of(study)


def test_an_edit_during_the_sweep_does_not_reach_it():
    study = study_of("print('step 1 acc 1')")
    run = CommandRun(study.base_settings.watching(study.events, has_kappa=True), seed=3)
    write("train.py", "1 / 0")
    run.train_to(Stop(20), 1, lambda: True)
    assert run.progress.grok_epoch == 1


def test_no_write_reaches_the_users_files_through_a_link(monkeypatch):
    monkeypatch.setattr(folder_listing, "MAX_COPIED_BYTES", 0)
    for name in ("big.txt", "../above.txt"):
        write(name, "mine")
    script = """
    for name in ("big.txt", "../above.txt"):
        with open(name, "a") as file:
            file.write(" and the run's")
    print("step 1 acc 1")
    """
    (run,) = runs_of(study_of(script))
    assert Path("big.txt").read_text() == Path("../above.txt").read_text() == "mine"
    assert (run.path / "files/__parent__/above.txt").read_text() == "mine and the run's"


def test_credentials_reach_the_script_and_no_stored_file():
    script = "import sys\nprint(sys.argv, 'token')\nprint('step 1 acc', len(sys.argv[2]) / 12)"
    command = f"{PYTHON} train.py --api-key 'made up 4711' --db postgres://me:sesame-0815@db/runs"
    study = study_of(script, command=command, arms=[Arm("a", token="tk-12345-abcde")])
    assert runs_of(study)[0].progress.grok_epoch == 1
    stored = "".join(f.read_text("latin-1") for f in Path("results").rglob("*") if f.is_file())
    assert "--api-key" in stored
    assert [one for one in ("made up 4711", "sesame-0815", "tk-12345-abcde") if one in stored] == []


def test_another_program_without_a_seed_is_warned_of(capsys):
    runs_of(study_of(command="echo step 1 acc 1"))
    assert "echo is not Python, and is given no seed" in capsys.readouterr().err


def test_a_program_that_is_not_there_is_named():
    assert not shutil.which("no-such-solver")
    with pytest.raises(InputError, match="Cannot run no-such-solver"):
        runs_of(study_of(command="no-such-solver {seed}"))
