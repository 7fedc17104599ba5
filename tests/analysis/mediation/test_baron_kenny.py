import numpy as np
import pandas as pd
import pytest

from groksweep.analysis.errors import DataError
from groksweep.analysis.mediation.baron_kenny import baron_kenny

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def runs():
    # The noise is orthogonal to the arm and the mediator, so the paths come out exactly.
    treated = np.repeat([0, 1], 20)
    kappa = 2 - treated + np.tile([-0.5, -0.5, 0.5, 0.5], 10)
    time = 50 + 10 * kappa - 5 * treated + np.tile([1, -1], 20)
    return pd.DataFrame({"arm": treated.astype(str), "kappa": kappa, "time": time, "event": 1})


def test_paths_by_hand(runs):
    result = baron_kenny(runs, mediator="kappa", control="0")
    paths = (result.a, result.b, result.c, result.c_prime, result.indirect)
    assert [path.value for path in paths] == pytest.approx([-1, 10, -15, -5, -10])
    assert result.proportion_mediated == pytest.approx(2 / 3)
    assert (result.slope, result.intercept) == pytest.approx(
        np.polyfit(runs["kappa"], runs["time"], 1)
    )
    assert "biased" in str(result.warnings[0])


def test_bootstrap_is_repeatable_and_near_sobel_when_both_paths_are_clear(runs):
    result = baron_kenny(runs, mediator="kappa", control="0")
    assert result == baron_kenny(runs, mediator="kappa", control="0")
    assert result.indirect.low == pytest.approx(result.sobel.low, abs=0.4)
    assert result.indirect.high == pytest.approx(result.sobel.high, abs=0.4)


def test_a_mediator_fixed_by_the_arm_is_refused(runs):
    with pytest.raises(DataError, match="constant within"):
        baron_kenny(runs.assign(kappa=runs["arm"].astype(float)), mediator="kappa", control="0")
