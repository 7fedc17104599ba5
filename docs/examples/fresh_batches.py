"""Is there a delay when no example comes twice? Sparse parity, from a fixed set or drawn anew."""

from dataclasses import dataclass

import torch

from groksweep import MLP, SGD, Above, Arm, Epochs, Settings, SparseParity, Study


@dataclass(frozen=True, kw_only=True)
class Stream(SparseParity):
    def fresh_batch(self, size, seed):
        inputs = 2.0 * torch.randint(2, (size, self.bits)) - 1
        return inputs, inputs[:, : self.relevant_bits].prod(dim=1) > 0


STUDY = Study(
    name="fresh_batches",
    base=Settings(
        task=SparseParity(),
        model=MLP(width=1_000, outputs=1),
        loss="hinge",
        optimizer=SGD(),
        lr=0.1,
        weight_decay=0.01,
        batch_size=32,
    ),
    arms=[Arm("fixed"), Arm("fresh", task=Stream()), Arm("noisy", task=Stream(), label_noise=0.1)],
    events={"solved": Above("val_accuracy", 0.99), "half": Above("val_accuracy", 0.75, held=3)},
    seeds=range(7),
    horizon=Epochs(300),
    min_epochs=0,
)
