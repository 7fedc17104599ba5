"""Is weight decay still needed once the training set is memorized? Switch it off at three ages."""

from groksweep import Arm, Epochs, Fork, Settings, Study

STUDY = Study(
    name="forks",
    base=Settings(lr=0.003).changed({"p": 53, "width": 64, "mlp_width": 256}),
    arms=[
        Arm("baseline"),
        *(
            Arm(f"off_at_{epoch}", fork=Fork("baseline", epoch=epoch), weight_decay=0)
            for epoch in (40, 60, 80)
        ),
    ],
    seeds=range(10),
    horizon=Epochs(600),
)
