"""Section 3.4 of the κ paper: does LinearSRIP keep a language model from degrading?"""

from groksweep import Arm, Corpus, LanguageModel, LinearSRIP, Quick, Settings, Steps, Study, main

STUDY = Study(
    name="language_model",
    description="LinearSRIP on a Pythia-style language model: perplexity, and κ.",
    base=Settings(
        task=Corpus(context=256),
        model=LanguageModel(depth=4, width=256, heads=4, mlp_width=1024),
        lr=3e-4,
        weight_decay=0.1,
        batch_size=32,
        schedule="cosine",
        warmup_fraction=0.02,
        evaluate_every=1000,
        grok_accuracy=None,
    ),
    arms=(
        Arm("baseline"),
        Arm("weak", regularizer=LinearSRIP(strength=0.001)),
        Arm("strong", regularizer=LinearSRIP(strength=0.01)),
    ),
    seeds=(42, 123, 456, 789, 1000),
    horizon=Steps(500_000),
    analyses=("paper_language",),
    quick=Quick(
        seeds=2,
        horizon=Steps(600),
        changes={
            "depth": 2,
            "width": 64,
            "mlp_width": 256,
            "context": 64,
            "top_tokens": 2048,
            "train_tokens": 50_000,
            "val_tokens": 16_000,
            "batch_size": 16,
            "lr": 3e-3,
            "evaluate_every": 50,
        },
    ),
)

if __name__ == "__main__":
    main(STUDY)
