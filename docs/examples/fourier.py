"""A follow-up: does the embedding gather in a few frequencies, as a run groks?"""

from dataclasses import dataclass

import torch

from groksweep import Arm, FollowUp, Settings, Study


def power_by_frequency(snapshot):
    """The share of the residues' embedding at each frequency, from 1 up."""
    residues = snapshot.model.embed[: snapshot.task.p].detach()
    power = torch.fft.rfft(residues, dim=0).abs().square().sum(dim=1)[1:]
    return power / power.sum()


@dataclass(frozen=True, kw_only=True)
class Spectrum(FollowUp):
    def measure(self, snapshot, reference):
        shares = power_by_frequency(snapshot)
        return [{"frequency": k, "share": share} for k, share in enumerate(shares, start=1)]


@dataclass(frozen=True, kw_only=True)
class KeyFrequencies(FollowUp):
    """Follow, from the start, the frequencies that are strongest at the end."""

    count: int = 5

    def reference(self, final):
        return power_by_frequency(final).topk(self.count).indices

    def measure(self, snapshot, reference):
        return {"share": power_by_frequency(snapshot)[reference].sum()}


STUDY = Study(
    name="fourier",
    base=Settings(lr=0.003, snapshot_every=30).changed({"p": 53, "width": 64, "mlp_width": 256}),
    arms=[Arm("decay"), Arm("no_decay", weight_decay=0)],
    seeds=range(3),
    min_epochs=300,
    follow_ups=(Spectrum(), KeyFrequencies()),
)
