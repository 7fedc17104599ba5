import json
import sys

import pytest

from tests.clusters import ROOT
from tests.processes import run


@pytest.mark.long
def test_64_runs_at_once_all_reach_the_store_and_mlflow_and_are_measured():
    program = (sys.executable, "-m", "benchmarks.driver", "--json")
    ending = run("--workers=4", "--width=16", "--epochs=20", program=program, cwd=ROOT)
    figures = json.loads(ending.stdout)
    assert figures["runs at once"] == 64
    assert figures["runs finished"] == figures["runs finished in MLflow"] == 128
    assert figures["store, CPU ms per run"] > 0 < figures["driver, CPU ms per run"]
