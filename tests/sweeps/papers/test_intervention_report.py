import json
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from groksweep.analysis.report.figures import canvas
from groksweep.analysis.survival.contrasts import compare_times
from groksweep.sweeps.papers.kappa.intervention import gaps, half_lives
from tests.analysis.report.test_report import study, table
from tests.made_up import MadeUp, arm_with, report_of

BASE = list(range(30, 70, 4))
TIMES = {
    "untouched": BASE,
    "harm": [2 * t - 25 + seed % 3 for seed, t in enumerate(BASE)],
    "harm_control": [2 * t - 25 + seed % 2 for seed, t in enumerate(BASE)],
    "help": [t // 2 + seed % 2 for seed, t in enumerate(BASE)],
    "help_control": BASE,
}


def intervention(times):
    """`help` divides κ by 100, and that gap in log κ then shrinks by a tenth of it each epoch."""
    results = study(times, ["intervention"])
    edits = {"untouched": "none", "harm": "rescale_spectrum", "help": "raise_tail"}
    settings = {
        arm: {"method": "intervention", "grok_accuracy": 0.99, "at_epoch": 10}
        | {"edit": edits[arm.split("_")[0]], "at_random": arm.endswith("control")}
        for arm in times
    }
    rows = results.runs[["run_id", "arm", "seed"]].merge(
        pd.DataFrame({"epoch": range(31)}), "cross"
    )
    gap = ((rows["arm"] == "help") & (rows["epoch"] >= 10)) * (21 - rows["epoch"]).clip(0) / 11
    harm = rows["arm"].str.startswith("harm") & (rows["epoch"] == 10)
    rows = rows.assign(kappa=10 ** (2.5 - 2 * gap), train_loss=1 + harm * (1 + rows["seed"]))
    rows = rows.reindex(columns=results.curves.columns, fill_value=0.5)
    histories = {run_id: own.to_dict("records") for run_id, own in rows.groupby("run_id")}
    arms = {arm: arm_with(own) for arm, own in settings.items()}
    record = replace(results.record, control="untouched", arms=arms)
    return replace(results, record=record, source=MadeUp(histories))


@pytest.fixture
def report(monkeypatch):
    monkeypatch.setattr(canvas.Figure, "savefig", lambda *arguments, **options: None)
    return lambda results: json.loads(report_of(results).files("digest")["report.json"])


def test_only_what_exceeds_its_control_counts_for_an_edit(report):
    document = report(intervention(TIMES))
    effects = table(document, "Each edit against its control")
    assert {arm: row[4] for arm, row in effects.items()} == {
        "harm": "same timing (against harm_control)",
        "help": "sooner (against help_control)",
    }
    assert table(document, "Each arm against untouched")["harm"][4] == "later"
    at_once = table(document, "What each edit did at once")
    assert at_once["help"][0] == "3.16"
    assert at_once["harm"][2] == "5.5 [3.33, 7.67]"
    assert table(document, "How long the imposed κ lasts")["help"] == [
        "0.01",
        "0.0152",
        "0.0811",
        "1",
        "6",
    ]


def test_pairs_have_scipys_intervals_and_share_holms_correction():
    runs = intervention(TIMES).timed
    against = {arm: f"{arm}_control" for arm in ("harm", "help")}
    found = compare_times(runs, control="untouched", against=against, tau=120).arms
    low, high = stats.ttest_rel(TIMES["help"], BASE).confidence_interval()
    assert (found["help"].rmst_difference.low, found["help"].rmst_difference.high) == pytest.approx(
        (low, high)
    )
    assert found["help"].permutation.holm_p == pytest.approx(2 * 2 / 2**10)


@pytest.mark.parametrize(
    ("arms", "said"),
    [
        (["untouched", "help"], "An edit needs its control"),
        (["help", "help_control"], "need the untouched arm"),
        (["untouched"], "No arm edits κ"),
    ],
)
def test_it_says_which_arm_is_missing(report, arms, said):
    document = report(intervention({arm: TIMES[arm] for arm in arms}))
    assert said in json.dumps(document["sections"], ensure_ascii=False)


def test_an_untouched_arm_with_other_settings_is_no_twin(report):
    results = intervention(TIMES)
    results.settings["untouched"]["at_epoch"] = 20
    sections = json.dumps(report(results)["sections"])
    assert "with the edit's other settings: harm, help." in sections
    assert "What each edit did at once" not in sections


def test_half_lives_by_hand():
    kappas = {
        "halves": [0, 8, 5, 4, 1],
        "overshoots": [0, -8, 1, 0, 0],
        "lasts": [0, 8, 8, 7, 5],
        "diverges": [0, 8, 7, np.nan, np.nan],
        "never edited": [0, 0, 1, 1, 1],
    }
    rows = [
        (arm, seed, epoch, 3 + value * (arm == "edit"))
        for arm in ("edit", "untouched")
        for seed, values in kappas.items()
        for epoch, value in enumerate(values, start=-1)
    ]
    histories = pd.DataFrame(rows, columns=["arm", "seed", "epoch", "x"])
    found = half_lives(gaps(histories, "x", arm="edit", reference="untouched"), end=3)
    assert found.to_dict() == {"halves": 2, "overshoots": 1, "lasts": math.inf}
