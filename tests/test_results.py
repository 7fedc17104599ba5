"""The figures of docs/results.md, recomputed from the CSV files beside it.

Each function in `FIGURES` yields passages of the page. `python -m tests.test_results` prints them.
"""

import re
from collections import Counter
from functools import cache

import numpy as np
import pandas as pd
import pytest
from statsmodels.formula.api import ols

from groksweep.analysis.inference.estimate import median_of
from groksweep.analysis.mediation.baron_kenny import baron_kenny
from groksweep.analysis.mediation.landmark import landmark_mediation
from groksweep.analysis.report.blocks.wording import cell, number, p_value, percent
from groksweep.analysis.survival.contrasts import compare_times
from groksweep.analysis.survival.cox import cox
from groksweep.sweeps import readings
from groksweep.sweeps.papers.coherence import paper, rules
from groksweep.sweeps.papers.coherence.phases import Phases, find_phases
from groksweep.sweeps.papers.coherence.runs import FLOWS, Layer, ScoredRun, Sizes, level
from groksweep.sweeps.papers.kappa.comparison import kappa_factor
from tests.manual import PAGES, ROOT, text

PAGE = " ".join(text(ROOT / "docs/results.md").split())
SIZES = Sizes(*paper.SIZES)


def table(name):
    return pd.read_csv(ROOT / f"docs/results/{name}.csv")


def arms(runs):
    return runs.groupby("arm", sort=False)


def row(*cells):
    return f"| {' | '.join(map(str, cells))} |"


def fixed(digits):
    return lambda value: f"{value:.{digits}f}".replace("-", "−")


def median(values):
    return number(values.median())


def grokked(runs):
    return f"{runs['event'].sum()} of {len(runs)}"


def delay(runs):
    """The median grok time over the time of memorizing. The page marks those below 1.25."""
    ratio = (runs["grok_epoch"] / runs["memorized_epoch"]).dropna().median()
    return "–" if np.isnan(ratio) else f"{ratio:.2f}" + " ‡" * int(ratio < 1.25)


def judged(runs, **against):
    """Each arm's ratio of times and its verdict. The first arm is the control."""
    found = compare_times(runs, control=runs["arm"].iloc[0], **against).arms
    return {arm: (cell(one.effect, fixed(2)), one.verdict) for arm, one in found.items()}


def comparison():
    runs = table("comparison")
    assert runs["event"].all()
    verdicts = judged(runs)
    for arm, own in arms(runs):
        kappa = cell(median_of(own["kappa_at_100"]))
        timing = verdicts.get(arm, ("–", "control"))
        yield row(f"`{arm}`", median(own["time"]), delay(own), *timing, kappa)


def other_readings():
    runs = table("readings")
    delays = pd.Series([delay(own) for _, own in arms(runs[runs["event"] == 1])])
    yield f"{delays.str.endswith('‡').sum()} of the {len(delays)} arms"
    others = runs[runs["arm"].str.match("spectral_norm (torch_init|norm_after)")]
    yield f"spectral norm groks in {grokked(others)} runs"
    runs = runs[["arm", "seed", "time", "event"]].merge(table("readings_kappa"))
    kappas = arms(runs)["arithmetic_fused"].median()
    yield from (f"is {number(kappas[arm])}" for arm in ("baseline", "linear_srip mean_penalty"))
    for claim in readings.CLAIMS:
        rows = pd.DataFrame(readings.estimates(runs, claim))
        outcomes = readings.judged(rows, claim)
        counts = ((outcomes == name).sum() for name in ("holds", "open", "fails"))
        yield row(claim.text, *counts, readings.verdict(outcomes))
        if claim.text == "SRIP has the lowest κ":
            yield f"at least {1 / rows['median'].max():.1f} times"


def tuned():
    runs = table("comparison_tuned")
    verdicts = judged(runs)
    for arm, own in arms(runs):
        _, verdict = verdicts.get(arm, (None, "control"))
        yield row(f"`{arm.split('#')[0]}`", grokked(own), median(own["time"]), delay(own), verdict)
    (each,) = set(arms(table("comparison_candidates")).size())
    yield f"{each} candidates"


def strengths():
    runs = table("lambda_ablation").query("strength in (1e-5, 1e-3, 0.01, 0.1, 0.5, 1)")
    for title, column in (("κ", "kappa_at_100"), ("Grok epoch", "time")):
        yield row(title, *(median(own[column]) for _, own in arms(runs)))


def layers():
    timed, runs = table("layer_timing"), table("layer_ablation")
    verdicts = judged(timed)
    for arm, own in arms(runs):
        timing = delay(timed[timed["arm"] == arm]), *verdicts.get(arm, ("–", "control"))
        yield row(f"`{arm}`", *timing, median(own["kappa_at_100"]))
    aged = runs.assign(**{"log₁₀ κ": np.log10(runs["kappa_at_100"])})
    for arm in ("attn", "embed+attn"):
        yield cell(kappa_factor(aged, of="mlp", over=arm))
    own = arms(runs)["kappa_mlp"].median()
    yield f"from {own['baseline']:.0f} to {own['mlp']:.0f}"


def with_logs(runs):
    return runs.assign(single=np.log10(runs["kappa_landmark"]), final=np.log10(runs["kappa"]))


@cache
def mediated(name, mediator):
    runs = with_logs(table(name))
    return landmark_mediation(runs, mediator=mediator, control="baseline", landmark=10)


def mediation():
    for name, mediator in (
        ("mediation_timing", "single"),
        ("mediation_window", "single"),
        ("mediation_window", "log10_kappa_6_to_10"),
    ):
        found = mediated(name, mediator)
        yield row(
            f"{found.within_arm_sd:.3f}",
            cell(found.b_time_ratio, fixed(2)),
            p_value(found.equal_slopes.p),
            cell(found.overall.indirect, fixed(1)),
        )
    found = mediated("mediation_timing", "single")
    yield cell(found.overall.total, fixed(1))
    yield cell(found.overall.proportion_mediated, percent)


def mediation_as_in_the_paper():
    runs = with_logs(table("mediation"))
    paths = baron_kenny(runs, mediator="final", control="baseline", horizon=300)
    hazard = cox(runs, covariates=["final"]).terms["final"].hazard_ratio
    yield row("Runs that grok", grokked(runs))
    yield row("Hazard ratio per tenfold κ", cell(hazard, fixed(2)))
    yield row("R² of the epoch on log₁₀ κ", f"{paths.r_squared:.2f}")
    yield row("Indirect effect, in epochs", cell(paths.indirect, fixed(1)))
    never = [arm for arm, own in arms(runs) if not own["event"].any()]
    assert never == [
        *("l2_0.01", "l2_0.1", "nuclear_norm_0.01", "nuclear_norm_0.1", "weight_noise_0.03")
    ]
    final = runs.groupby("arm")["kappa"].median()
    yield f"κ of {number(final['nuclear_norm_0.1'])}, against"
    yield f"the baseline's {number(final['baseline'])}"
    yield f"κ of {number(final['l2_0.001'])}"


def intervention():
    runs = table("intervention")
    edits = [arm.removesuffix("_control") for arm in runs["arm"].unique() if "_control" in arm]
    for edit, timing in judged(runs, against={e: f"{e}_control" for e in edits}).items():
        own = runs[runs["arm"] == edit]
        yield row(f"`{edit}`", median(own["kappa_landmark"]), delay(own), *timing)
    untouched = runs[runs["arm"] == "untouched"]
    yield f"a median κ of {median(untouched['kappa_landmark'])}"


def language_model():
    for arm, own in arms(table("language_model")):
        means = own[["best_perplexity", "final_perplexity", "kappa"]].mean()
        yield row(f"`{arm}`", *map(number, means))


def four_more_papers():
    for name in ("parity", "orthograd", "teacher_student", "grokfast"):
        for arm, own in arms(table(name)):
            steps = own["time_steps"].where(own["event"] == 1, np.inf).median()
            yield row(
                f"`{arm}`", grokked(own), number(steps) if steps < np.inf else "–", delay(own)
            )
    runs = table("grokfast").query("arm in ('decay', 'both')")
    yield f"{compare_times(runs, control='decay').arms['both'].effect.value:.2f} times as long"


def scored(scores, phases, geometry=(np.nan,) * 5):
    """Make the scores of one run into what the report's rules take."""
    variants = {}
    scores = scores.reindex(columns=[*scores, *({"samples", "dims"} - {*scores})])
    scores = scores.fillna({"samples": SIZES.samples, "dims": SIZES.dims})
    for (samples, dims, layer), own in scores.groupby(["samples", "dims", "layer"]):
        sizes = SIZES._replace(samples=int(samples), dims=int(dims))
        gcs = own.pivot(index="step", columns="flow", values="gcs")
        ratio = own.groupby("step")["participation_ratio"].first()
        variants.setdefault(sizes, []).append(Layer(layer, sizes, gcs, ratio, *geometry))
    return ScoredRun("", "", 0, {}, pd.DataFrame(), phases, SIZES, variants)


def flows(measure):
    return " / ".join(level(measure(flow)) for flow in FLOWS)


def coherence():
    (facts,) = table("coherence_gelu_geometry").itertuples()
    geometry = facts.identity_gcs, facts.random_gcs, facts.anisotropy_mean, facts.anisotropy_sd
    history = table("coherence_gelu_history")
    phases = find_phases(history["step"], history["train_accuracy"], history["val_accuracy"])
    gelu = scored(table("coherence_gelu"), phases, (*geometry, facts.isotropic_points))
    papers = Phases(paper.MEMORIZED, paper.TRANSITION, paper.TRANSITION)
    relu = [scored(own, papers) for _, own in table("coherence").groupby("seed")]
    seen = {True: "Seen", False: "Not seen", None: "Cannot tell"}

    for claim, rule in {
        "GCS collapses in phase I": rules.collapse,
        "It rises in phase II": rules.rise,
        "It ends high": rules.settle,
        "Attention is lowest before the MLP": rules.attention_lowest_first,
        "Attention starts to rise first": rules.attention_starts_first,
        "Attention is halfway back first": rules.attention_halfway_first,
        "Attention dips a second time": rules.second_dip,
    }.items():
        told = [holds for run in relu if (holds := rule.check(run).holds) is not None]
        yield row(claim, seen[rule.check(gelu).holds], f"{sum(told)} of {len(told)}")
    for claim, rule in {
        "GCS rises while the dimension stays constant": rules.iso_dimensional,
        "No neighbourhood is isotropic": rules.anisotropic,
        "The curves do not depend on d": rules.robust_to("dims"),
        "The curves do not depend on N": rules.robust_to("samples"),
    }.items():
        yield row(claim, seen[rule.check(gelu).holds], "–")
    yield f"steps {phases.memorized:,} and {phases.transition:,}"
    yield f"identity map scores {level(facts.identity_gcs)}"

    deeper = scored(table("coherence_depth"), papers).layers
    for layer, depth in ((gelu.last, 1), *((layer, 2) for layer in deeper)):
        place = depth, layer.number
        final, span = (" / ".join(map(level, t[place])) for t in (paper.TABLE_1, paper.TABLE_2))
        yield row(f"{layer.number} of {depth}", flows(layer.final), final, flows(layer.span), span)


FIGURES = (
    comparison,
    other_readings,
    tuned,
    strengths,
    layers,
    mediation,
    mediation_as_in_the_paper,
    intervention,
    language_model,
    four_more_papers,
    coherence,
)


@pytest.mark.parametrize("figures", FIGURES, ids=lambda figures: figures.__name__)
def test_each_figure_is_that_of_the_published_runs_and_stands_once(figures):
    counts = {passage: PAGE.count(passage) for passage in figures()}
    assert counts
    assert counts == dict.fromkeys(counts, 1)


def test_no_interval_stands_twice():
    intervals = Counter(re.findall(r"[−\d.,%]+ \[[^a-z\]]+\]", PAGE))
    assert set(intervals.values()) == {1}


@pytest.mark.parametrize("mediator", ["single", "log10_kappa_6_to_10"])
def test_the_published_slopes_are_those_of_statsmodels(mediator):
    runs = with_logs(table("mediation_window")).query("event == 1")
    formula = f"np.log(time) ~ arm + C(seed) + {mediator}"
    common, own = (ols(formula + more, runs).fit() for more in ("", f" + arm:{mediator}"))
    found = mediated("mediation_window", mediator)
    assert found.b_log_time.value == pytest.approx(common.params[mediator])
    assert found.equal_slopes.f == pytest.approx(own.compare_f_test(common)[0])


def test_every_published_file_is_used_by_a_page():
    pages = "".join(map(text, PAGES))
    files = (ROOT / "docs/results").iterdir()
    assert [file.name for file in files if f"results/{file.name}" not in pages] == []


if __name__ == "__main__":
    print(*(passage for figures in FIGURES for passage in figures()), sep="\n")
