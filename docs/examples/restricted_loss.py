"""Nanda et al.'s restricted loss: the MLP's neurons keep only their part in the key frequencies."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F

from groksweep import Arm, FollowUp, Settings, Study

NEURONS = "blocks.0.mlp.hook_post"


def spectrum(neurons, p):
    """Of the neurons at "=", over all pairs (a, b)."""
    return torch.fft.fft2(neurons[:, -1].view(p, p, -1), dim=(0, 1))


@dataclass(frozen=True, kw_only=True)
class Restricted(FollowUp):
    count: int = 6

    def reference(self, final):
        p, (pairs, _) = final.task.p, final.task.examples()
        _, cache = final.model.run_with_cache(pairs)
        of_the_sum = spectrum(cache[NEURONS], p).diagonal().abs().square().sum(dim=0)
        return 1 + of_the_sum[1 : p // 2 + 1].topk(self.count).indices

    def measure(self, snapshot, reference):
        p, (pairs, sums) = snapshot.task.p, snapshot.task.examples()
        kept = torch.zeros(p, p, 1)
        kept[0, 0] = kept[reference, reference] = kept[-reference, -reference] = 1

        def restrict(neurons, hook):
            waves = torch.fft.ifft2(spectrum(neurons, p) * kept, dim=(0, 1))
            neurons[:, -1] = waves.real.flatten(0, 1)

        logits = snapshot.model.run_with_hooks(pairs, fwd_hooks=[(NEURONS, restrict)])
        return {"loss": F.cross_entropy(logits[:, -1], sums)}


STUDY = Study(
    name="restricted_loss",
    base=Settings(lr=0.003, snapshots_per_decade=10).changed({"p": 53, "width": 64}),
    arms=[Arm("decay"), Arm("no_decay", weight_decay=0)],
    seeds=range(3),
    min_epochs=300,
    follow_ups=(Restricted(),),
)
