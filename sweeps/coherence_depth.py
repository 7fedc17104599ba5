"""Tables 1 and 2 of the coherence paper: which layers of a deeper model reorganize?"""

from groksweep import GCS, Arm, ModularArithmetic, Quick, Settings, Steps, Study, Transformer, main

STUDY = Study(
    name="coherence_depth",
    description="One, two and three GeLU blocks: coherence layer by layer.",
    base=Settings(
        task=ModularArithmetic(p=113, train_fraction=0.3),
        model=Transformer(
            layer_norm=False, attention_bias=False, init_std=128**-0.5, loss_precision="float64"
        ),
        betas=(0.9, 0.98),
        batch_size=1_000_000,  # full batch
        evaluate_every=10,
        snapshot_every=200,
    ),
    arms=tuple(Arm(f"depth_{depth}", depth=depth, activation="gelu") for depth in (1, 2, 3)),
    seeds=range(1),
    horizon=Steps(20_000),
    min_epochs=1_000_000,  # no early stop
    analyses=("paper_depth",),
    follow_ups=(GCS(),),
    quick=Quick(
        seeds=1,
        horizon=Steps(2_000),
        changes={
            "p": 71,
            "train_fraction": 0.4,
            "width": 64,
            "mlp_width": 256,
            "init_std": 64**-0.5,
            "lr": 2e-3,
            "weight_decay": 2,
            "snapshot_every": 50,
        },
    ),
)

if __name__ == "__main__":
    main(STUDY)
