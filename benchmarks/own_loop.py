"""What `run.steps` and `run.log` add to a step of 10 ms, with κ and checkpoints.

The loop times its own training, and all the rest of its time counts as groksweep's.

    python -m benchmarks.own_loop
"""

import time

import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.options import parser_for
from groksweep import Above
from groksweep.cluster.execution.worker import HEARTBEAT_SECONDS
from groksweep.trainables.own_loop.settings import LoopSettings
from groksweep.trainables.own_loop.training import LoopRun
from groksweep.trainables.record.progress import Stop

STEP_SECONDS = 0.01
HEARTBEATS_PER_CHECKPOINT = 20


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


if __name__ == "__main__":
    steps = 5 if parser_for(__doc__).parse_args().tiny else 4_000
    print(f"Added to {steps:,} steps of {1000 * STEP_SECONDS:.0f} ms, each logging three values")
    for name, has_kappa in (("with κ", True), ("without κ", False)):
        print(f"  {name:12}{added(steps, has_kappa=has_kappa):.2%}", flush=True)
