"""Random draws as a pure function of (seed, stream, step), so checkpoints hold no RNG state."""

import hashlib
import json
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

GLOBAL_GENERATORS = (random.random.__self__, np.random.mtrand._rand, torch.default_generator)  # type: ignore[attr-defined]
"""What `from random import shuffle` and its like are bound to."""


class Seeds(NamedTuple):
    """Each is the run's own, unless a setting holds it fixed. Dropout and noise keep the run's."""

    split: int
    weights: int
    batches: int


def stream_seed(seed: int, stream: str, step: int = 0) -> int:
    digest = hashlib.blake2b(f"{seed}/{stream}/{step}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def generator(seed: int, stream: str, step: int = 0) -> torch.Generator:
    return torch.Generator().manual_seed(stream_seed(seed, stream, step))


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


class GlobalGenerators(NamedTuple):
    """Their states at one moment."""

    torchs: Tensor
    numpys: Any
    pythons: Any
    gpus: Tensor | None

    @classmethod
    def now(cls, device: torch.device) -> "GlobalGenerators":
        gpus = torch.cuda.get_rng_state(device) if device.type == "cuda" else None
        return cls(
            torch.get_rng_state(), np.random.get_state(legacy=False), random.getstate(), gpus
        )

    @classmethod
    def of(cls, tensors: Mapping[str, Tensor]) -> "GlobalGenerators":
        numpys, (version, words, gauss) = (
            json.loads(tensors[name].numpy().tobytes()) for name in ("NumPy", "random")
        )
        return cls(tensors["torch"], numpys, (version, tuple(words), gauss), tensors.get("CUDA"))

    def tensors(self) -> dict[str, Tensor]:
        def as_bytes(state: object) -> Tensor:
            text = json.dumps(state, default=np.ndarray.tolist)
            return torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)

        found = {
            "torch": self.torchs,
            "NumPy": as_bytes(self.numpys),
            "random": as_bytes(self.pythons),
        }
        return found if self.gpus is None else found | {"CUDA": self.gpus}

    def restore(self, device: torch.device) -> None:
        torch.set_rng_state(self.torchs)
        np.random.set_state(self.numpys)
        random.setstate(self.pythons)
        if device.type == "cuda" and self.gpus is not None:
            torch.cuda.set_rng_state(self.gpus, device)
