"""Weights kept for analysis, in the safetensors format, with a checksum of their own."""

import hashlib
import json

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from trainables.parts import Weights


class DamagedSnapshotError(RuntimeError):
    """The stored bytes are not the weights that were saved."""


def weights_sha256(weights: Weights) -> str:
    """Hash the weights' bytes, in the order of their names."""
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(weights[name].cpu().numpy().tobytes())
    return digest.hexdigest()


def serialized(tensors: Weights, metadata: dict[str, str] | None = None) -> bytes:
    # Copies, since safetensors refuses views of one buffer.
    copies = {name: t.detach().to("cpu", copy=True).contiguous() for name, t in tensors.items()}
    return safetensors.torch.save(copies, metadata)


def snapshot_of(weights: Weights) -> bytes:
    return serialized(weights, {"sha256": weights_sha256(weights)})


def weights_in_snapshot(snapshot: bytes) -> dict[str, Tensor]:
    weights = _loaded(snapshot)
    header = json.loads(snapshot[8 : 8 + int.from_bytes(snapshot[:8], "little")])
    return _verified(weights, header.get("__metadata__", {}).get("sha256"))


def weights_in_checkpoint(tensors: bytes, sha256: str) -> dict[str, Tensor]:
    weights = {
        name.removeprefix("weights/"): tensor
        for name, tensor in _loaded(tensors).items()
        if name.startswith("weights/")
    }
    return _verified(weights, sha256)


def _loaded(data: bytes) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load(data)
    except SafetensorError:
        raise DamagedSnapshotError("its file is missing or cut short") from None


def _verified(weights: dict[str, Tensor], sha256: str | None) -> dict[str, Tensor]:
    if weights_sha256(weights) != sha256:
        raise DamagedSnapshotError("its weights do not match their checksum")
    return weights
