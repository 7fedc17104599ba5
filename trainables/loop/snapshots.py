"""Weights kept for analysis, in the safetensors format, with a checksum of their own."""

import hashlib
import json

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from groksweep.trainables.parts.interfaces import Weights
from groksweep.trainables.record.checkpoint import Summary


class DamagedSnapshotError(RuntimeError):
    """The stored bytes are not the weights that were saved."""


def weights_sha256(weights: Weights) -> str:
    """Hash the weights' bytes, in the order of their names."""
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(
            weights[name].cpu().flatten().contiguous().view(torch.uint8).numpy().tobytes()
        )
    return digest.hexdigest()


def serialized(tensors: Weights, metadata: dict[str, str] | None = None) -> bytes:
    views = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    try:
        return safetensors.torch.save(views, metadata)
    except RuntimeError:  # some overlap, as a hook's state may. Only then are copies worth it
        return safetensors.torch.save({name: t.clone() for name, t in views.items()}, metadata)


def snapshot_of(weights: Weights) -> bytes:
    return serialized(weights, {"sha256": weights_sha256(weights)})


def weights_at(step: int, data: bytes, final: Summary) -> dict[str, Tensor]:
    """Read a snapshot, or at the run's last step its checkpoint."""
    try:
        tensors = safetensors.torch.load(data)
    except SafetensorError:
        raise _damaged(step, "are missing or cut short") from None
    if step == final.progress.step:
        named = (name.split("/", 1) for name in tensors if name.startswith("weights/"))
        weights = {name: tensors[f"{kind}/{name}"] for kind, name in named}
        sha256 = final.weights_sha256
    else:
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        weights, sha256 = tensors, header.get("__metadata__", {}).get("sha256")
    if weights_sha256(weights) != sha256:
        raise _damaged(step, "do not match their checksum")
    return weights


def _damaged(step: int, how: str) -> DamagedSnapshotError:
    return DamagedSnapshotError(
        f"The stored weights of step {step:,} {how}. Restore their file, or have the run "
        "trained again, with `groksweep run` and another --name."
    )
