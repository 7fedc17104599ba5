"""A new regularizer, at two strengths."""

from dataclasses import dataclass

from groksweep import Arm, Regularizer, Settings, Study, grid


@dataclass(frozen=True, kw_only=True)
class StayClose(Regularizer):
    strength: float = 0.001

    def penalty(self, weight, context):
        start = context.state.setdefault("start", weight.detach().clone())
        return self.strength * (weight - start).square().sum()


STUDY = Study(
    name="stay_close",
    base=Settings().changed({"lr": 0.003, "p": 53, "width": 64, "mlp_width": 256}),
    arms=[Arm("baseline"), *grid(regularizer=StayClose(), strength=[1e-4, 1e-3])],
    seeds=range(7),
)
