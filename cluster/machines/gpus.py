"""Keep a process off the GPUs that it was not given, and ready a worker for the one that it was."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

_VISIBLE = "CUDA_VISIBLE_DEVICES"


def prepare_worker(device: str) -> None:
    """Before its first run. Ray leaves all GPUs visible to a worker that has asked for none."""
    if device != "cuda":
        os.environ[_VISIBLE] = ""
        return
    import torch._dynamo  # noqa: F401 (which torch loads during the first run)

    import groksweep.trainables.packs.packs  # noqa: F401

    # A pack collects garbage before each capture. This spares it the libraries' objects.
    gc.collect()
    gc.freeze()


@contextmanager
def kept_to(device: str) -> Iterator[None]:
    """With "cpu", code in here that picks its own device finds no CUDA. Nor do child processes.

    NVIDIA's driver reads its variable once. It does so first, so that a notebook keeps its GPUs.
    """
    if device != "cpu":
        yield
        return
    from unittest import mock

    import torch

    torch.cuda.is_available()
    before, os.environ[_VISIBLE] = os.environ.get(_VISIBLE), ""
    try:
        with mock.patch.multiple(
            torch.cuda, is_available=lambda: False, device_count=lambda: 0, _lazy_init=_refuse
        ):
            yield
    finally:
        os.environ.pop(_VISIBLE, None)
        if before is not None:
            os.environ[_VISIBLE] = before


def _refuse() -> NoReturn:
    raise RuntimeError("The code asks for CUDA, but the runs train on the CPU. Use run.device.")
