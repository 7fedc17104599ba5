"""With what share of the data do half of the runs grok?"""

from groksweep import Epochs, Settings, Study, grid

STUDY = Study(
    name="critical_fraction",
    base=Settings(lr=0.005).changed({"p": 31, "width": 32, "mlp_width": 128}),
    arms=grid(train_fraction=[0.28, 0.32, 0.36, 0.4, 0.44, 0.48]),
    seeds=range(8),
    horizon=Epochs(2_000),
    kappa=False,
)
