"""Table 6 of the κ paper: how LinearSRIP's strength λ moves κ and the time to grok."""

from groksweep import Arm, Epochs, LinearSRIP, Quick, Study, main

# The paper lists six of its nine values; 1e-4, 0.005 and 0.05 are ours.
STRENGTHS = (1e-5, 1e-4, 1e-3, 0.005, 0.01, 0.05, 0.1, 0.5, 1)

STUDY = Study(
    name="lambda_ablation",
    description="LinearSRIP at nine strengths.",
    arms=(
        Arm("baseline"),
        *(Arm(f"lambda_{s:g}", regularizer=LinearSRIP(strength=s)) for s in STRENGTHS),
    ),
    seeds=range(3),
    horizon=Epochs(5_000),
    analyses=("paper_lambda",),
    quick=Quick(
        horizon=Epochs(120), arms=("baseline", "lambda_1e-05", "lambda_0.001", "lambda_0.1")
    ),
)

if __name__ == "__main__":
    main(STUDY)
