"""Is κ a cause? Set it directly at the landmark, beside a random edit of the same size."""

from groksweep import Arm, Epochs, Intervention, Quick, Study, main

EDITS = {
    "tail_10": Intervention(edit="raise_tail", target_kappa=10),
    "tail_1e5": Intervention(edit="shrink_smallest", target_kappa=1e5),
    "spectrum_1": Intervention(edit="rescale_spectrum", target_kappa=1),
    "spectrum_1e5": Intervention(edit="rescale_spectrum", target_kappa=1e5),
}

STUDY = Study(
    name="intervention",
    description="κ set directly at epoch 10, beside random edits: does it move grokking?",
    arms=(
        # Not the baseline, which a GPU would train in a pack, and so with other rounding.
        Arm("untouched", regularizer=Intervention()),
        *(
            Arm(name + "_control" * at_random, regularizer=edit, at_random=at_random)
            for name, edit in EDITS.items()
            for at_random in (False, True)
        ),
    ),
    seeds=range(10),
    horizon=Epochs(300),
    min_epochs=30,  # the edit is at epoch 10, and κ is then watched for 20
    analyses=("intervention",),
    quick=Quick(seeds=2, horizon=Epochs(100)),
)

if __name__ == "__main__":
    main(STUDY)
