"""Prieto et al., "Grokking at the Edge of Numerical Stability": ⊥Grad needs no weight decay."""

from groksweep import MLP, Arm, Epochs, ModularArithmetic, OrthoGrad, Quick, Settings, Study, main

STUDY = Study(
    name="orthograd",
    description="Addition mod 113 without weight decay: does ⊥Grad make an MLP generalize?",
    base=Settings(
        task=ModularArithmetic(p=113, train_fraction=0.4),
        model=MLP(width=200, depth=2, bias=False),
        lr=0.01,
        weight_decay=0,
        betas=(0.9, 0.99),
        eps=1e-25,
        batch_size=113**2,
    ),
    arms=(Arm("adamw"), Arm("orthograd", regularizer=OrthoGrad())),
    seeds=range(8),
    horizon=Epochs(400),
    min_epochs=300,
    quick=Quick(seeds=2, horizon=Epochs(200)),
)

if __name__ == "__main__":
    main(STUDY)
