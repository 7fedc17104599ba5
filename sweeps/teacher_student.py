"""Liu, Michaud and Tegmark, "Omnigrok": a student that starts too large generalizes late."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from groksweep import MLP, Below, Quick, Settings, Steps, Study, Task, grid, main


@dataclass(frozen=True, kw_only=True)
class Teacher(Task):
    """Each seed has a teacher of its own, of the student's shape."""

    points: int = 100

    def split(self, seed: int) -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
        layers = nn.Linear(5, 100), nn.Tanh(), nn.Linear(100, 100), nn.Tanh(), nn.Linear(100, 5)
        teacher, (train, val) = nn.Sequential(*layers), torch.randn(2, self.points, 5)
        return (train, teacher(train)), (val, teacher(val))


STUDY = Study(
    name="teacher_student",
    description="A regression on a teacher network: does a large initialization delay it?",
    base=Settings(
        task=Teacher(),
        model=MLP(width=100, depth=2, activation="tanh"),
        loss="mse",
        lr=3e-4,
        weight_decay=0.05,
        evaluate_every=10,
    ),
    arms=grid(init_scale=[0.5, 1, 2]),
    control="init_scale=1",
    events={"fit": Below("val_loss", 1e-3)},
    seeds=range(8),
    horizon=Steps(30_000),
    quick=Quick(seeds=2, horizon=Steps(5_000)),
)

if __name__ == "__main__":
    main(STUDY)
