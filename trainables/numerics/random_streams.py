"""Random draws as a pure function of (seed, stream, step), so checkpoints hold no RNG state."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def stream_seed(seed: int, stream: str, step: int = 0) -> int:
    digest = hashlib.blake2b(f"{seed}/{stream}/{step}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def generator(
    seed: int, stream: str, step: int = 0, device: torch.device | str = "cpu"
) -> torch.Generator:
    return torch.Generator(device).manual_seed(stream_seed(seed, stream, step))


def seed_global_generators(seed: int) -> None:
    """For a user's own code, which may draw from any of them."""
    # `torch.manual_seed` formats a traceback for each unused kind of device, at every call.
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)


@contextmanager
def keeping_global_generators() -> Iterator[None]:
    pythons, numpys = random.getstate(), np.random.get_state()
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    try:
        with torch.random.fork_rng(devices=gpus):
            yield
    finally:
        random.setstate(pythons)
        np.random.set_state(numpys)


@contextmanager
def globally_seeded(seed: int) -> Iterator[None]:
    with keeping_global_generators():
        seed_global_generators(seed)
        yield
