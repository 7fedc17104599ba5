import json
import sys

import pytest

from tests.clusters import ROOT
from tests.processes import run


@pytest.mark.slow
def test_64_runs_at_once_leave_the_driver_and_the_store_room_to_spare():
    """In CPU time, which other work on the machine changes little."""
    program = (sys.executable, "-m", "benchmarks.driver", "--json")
    ending = run("--workers=4", "--width=16", "--epochs=20", program=program, cwd=ROOT)
    figures = json.loads(ending.stdout)
    assert figures["runs at once"] == 64
    assert figures["runs finished"] == figures["runs finished in MLflow"] == 128
    # At these rates, 1,000 runs of five minutes each take less than a core of either.
    assert figures["store, CPU ms per run"] < 300
    assert figures["driver, CPU ms per run"] + figures["Tune, CPU ms per run"] < 300
