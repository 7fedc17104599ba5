import pytest

from groksweep.sweeps.design.catalog import find_study
from groksweep.sweeps.design.request import Options, make_request
from groksweep.trainables.loop.training import Run
from groksweep.trainables.record.progress import Stop


@pytest.mark.slow
@pytest.mark.parametrize(
    ("study", "arm"), [("coherence", "relu"), ("coherence_operations", "subtract")]
)
def test_a_quick_coherence_preset_memorizes_and_then_groks(study, arm):
    request = make_request(find_study(study), Options(quick=True))
    run = Run(request.settings[arm], seed=0)
    run.advance(Stop(request.record.runs[0].stop.horizon, min_epochs=0))
    assert run.progress.grok_epoch > run.progress.memorized_epoch + 100
