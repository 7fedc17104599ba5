"""Appendix E of the coherence paper: are the phases absent in a run that only memorizes?"""

from groksweep import GCS, Arm, ModularArithmetic, Quick, Settings, Steps, Study, Transformer, main

BASE = Settings(
    task=ModularArithmetic(p=113, train_fraction=0.3),
    model=Transformer(
        layer_norm=False, attention_bias=False, init_std=128**-0.5, loss_precision="float64"
    ),
    betas=(0.9, 0.98),
    batch_size=1_000_000,  # full batch
    evaluate_every=10,
    snapshot_every=200,
)

STUDY = Study(
    name="coherence_overfit",
    description="A run that groks beside one that overfits: are the phases a sign of grokking?",
    base=BASE,
    arms=(Arm("relu"), Arm("overfit", activation="selu", train_fraction=0.1)),
    seeds=range(1),
    horizon=Steps(20_000),
    min_epochs=1_000_000,  # no early stop
    analyses=("paper_overfit",),
    follow_ups=(GCS(),),
    quick=Quick(
        seeds=1,
        horizon=Steps(4_000),
        base=BASE.changed({"train_fraction": 0.4}),  # not a change, so `overfit` keeps its 10%
        changes={
            "p": 71,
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
