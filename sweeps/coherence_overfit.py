"""Appendix E of the coherence paper: are the phases absent in a run that only memorizes?"""

from dataclasses import replace

from sweeps.cli import main
from sweeps.coherence import STUDY as COHERENCE
from sweeps.study import Arm

STUDY = replace(
    COHERENCE,
    name="coherence_overfit",
    description="A run that groks beside one that overfits: are the phases a sign of grokking?",
    arms=(Arm("relu"), Arm("overfit", activation="selu", train_fraction=0.1)),
    analyses=("paper_overfit",),
)

if __name__ == "__main__":
    main(STUDY)
