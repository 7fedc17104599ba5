"""Kill real processes at random moments. `FAULT_KILLS=200` is the long form, over all studies."""

import itertools
import multiprocessing
import os
import random
import signal
import tempfile
import time
import traceback
from collections import Counter
from contextlib import suppress
from unittest import mock

import psutil
import pytest

from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.cluster.tracking.own_database import local_store
from tests.processes import Command, run
from tests.sweeping import swept
from tests.tiny import SIZES, contents, mlflow_contents

KILLS = int(os.environ.get("FAULT_KILLS", "15"))
EPOCHS = 120 if KILLS <= 15 else 300
VICTIMS = (
    *("worker", "store", "driver", "driver while starting"),
    *["write"] * 7,
    *("worker", "store", "worker", "worker", "driver"),
    *["write"] * 6,
)
"""In turn, after a kill within a takeover. A write needs the lock, and so a dead driver."""
TITLES = {"worker": "Trainable", "store": "ray::Store"}
ARGUMENTS = ("run", "study.py", "--device", "cpu")
SAVE_EVERY = 0.05

STUDY_FILE = f"""
from dataclasses import dataclass
import itertools
import torch
from groksweep import Arm, Epochs, Fork, Model, Optimizer, Regularizer, Settings, Study
from groksweep.trainables.regularizers.built_in import REGULARIZERS

@dataclass(frozen=True, kw_only=True)
class Stateful(Regularizer):
    def transform_gradient(self, gradient, context):
        average = context.state.setdefault("average", torch.zeros_like(gradient))
        return gradient + average.lerp_(gradient, 0.1) + 1e-3 * torch.randn_like(gradient)

class Scheduled(torch.optim.AdamW):
    def __init__(self, parameters):
        super().__init__(parameters)
        self.schedulers = [torch.optim.lr_scheduler.ExponentialLR(self, 0.999)]

    def step(self):
        super().step()
        self.schedulers[0].step()

class Decaying(Optimizer):
    def build(self, model, settings):
        return Scheduled(model.parameters())

class Counting(torch.nn.Flatten):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return super().forward(x) * (1 + self.calls / 1000)

class Counted(Model):
    def build(self, task):
        return torch.nn.Sequential(torch.nn.Embedding(8, 4), Counting(), torch.nn.Linear(8, 8))

CACHE, CALLS = {{}}, itertools.count()

class Cached(Regularizer):
    def penalty(self, weight, context):
        return (weight - CACHE.setdefault(context.name, weight.detach().clone())).square().sum()

class Unsaveable(Regularizer):
    def transform_gradient(self, gradient, context):
        return gradient * (next(CALLS) % 7)

@dataclass(frozen=True, kw_only=True)
class Shrinking(Regularizer):
    since: int = 0

    def project(self, weight, context):
        return weight * 0.999 if context.step >= self.since else weight

OWN = [
    Arm("own", regularizer=Stateful()),
    Arm("hidden", regularizer=Cached(), optimizer=Decaying(), model=Counted()),
    Arm("again", regularizer=Unsaveable()),
    Arm("same", fork=Fork("hidden", epoch=40)),
    Arm("same again", fork=Fork("same", epoch=70)),
    Arm("fork", fork=Fork("baseline", step=60), regularizer=Shrinking()),
    Arm("by itself", regularizer=Shrinking(since=60)),
]
STUDY = Study(
    name="faults",
    base=Settings(grok_accuracy=0.16).changed({SIZES}),
    arms=[*OWN, *(Arm(name, method=name) for name in REGULARIZERS)],
    seeds=[0],
    horizon=Epochs({EPOCHS}),
    min_epochs={EPOCHS},
)
"""
LOOP_FILE = f"""
import random, time
import torch
from groksweep import Arm, Fork, Steps, Study

def train(run, lr=0.01, decay=1.0, since=0):
    model = torch.nn.Linear(4, 4)
    model.register_buffer("average", torch.zeros(()))
    optimizer = torch.optim.Adam(model.parameters(), lr=lr)
    steps = open("steps.txt", "w")
    for step in run.steps(model=model, optimizer=optimizer):
        print(step, file=steps)
        optimizer.zero_grad()
        (loss := model(torch.randn(8, 4) + random.random()).square().mean()).backward()
        optimizer.step()
        model.weight.data *= decay if step > since else 1
        run.log(average=model.average.lerp_(loss.detach(), 0.1))
        time.sleep(0.02)

STUDY = Study(
    name="faults", train=train, seeds=[0], horizon=Steps({EPOCHS}),
    arms=[
        Arm("baseline"), Arm("hidden", lr=0.02),
        Arm("same", fork=Fork("hidden", step=40)), Arm("same again", fork=Fork("same", step=70)),
        Arm("fork", fork=Fork("baseline", step=60), decay=0.99),
        Arm("by itself", decay=0.99, since=60),
    ],
)
"""
SCRIPT = f"""
import random, time
DECAY, value = 1.0, 1.0
steps = open("steps.txt", "w", buffering=1)
print("step,value", file=(log := open("log.csv", "w")))
for step in range(1, {EPOCHS + 1}):
    print(step, file=steps)
    print(step, value := DECAY * value + random.random(), sep=",", file=log)
    time.sleep(0.02)
"""
COMMAND_FILE = f"""
import sys
from groksweep import Arm, Below, Steps, Study, grid

STUDY = Study(
    name="faults", command=[sys.executable, "train.py"], metrics="log.csv", seeds=[0],
    arms=[Arm("baseline"), Arm("hidden", decay=0.9), *grid(decay=[0.8, 0.7])],
    horizon=Steps({EPOCHS}), events=dict(never=Below("value", 0)),
)
"""
STUDIES = {"parts": STUDY_FILE, "loop": LOOP_FILE, "command": COMMAND_FILE}
SHARED = {
    "parts": {"arms": ["baseline", "hidden"], "epochs": 5},
    "loop": {"arms": ["baseline", "hidden"], "steps": 5},
    "command": {"arms": ["hidden"]},  # it cannot resume, so only a finished run is of use
}
"""What another study has trained already."""


class Storm:
    """One results folder, whose study is killed so many times, or until it has finished."""

    def __init__(self, results, chance):
        self.folder, self._chance = StudyFolder(results, "faults"), chance
        self._command, self._started = None, []

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for command in self._started:
            command.__exit__()

    def rage(self, kills):
        """Yield each victim, once it is dead."""
        victims = ["takeover", *itertools.islice(itertools.cycle(VICTIMS), kills - 1)]
        shares = sorted(self._chance.uniform(0.01, 0.7) for _ in victims)
        for victim, share in zip(victims, shares, strict=True):
            if not self._kill(victim, share):
                return
            yield victim

    def finish(self):
        while self._driver().process.wait(timeout=600) == 1:
            self._after_a_crash()
        self._command.wait()

    def _kill(self, victim, share):
        """False if the study has finished first."""
        if victim == "takeover":
            return self._kill_in_a_write(self._chance.randint(1, 9), "Takeover.carry_out")
        if victim == "write":
            return self._kill_in_a_write(self._chance.randint(1, 60), "swept")
        if victim == "driver while starting":
            self._driver()
            time.sleep(self._chance.uniform(1, 8))
            return self._kill_the_driver()
        title = TITLES.get(victim, "Trainable")
        if not self._wait_until(
            lambda: self._share_done() >= share and self._command.family(title)
        ):
            return False
        time.sleep(self._chance.uniform(0, 0.3))
        if victim == "driver":
            return self._kill_the_driver()
        return self._wait_until(lambda: self._kill_one(title))

    def _kill_the_driver(self):
        """The next one starts at once, while orphans may still be about."""
        self._command.process.kill()
        if (status := self._command.process.wait()) == -signal.SIGKILL:
            self._command = None
        return status == -signal.SIGKILL

    def _kill_one(self, title):
        with suppress(IndexError, psutil.NoSuchProcess):  # none is there just now
            self._chance.choice(self._command.family(title)).kill()
            return True
        return False

    def _kill_in_a_write(self, number, within):
        """A fork of this process has all imported, which makes such a kill cheap."""
        assert self._command is None
        with tempfile.TemporaryDirectory() as scratch:
            arguments = self.folder.results, scratch, number, within
            child = multiprocessing.get_context("fork").Process(
                target=die_in_a_write, args=arguments
            )
            child.start()
            child.join(600)
            status = child.exitcode
            child.kill()
        assert status in (0, -signal.SIGKILL)
        return status != 0

    def _driver(self):
        if self._command is None:
            results = self.folder.results
            options = "--dir", results, "--save-every", f"{SAVE_EVERY}s"
            self._command = Command(*ARGUMENTS, *options, cwd=results.parent)
            self._started.append(self._command)
            if len(self._started) > 1:
                self._started[-2].assert_all_gone()
        return self._command

    def _wait_until(self, condition):
        """False if the study has finished first."""
        while True:
            process = self._driver().process
            self._command.wait_until(lambda: process.poll() is not None or condition())  # noqa: B023
            if process.returncode in (None, 0):
                return process.returncode is None
            self._after_a_crash()

    def _after_a_crash(self):
        """Three kills in a row can crash a run, which the next `run` tries again."""
        assert self._command.process.returncode == 1, self._command.stderr
        assert "crashed: The worker process died" in self._command.stderr, self._command.stderr
        assert len(self._started) < KILLS + 5  # or else it crashes by itself
        self._command = None

    def _share_done(self):
        states = self.folder.states(self.folder.read())
        return sum(state.progress.age for state in states) / (len(states) * EPOCHS)


def die_in_a_write(results, scratch, number, within):
    """Be driver, store and worker, and die as the write of this `number` `within` a call syncs."""
    os.setsid()
    tempfile.tempdir, writes, sync = scratch, itertools.count(1), os.fsync

    def sync_or_die(descriptor):
        calls = (frame.f_code.co_qualname for frame, _ in traceback.walk_stack(None))
        if within in calls and next(writes) == number:
            os.killpg(0, signal.SIGKILL)
        sync(descriptor)

    os.fsync = sync_or_die
    with mock.patch("tests.sweeping.dry_run"):  # it takes seconds, and writes nothing
        swept(results, "study.py", save_every=SAVE_EVERY)


@pytest.mark.slow
@pytest.mark.parametrize("kind", STUDIES)
def test_a_study_killed_again_and_again_equals_an_undisturbed_one(tmp_path, kind, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").write_text(SCRIPT)
    (tmp_path / "study.py").write_text(STUDIES[kind])
    run(*ARGUMENTS, "--dir", "calm", "--workers", 1, cwd=tmp_path)
    calm = StudyFolder(tmp_path / "calm", "faults")

    wanted = len(range(list(STUDIES).index(kind), KILLS, len(STUDIES)))
    chance, killed = random.Random(0), Counter()
    while killed.total() < wanted:
        results = tmp_path / f"stormy-{killed.total()}"
        swept(results, "study.py", name="to share", **SHARED[kind])
        with Storm(results, chance) as storm:
            victims = list(storm.rage(wanted - killed.total()))
            storm.finish()
        assert victims[:1] == ["takeover"]
        assert_alike(storm.folder, calm, kind)
        killed.update(victims)
    print(f"{kind}: {killed.total()} kills, {dict(killed)}")


def assert_alike(stormy, calm, kind):
    arms = len(calm.read().arms)
    assert contents(stormy) == contents(calm)
    ends = {
        name.removesuffix(" seed 0"): (one[1], one[3]) for name, one in contents(stormy).items()
    }
    if kind != "command":  # which has no forks
        assert ends["hidden"] == ends["same"] == ends["same again"]
        assert ends["fork"] == ends["by itself"]
    assert ends["hidden"] != ends["baseline"] != ends.get("fork")
    assert (stormy.path / "runs.csv").read_text() == (calm.path / "runs.csv").read_text()
    assert not list(stormy.path.rglob("*.partial"))
    logs = [file.read_text().split() for file in stormy.path.glob("runs/*/files/steps.txt")]
    assert logs == ([list(map(str, range(1, EPOCHS + 1)))] * arms if kind != "parts" else [])
    tracked = mlflow_contents(local_store(stormy.results), "faults")
    assert tracked == mlflow_contents(local_store(calm.results), "faults")
    assert [run["status"] for run in tracked.values()] == ["FINISHED"] * arms
