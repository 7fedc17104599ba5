import numpy as np
import pytest
from statsmodels.formula.api import ols

from groksweep.analysis.report.figures import canvas
from groksweep.analysis.report.mediation import mediation_sections
from tests.analysis.report.test_report import study

LEVELS = {"baseline": 2.0, "l2_a": 1.8, "dropout_a": 1.6}


@pytest.fixture(autouse=True)
def undrawn(monkeypatch):
    monkeypatch.setattr(canvas.Figure, "savefig", lambda *arguments, **options: None)


def jittery():
    """A run's level of log₁₀ κ sets its time, but each epoch shows that level with much noise."""
    rng = np.random.default_rng(0)
    logs = {arm: level + 0.15 * rng.normal(size=16) for arm, level in LEVELS.items()}
    times = {arm: [round(60 * np.exp(x - 2)) for x in own] for arm, own in logs.items()}
    results = study(times, kappa=lambda arm, seed: 10 ** logs[arm][seed])
    for history in results.source.histories.values():
        first = history[0]
        history[:3] = [
            first | {"epoch": epoch, "kappa": first["kappa"] * 10 ** (0.2 * rng.normal())}
            for epoch in range(11)
        ]
    return results


def test_the_mean_over_a_window_finds_a_slope_that_one_epoch_blurs():
    results = jittery()
    (section,) = mediation_sections(results)
    single, steady = section.numbers["mediation"], section.numbers["steady_mediation"]
    means = {
        run_id: np.mean([np.log10(row["kappa"]) for row in history[6:11]])
        for run_id, history in results.source.histories.items()
    }
    runs = results.runs.assign(mean=results.runs["run_id"].map(means))
    expected = ols("np.log(time) ~ arm + C(seed) + mean", runs).fit().params["mean"]
    assert steady.b_log_time.value == pytest.approx(expected)
    assert single.b_log_time.value < 0.5 < steady.b_log_time.value
    assert "a steadier mediator (κ, mean of epochs 6 to 10)" in section.findings[-1]


def test_it_names_the_arms_that_never_grok_and_a_window_that_was_not_measured():
    times = {"baseline": [30, 41, 35, 50], "svb": [22, 31, 25, 28], "l2": [None] * 4}
    (section,) = mediation_sections(study(times))
    assert section.findings[1].startswith("The mediation leaves out l2, in which no run grokked.")
    assert "steady_mediation" not in section.numbers
    assert "fewer than two of those ages" in str(section.blocks)
