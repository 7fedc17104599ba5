"""A small model that memorizes, stays near chance and then groks, all in seconds."""

from groksweep import (
    Arm,
    Epochs,
    LinearSRIP,
    ModularArithmetic,
    Quick,
    Settings,
    Study,
    Transformer,
    main,
)

STUDY = Study(
    name="demo",
    description="Does grokking need weight decay, and does a penalty on κ bring it sooner?",
    base=Settings(
        task=ModularArithmetic(p=67, train_fraction=0.3),
        model=Transformer(
            width=64, mlp_width=128, layer_norm=False, attention_bias=False, init_std=0.125
        ),
        lr=0.01,
        weight_decay=2,
        betas=(0.9, 0.98),
        batch_size=2048,  # the whole training set, so an epoch is one step
        evaluate_every=20,
    ),
    arms=(
        Arm("baseline"),
        Arm("no_decay", weight_decay=0),
        Arm("linear_srip", regularizer=LinearSRIP(strength=1e-4)),
    ),
    seeds=range(10),
    horizon=Epochs(1500),
    quick=Quick(seeds=2),
)

if __name__ == "__main__":
    main(STUDY)
