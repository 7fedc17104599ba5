"""An optimizer that takes a closure: sharpness-aware minimization, beside Muon and StableMax."""

from dataclasses import dataclass

import torch

from groksweep import Arm, Muon, Optimizer, Settings, Study


class SharpnessAware(torch.optim.AdamW):
    """Steps by the gradient at the worst point within `radius`."""

    def step(self, closure):
        weights = self.param_groups[0]["params"]
        scale = self.radius / torch.nn.utils.get_total_norm([w.grad for w in weights])
        moves = [scale * w.grad for w in weights]
        for weight, move in zip(weights, moves, strict=True):
            weight.add_(move)
        closure()
        for weight, move in zip(weights, moves, strict=True):
            weight.sub_(move)
        super().step()


@dataclass(frozen=True, kw_only=True)
class SAM(Optimizer):
    radius: float = 0.05

    def build(self, model, settings):
        shared = settings.lr, settings.betas, settings.eps, settings.weight_decay
        optimizer = SharpnessAware(model.parameters(), *shared)
        optimizer.radius = self.radius
        return optimizer


STUDY = Study(
    name="sam",
    base=Settings(lr=0.003).changed({"p": 53, "width": 64, "mlp_width": 256}),
    arms=[
        Arm("adamw"),
        Arm("sam", optimizer=SAM()),
        Arm("muon", optimizer=Muon()),
        Arm("stablemax", loss="stablemax"),
    ],
    seeds=range(7),
)
