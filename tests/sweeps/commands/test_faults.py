"""Kill real processes at random moments. `FAULT_KILLS=50` kills each study that often."""

import os
import random
import time
from contextlib import suppress
from functools import partial

import psutil
import pytest

from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.cluster.tracking.own_database import local_store
from tests.processes import Command, run
from tests.sweeping import swept
from tests.tiny import SIZES, contents, mlflow_contents

KILLS = int(os.environ.get("FAULT_KILLS", "4"))
EPOCHS = min(30 * KILLS, 600)
VICTIMS = ("driver", "worker", "store", "driver while starting", "worker", "driver")
TITLES = {"worker": "Trainable", "store": "ray::Store"}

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
from groksweep import Arm, Below, Steps, Study

STUDY = Study(
    name="faults", command=[sys.executable, "train.py"], metrics="log.csv", seeds=[0],
    arms=[Arm("baseline"), Arm("hidden", decay=0.9), Arm("third", decay=0.8)],
    horizon=Steps({EPOCHS}), events=dict(never=Below("value", 0)),
)
"""
STUDIES = {"parts": STUDY_FILE, "loop": LOOP_FILE, "command": COMMAND_FILE}


@pytest.mark.slow
@pytest.mark.parametrize("study", STUDIES.values(), ids=STUDIES)
def test_a_study_killed_again_and_again_equals_an_undisturbed_one(tmp_path, study, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").write_text(SCRIPT)
    (tmp_path / "study.py").write_text(study)
    shorter = {"epochs" if study is STUDY_FILE else "steps": 5, "arms": ["baseline", "hidden"]}
    swept(tmp_path / "stormy", str(tmp_path / "study.py"), name="to share", **shorter)
    arguments = ("run", "study.py", "--device", "cpu")
    run(*arguments, "--dir", "calm", "--workers", 1, cwd=tmp_path)
    calm, stormy = (StudyFolder(tmp_path / name, "faults") for name in ("calm", "stormy"))
    arms = len(calm.read().arms)

    def start():
        return Command(*arguments, "--dir", "stormy", cwd=tmp_path, GROKSWEEP_SAVE_EVERY="0.05s")

    def share_done():
        states = stormy.states(stormy.read()) if stormy.exists() else []
        return sum(state.progress.age for state in states) / (arms * EPOCHS)

    def kills_one(title):
        with suppress(IndexError, psutil.NoSuchProcess):  # none is there just now
            chance.choice(command.family(title)).kill()
            return True

    chance, command = random.Random(0), start()
    try:
        for kill, share in enumerate(sorted(chance.uniform(0.01, 0.7) for _ in range(KILLS))):
            victim = VICTIMS[kill % len(VICTIMS)]
            if victim == "driver while starting":
                command.process.kill()
                command.wait(-9)
                command = start()
                time.sleep(chance.uniform(1, 8))
            else:
                title = TITLES.get(victim, "Trainable")
                command.wait_until(lambda: share_done() >= share and command.family(title))  # noqa: B023
                time.sleep(chance.uniform(0, 0.3))

            if victim in TITLES:
                command.wait_until(partial(kills_one, TITLES[victim]))
            else:
                command.process.kill()
                dead, command = command, start()  # at once, while orphans may still be about
                dead.wait(-9)
        # Three kills in a row can crash a run, which the next `run` tries again.
        if command.process.wait(timeout=600) == 1:
            command = start()
        command.wait()
    finally:
        command.__exit__()

    assert contents(stormy) == contents(calm)
    ends = {
        name.removesuffix(" seed 0"): (one[1], one[3]) for name, one in contents(stormy).items()
    }
    if study is not COMMAND_FILE:  # which has no forks
        assert ends["hidden"] == ends["same"] == ends["same again"]
        assert ends["fork"] == ends["by itself"]
    assert ends["hidden"] != ends["baseline"] != ends.get("fork")
    assert (stormy.path / "runs.csv").read_text() == (calm.path / "runs.csv").read_text()
    assert not list(stormy.path.rglob("*.partial"))
    logs = [file.read_text().split() for file in stormy.path.glob("runs/*/files/steps.txt")]
    assert logs == (
        [list(map(str, range(1, EPOCHS + 1)))] * arms if study is not STUDY_FILE else []
    )
    tracked = mlflow_contents(local_store(stormy.results), "faults")
    assert tracked == mlflow_contents(local_store(calm.results), "faults")
    assert [run["status"] for run in tracked.values()] == ["FINISHED"] * arms
