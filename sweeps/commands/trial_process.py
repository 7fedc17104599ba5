"""Where a user's code is tried before a sweep: on a GPU, that is in a process of its own.

A process that has used a GPU keeps some hundred megabytes there, and the driver lives long.
"""

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from groksweep.cluster.machines.gpus import kept_to
from groksweep.trainables.custom.code_copy import pickled
from groksweep.trainables.custom.user_code import described
from groksweep.trainables.errors import InputError

Attempt = Callable[[Callable[[], object], list[object]], str | None]
"""Given some work, and the user's parts in it: what went wrong, if anything."""


@contextmanager
def trying_on(device: torch.device) -> Iterator[Attempt]:
    if device.type == "cpu":
        with kept_to("cpu"):
            yield lambda work, parts: _problem_with(work)
        return
    from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

    def attempt(work: Callable[[], object], parts: list[object]) -> str | None:
        try:
            problem: str | None = child.submit(_load, pickled(work, parts, "Your code")).result()
        except BrokenProcessPool:
            raise InputError("A trial of your code on the GPU ended its process.") from None
        return problem

    with ProcessPoolExecutor(max_workers=1) as child:
        yield attempt


def _load(work: bytes) -> str | None:
    return _problem_with(pickle.loads(work))


def _problem_with(work: Callable[[], object]) -> str | None:
    try:
        work()
    except Exception as error:
        return described(error)
    return None
