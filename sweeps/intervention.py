"""Is κ a cause? Set it directly at the landmark, beside a random edit of the same size."""

from groksweep.sweeps.commands.cli import main
from groksweep.sweeps.design.horizon import Epochs
from groksweep.sweeps.design.study import Arm, Quick, Study
from groksweep.trainables.progress import LANDMARK_EPOCH
from groksweep.trainables.regularizers.intervention import WATCHED_EPOCHS, Edit, Intervention

EDITS: dict[str, tuple[Edit, float]] = {
    "tail_10": ("raise_tail", 10),
    "tail_1e5": ("shrink_smallest", 1e5),
    "spectrum_1": ("rescale_spectrum", 1),
    "spectrum_1e5": ("rescale_spectrum", 1e5),
}

STUDY = Study(
    name="intervention",
    description="κ set directly at epoch 10, beside random edits: does it move grokking?",
    arms=(
        # Not the baseline, which a GPU would train in a pack, and so with other rounding.
        Arm("untouched", regularizer=Intervention()),
        *(
            Arm(
                name + "_control" * at_random,
                regularizer=Intervention(edit=edit, target_kappa=kappa, at_random=at_random),
            )
            for name, (edit, kappa) in EDITS.items()
            for at_random in (False, True)
        ),
    ),
    seeds=range(10),
    horizon=Epochs(300),
    min_epochs=LANDMARK_EPOCH + WATCHED_EPOCHS,
    analyses=("intervention",),
    quick=Quick(seeds=2, horizon=Epochs(100)),
)

if __name__ == "__main__":
    main(STUDY)
