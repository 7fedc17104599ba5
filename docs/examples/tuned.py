"""Does LinearSRIP still delay grokking once both arms are tuned? For `groksweep tune`."""

from groksweep import Arm, Epochs, LinearSRIP, Range, Search, Settings, Study

STUDY = Study(
    name="penalty",
    base=Settings(lr=0.003).changed({"p": 53, "width": 64, "mlp_width": 256}),
    arms=[Arm("baseline"), Arm("penalized", regularizer=LinearSRIP())],
    seeds=range(8),
    search=Search(
        space={
            "lr": Range(1e-3, 3e-2, log=True),
            "weight_decay": [0.3, 1, 3],
            "strength": Range(1e-4, 1e-1, log=True),  # for the arm that has one
        },
        trials=8,
        horizon=Epochs(200),
    ),
)
