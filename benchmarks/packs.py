"""16 runs of `teacher_student` on one core, in a pack and one after another.

The student is written as a user's own model. Both ways evaluate, and measure κ.

    python -m benchmarks.packs
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

import torch
from torch import nn

from benchmarks.bare_machine import do_without_missing_libraries
from benchmarks.options import parser_for
from benchmarks.turns import in_turns, print_against
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.loop.training import Run
from groksweep.trainables.models.own_model import Model
from groksweep.trainables.numerics.allocator import keep_freed_memory
from groksweep.trainables.packs.packs import Packs
from groksweep.trainables.record.progress import Stop
from groksweep.trainables.tasks.task import Task

Epoch = Callable[[], object]
_LONG = 10**6


def _network() -> nn.Module:
    layers = nn.Linear(5, 100), nn.Tanh(), nn.Linear(100, 100), nn.Tanh(), nn.Linear(100, 5)
    return nn.Sequential(*layers)


@dataclass(frozen=True, kw_only=True)
class Teacher(Task):
    def split(self, seed):
        teacher, (train, val) = _network(), torch.randn(2, 100, 5)
        return (train, teacher(train)), (val, teacher(val))


@dataclass(frozen=True, kw_only=True)
class Student(Model):
    def build(self, task):
        return _network()


do_without_missing_libraries()  # `make gpu-check` imports this
OWN_MODEL = Settings(task=Teacher(), model=Student(), loss="mse").changed(
    {"lr": 3e-4, "weight_decay": 0.05, "evaluate_every": 10, "init_scale": 2}
)


def _stops(epochs: int) -> Callable[[], Stop]:
    ages = count(epochs, epochs)
    return lambda: Stop(_LONG, min_epochs=_LONG, pause=next(ages))


def in_packs(arms: list[Settings], seeds: int, device: str, epochs: int = 1) -> Epoch:
    """Return what trains all runs for `epochs` more."""
    runs = [Run(arm, n, device=device, is_for_a_pack=True) for arm in arms for n in range(seeds)]
    packs, next_stop = Packs(len(runs)), _stops(epochs)

    def train() -> None:
        stop = next_stop()
        while not all(stop.reached(run.progress) for run in runs):
            packs.advance(dict.fromkeys(runs, stop))
            if packs.failures or packs.notices:
                raise RuntimeError(packs.failures or packs.notices)

    return train


def one_after_another(settings: Settings, seeds: int, device: str, epochs: int = 1) -> Epoch:
    runs, next_stop = [Run(settings, n, device=device) for n in range(seeds)], _stops(epochs)

    def train() -> None:
        stop = next_stop()
        for run in runs:
            run.advance(stop)

    return train


def main(*, tiny: bool) -> None:
    seeds, epochs, rounds = (2, 2, 1) if tiny else (16, 100, 7)
    ways = {
        "in a pack": in_packs([OWN_MODEL], seeds, "cpu", epochs),
        "one after another": one_after_another(OWN_MODEL, seeds, "cpu", epochs),
    }
    in_turns(ways, rounds=1)  # the first hundred epochs are all evaluated
    print(f"{epochs} steps of {seeds} runs")
    print_against(in_turns(ways, rounds), "in a pack")


if __name__ == "__main__":
    keep_freed_memory()
    main(**vars(parser_for(__doc__).parse_args()))
