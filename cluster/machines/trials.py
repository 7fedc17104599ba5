"""Where the driver tries a user's code: in its own process, or in one that is like a worker's."""

import os
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from groksweep.cluster.machines.child_process import end_without, ending_children
from groksweep.cluster.machines.connection import WORKER_ENVIRONMENT
from groksweep.cluster.machines.gpus import kept_to
from groksweep.cluster.machines.printed import caught
from groksweep.trainables.errors import InputError
from groksweep.trainables.own_code.code_copy import pickled
from groksweep.trainables.own_code.user_code import described

Attempt = Callable[[Callable[[], object], list[object]], object]
"""It takes some work and the user's parts in it. It returns the result, or the error as text."""


@contextmanager
def silently() -> Iterator[None]:
    """A trial's output is dropped, so nobody would see a debugger's prompt."""
    hook, sys.breakpointhook = sys.breakpointhook, lambda *arguments, **keywords: None
    try:
        with caught(lambda printed: None), ending_children():
            yield
    finally:
        sys.breakpointhook = hook


@contextmanager
def trying_on(device: torch.device) -> Iterator[Attempt]:
    """For a GPU, try code in a process of its own: this one lives long, and would keep memory."""
    if device.type == "cpu":
        with kept_to("cpu"):
            yield lambda work, parts: _problem_with(work)
        return
    with as_in_a_worker(device) as attempt:
        yield attempt


@contextmanager
def as_in_a_worker(device: torch.device) -> Iterator[Attempt]:
    """There, a set of text has a worker's order. The process starts with the first attempt."""
    from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

    def attempt(work: Callable[[], object], parts: list[object]) -> object:
        try:
            return child.submit(_load, pickled(work, parts, "Your code"), device.type).result()
        except BrokenProcessPool:
            place = "GPU" if device.type == "cuda" else "CPU"
            raise InputError(f"A trial of your code on the {place} ended its process.") from None

    environment = WORKER_ENVIRONMENT | {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", "1")}
    with ProcessPoolExecutor(
        max_workers=1, env=environment, initializer=end_without, initargs=(os.getpid(),)
    ) as child:
        yield attempt


def _load(work: bytes, device: str) -> object:
    with kept_to(device):
        return _problem_with(pickle.loads(work))


def _problem_with(work: Callable[[], object]) -> object:
    try:
        return work()
    except Exception as error:
        return described(error)
