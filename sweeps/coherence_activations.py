"""Figure 3 and Table 3 of the coherence paper: do the phases depend on the activation?"""

from groksweep import GCS, Arm, ModularArithmetic, Quick, Settings, Steps, Study, Transformer, main

STUDY = Study(
    name="coherence_activations",
    description="ReLU, GeLU and SiLU: are the three phases the same?",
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
    arms=tuple(Arm(name, activation=name) for name in ("relu", "gelu", "silu")),
    seeds=range(1),
    horizon=Steps(20_000),
    min_epochs=1_000_000,  # no early stop
    analyses=("paper_activations",),
    follow_ups=(GCS(),),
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
    ),
)

if __name__ == "__main__":
    main(STUDY)
