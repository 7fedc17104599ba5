"""Table 5 of the κ paper: LinearSRIP on some groups of layers only."""

from groksweep import Arm, Epochs, LinearSRIP, Quick, Study, main

TARGETS = ("embed+attn", "attn", "embed", "unembed", "mlp", "mlp+unembed")

STUDY = Study(
    name="layer_ablation",
    description="LinearSRIP on six choices of layer groups.",
    arms=(
        Arm("baseline"),
        *(Arm(t, regularizer=LinearSRIP(strength=0.01), layers=t.split("+")) for t in TARGETS),
    ),
    seeds=range(5),
    horizon=Epochs(5_000),
    analyses=("paper_layers",),
    quick=Quick(horizon=Epochs(120), arms=("baseline", "embed+attn", "attn", "mlp")),
)

if __name__ == "__main__":
    main(STUDY)
