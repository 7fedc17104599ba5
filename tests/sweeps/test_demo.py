import pandas as pd
import pytest

from groksweep.sweeps.demo import STUDY
from groksweep.trainables.loop.training import Run
from groksweep.trainables.record.progress import Stop


@pytest.mark.slow
def test_the_baseline_memorizes_stays_near_chance_and_groks_much_later():
    """Which seeds grok by the horizon depends on the processor, so it takes the first that does."""
    for seed in STUDY.seeds:
        run = Run(STUDY.base, seed=seed)
        run.advance(Stop(STUDY.horizon.epochs))
        history = pd.DataFrame(run.checkpoint()[1].rows).set_index("epoch")
        if history["val_accuracy"].max() >= 0.99:
            break
    memorized, grokked = ((history[f"{on}_accuracy"] >= 0.99).idxmax() for on in ("train", "val"))
    assert 0 < 3 * memorized <= grokked
    assert history.loc[: 2 * memorized, "val_accuracy"].max() < 0.2
