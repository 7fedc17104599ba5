"""However a run's inputs change or its state hides, no stale or wrongly resumed run is served."""

import builtins
import logging
import os
import shutil
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from groksweep import InputError
from groksweep.cluster.planning import replaying
from groksweep.cluster.storage.trash import dropped
from tests.processes import run
from tests.sweeping import swept
from tests.sweeps.commands.test_correcting import rm
from tests.sweeps.commands.test_shared_runs import edit_commits
from tests.tiny import SIZES, contents

RESULTS, FILE = Path("results"), "mine.py"
HEAD = """
import builtins, glob, logging, os, random, sqlite3, subprocess, threading, time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
import numpy as np
import torch
from groksweep import *
HERE = Path(__file__).parent
"""
LOOP = """
{top}
def train(run, lr=0.1):
    model, x = torch.nn.Linear(3, 3), torch.randn(8, 3)
    optimizer = torch.optim.SGD(model.parameters(), lr=lr)
    {before}
    for step in run.steps(model=model, optimizer=optimizer):
        optimizer.zero_grad()
        {within}
        (loss := (model(x) - scale * x).square().mean()).backward()
        optimizer.step()
        run.log(loss=loss)
STUDY = Study(name="mine", train=train, arms=[{arms}], seeds=[0], horizon=Steps(6),
              events={{"fit": Below("loss", -1)}}, kappa=False, {more})
"""
PARTS = f"""
{{top}}
class Mine(Regularizer):
    def project(self, weight, context):
        {{within}}
        return weight + 0.01 * torch.as_tensor(scale).float().mean().sin()
STUDY = Study(name="mine", base=Settings().changed({{{SIZES}}}), seeds=[0], horizon=Epochs(6),
              arms=[Arm("a", regularizer=Mine()), {{arms}}])
"""
FROM_THE_ENVIRONMENT = 'scale = float(os.environ["EDITION"])'


def write(before="", top="", within="pass", arms='Arm("a")', more="", template=LOOP):
    lines = {"top": top, "before": before, "within": within, "arms": arms, "more": more}
    Path(FILE).write_text(HEAD + template.format(**lines))


@pytest.fixture(autouse=True)
def edition(cli, monkeypatch):
    """A difference is confirmed in this process, since another takes seconds to start."""
    monkeypatch.setattr(replaying, "as_in_a_worker", replaying.trying_on)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def change(number):
        monkeypatch.setenv("EDITION", str(number))

    change(1)
    return change


# The top of the file makes edition N of each input, as some other tool would have.
N = 'N = int(os.environ["EDITION"])\n'
TEXT = '(HERE / "n.txt").write_text(str(N))'
CHANGES = {
    "a variable of the environment": ("", FROM_THE_ENVIRONMENT),
    "a file read in a thread": (
        TEXT,
        'scale = float(ThreadPoolExecutor().submit((HERE / "n.txt").read_text).result())',
    ),
    "a file read by a program": (TEXT, 'scale = float(subprocess.check_output(["cat", "n.txt"]))'),
    "a file read by torch": (
        'np.float32([N]).tofile(HERE / "n.bin")',
        'scale = torch.from_file("n.bin", size=1)',
    ),
    "a database": (
        'with sqlite3.connect(HERE / "n.db") as db: db.execute(f"pragma user_version = {N}")',
        'scale = sqlite3.connect("n.db").execute("pragma user_version").fetchone()[0]',
    ),
    "one more file": ('(HERE / f"{N}.part").touch()', 'scale = len(glob.glob("*.part"))'),
    "the newest file": (
        '(HERE / f"{N}.part").write_text(str(N))',
        'scale = float(Path(max(glob.glob("*.part"))).read_text())',
    ),
    "a file that has come": (
        'N > 1 and (HERE / "override").touch()',
        'scale = 1 + os.path.exists("override")',
    ),
    "a file that has gone": (
        '(HERE / "n").write_text("1") if N == 1 else (HERE / "n").unlink(missing_ok=True)',
        'scale = float(Path("n").read_text()) if Path("n").exists() else 2',
    ),
    "a file's size": ('(HERE / "n").write_text("x" * N)', 'scale = os.path.getsize("n")'),
    "a link's target": (
        '(HERE / "now").unlink(missing_ok=True); (HERE / "now").symlink_to(f"v{N}")',
        'scale = float(os.readlink(HERE / "now")[1:])',
    ),
    "a module imported late": (
        '(HERE / "late_one.py").write_text(f"SCALE = {N}")',
        "from late_one import SCALE as scale",
    ),
    "settings that are executed": (
        '(HERE / "config.py").write_text(f"scale = {N}")',
        'exec(open("config.py").read(), names := {}); scale = names["scale"]',
    ),
    "a file in a hidden folder": (
        'os.makedirs(HERE / "../.data", exist_ok=True); np.save(HERE / "../.data/n.npy", N)',
        'scale = float(np.load("../.data/n.npy"))',
    ),
    "an attribute of a library": ("np.my_scale = N", "scale = np.my_scale"),
    "a generator that was drawn from": (
        "R = random.Random(0)\nfor _ in range(N): R.random()",
        "scale = R.random()",
    ),
    "an iterator": ("SCALES = iter([int(os.environ['EDITION'])])", "scale = next(SCALES)"),
    "a logger's level": (
        "logging.getLogger('mine').setLevel(N)",
        "scale = logging.getLogger('mine').level",
    ),
    "a private attribute": ("BOX = torch.nn.Identity()\nif N: BOX._n = N", "scale = BOX._n"),
    "a hook on a layer": (
        "BOX = torch.nn.Identity()\nif N > 1: BOX.register_forward_hook(lambda m, x, y: 2 * y)",
        "scale = BOX(torch.ones(()))",
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_input_is_refused_and_the_old_one_is_not(edition, change, monkeypatch):
    Path("project").mkdir()
    monkeypatch.chdir("project")
    monkeypatch.setattr("numpy.my_scale", 0, raising=False)
    top, before = CHANGES[change]
    write(before, N + top)
    swept(RESULTS, FILE)
    assert swept(RESULTS, FILE).notices == []
    edition(2)
    with pytest.raises(InputError, match="arm 'a', "):
        swept(RESULTS, FILE)


def test_stale_runs_are_not_extended_taken_over_or_brought_back(edition):
    write(FROM_THE_ENVIRONMENT, arms='Arm("a"), Arm("b", lr=0.2)')
    old = contents(swept(RESULTS, FILE).folder)
    assert swept(RESULTS, FILE, name="copy").trained == 0
    rm("mine", arms=["b"])
    edition(2)
    with pytest.raises(
        InputError, match=r"'a', seed 0 comes out otherwise.* from step 1: loss was"
    ):
        swept(RESULTS, FILE, steps=9)
    assert swept(RESULTS, FILE, name="second").trained == 12
    done = swept(RESULTS, FILE, replace=True)
    assert contents(done.folder) == contents(swept(Path("anew"), FILE).folder) != old
    assert [one.name for one, _ in dropped(done.folder, done.folder.read())] == ["b", "a"]
    edition(1)
    assert contents(swept(RESULTS, FILE, replace=True).folder) == old


FORKED = 'Arm("a"), Arm("b", fork=Fork("a", step=2), lr=0.2)'


@pytest.mark.parametrize("has_its_point", [True, False])
def test_what_only_a_fork_reads_is_checked_too(edition, has_its_point):
    write('scale = float(os.environ["EDITION"]) if lr > 0.1 else 1', arms=FORKED)
    folder = swept(RESULTS, FILE).folder
    if not has_its_point:
        shutil.rmtree(folder.path / "fork_points")
    assert swept(RESULTS, FILE).notices == []
    edition(2)
    with pytest.raises(InputError, match=r"arm 'b', .* from step 3"):
        swept(RESULTS, FILE)


def test_a_stale_state_is_not_forked_from(edition):
    write(FROM_THE_ENVIRONMENT, arms=f'{FORKED}, Arm("c", lr=0.3)')
    swept(RESULTS, FILE)
    rm("mine", arms=["a", "b"])
    edition(2)
    done = swept(RESULTS, FILE, arms=["b"])
    anew = swept(Path("anew"), FILE, arms=["b"])
    assert contents(done.folder).items() >= contents(anew.folder).items()


def test_an_accepted_change_holds_until_the_next(edition):
    write(FROM_THE_ENVIRONMENT)
    old = contents(swept(RESULTS, FILE).folder)["a seed 0"]
    edition(2)
    swept(RESULTS, FILE, accept_code_changes=True)
    done = swept(RESULTS, FILE, steps=9)
    assert (done.trained, done.notices) == (3, [])
    assert contents(done.folder)["a seed 0"][3].startswith(old[3])
    edition(3)
    with pytest.raises(InputError, match="comes out otherwise"):
        swept(RESULTS, FILE, steps=9)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda folder: Path("n.txt").unlink(), "FileNotFoundError"),
        (
            lambda folder: edit_commits(folder, conditions={"torch": "2", "processor": "Tesla T4"}),
            "trained on a GPU",
        ),
    ],
)
def test_a_replay_that_cannot_be_made_is_said_and_nothing_is_taken_over(edition, spoil, cause):
    Path("n.txt").write_text("1")
    write(f'{FROM_THE_ENVIRONMENT} + float(Path("n.txt").read_text())')
    spoil(swept(RESULTS, FILE).folder)
    edition(2)
    assert any(cause in notice for notice in swept(RESULTS, FILE).notices)


def test_a_file_that_is_read_from_elsewhere_after_a_move_is_still_watched(monkeypatch):
    data = Path("data.txt").absolute()
    data.write_text("1 1")
    Path("first").mkdir(), Path("deep").mkdir()
    monkeypatch.chdir("first")
    write(f"scale = float(open({str(data)!r}).read()[0])")
    swept(RESULTS, FILE)
    os.chdir(Path.cwd().rename(data.parent / "deep/second"))
    assert swept(RESULTS, FILE).notices == []
    data.write_text("1 2")
    with pytest.raises(InputError, match=r"another \.\./data\.txt"):
        swept(RESULTS, FILE)


def test_code_that_does_not_repeat_is_kept_and_extended_but_not_shared(edition):
    write(within=f"{FROM_THE_ENVIRONMENT} + 0.001 * random.SystemRandom().random()")
    swept(RESULTS, FILE)
    done = swept(RESULTS, FILE, steps=9)
    assert (done.trained, done.notices) == (3, [])
    assert swept(RESULTS, FILE, steps=9, name="second").trained == 9
    edition(2)
    with pytest.raises(InputError, match="comes out otherwise"):
        swept(RESULTS, FILE, steps=9)


def test_a_clock_is_no_change():
    write("scale = 1", within="run.log(now=time.time())")
    swept(RESULTS, FILE)
    done = swept(RESULTS, FILE, steps=9)
    assert (done.trained, done.notices) == (3, [])
    assert swept(RESULTS, FILE, steps=9, name="second").trained == 0


def test_a_replay_leaves_the_users_files_and_the_results_as_they_are():
    before = """scale = 1
    import shutil; shutil.rmtree(HERE / "out", ignore_errors=True); os.makedirs(HERE / "out/deep")
    log, relative = open(HERE / "log.txt", "a"), open("relative.txt", "w")"""
    within = """print(step, file=log, flush=True); torch.save(step, HERE / "last.pt")
        torch.save(step, HERE / f"out/{step}.pt"); (HERE / f"{time.time_ns()}.events").touch()
        (HERE / "now").unlink(missing_ok=True); (HERE / "now").symlink_to(f"out/{step}.pt")"""
    write(before, within=within)
    swept(RESULTS, FILE, steps=30)

    def files():
        found = (one for one in Path().rglob("*") if one.is_file() and ".locks" not in one.parts)
        return {one: (one.read_bytes(), one.stat().st_ino) for one in found if one.suffix != ".csv"}

    kept = files()
    assert swept(RESULTS, FILE, steps=30).notices == []
    assert files() == kept


START = "if context.step == 0: "
HIDDEN = {
    "a helper class": ("class Box:\n n = {}", "scale = Box.n.setdefault(context.name, +weight)"),
    "an address": ("S = {}", "scale = S.setdefault(weight.data_ptr(), weight.clone())"),
    "the thread": (
        "",
        "t = threading.current_thread(); scale = t.my_n = context.step and t.my_n + 1",
    ),
    "a module imported late": (
        '(HERE / "counting.py").write_text("n = 0")',
        "import counting; counting.n += 1; scale = counting.n",
    ),
    "a library's module": ("", f"{START}np.my_n = 0\n        np.my_n += 1; scale = np.my_n"),
    "builtins": ("", f"{START}builtins.my_n = 0\n        builtins.my_n += 1; scale = my_n"),
    "a library's class": (
        "",
        f"{START}Path.my_n = 0\n        Path.my_n += 1; scale = Path.my_n",
    ),
    "the environment": (
        "",
        "n = os.environ['EDITION'] = str(context.step and int(os.environ['EDITION']) + 1)\n"
        "        scale = int(n)",
    ),
    "a logger": (
        "LOG = logging.getLogger('mine')",
        "LOG.my_n = context.step and LOG.my_n + 1; scale = LOG.my_n",
    ),
    "a dunder of a class": ("", "Mine.__n__ = scale = getattr(Mine, '__n__', 0) + 1"),
    "a file at an absolute path": (
        "",
        "with open(HERE / 'n', 'a' if context.step else 'w') as f: f.write('x'); scale = f.tell()",
    ),
    "a place in a written stream": (
        "import io\nS = io.StringIO()",
        "S.write('x'); scale = S.tell()",
    ),
}


@pytest.fixture
def forgetting():
    """As a new process has."""

    def forget():
        for holder in (np, builtins, Path, logging.getLogger("mine"), threading.current_thread()):
            if hasattr(holder, "my_n"):
                del holder.my_n

    yield forget
    forget()


@pytest.mark.parametrize(
    "place",
    [*list(HIDDEN)[:4], *(pytest.param(one, marks=pytest.mark.slow) for one in list(HIDDEN)[4:])],
)
def test_an_extended_run_equals_an_unbroken_one_wherever_its_state_hides(place, forgetting):
    top, within = HIDDEN[place]
    write(top=top, within=within, arms="", template=PARTS)
    whole = contents(swept(Path("whole"), FILE).folder)["a seed 0"]
    for epochs in (2, 4, 6):  # from its start, and then from the older checkpoint
        forgetting()
        done = swept(RESULTS, FILE, epochs=epochs)
    found = contents(done.folder)["a seed 0"]
    assert (found[1], found[3]) == (whole[1], whole[3])


def test_a_fork_of_hidden_state_is_refused():
    top, within = HIDDEN["a dunder of a class"]
    write(top=top, within=within, arms='Arm("b", fork=Fork("a", epoch=2))', template=PARTS)
    with pytest.raises(InputError, match=r"cannot fork.* after a save and a load"):
        swept(RESULTS, FILE)


@pytest.mark.slow
def test_a_search_does_not_mix_two_editions_and_a_set_has_the_workers_order():
    before = f'{FROM_THE_ENVIRONMENT} + list(set("abcdefghijklmnop")).index("a") / 9'
    more = "search=Search(space={'lr': Range(0.01, 0.3)}, trials=2, seeds=1)"
    write(f"{before}; run.log(process=os.getpid())", more=more)
    run("tune", FILE, cwd=Path(), EDITION="1", PYTHONHASHSEED="1")
    again = run("tune", FILE, cwd=Path(), EDITION="1", PYTHONHASHSEED="2")
    assert "Warning" not in again.stderr
    refused = run("tune", FILE, "--trials=3", status=2, cwd=Path(), EDITION="2")
    assert "mine-search" in refused.stderr
    assert "comes out otherwise" in refused.stderr
