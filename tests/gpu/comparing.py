"""Train in packs and alone, and compare all that a run leaves behind."""

import pytest
import safetensors.torch
from torch.testing import assert_close

from groksweep.trainables.config.settings import Settings
from groksweep.trainables.loop.training import Run
from groksweep.trainables.packs.packs import Packs
from groksweep.trainables.record.progress import Stop

SMALL = Settings().changed(
    {"p": 7, "width": 8, "heads": 2, "mlp_width": 16, "batch_size": 16, "init_std": 0.3}
)
EXACT = SMALL.changed({"precision": "float64"})


def trained(runs, epochs, horizon=None):
    """As a worker would: in packs where that is possible. Return the packs."""
    packs, stop = Packs(width=len(runs)), Stop(horizon or epochs, pause=epochs)
    fused = {run: stop for run in runs if packs.admit(run)}
    while not all(stop.reached(run.progress) for run in fused):
        packs.advance(fused)
        assert not packs.failures
    assert all(map(packs.can_trust, fused))
    for run in runs:
        run.advance(stop)
    return packs


def assert_matches_alone_and_resumes(settings, device, *, alone_on=None, epochs=5):
    """Two seeds. Return the packs of the unbroken runs."""

    def runs(checkpoints=(None, None)):
        return [
            Run(settings, seed, device=device, resume=checkpoint, is_for_a_pack=True)
            for seed, checkpoint in enumerate(checkpoints)
        ]

    packs = trained(whole := runs(), epochs)
    assert not [notice for notice in packs.notices if "run by run" in notice]
    trained(halves := runs(), 2, epochs)
    trained(resumed := runs([run.checkpoint()[0] for run in halves]), epochs)
    alone = Run(settings, 1, device=alone_on or device)
    alone.advance(Stop(epochs))
    (ours, our_trail), (theirs, their_trail) = whole[1].checkpoint(), alone.checkpoint()
    assert resumed[1].checkpoint()[0].summary == ours.summary
    assert_close(weights_in(ours), weights_in(theirs), rtol=0, atol=1e-9)
    assert our_trail.rows == [pytest.approx(row, rel=1e-7, abs=1e-9) for row in their_trail.rows]
    assert our_trail.snapshots.keys() == their_trail.snapshots.keys()
    return packs


def weights_in(checkpoint):
    tensors = safetensors.torch.load(checkpoint.tensors)
    return {name: tensor for name, tensor in tensors.items() if name.startswith("weights/")}


def is_captured(packs):
    return bool(packs.live) and all(pack.fused.is_captured for pack in packs.live.values())
