"""How does the time to grok scale with weight decay?"""

from groksweep import Epochs, Settings, Study, grid

STUDY = Study(
    name="scaling_law",
    base=Settings(lr=0.005).changed(
        {"p": 31, "train_fraction": 0.4, "width": 32, "mlp_width": 128}
    ),
    arms=grid(weight_decay=[0.25, 0.5, 1, 2]),
    seeds=range(8),
    horizon=Epochs(4_000),
    kappa=False,
)
