"""Tables 1 and 2 of the coherence paper: which layers of a deeper model reorganize?"""

from dataclasses import replace

from groksweep.sweeps.coherence import VARIATION
from groksweep.sweeps.commands.cli import main
from groksweep.sweeps.design.horizon import Steps
from groksweep.sweeps.design.study import Arm

STUDY = replace(
    VARIATION,
    name="coherence_depth",
    description="One, two and three GeLU blocks: coherence layer by layer.",
    arms=tuple(Arm(f"depth_{depth}", depth=depth, activation="gelu") for depth in (1, 2, 3)),
    analyses=("paper_depth",),
    quick=replace(VARIATION.quick, horizon=Steps(2_000)),
)

if __name__ == "__main__":
    main(STUDY)
