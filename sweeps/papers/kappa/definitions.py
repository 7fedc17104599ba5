"""κ under each definition that the paper leaves open, measured on stored weights."""

from dataclasses import dataclass
from typing import Any

import torch

from groksweep.cluster.follow_ups.definition import FollowUp
from groksweep.cluster.follow_ups.snapshots import Snapshot
from groksweep.trainables.config.run_settings import RunSettings
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.errors import InputError
from groksweep.trainables.models.language_model import LanguageModel
from groksweep.trainables.models.transformer import Transformer
from groksweep.trainables.numerics.kappa import measure_kappa


@dataclass(frozen=True, kw_only=True)
class KappaDefinitions(FollowUp):
    """κ as the `geometric` and the `arithmetic` mean over the matrices, when a run has ended.

    `geometric_fused` and `arithmetic_fused` take a block's Q, K and V as one matrix, as
    `nn.MultiheadAttention` stores them. Snapshots are measured too, if a run keeps any.
    """

    def _check(self, settings: RunSettings) -> None:
        model = settings.model if isinstance(settings, Settings) else None
        if not isinstance(model, Transformer | LanguageModel):
            raise InputError(
                "KappaDefinitions needs the Q, K and V of a built-in transformer. Leave it out: "
                "every run logs both means, as kappa and kappa_arithmetic."
            )

    def measure(self, snapshot: Snapshot, reference: Any) -> dict[str, float]:
        model = snapshot.architecture
        assert isinstance(model, Transformer | LanguageModel)
        apart = {name: snapshot.weights[name] for name in model.matrices()}
        fused = dict(apart)
        for layer in range(model.depth):
            parts = [fused.pop(f"{layer}.{name}") for name in ("query", "key", "value")]
            fused[f"{layer}.fused"] = torch.cat(parts)
        row = {}
        for suffix, matrices in (("", apart), ("_fused", fused)):
            measured = measure_kappa(matrices, dict.fromkeys(matrices, "all"))
            row[f"geometric{suffix}"] = measured["kappa"]
            row[f"arithmetic{suffix}"] = measured["kappa_arithmetic"]
        return row
