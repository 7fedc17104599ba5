import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.special import expit

from groksweep.analysis.report.figures import canvas
from groksweep.analysis.report.kappa import GROUPS
from groksweep.cluster.follow_ups.stored import record_of
from groksweep.sweeps import papers
from groksweep.sweeps.papers.coherence import rules, section
from groksweep.sweeps.papers.coherence.canvas import broken_axis
from groksweep.sweeps.papers.coherence.claims import SEEN, judge
from groksweep.sweeps.papers.coherence.gcs.follow_up import GCS
from groksweep.sweeps.papers.coherence.runs import scored_runs
from tests.made_up import MadeUp, arm_with, report_of, results_of

BESIDE = [name for name, home in papers.ANALYSES.items() if ".coherence." in home]
END = 20_000
DEFAULT = (200, 15, 8)
SETTINGS = {"method": "baseline", "grok_accuracy": 0.99, "p": 113, "train_fraction": 0.3}
SETTINGS |= {"activation": "relu", "operation": "add", "depth": 1}
# Curves by their corners, shaped as the paper describes them.
AS_DESCRIBED = {
    "overall": {0: 78, 1000: 62, 11_000: 77, END: 80},
    "attention": {0: 80, 400: 57, 7000: 74, 10_000: 75, 13_000: 65, END: 77},
    "mlp": {0: 77, 1000: 57, 7000: 60, 11_000: 77, END: 79},
    "ratio": {0: 22, 400: 32, 9600: 32, 11_000: 7, END: 6},
}
STATIC = {flow: {0: 78, 5000: 78.3, END: 78.1} for flow in ("overall", "attention", "mlp")}
MLP_DIP = {"mlp": {0: 77, 1000: 57, 7000: 60, 11_000: 77, 14_000: 70, END: 79}}
CYCLING = {flow: {0: 70, 1000: 55, 5000: 66, 9000: 58, END: 68} for flow in STATIC}


def run(transition=10_000, *, seed=0, layers=({},), every=200, end=END, variants=None, **settings):
    """A made-up run. Each of `layers` and `variants` holds its changes to `AS_DESCRIBED`."""
    return {
        "transition": transition,
        "seed": seed,
        "steps": np.unique(np.r_[0:end:every, end]),
        "variants": {DEFAULT: layers} | {sizes: [x] for sizes, x in (variants or {}).items()},
        "settings": SETTINGS | {"depth": len(layers)} | settings,
    }


def scores_of(names, made):
    for sizes, layers in made["variants"].items():
        for number, changes in enumerate(layers, start=1):
            gcs = GCS(**dict(zip(("samples", "neighbours", "dims"), sizes, strict=True)))
            keys = names | {"layer": number}
            shapes = AS_DESCRIBED | changes
            anisotropy, shift, scale = (
                shapes.pop("anisotropy", 4.5),
                7 * made["seed"],
                sizes[0] / 200,
            )
            curves = {
                n: np.interp(made["steps"], list(c), list(c.values())) for n, c in shapes.items()
            }
            ratio = curves.pop("ratio")
            scores = [
                pd.DataFrame(keys | {"step": made["steps"], "flow": flow}).assign(
                    gcs=(curve + shift) * scale, participation_ratio=ratio
                )
                for flow, curve in curves.items()
            ]
            geometry = {"anisotropy_mean": anisotropy, "anisotropy_sd": 0.7}
            geometry |= {"isotropic_points": 3 * (anisotropy < 2.5), "random_gcs": 8.3 * scale}
            yield gcs, pd.concat(scores), keys | geometry | {"identity_gcs": (79 + shift) * scale}


def study(arms, analyses=()):
    rows, scored, curves, settings = [], [], {}, {}
    for arm, runs in arms.items():
        for made in runs if isinstance(runs, list) else [runs]:
            names = {"run_id": f"{arm}-{made['seed']}", "arm": arm, "seed": made["seed"]}
            settings[arm], end = made["settings"], int(made["steps"][-1])
            steps = np.arange(0, end + 1, 100)
            val = expit((steps - (made["transition"] or 2 * END)) / 200)
            curves[names["run_id"]] = pd.DataFrame(
                {"step": steps, "train_accuracy": np.minimum(steps / 400, 1), "val_accuracy": val}
            ).assign(train_loss=0.1, val_loss=5.001 - 5 * val, run_id=names["run_id"])
            grok = int(steps[val >= 0.99][0]) if val.max() >= 0.99 else None
            row = {"method": "baseline", "outcome": "grokked" if grok else "censored", "kappa": 9}
            row |= {"horizon": end, "epochs_trained": end, "time": grok or end, "strength": None}
            row |= {"event": int(bool(grok)), "grok_epoch": grok, "memorized_epoch": 400}
            row |= {"grok_delay": grok and grok - 400, "lost_grok": 0, "diverged_at": None}
            rows.append(names | row | {"val_accuracy": val[-1], "kappa_dropped": 0})
            scored += scores_of(names, made)
    kappas = dict.fromkeys(["kappa", *(f"kappa_{group}" for group in GROUPS)], 9.0)
    histories = (
        (run_id, curve.assign(epoch=curve["step"], **kappas).to_dict("records"))
        for run_id, curve in curves.items()
    )
    source = MadeUp(dict(histories))
    for gcs in dict.fromkeys(gcs for gcs, _, _ in scored):
        source.tables[gcs.name] = pd.concat(scores for one, scores, _ in scored if one == gcs)
        source.geometries[gcs.name] = pd.DataFrame([row for one, _, row in scored if one == gcs])
    return results_of(
        {arm: arm_with(own, steps_per_epoch=1) for arm, own in settings.items()},
        rows,
        source,
        seeds=1,
        analyses=analyses,
        control=next(iter(arms)),
        follow_ups={gcs.name: record_of(gcs) for gcs, _, _ in scored},
    )


@pytest.fixture
def report(monkeypatch):
    """The report's JSON. Its figures are built but not rendered, which would take seconds."""
    monkeypatch.setattr(canvas.Figure, "savefig", lambda *arguments, **options: None)
    return lambda results: json.loads(report_of(results).files("digest")["report.json"])


def blocks(document):
    return [block for section in document["sections"] for block in section["blocks"]]


def table(document, title):
    (found,) = (block for block in blocks(document) if block.get("title", "").startswith(title))
    return {row[0]: row[1:] for row in found["rows"]}


def notes(document):
    return "\n".join(note for block in blocks(document) for note in block.get("notes", []))


def verdicts(document, analysis):
    return {claim["claim"]: claim["verdict"] for claim in document["numbers"][analysis]}


def reading(rule, *made):
    return rule.check(*scored_runs(study({str(n): one for n, one in enumerate(made)})))


def test_a_run_shaped_as_the_paper_describes_meets_every_claim(monkeypatch):
    monkeypatch.setattr(section, "_attention", lambda *_: np.full((2, 5, 5), 0.5))
    variants = {
        (200, 15, 4): {"attention": AS_DESCRIBED["attention"] | {END: 75}},
        (400, 15, 8): {},
    }
    files = report_of(study({"relu": run(variants=variants)}, ["paper_coherence"])).files("")
    document = json.loads(files["report.json"])
    assert set(verdicts(document, "paper_coherence").values()) == {SEEN}
    assert table(document, "Phases")["relu"] == ["1", "400", "10,000", "11,000"]
    assert table(document, "Turning points")["relu"] == [
        *("80.0 at 0", "57.0 at 400", "75.0 at 10,000", "65.0 at 13,000", "77.0 at 20,000")
    ]
    assert table(document, "Final GCS")["relu"] == [
        *("80.0", "77.0", "79.0", "18.0", "23.0", "22.0", "79.0", "8.3")
    ]
    assert table(document, "The paper's Figure 2")["attention GCS: end"] == ["77.0", "73.4"]
    assert table(document, "Correlation")["N = 400, k = 15, d = 8"] == ["1", *["1.000"] * 3]
    assert "One seed supports no interval" in notes(document)
    assert "not the paper's set-up" not in str(document["cautions"])
    for name in ("gcs", "attention_maps", "gcs_dims", "gcs_samples"):
        assert files[f"figures/{name}.png"].startswith(b"\x89PNG")


SWAPPED = {"attention": AS_DESCRIBED["mlp"], "mlp": AS_DESCRIBED["attention"]}
EARLY_DIP = {"attention": {0: 80, 400: 57, 5000: 72, 9000: 65, END: 77}}
LATE_RISE = {"attention": {0: 80, 400: 57, 1000: 62, 12_000: 63, END: 77}}
LOWEST_FIRST = {"attention": {0: 80, 400: 57, 8000: 58, 9000: 75, END: 77}}
REVERSED = {(200, 15, 2): {"attention": {0: 57, 400: 80, END: 60}}}


@pytest.mark.parametrize(
    ("rule", "made", "holds"),
    [
        (rules.collapse, run(layers=[{"mlp": {0: 57, END: 79}}]), False),
        (rules.rise, run(layers=[{"mlp": {0: 77, 400: 57, 12_000: 58, END: 79}}]), False),
        (rules.settle, run(layers=[{"mlp": {0: 77, 400: 57, 9000: 77, END: 60}}]), False),
        (rules.three_phases, run(layers=[STATIC]), False),
        (rules.three_phases, run(None), None),
        (rules.three_phases, run(every=8000), None),
        (rules.attention_halfway_first, run(layers=[SWAPPED]), False),
        (rules.attention_halfway_first, run(layers=[{"mlp": STATIC["mlp"]}]), True),
        (rules.attention_halfway_first, run(layers=[STATIC]), False),
        (rules.attention_halfway_first, run(layers=[LATE_RISE]), False),
        (rules.attention_starts_first, run(layers=[LATE_RISE]), True),
        (rules.attention_starts_first, run(layers=[SWAPPED]), False),
        (rules.attention_starts_first, run(layers=[LOWEST_FIRST]), False),
        (rules.attention_starts_first, run(layers=[{"mlp": AS_DESCRIBED["attention"]}]), None),
        (rules.attention_lowest_first, run(layers=[LOWEST_FIRST]), True),
        (rules.attention_lowest_first, run(layers=[SWAPPED]), False),
        (rules.attention_lowest_first, run(layers=[{"mlp": AS_DESCRIBED["attention"]}]), None),
        (rules.second_dip, run(layers=[SWAPPED]), False),
        (rules.second_dip, run(layers=[EARLY_DIP]), True),
        (rules.late_dip("attention"), run(layers=[EARLY_DIP]), False),
        (rules.late_dip("mlp", expected=False), run(layers=[MLP_DIP]), False),
        (rules.iso_dimensional, run(layers=[{"ratio": {0: 30, END: 6}}]), False),
        (rules.iso_dimensional, run(layers=[STATIC]), False),
        (rules.anisotropic, run(layers=[{"anisotropy": 2.2}]), False),
        (rules.robust_to("dims"), run(variants=REVERSED), False),
        (rules.robust_to("samples"), run(variants=REVERSED), None),
        (rules.early_layers_static, run(layers=[{}, {}]), False),
        (rules.early_layers_higher, run(layers=[STATIC, {}]), False),
        (rules.cycles, run(layers=[STATIC, {}]), False),
        (rules.overfits, run(), False),
        (rules.no_attention_dip, run(None), False),
        (rules.no_attention_dip, run(layers=[STATIC]), None),
        (rules.no_mlp_rise, run(None), False),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_rule_follows_the_data(rule, made, holds):
    assert reading(rule, made).holds is holds


@pytest.mark.parametrize(
    ("first", "second", "holds"),
    [
        (run(9000), run(), True),
        (run(), run(9000), False),
        (run(), run(None), True),
        (run(None), run(), False),
        (run(), run(None, end=5000), None),
        (run(None), run(None), None),
    ],
)
def test_a_run_that_did_not_grok_is_later_only_if_it_trained_as_long(first, second, holds):
    assert reading(rules.sooner, first, second).holds is holds


@pytest.mark.parametrize(
    ("changes", "outcome"),
    [
        ([{}, {}, {"transition": None}], "holds in 2 of 2 seeds; 1 cannot tell"),
        ([{}, {}, {"layers": [SWAPPED]}], "holds in 2 of 3 seeds"),
        ([{"transition": None}] * 2, "cannot tell"),
        ([{"layers": [SWAPPED]}] * 2, "holds in 0 of 2 seeds"),
        ([{}], "seen in this seed"),
    ],
)
def test_a_verdict_is_a_share_of_seeds_and_one_seed_only_describes(changes, outcome):
    runs = scored_runs(study({"relu": [run(seed=n, **x) for n, x in enumerate(changes)]}))
    assert judge(rules.attention_halfway_first, "", runs).outcome == outcome


def test_a_share_of_seeds_has_its_exact_interval(report):
    runs = [run(seed=n, layers=[SWAPPED if n == 1 else {}]) for n in range(5)]
    document = report(study({"relu": runs}, ["paper_coherence"]))
    *_, verdict, share = table(document, "The paper's claims")["Attention is halfway first"]
    assert (verdict, share) == ("holds in 4 of 5 seeds", "80% [28%, 99%]")  # R's binom.test(4, 5)
    assert any("Attention is halfway first, 4 of 5" in line for line in document["findings"])


def test_arms_are_known_by_their_settings_and_a_missing_one_cannot_tell(report):
    arms = {"a": run(activation="silu", p=71), "b": run(12_000, p=71)}
    document = report(study(arms, ["paper_activations"]))
    found = verdicts(document, "paper_activations")
    assert found["Groks sooner (ReLU than SiLU)"] == "not seen in this seed"
    assert found["Groks sooner (ReLU than GeLU)"] == found["Three phases (GeLU)"] == "cannot tell"
    assert table(document, "Table 3")["SiLU"][:2] == ["4.5 ± 0.7", "7.6 ± 1.7"]
    assert any("p is 71, not 113). So its claims are not tested" in c for c in document["cautions"])
    assert any("Not seen: Groks sooner (ReLU than SiLU)." in f for f in document["findings"])


def test_the_papers_levels_stand_only_beside_the_activation_that_it_used(report):
    higher = {"overall": AS_DESCRIBED["overall"] | {END: 90}}
    arms = {"relu": run(), "gelu": run(activation="gelu", layers=[higher])}
    document = report(study(arms, ["paper_activations"]))
    assert table(document, "Table 1")["1 of 1"][:2] == ["90.0", "74.9"]

    document = report(study({"relu": run()}, ["paper_coherence", "paper_depth"]))
    assert not [block for block in blocks(document) if block.get("title", "").startswith("Table 1")]
    assert "activation is relu, not gelu" in str(document["cautions"])


def test_the_mlp_should_dip_only_for_subtraction_and_division(report):
    arms = {
        name: run(operation=name, layers=[MLP_DIP if name in ("subtract", "multiply") else {}])
        for name in ("add", "subtract", "multiply", "divide")
    }
    found = verdicts(report(study(arms, ["paper_operations"])), "paper_operations")
    assert [claim for claim, verdict in found.items() if verdict != SEEN] == [
        "MLP does not dip in phase III (a × b)",
        "MLP dips in phase III (a ÷ b)",
    ]


def test_depth_is_tabled_by_layer_and_a_flat_geometry_is_warned_of(report):
    arms = {
        "one": run(activation="gelu"),
        "two": run(activation="gelu", layers=[STATIC | {"anisotropy": 340}, CYCLING]),
        "three": run(activation="gelu", layers=[STATIC, STATIC | EARLY_DIP, CYCLING]),
    }
    document = report(study(arms, ["paper_depth"]))
    found = verdicts(document, "paper_depth")
    assert [claim for claim, verdict in found.items() if verdict != SEEN] == [
        "Last layer lower with depth (depth 1, 2, 3)",
        "Attention moves (layer 1 of 2)",
    ]
    assert table(document, "Table 1")["2 of 2"] == ["68.0", "66.8", "68.0", "64.4", "68.0", "68.8"]
    assert table(document, "Table 2")["2 of 3"] == ["0.3", "0.8", "23.0", "7.4", "0.3", "0.8"]
    assert "or more) in two seed 0 layer 1." in notes(document)
    assert {"figures/gcs_depth_2.png", "figures/gcs_depth_3.png"} <= set(document["files"])


def test_a_final_model_in_a_spike_is_named(report):
    results = study({"relu": run()})
    results.source.histories["relu-0"][-1]["val_accuracy"] = 0.4
    assert "relu seed 0 had grokked, but is in a spike" in notes(report(results))


def test_the_overfit_signature_is_found(report):
    arms = {"relu": run(), "few": run(None, layers=[STATIC], activation="selu", train_fraction=0.1)}
    document = report(study(arms, ["paper_overfit"]))
    assert set(verdicts(document, "paper_overfit").values()) == {SEEN}
    assert table(document, "Phases")["few"] == ["1", "400", "not reached", "not reached"]
    assert table(document, "Turning points")["few"][1:4] == ["not found"] * 3
    assert "had not grokked: few seed 0." in notes(document)


def test_one_seed_gets_its_times_and_no_statistics(report):
    document = report(study({"relu": run(), "few": run(None)}, ["paper_overfit"]))
    assert table(document, "Time to grok") == {
        "relu": ["11,000", "400", "10,600", "no"],
        "few": ["not by 20,000", "400", "–", "–"],
    }
    assert "The grok epoch, on one seed: relu 11,000, few not by 20,000." in document["findings"]
    assert "figures/kaplan_meier.png" not in document["files"]


def test_seeds_are_compared_by_differences_and_not_by_levels(report):
    def ending(seed, gcs):
        return run(seed=seed, layers=[{"overall": AS_DESCRIBED["overall"] | {END: gcs}}])

    arms = {
        "baseline": [ending(seed, 80 + (-1) ** seed / 10) for seed in range(6)],
        "svb": [ending(seed, 75) for seed in range(6)],
    }
    document = report(study(arms))
    rows = table(document, "Differences within a run")
    assert rows["baseline"][2] == "1.0 [0.9, 1.1]"
    assert rows["svb"][3:] == ["−5.0 [−5.1, −4.9]", "0.031"]
    assert "figures/gcs_by_arm.png" in document["files"]

    unfinished = study(arms)
    unfinished.runs.loc[0, "outcome"] = "pending"
    assert "gcs_contrasts" not in report(unfinished)["numbers"]


def test_missing_scores_and_snapshots_are_said(report):
    results = study({"relu": run()}, BESIDE)
    assert "There are no attention maps" in notes(report(results))
    results.source.tables, results.source.failures = {}, ["It failed."]
    document = report(results)
    assert blocks(document)[0]["text"].startswith("No run has its GCS yet.")
    assert notes(document).startswith("It failed.")


CONSTANT = {flow: {0: 0, END: 0} for flow in AS_DESCRIBED}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "made",
    [
        run(None, end=200),
        run(-500),
        run(layers=[CONSTANT], variants={(200, 15, 2): CONSTANT}),
        run(None, layers=[STATIC] * 5, activation="selu"),
    ],
    ids=["two snapshots", "no delay", "constant", "deep"],
)
def test_hard_runs_give_sentences_and_no_nan(report, made):
    document = report(study({"only": made}, BESIDE))
    assert "nan" not in json.dumps(document["sections"])
    assert verdicts(document, "paper_coherence")["Rise in phase II"] != SEEN


def test_the_random_line_does_not_flatten_the_curves():
    plot = Figure().subplots()
    broken_axis(plot, np.array([55.0, 80.0]), [8.3])
    to_axes = plot.transData + plot.transAxes.inverted()
    floor, low, high = to_axes.transform([(0, 8.3), (0, 55), (0, 80)])[:, 1]
    assert 0 < floor < low < high < 1
    assert high - low > 0.7


def test_the_report_loads_without_torch():
    check = (
        "import sys; from groksweep.sweeps.reporting import reading, views; reading.plug_ins(); "
        "import groksweep.analysis.report.build; sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", check], cwd=Path(__file__).parents[3], check=True)


def test_a_mediation_is_reported_beside_the_coherence_paper(report):
    arms = {
        arm: [run(transition + 700 * seed, seed=seed, every=2_000) for seed in range(2)]
        for arm, transition in (("relu", 9_000), ("gelu", 12_000))
    }
    mediation, both = (
        report(study(arms, ["mediation", *more])) for more in ([], ["paper_coherence"])
    )
    assert set(mediation["findings"]) < set(both["findings"])
    assert mediation["sections"][1] in both["sections"]
    assert "kappa_against_time" in json.dumps(mediation["sections"][1])
    assert "paper_coherence" in both["numbers"]
