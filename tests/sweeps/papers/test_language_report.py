import json
import math
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

from groksweep.analysis.inference.estimate import Sample, welch
from groksweep.analysis.report.blocks.document import Picture
from groksweep.sweeps.papers.language import figures
from groksweep.sweeps.papers.language.paper import ARMS
from groksweep.sweeps.papers.language.perplexities import BY_SEED, KAPPAS, Perplexities
from groksweep.trainables.record.progress import Progress
from tests.made_up import MadeUp, arm_with, report_of, results_of

STRENGTHS = {"baseline": None, "weak": 0.001, "strong": 0.01}
SEEDS = (42, 123, 456, 789, 1000)
FINALS = {
    "baseline": [100, 104, 97, 110, 101],
    "weak": [99, 91, 104, 96, 93],
    "strong": [60, 61, 59, 60.5, 62],
}


def study(finals, analyses=("paper_language",), changes=None):
    """Make results from each arm's runs: a final perplexity, or an outcome. The best is 50."""
    rows, kappas, histories = [], {}, []
    for arm, runs in finals.items():
        for seed, run in zip(SEEDS, runs, strict=False):
            run_id, outcome = f"{arm}{seed}", run if isinstance(run, str) else "completed"
            final = run if outcome == "completed" else None
            steps = {"completed": 300, "diverged": 200, "pending": 100}.get(outcome, 0)
            rows.append(
                {"run_id": run_id, "arm": arm, "seed": seed, "horizon": 300}
                | {"outcome": "pending" if outcome == "waiting" else outcome}
                | {"steps_trained": steps, "epochs_trained": steps // 10, "diverged_at": None}
                | {"time": None, "event": None, "grok_epoch": None}
                | {"best_perplexity": 50 if steps > 100 else None, "best_step": 100}
                | {"final_perplexity": final, "degradation": final and final / 50}
            )
            if steps:
                kappa = math.nan if outcome == "diverged" else (final or 80) / 4
                kappas[run_id] = dict.fromkeys((*KAPPAS, "layer_kappa/0"), kappa)
                curve = {0: 1000, 100: 50, 200: 70 if final else math.inf, 300: final}
                history = [
                    {"step": step, "train_loss": math.log(value), "val_perplexity": value}
                    | kappas[run_id]
                    for step, value in curve.items()
                    if step <= steps
                ]
                histories.append((run_id, history))
    shared = {"depth": 1, "data": "a", "tokenizer": "b", "top_tokens": None, "val_tokens": None}
    arms = {
        arm: arm_with(
            {"method": "linear_srip" if STRENGTHS[arm] else "baseline"}
            | {"strength": STRENGTHS[arm], **shared, **(changes or {})},
            unit="step",
        )
        for arm in finals
    }
    design, source = {"arms": 3, "changes": changes or {}}, MadeUp(dict(histories))
    return results_of(arms, rows, source, seeds=5, analyses=analyses, kappas=kappas, design=design)


def report(results):
    return json.loads(report_of(results).files("")["report.json"])


def tables(document):
    blocks = [block for section in document["sections"] for block in section["blocks"]]
    return {block["title"]: block for block in blocks if block["kind"] == "table"}


@pytest.fixture
def undrawn(monkeypatch):
    """Figures are built but not rendered, which is most of a report's time."""
    monkeypatch.setattr(figures, "picture", lambda _, *names: Picture(*names, b"", b""))


@pytest.mark.parametrize("sizes", [(5, 5), (2, 9)])
def test_welch_agrees_with_scipy(sizes):
    draws = np.random.default_rng(0)
    sample, control = draws.normal(1, 3, sizes[0]), draws.normal(0, 1, sizes[1])
    expected = stats.ttest_ind(sample, control, equal_var=False)
    found = welch(Sample.of(sample), Sample.of(control))
    assert (found.t, found.df, found.difference.p) == pytest.approx(
        (expected.statistic, expected.df, expected.pvalue)
    )
    assert (found.difference.low, found.difference.high) == pytest.approx(
        expected.confidence_interval()
    )


@pytest.mark.parametrize("values", [[], [1], [2, 2], [1, math.inf], [1, 1e300]])
def test_welch_declines_what_it_cannot_test(values):
    assert welch(Sample.of(values), Sample.of([1, 1])) is None


@pytest.mark.parametrize("arm", [("baseline", None), ("linear_srip", 0.01)])
def test_the_papers_runs_average_to_its_means(arm):
    paper = ARMS[arm]
    for column, values in zip(BY_SEED, zip(*paper.seeds.values(), strict=True), strict=True):
        assert np.mean(values) == pytest.approx(paper.sample(column).mean, abs=0.06)


def test_a_whole_study_has_the_papers_tables_and_figures():
    files = report_of(study(FINALS)).files("")
    document, page = json.loads(files["report.json"]), files["report.html"].decode()
    for name in ("Table 3", "Table 7", "Table 8", "Table 9", "Table 10"):
        assert name in page
    assert all(f"Figure {number}:" in page for number in (3, 4, 5))
    assert sum(content.startswith(b"\x89PNG") for content in files.values()) == 4
    assert "grok" not in json.dumps(document).replace("groksweep", "")
    assert document["cautions"] == []

    summary = tables(document)["The paper's Table 3 and Table 7: best beside final perplexity"]
    assert [row[:6] for row in summary["rows"][-2:]] == [
        ["strong", "5", "50 ± 0", "60.5 ± 1.1", "1.21 ± 0.022", "15.1 ± 0.28"],
        ["strong, paper", "5", "85 ± 0.5", "747 ± 5.7", "8.8", "48.6 ± 1.7"],
    ]
    by_run = tables(document)["The paper's Table 9 and Table 10: perplexity and κ by run"]
    assert by_run["rows"][:2] == [
        ["baseline", "42", "completed", "50", "100", "2", "25", "25"],
        ["baseline, paper", "42", "completed", "76.4", "1,360", "17.8", "93.1", "–"],
    ]
    assert "final perplexity −41% (Holm p < 0.001; paper −44%)" in document["findings"][3]
    assert "best perplexity 0% (paper +11%)" in document["findings"][3]
    rows = {(r[0], r[1]): r for r in tables(document)["Welch tests against baseline"]["rows"]}
    assert rows["strong", "final perplexity"][-1] == "−57.2 (4.5)"

    numbers = document["numbers"]["language"]
    assert numbers["slopes"]["kappa_arithmetic"] == pytest.approx(4)
    for arm, tests_left in (("strong", 2), ("weak", 1)):
        p = stats.ttest_ind(FINALS[arm], FINALS["baseline"], equal_var=False).pvalue
        holm_p = numbers["changes"][arm]["final_perplexity"]["holm_p"]
        assert holm_p == pytest.approx(tests_left * p)


def test_a_diverged_run_is_named_and_not_averaged():
    document = report(study({"baseline": [100, 110, 1e200], "weak": [80, "diverged", 90]}))
    assert document["numbers"]["language"]["arms"]["weak"]["final_perplexity"]["mean"] == 85
    assert any("diverged: 1 run (weak seed 123)" in caution for caution in document["cautions"])


def test_a_half_finished_study_shows_no_tests(undrawn):
    document = report(study({"baseline": [100, 110, "pending"], "weak": [80, 90, "waiting"]}))
    assert "p" not in tables(document)["Against baseline"]["header"]
    assert "Holm" not in json.dumps(document["findings"])
    assert document["cautions"][0].startswith("Provisional")


@pytest.mark.parametrize(
    "finals",
    [
        {"baseline": [51]},
        {"baseline": [51], "weak": [70]},
        {"strong": [51, 52]},
        {"baseline": ["diverged"], "weak": [70]},
        {"baseline": ["diverged", "crashed"]},
        {"baseline": ["waiting"]},
    ],
)
def test_a_scant_study_is_reported_without_tests_or_nans(undrawn, finals):
    document = report(study(finals))
    shown = json.dumps([document[part] for part in ("sections", "findings", "cautions")])
    assert not {"nan", "None", "inf"} & set(shown.replace('"', " ").split())
    assert "Holm" not in shown


def test_it_says_what_was_reduced_and_whether_it_overfit(undrawn):
    document = report(study({"baseline": [51, 52]}, changes={"top_tokens": 2048}))
    cautions = " ".join(document["cautions"])
    assert "1 of 3 arms, 2 of 5 seeds" in cautions
    assert "so they are not tested" in cautions
    assert "cut to 2,048 tokens" in cautions
    assert "has not overfit after 300 steps (30 passes)" in document["findings"][1]


def test_a_study_with_its_own_question_answers_that_and_says_nothing_of_kappa(undrawn):
    results = study(FINALS, analyses=())
    results.source.values = lambda question: [(v, 300) for v in results.runs["final_perplexity"]]
    record = replace(results.record, compare="Final(val_perplexity)")
    document = report(replace(results, record=record, has_kappa=False))
    assert document["summary"]["title"] == "The final val_perplexity by arm"
    assert "strong: not enough evidence on its final val_perplexity" in str(document["findings"])
    assert "Holm" not in str(document["findings"])
    assert "κ" not in json.dumps(document, ensure_ascii=False)


def test_a_users_study_is_not_compared_with_the_paper(undrawn):
    assert "paper" not in json.dumps(report(study(FINALS, analyses=())))


def test_a_median_is_drawn_only_where_no_run_is_thinned_away():
    results = study({"baseline": [100, 104]})
    curves = Perplexities(results).curves
    thinned = curves[(curves["run_id"] != "baseline42") | (curves["step"] != 200)]
    axes = Figure().subplots()
    figures._draw_curves(axes, results, thinned, "val_perplexity", "perplexity")
    assert axes.lines[-1].get_xydata().tolist() == [[0, 1000], [100, 50], [300, 102]]


def test_a_curve_ends_where_a_finished_run_stopped_between_two_validations():
    results = study({"baseline": [100, "pending"]})
    for run_id, summary in list(results.summaries.items()):
        end = Progress("step", step=310, perplexity=105)
        results.summaries[run_id] = replace(summary, progress=end)
    last = Perplexities(results).curves.groupby("run_id").tail(1)
    assert last[["step", "val_perplexity", "kappa"]].to_numpy().tolist() == [
        [310, 105, 25],
        [100, 50, 20],
    ]
