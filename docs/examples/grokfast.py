"""A gradient filter against plain AdamW: Grokfast's, by Lee, Kang, Kim and Lee (2024)."""

from dataclasses import dataclass

from groksweep import Arm, Regularizer, Settings, Study


@dataclass(frozen=True, kw_only=True)
class Grokfast(Regularizer):
    """Amplify the slow part of the gradient: μ ← α μ + (1 − α) g, and AdamW gets g + λ μ."""

    strength: float = 2.0  # λ
    alpha: float = 0.98

    def transform_gradient(self, gradient, context):
        slow = context.state.setdefault("slow", gradient.clone())
        slow.lerp_(gradient, 1 - self.alpha)
        return gradient + self.strength * slow


STUDY = Study(
    name="grokfast",
    base=Settings(lr=0.003).changed({"p": 53, "width": 64, "mlp_width": 256}),
    arms=[Arm("adamw"), Arm("grokfast", regularizer=Grokfast())],
    seeds=range(6),
)
