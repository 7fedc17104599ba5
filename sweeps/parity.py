"""Merrill, Tsilivis and Shukla, "A Tale of Two Circuits": sparse parity groks by weight decay."""

from groksweep import MLP, SGD, Arm, Epochs, Quick, Settings, SparseParity, Study, main

STUDY = Study(
    name="parity",
    description="The parity of 3 of 40 bits: does an MLP grok it without weight decay?",
    base=Settings(
        task=SparseParity(bits=40, relevant_bits=3, train_examples=1_000),
        model=MLP(width=1_000, outputs=1, output_bias=False),
        loss="hinge",
        optimizer=SGD(),
        lr=0.1,
        weight_decay=0.01,
        batch_size=32,
    ),
    arms=(Arm("decay"), Arm("no_decay", weight_decay=0)),
    seeds=range(8),
    horizon=Epochs(300),
    quick=Quick(seeds=2, horizon=Epochs(200)),
)

if __name__ == "__main__":
    main(STUDY)
