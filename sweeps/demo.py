"""A small model that groks in seconds, on enough seeds for a verdict."""

from groksweep import Arm, Epochs, Quick, Settings, SpectralNorm, Study, main

STUDY = Study(
    name="demo",
    description="Does weight decay bring grokking about, and does a spectral norm hasten it?",
    base=Settings().changed(
        {"p": 53, "width": 64, "mlp_width": 128, "batch_size": 256, "betas": (0.9, 0.98)}
    ),
    arms=(
        Arm("baseline"),
        Arm("no_decay", weight_decay=0),
        Arm("spectral_norm", regularizer=SpectralNorm()),
    ),
    seeds=range(10),
    horizon=Epochs(200),
    quick=Quick(seeds=2),
)

if __name__ == "__main__":
    main(STUDY)
