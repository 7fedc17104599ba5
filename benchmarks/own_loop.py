"""What `run.steps` and `run.log` add to a step of 10 ms, with κ and checkpoints.

The loop times its own training, and all the rest of its time counts as groksweep's. Then the same
as a command, against the script alone with W&B disabled. There, all is CPU time, and that of the
process which follows the script counts too.

    python -m benchmarks.own_loop
"""

import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.options import parser_for
from groksweep import Above, Settings
from groksweep.cluster.execution.worker import HEARTBEAT_SECONDS
from groksweep.cluster.machines.printed import caught
from groksweep.trainables.command.inside import trackers
from groksweep.trainables.command.settings import CommandSettings
from groksweep.trainables.command.training import CommandRun
from groksweep.trainables.own_loop.settings import LoopSettings
from groksweep.trainables.own_loop.training import LoopRun
from groksweep.trainables.record.progress import Stop

STEP_SECONDS = 0.01
HEARTBEATS_PER_CHECKPOINT = 20
SCRIPT = """
import json, sys, time, torch
{before}
model = torch.nn.Sequential(torch.nn.Linear(194, 128), torch.nn.ReLU(), torch.nn.Linear(128, 97))
optimizer = torch.optim.AdamW(model.parameters())
inputs, labels = torch.randn(512, 194), torch.randint(97, (512,))
hooks = sys.modules["torch.optim.optimizer"]._global_optimizer_pre_hooks
watchers, training = list(hooks.values()), 0
hooks.clear()  # they are called below, outside of the timed training
for watcher in watchers:
    watcher(optimizer)  # finding the model is part of the cost of a run
began = time.thread_time()
for step in range(1, int(sys.argv[1]) + 1):
    started = time.thread_time()
    optimizer.zero_grad()
    (loss := torch.nn.functional.cross_entropy(model(inputs), labels)).backward()
    optimizer.step()
    while time.thread_time() - started < {seconds}:
        pass
    training += time.thread_time() - started
    {log}
    for watcher in watchers:
        watcher(optimizer)
with open(sys.argv[2], "w") as file:
    json.dump([time.thread_time() - began - training, training], file)
"""
WAYS = {
    "W&B": (
        "import wandb; wandb.init()",
        "wandb.log(dict(train_loss=loss, val_loss=loss, val_accuracy=0.5), step=step)",
        None,
    ),
    "printed": (
        "",
        "print(step, loss.item(), loss.item(), 0.5)",
        re.compile(r"^(?P<step>\d+) (?P<train_loss>\S+) (?P<val_loss>\S+) (?P<val_accuracy>\S+)"),
    ),
}


def train(run):
    model = nn.Sequential(nn.Linear(194, 128), nn.ReLU(), nn.Linear(128, 97))
    optimizer = torch.optim.AdamW(model.parameters())
    inputs, labels = torch.randn(512, 194), torch.randint(97, (512,))
    training, began = [0.0], time.perf_counter()
    for _ in run.steps(model=model, optimizer=optimizer):
        started = time.perf_counter()
        optimizer.zero_grad()
        (loss := F.cross_entropy(model(inputs), labels)).backward()
        optimizer.step()
        while time.perf_counter() - started < STEP_SECONDS:
            pass
        training[0] += time.perf_counter() - started
        run.log(train_loss=loss, val_loss=loss, val_accuracy=0.5)
    run.log(ratio=(time.perf_counter() - began) / training[0])


def added(steps: int, *, has_kappa: bool) -> float:
    events = {"never": Above("val_accuracy", 1)}
    run = LoopRun(LoopSettings(train=train).watching(events, has_kappa=has_kappa), seed=0)
    heartbeats = []

    def goes_on() -> bool:
        heartbeats.append(run.progress)
        if len(heartbeats) % HEARTBEATS_PER_CHECKPOINT == 0:
            run.checkpoint()
        return True

    run.train_to(Stop(steps), HEARTBEAT_SECONDS, goes_on)
    return run.checkpoint()[0].summary.after_the_loop["ratio"] - 1


def command_adds(steps: int, way: str) -> tuple[float, float]:
    """Return the CPU seconds that it adds to a run of two steps, and its share of longer ones."""
    before, log, metrics = WAYS[way]
    Path("train.py").write_text(SCRIPT.format(before=before, log=log, seconds=STEP_SECONDS))
    times = Path("times.json").absolute()

    def as_a_run(steps: int) -> tuple[float, float]:
        settings = CommandSettings.of(
            [sys.executable, "train.py", "{steps}", times], metrics, Settings()
        )
        own, theirs = time.process_time(), _children_seconds()
        with caught(lambda printed: None):
            run = CommandRun(settings, seed=0)
            run.train_to(Stop(steps), HEARTBEAT_SECONDS, lambda: True)
            run.checkpoint()
        return time.process_time() - own, _children_seconds() - theirs

    def alone(steps: int) -> float:
        theirs, command = _children_seconds(), [sys.executable, "train.py", str(steps), times]
        offline = os.environ | trackers.environment(str(times.parent))
        with tempfile.TemporaryFile() as printed:
            subprocess.run(command, env=offline, stdout=printed, check=True)
        return _children_seconds() - theirs

    repeats = range(1 if steps < 100 else 5)
    short = min((as_a_run(2) for _ in repeats), key=sum)
    per_run = sum(short) - min(alone(2) for _ in repeats)
    alone(steps)
    own_logging = json.loads(times.read_text())[0]
    following = as_a_run(steps)[0] - short[0]
    between_steps, training = json.loads(times.read_text())
    return per_run, (between_steps - own_logging + following) / training


def _children_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


if __name__ == "__main__":
    steps = 5 if parser_for(__doc__).parse_args().tiny else 4_000
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for way in WAYS:
            per_run, share = command_adds(steps, way)
            print(
                f"A command, {way}: {per_run:.2f} s a run, and {share:.2%} of its steps", flush=True
            )
    print(f"Added to {steps:,} steps of {1000 * STEP_SECONDS:.0f} ms, each logging three values")
    for name, has_kappa in (("with κ", True), ("without κ", False)):
        print(f"  {name:12}{added(steps, has_kappa=has_kappa):.2%}", flush=True)
