"""Section 3.2 of the κ paper: do regularizers act on grokking through κ?"""

from groksweep import Arm, Epochs, Quick, Study, main

# The paper gives no strengths. Ours span a wide range for each method.
STRENGTHS = {
    "dropout": (0.05, 0.1, 0.2, 0.4),
    "l2": (1e-4, 1e-3, 1e-2, 1e-1),
    "gradient_clipping": (0.1, 0.5, 1, 5),
    "nuclear_norm": (1e-4, 1e-3, 1e-2, 1e-1),
    "weight_noise": (1e-3, 3e-3, 1e-2, 3e-2),
    "linear_srip": (1e-3, 1e-2, 1e-1, 1),
}

STUDY = Study(
    name="mediation",
    description="Six regularizers at four strengths: does κ carry their effect on grokking?",
    arms=(
        Arm("baseline"),
        *(
            Arm(f"{method}_{strength:g}", method=method, strength=strength)
            for method, strengths in STRENGTHS.items()
            for strength in strengths
        ),
    ),
    seeds=range(5),
    horizon=Epochs(5_000),
    analyses=("mediation", "paper_mediation"),
    quick=Quick(
        seeds=3,
        horizon=Epochs(80),
        changes={"min_epochs": 20},
        arms=(
            "baseline",
            "dropout_0.1",
            "l2_0.001",
            "gradient_clipping_0.5",
            "nuclear_norm_0.001",
            "weight_noise_0.01",
            "linear_srip_0.01",
        ),
    ),
)

if __name__ == "__main__":
    main(STUDY)
