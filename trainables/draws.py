"""Random draws as a pure function of (seed, stream, step), so checkpoints hold no RNG state."""

import hashlib

import torch


def stream_seed(seed: int, stream: str, step: int = 0) -> int:
    digest = hashlib.blake2b(f"{seed}/{stream}/{step}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def generator(
    seed: int, stream: str, step: int = 0, device: torch.device | str = "cpu"
) -> torch.Generator:
    return torch.Generator(device).manual_seed(stream_seed(seed, stream, step))
