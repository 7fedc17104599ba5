"""Table 1 of the κ paper: do five regularizers grok at the same time, and at what κ?"""

from groksweep import (
    SRIP,
    SVB,
    Arm,
    Epochs,
    LinearSRIP,
    Quick,
    Range,
    Search,
    SpectralNorm,
    Study,
    main,
)

STUDY = Study(
    name="comparison",
    description="Five regularizers on addition mod 97: time to grok, and κ.",
    arms=(
        Arm("baseline"),
        Arm("spectral_norm", regularizer=SpectralNorm()),
        Arm("svb", regularizer=SVB(upper=1.5)),
        Arm("srip", regularizer=SRIP(strength=0.01)),
        Arm("linear_srip", regularizer=LinearSRIP(strength=0.01)),
    ),
    seeds=range(20),
    horizon=Epochs(50_000),
    analyses=("paper_comparison",),
    quick=Quick(seeds=2, horizon=Epochs(150)),
    search=Search(
        space={
            "lr": Range(3e-4, 3e-2, log=True),
            "weight_decay": Range(0.1, 10, log=True),
            "strength": Range(1e-3, 1e-1, log=True),
            "upper": Range(0.5, 4, log=True),
        },
        trials=12,
        horizon=Epochs(150),
        at_once=1,
    ),
)

if __name__ == "__main__":
    main(STUDY)
