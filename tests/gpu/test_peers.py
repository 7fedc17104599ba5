"""The benchmark's peers do the work that groksweep does."""

import pytest

from benchmarks.gpu import METHODS
from benchmarks.stock_vmap import StockVmap
from groksweep.trainables.loop.training import Run
from groksweep.trainables.record.progress import Stop
from tests.gpu.comparing import SMALL


@pytest.mark.parametrize("method", METHODS)
def test_vmap_under_a_graph_trains_the_same_runs(gpu, method):
    settings = SMALL.changed({"method": method})
    theirs, ours = StockVmap(settings, 2, "cuda"), Run(settings, 1)
    row = [theirs() for _ in range(4)][-1]
    ours.advance(Stop(4))
    for name in ("train_loss", "val_loss", "kappa"):
        assert row[name][1] == pytest.approx(ours.trail.rows[-1][name], rel=0.01)
