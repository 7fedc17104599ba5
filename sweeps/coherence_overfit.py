"""Appendix E of the coherence paper: are the phases absent in a run that only memorizes?"""

from dataclasses import replace

from groksweep.sweeps.coherence import VARIATION
from groksweep.sweeps.commands.cli import main
from groksweep.sweeps.design.study import Arm

# The control keeps its 10% of the pairs, so the preset's share goes into the base alone.
CHANGES = dict(VARIATION.quick.changes)
BASE = VARIATION.base.changed({"train_fraction": CHANGES.pop("train_fraction")})

STUDY = replace(
    VARIATION,
    name="coherence_overfit",
    description="A run that groks beside one that overfits: are the phases a sign of grokking?",
    arms=(Arm("relu"), Arm("overfit", activation="selu", train_fraction=0.1)),
    analyses=("paper_overfit",),
    quick=replace(VARIATION.quick, base=BASE, changes=CHANGES),
)

if __name__ == "__main__":
    main(STUDY)
