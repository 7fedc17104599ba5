"""Appendix E of the coherence paper: are the phases absent in a run that only memorizes?"""

from dataclasses import replace

from sweeps.cli import main
from sweeps.coherence import VARIATION
from sweeps.study import Arm

# The arms differ in their share of the pairs, so the quick preset leaves that as it is.
SMALLER = {key: value for key, value in VARIATION.quick.changes.items() if key != "train_fraction"}

STUDY = replace(
    VARIATION,
    name="coherence_overfit",
    description="A run that groks beside one that overfits: are the phases a sign of grokking?",
    arms=(Arm("relu"), Arm("overfit", activation="selu", train_fraction=0.1)),
    analyses=("paper_overfit",),
    quick=replace(VARIATION.quick, changes=SMALLER),
)

if __name__ == "__main__":
    main(STUDY)
