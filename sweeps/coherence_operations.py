"""Figure 4 of the coherence paper: do the phases depend on the operation?"""

from groksweep import GCS, Arm, ModularArithmetic, Quick, Settings, Steps, Study, Transformer, main

STUDY = Study(
    name="coherence_operations",
    description="Addition, subtraction, multiplication and division: are the phases the same?",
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
    arms=tuple(Arm(name, operation=name) for name in ("add", "subtract", "multiply", "divide")),
    seeds=range(1),
    horizon=Steps(20_000),
    min_epochs=1_000_000,  # no early stop
    analyses=("paper_operations",),
    follow_ups=(GCS(),),
    quick=Quick(
        seeds=1,
        horizon=Steps(4_000),
        changes={
            "p": 71,
            "train_fraction": 0.6,  # with half or fewer, subtraction does not grok in time
            "width": 64,
            "mlp_width": 256,
            "init_std": 64**-0.5,
            "lr": 2e-3,
            "weight_decay": 1.5,
            "snapshot_every": 50,
        },
    ),
)

if __name__ == "__main__":
    main(STUDY)
