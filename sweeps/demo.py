"""A small model that groks in seconds, on enough seeds for a verdict."""

from groksweep import Arm, Epochs, LinearSRIP, Quick, Settings, Study, main

STUDY = Study(
    name="demo",
    description="Does grokking need weight decay, and does a penalty on κ bring it sooner?",
    base=Settings().changed(
        {"p": 67, "width": 64, "mlp_width": 128, "batch_size": 384, "lr": 2e-3, "weight_decay": 2}
    ),
    arms=(
        Arm("baseline"),
        Arm("no_decay", weight_decay=0),
        Arm("linear_srip", regularizer=LinearSRIP()),
    ),
    seeds=range(10),
    horizon=Epochs(120),
    quick=Quick(seeds=2),
)

if __name__ == "__main__":
    main(STUDY)
