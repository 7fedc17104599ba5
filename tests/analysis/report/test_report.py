import json
import math
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from groksweep.analysis.inference.estimate import Estimate
from groksweep.analysis.report.blocks.wording import cell, number, p_value, percent
from groksweep.analysis.report.figures import canvas
from groksweep.analysis.report.figures import mediation as mediation_figures
from groksweep.analysis.report.search import search_methods, search_sections
from tests.golden import SEARCH
from tests.made_up import MadeUp, arm_with, report_of, results_of

EVERY_ANALYSIS = [
    "mediation",
    "paper_mediation",
    "paper_comparison",
    "paper_lambda",
    "paper_layers",
]
HORIZON = 120
KAPPAS = ["kappa", *(f"kappa_{name}" for name in ("arithmetic", "embed", "attn", "mlp", "unembed"))]


def study(times, analyses=(), kappa=None, steps=None):
    """Make results from each arm's runs: a grok epoch, None (censored), or (outcome, epoch)."""
    noise, rows, histories = np.random.default_rng(0), [], []
    for place, (arm, runs) in enumerate(times.items()):
        for seed, run in enumerate(runs):
            outcome, epoch = (
                run
                if isinstance(run, tuple)
                else ("grokked", run)
                if run
                else ("censored", HORIZON)
            )
            grok = epoch if outcome == "grokked" else None
            trained = max(100, epoch) if grok else epoch
            finished = outcome not in ("pending", "crashed")
            value = (
                kappa(arm, seed) if kappa else 100 / (1 + place) * math.exp(0.1 * noise.normal())
            )
            row = {
                "run_id": f"{place}-{seed}",
                "arm": arm,
                "method": arm.split("_")[0],
                "seed": seed,
            }
            row |= {"outcome": outcome, "horizon": HORIZON, "epochs_trained": trained}
            row |= {"time": (grok or HORIZON) if finished else None, "grok_epoch": grok}
            row |= {"event": int(bool(grok)) if finished else None, "strength": 0.1**place}
            row |= {"memorized_epoch": 5, "grok_delay": grok and grok - 5, "lost_grok": grok and 0}
            row |= {"diverged_at": epoch if outcome == "diverged" else None, "val_accuracy": 0.5}
            rows.append(
                row
                | {
                    "kappa": value if outcome in ("grokked", "censored") else None,
                    "kappa_dropped": 0,
                }
            )
            measures = dict.fromkeys(KAPPAS, value)
            measures |= {"val_loss": noise.uniform(), "weight_norm": 1 + noise.uniform()}
            history = [
                {
                    "epoch": e,
                    "train_accuracy": 1,
                    "val_accuracy": float(e >= (grok or 999)),
                    **measures,
                }
                for e in range(0, trained + 1, 5)
            ]
            histories += [(row["run_id"], history)] if trained else []
    arms = {
        arm: arm_with(
            {"method": arm.split("_")[0], "strength": 0.1**place}
            | {"layers": ["mlp"], "grok_accuracy": 0.99},
            steps[arm] if steps else 10,
        )
        for place, arm in enumerate(times)
    }
    source = MadeUp(dict(histories))
    return results_of(arms, rows, source, seeds=20, analyses=analyses, design={"quick": True})


@pytest.fixture
def report(monkeypatch):
    """The report's JSON. Its figures are built but not rendered, which would take seconds."""
    monkeypatch.setattr(canvas.Figure, "savefig", lambda *arguments, **options: None)
    return lambda results: json.loads(report_of(results).files("digest")["report.json"])


def table(document, title):
    blocks = (block for section in document["sections"] for block in section["blocks"])
    (found,) = (block for block in blocks if block.get("title", "").startswith(title))
    return {row[0]: row[1:] for row in found["rows"]}


def test_a_run_counts_only_where_it_could_have_shown_the_thing(report):
    results = study({"baseline": [110, 110], "svb": [20, 30, 110], "l2": [10, 10, 10, 110, 110]})
    runs = results.runs
    runs.loc[runs["epochs_trained"] == runs["grok_epoch"], "lost_grok"] = np.nan
    runs.loc[runs["grok_epoch"] == 20, "lost_grok"] = 1
    # Three runs stopped at epoch 100 without memorizing; the two that went on did so at 105.
    is_l2 = runs["arm"] == "l2"
    runs["memorized_epoch"] = runs["memorized_epoch"].astype(float)
    runs.loc[is_l2, "memorized_epoch"] = [np.nan] * 3 + [105] * 2
    rows = table(report(results), "Memorizing")
    assert [row[-1] for row in rows.values()][:2] == ["not observed", "1 of 2 (1 not observed)"]
    assert rows["l2"][0] == "105"

    unfinished = study({"baseline": [20, None, ("pending", 15)]}, ["paper_comparison"])
    assert table(report(unfinished), "Table 1")["baseline"][0] == "1 of 2 (1 unfinished)"


def test_findings_say_what_the_data_support(report):
    base = list(range(30, 70, 4))
    times = {
        "baseline": base,
        "svb": [t // 2 for t in base],
        "srip": [t + (-1) ** seed for seed, t in enumerate(base)],
        "l2": [None] * 10,
        "dropout": [110, 20] * 5,
    }
    document = report(study(times, ["paper_comparison"]))
    findings = "\n".join(document["findings"])
    assert findings.startswith("Of 50 runs: 40 grokked, 10 censored (not grokked by epoch 120).")
    assert "svb groks sooner than baseline. It was sooner in 10 of 10 seeds" in findings
    assert "It typically takes 0.5 times as long (95% interval 0.5 to 0.5)." in findings
    assert "cannot rule out that up to 31% of its runs fail to grok" in findings
    assert "srip has the same timing as baseline" in findings
    assert "at least 2.5 times as long (95% interval from 1.94, with no upper limit)" in findings
    assert "It fails to grok more often: in 10 of 10 runs, against 0 of 10 in baseline" in findings
    assert "dropout: not enough evidence on its timing" in findings
    assert "κ at epoch 100 is lower in 4 arms, from dropout (0.2" in findings
    assert document["cautions"] == ["The quick preset reduces the study to 10 of 20 seeds."]

    assert table(document, "Time to grok by arm")["l2"][:6] == [
        "10",
        "0",
        "10",
        "0% [0%, 31%]",
        "not reached",
        "over 120",
    ]
    assert document["numbers"]["survival"]["arms"]["baseline"]["rmst"]["value"] == 48
    beside = table(document, "Table 1")["baseline"]
    assert (beside[2].split()[0], beside[3], beside[4], beside[-1]) == ("48", "100", "100", "71.7")
    assert table(document, "The paper's test")["svb"] == ["< 0.001", "–", "> 0.05"]


def test_with_many_arms_the_findings_are_grouped(report):
    base = [30, 44, 60, 80, 36]
    times = {"baseline": base, "l2_never": [None] * 5, "l2_slow": [t + 38 for t in base]}
    times |= {f"dropout_{n}": base[n % 4 + 1 :] + base[: n % 4 + 1] for n in range(9)}
    findings = report(study(times))["findings"]
    assert findings[2].startswith("No run grokked in 1 arm (95% interval")
    assert findings[3] == "On the timing of 11 arms there is not enough evidence."
    assert findings[4].startswith("5 seeds cannot confirm any difference. That takes at least 9,")


def test_grouped_findings_give_the_verdicts_before_the_leanings(report):
    base = [30, 44, 60, 80, 36, 52, 41, 67, 33, 58]
    times = {"baseline": base, "l2_leans": [t + (40 if n else -9) for n, t in enumerate(base)]}
    times |= {f"dropout_{n}": [2 * t + n for t in base] if n < 2 else base[::-1] for n in range(10)}
    times["svb"] = [t // 2 for t in base]
    findings = report(study(times))["findings"]
    assert [one.partition(" than ")[0] for one in findings if "(times as long" in one] == [
        "Each of these groks sooner",
        "Each of these groks later",
        "These lean later",
    ]


def test_a_half_finished_study_is_censored_marked_and_untested(report):
    times = {"baseline": [20, ("pending", 60), ("pending", 50), ("pending", 0)], "svb": [30, 40]}
    document = report(study(times, EVERY_ANALYSIS))
    assert document["provisional"]
    assert document["cautions"][0].startswith("Provisional: 3 of 6 runs are unfinished")
    # Without the two unfinished runs, the median would be 20.
    assert table(document, "Time to grok so far")["baseline"] == ["3", "1", "not reached"]
    assert document["numbers"]["kappa"]["epoch"] == 50
    headers = [
        title
        for section in document["sections"]
        for block in section["blocks"]
        for title in block.get("header", [])
    ]
    assert not [title for title in headers if title == "p" or title.endswith(" p")]
    assert len(document["findings"]) == 1


def test_a_crashed_run_is_named_and_never_counted_as_censored(report):
    document = report(
        study({"baseline": [20, 30, ("crashed", 10)], "svb": [30, ("diverged", 7), 40]})
    )
    assert "because they crashed: 1 run (baseline seed 2)" in document["cautions"][0]
    by_arm = table(document, "Time to grok by arm")
    assert (by_arm["baseline"][:3], by_arm["svb"][:3]) == (["2", "2", "0"], ["3", "2", "1"])
    assert document["numbers"]["kappa"]["epoch"] == 100


def test_where_epochs_differ_in_length_times_are_in_steps(report):
    times, steps = {"baseline": [20, 30], "svb": [10, 15]}, {"baseline": 10, "svb": 20}
    numbers = report(study(times, ["mediation"], steps=steps))["numbers"]
    assert "cox" not in numbers
    arms = numbers["survival"]["arms"]
    assert arms["baseline"]["rmst"]["value"] == arms["svb"]["rmst"]["value"] == 250


def test_a_planted_effect_through_kappa_is_found(report):
    noise = np.random.default_rng(1)
    arms = {"baseline": 2.0, "l2_a": 1.8, "l2_b": 1.7, "dropout_a": 1.6}
    logs = {arm: level + 0.15 * noise.normal(size=12) for arm, level in arms.items()}
    times = {
        arm: [round(60 * math.exp(x - 2 + 0.02 * noise.normal())) for x in logs[arm]]
        for arm in arms
    }
    results = study(
        times, ["mediation", "paper_mediation"], lambda arm, seed: 10 ** logs[arm][seed]
    )
    document = report(results)
    overall = document["numbers"]["mediation"]["overall"]
    assert overall["indirect"]["value"] == pytest.approx(overall["total"]["value"], rel=0.1)
    assert document["findings"][1].startswith("κ carries part of the arms' effect")
    assert list(table(document, "Mediation at the landmark")) == [
        "l2",
        "dropout",
        "these arms together",
    ]
    assert len(table(document, "Other landmarks")) == 4
    assert table(document, "Table 2")["concordance"][1] == "0.67"
    for name in ("paths", "forest", "kappa_against_time", "paper_figure_1a", "paper_figure_2"):
        assert f"figures/{name}.pdf" in document["files"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("times", "kappa"),
    [
        ({"baseline": [None] * 3, "svb": [None] * 3}, None),
        ({"baseline": [40] * 3, "svb": [40] * 3}, None),
        ({"baseline": [40, 50, 60]}, None),
        ({"baseline": [40], "svb": [None]}, None),
        ({"svb": [40, 50], "srip": [30, None]}, None),
        ({"baseline": [5, 6, 7], "svb": [40, 50, 60]}, None),
        ({"baseline": [40, 50, 60], "svb": [30, 70, 45]}, lambda arm, seed: 7.0),
        (
            {"baseline": [40, 50, 60], "svb": [None] * 3},
            lambda arm, seed: math.inf if arm == "svb" else 9 + seed,
        ),
        ({"baseline": [40, 50, 60], "svb": [None] * 3}, lambda arm, seed: math.inf),
        ({"baseline": [("diverged", 3)] * 2, "svb": [("diverged", 1)] * 2}, None),
        ({"baseline": [("crashed", 0)] * 2, "svb": [("crashed", 0)] * 2}, None),
        ({"baseline": [("pending", 0)] * 2, "svb": [("pending", 0)] * 2}, None),
    ],
    ids=[
        *("no events", "all tied", "one arm", "one seed", "no control", "early", "constant κ"),
        *("some infinite κ", "infinite κ", "all diverged", "all crashed", "not started"),
    ],
)
def test_hard_data_gives_sentences_and_no_claim(report, times, kappa):
    document = report(study(times, EVERY_ANALYSIS, kappa))
    text = json.dumps([document["findings"], document["sections"]], ensure_ascii=False)
    assert document["findings"][0].startswith(f"Of {sum(map(len, times.values()))} runs: ")
    for claim in ("nan", "groks sooner", "groks later", "is lower in", "κ carries part"):
        assert claim not in text


def test_the_page_is_self_contained_and_names_stay_text():
    names = ["baseline", "<script>alert(1)</script>", r"_$\frac$ %'", "=1+1 数"]
    files = report_of(study({name: [20, 35, None] for name in names})).files("digest")

    class Page(HTMLParser):
        tags, links, text = set(), [], ""

        def handle_starttag(self, tag, attributes):
            self.tags.add(tag)
            self.links += [value for name, value in attributes if name in ("src", "href")]

        def handle_data(self, data):
            self.text += data

    page = Page()
    page.feed(files["report.html"].decode())
    assert not page.tags & {"b", "link"}
    assert names[1].encode() not in files["report.html"]
    assert all(name in page.text for name in [*names, "<b>name</b>"])
    assert all(link.startswith(("#", "data:image/png")) for link in page.links)
    for name in ("overview", "kaplan_meier", "val_accuracy", "val_loss", "kappa"):
        assert files[f"figures/{name}.png"].startswith(b"\x89PNG")
        assert files[f"figures/{name}.pdf"].startswith(b"%PDF")


def test_the_control_is_drawn_apart_from_other_arms_without_a_regularizer(monkeypatch):
    monkeypatch.setattr(mediation_figures, "picture", lambda figure, *_: figure)
    results = study({"baseline": [40, 50], "baseline_wide": [60, 70, 80]})
    figure = mediation_figures.kappa_against_time_picture(results, "", "", {"κ": results.observed})
    control = figure.axes[0].collections[0]
    assert list(control.get_offsets()[:, 1]) == [40, 50]
    assert control.get_facecolor().tolist() == [[0, 0, 0, 1]]
    labels = [text.get_text() for text in figure.legends[0].get_texts()]
    assert labels == ["baseline", "baseline, other arms", "censored"]


def test_an_arm_keeps_its_colour_whatever_else_is_in_the_study():
    everything = canvas.arm_colours(study({arm: [9] for arm in ("baseline", "svb", "srip", "own")}))
    assert len(set(everything.values())) == 4
    assert canvas.arm_colours(study({"srip": [9], "baseline": [9]})).items() <= everything.items()


@given(st.floats(1e-9, 1e12) | st.floats(-1e12, -1e-9))
def test_a_number_keeps_three_digits(value):
    written = number(value).replace("−", "-").replace(",", "")
    assert float(written) == pytest.approx(value, rel=5.1e-3)


def test_rounding_never_turns_nearly_into_exactly():
    assert [percent(x) for x in (0, 0.004, 0.5, 0.998, 1)] == [
        "0%",
        "0.40%",
        "50%",
        "99.80%",
        "100%",
    ]
    assert percent(-0.002) == "−0.20%"
    assert [p_value(p) for p in (1e-9, 0.0499, 0.5)] == ["< 0.001", "0.050", "0.50"]
    assert cell(Estimate(1234.5, 2.0, None)) == "1,234 [≥ 2]"


def test_two_seeds_are_a_first_look_that_says_how_many_are_needed(report):
    findings = report(study({"baseline": [30, 50], "fast": [10, 20]}))["findings"]
    assert findings[1].endswith("as a first look: baseline 30 and 50, fast 10 and 20.")
    assert "That takes at least 6, for 1 comparison" in findings[2]
    assert not [finding for finding in findings if "interval" in finding]


def test_a_finding_on_kappa_says_that_matrices_have_collapsed(report):
    results = study({"baseline": [20, 30, 40], "l2": [25, 30, 45]})
    results.runs.loc[results.runs["arm"] == "l2", "kappa_dropped"] = 127
    (finding,) = (line for line in report(results)["findings"] if "κ at epoch 100" in line)
    assert "Matrices have collapsed in l2." in finding


def test_a_search_speaks_of_the_studys_own_event(monkeypatch):
    monkeypatch.setattr(canvas.Figure, "savefig", lambda *arguments, **options: None)
    results = study({"baseline#1": [30, 40, None], "penalized#1": [20, 25, 30]})
    record = replace(results.record, tuned_by=SEARCH)
    results = replace(results, record=record, event_names=["fit"])
    (section,) = search_sections(results)
    winners = section.blocks[1]
    assert winners.title.startswith("The winners, by mean epochs to “fit”")
    assert [row[4] for row in winners.shown()] == ["reached “fit” there", "2 of 3", "3 of 3"]
    assert "grok" not in " ".join([*section.findings, search_methods(results)])
