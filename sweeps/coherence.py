"""Figure 2 of the coherence paper: does GCS fall, rise and settle while addition is grokked?"""

from groksweep import GCS, Arm, ModularArithmetic, Quick, Settings, Steps, Study, Transformer, main

FULL_BATCH = 1_000_000
OTHER_DIMS = tuple(GCS(dims=dims) for dims in (2, 4, 6, 10, 12, 14))
OTHER_SAMPLES = tuple(GCS(samples=samples) for samples in (100, 400, 750, 1850))

STUDY = Study(
    name="coherence",
    description="One block on addition mod 113: the three phases of geometric coherence.",
    base=Settings(
        task=ModularArithmetic(p=113, train_fraction=0.3),
        model=Transformer(
            layer_norm=False, attention_bias=False, init_std=128**-0.5, loss_precision="float64"
        ),
        betas=(0.9, 0.98),
        batch_size=FULL_BATCH,
        evaluate_every=10,
        snapshot_every=200,
    ),
    arms=(Arm("relu"),),
    seeds=range(1),
    horizon=Steps(20_000),
    min_epochs=1_000_000,  # no early stop
    analyses=("paper_coherence",),
    follow_ups=(GCS(), *OTHER_DIMS, *OTHER_SAMPLES),
    quick=Quick(
        seeds=1,
        horizon=Steps(4_000),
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
        follow_ups=(GCS(), GCS(dims=2), GCS(dims=14), GCS(samples=100), GCS(samples=400)),
    ),
)

if __name__ == "__main__":
    main(STUDY)
