import pytest

from sweeps.catalog import find_study
from sweeps.request import Options, make_request
from trainables.progress import Stop
from trainables.training import Run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("study", "arm"), [("coherence", "relu"), ("coherence_operations", "subtract")]
)
def test_a_quick_coherence_preset_memorizes_and_then_groks(study, arm):
    request = make_request(find_study(study), Options(quick=True))
    run = Run(request.settings[arm], seed=0)
    run.advance(Stop(request.record.runs[0].stop.horizon, min_epochs=0))
    assert run.progress.grok_epoch > run.progress.memorized_epoch + 100
