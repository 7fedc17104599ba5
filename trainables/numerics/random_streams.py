"""Random draws as a pure function of (seed, stream, step), so checkpoints hold no RNG state."""

import hashlib
import json
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

GLOBAL_GENERATORS = (random.random.__self__, np.random.mtrand._rand, torch.default_generator)  # type: ignore[attr-defined]
"""What `from random import shuffle` and its like are bound to."""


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


def global_generator_states(device: torch.device) -> dict[str, Tensor]:
    def as_bytes(state: object) -> Tensor:
        text = json.dumps(state, default=np.ndarray.tolist)
        return torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)

    states = {
        "torch": torch.get_rng_state(),
        "NumPy": as_bytes(np.random.get_state(legacy=False)),
        "random": as_bytes(random.getstate()),
    }
    return states | ({"cuda": torch.cuda.get_rng_state(device)} if device.type == "cuda" else {})


def set_global_generators(states: Mapping[str, Tensor], device: torch.device) -> None:
    version, words, gauss = json.loads(states["random"].numpy().tobytes())
    random.setstate((version, tuple(words), gauss))
    np.random.set_state(json.loads(states["NumPy"].numpy().tobytes()))
    torch.set_rng_state(states["torch"])
    if device.type == "cuda" and "cuda" in states:
        torch.cuda.set_rng_state(states["cuda"], device)
