"""Verdicts and questions from end to end, on loops whose truth is known."""

import json
import math
import random
import re
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest
import torch

import groksweep
from groksweep import (
    Above,
    Arm,
    At,
    Epochs,
    Final,
    Fork,
    Highest,
    InputError,
    Lowest,
    Steps,
    Study,
    grid,
)
from groksweep.cluster.views.deciding import counted
from groksweep.trainables.record.questions import as_question
from tests import searches
from tests.sweeping import swept
from tests.tiny import request_for, tiny_study


def race(run, speed=1.0, start=0, every=1, ignores_seed=False, **unread):
    needed = 20 * random.Random(0 if ignores_seed else run.seed).lognormvariate(0, 0.1)
    done = torch.zeros(())
    for step in run.steps(done=done):
        done += speed * (step > start)
        if step % every == 0:
            run.log(score=done / needed)


def valley(run, level=1.0, every=1, breaks_at=0):
    """The loss is lowest at step 10, where it is `level` times the seed's own factor."""
    own = random.Random(run.seed).uniform(1, 2)
    noise = random.Random(f"{run.seed} {level}").uniform(0.999, 1.001)
    for step in run.steps():
        loss = level * own * noise * (1 + abs(step - 10) / 10)
        if step % every == 0:
            run.log(loss=math.nan if 0 < breaks_at <= step else loss, gain=-loss)


RACE = Study(
    name="race",
    train=race,
    arms=[Arm("usual")],
    seeds=range(8),
    horizon=Steps(90),
    min_epochs=0,
    events={"done": Above("score", 1)},
    kappa=False,
)
VALLEY = Study(
    name="valley",
    train=valley,
    arms=[Arm("usual"), Arm("half", level=0.5), Arm("close", level=1.0001)],
    seeds=range(8),
    horizon=Steps(22),
    compare=Final("loss"),
)


@pytest.fixture(autouse=True)
def _without_figures(cli):
    with mock.patch("matplotlib.figure.Figure.savefig"):
        yield


def results_of(study, **options):
    swept(Path("results"), study, **options)
    return groksweep.load(study.name)


def analyzed(results):
    found = groksweep.analyze(results.path / "runs.csv", arm="arm", control=results.control)
    return [
        (arm, one["against"], one["verdict"], one["time_ratio"]["value"], one["p"])
        for arm, one in found["contrasts"].items()
    ]


@pytest.mark.parametrize(
    ("arms", "verdict", "said"),
    [
        (
            [Arm("usual"), Arm("never", speed=0.0)],
            "later",
            r"at least 4\.\d+ times .* no upper limit",
        ),
        (
            [Arm("parent", start=40), Arm("slow", fork=Fork("parent", step=40), speed=0.5)],
            "later",
            r"reaches “done” later .* takes (2|1\.9\d) times as long",
        ),
        (grid(every=[1, 15]), "not enough evidence", "Every seed is a tie"),
        (
            [Arm("usual", ignores_seed=True), Arm("quick", ignores_seed=True, speed=2.0)],
            "not enough evidence",
            "all seeds are one and the same run",
        ),
        (grid(sped=[1.0, 2.0]), "same timing", "very same run as sped=1.* sped changed nothing"),
    ],
)
def test_the_report_python_and_analyze_give_the_one_right_verdict(cli, arms, verdict, said):
    results = results_of(replace(RACE, arms=arms))
    (row,) = results.verdicts().itertuples()
    assert row.verdict == verdict
    assert re.search(said, " ".join(cli("report", "race").out.split()))
    ((*names, effect, _),) = analyzed(results)
    assert (*names, effect) == (row.arm, row.against, verdict, pytest.approx(row.effect))


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"seeds": 12}, {"seeds": 30, "until_decided": True}])
def test_analyze_knows_the_looks_of_a_study(options):
    study = replace(RACE, arms=[Arm("usual"), Arm("quick", speed=1.3), Arm("slow", speed=0.5)])
    single = results_of(study).verdicts()
    results = results_of(study, **options)
    found = groksweep.analyze(results.path / "runs.csv", arm="arm")["contrasts"]
    assert [one["permutation"]["holm_p"] for one in found.values()] == list(results.verdicts()["p"])
    assert list(single["verdict"]) == list(results.verdicts()["verdict"]) == ["sooner", "later"]
    assert results.looks.fixed[0] == 8


def test_analyze_counts_steps_where_epochs_differ_and_leaves_out_runs_without_an_event():
    arms = {"long": (10, 30, "grokked"), "short": (40, 2, "grokked"), "idle": (99, 2, "completed")}
    rows = [
        {"run_id": f"{arm}{seed}", "arm": arm, "seed": seed, "outcome": outcome}
        | {"time": time + seed, "event": int(outcome == "grokked")}
        | {"time_steps": (time + seed) * steps}
        for arm, (time, steps, outcome) in arms.items()
        for seed in range(7)
    ]
    for time in ("time", "time_steps"):
        found = groksweep.analyze(pd.DataFrame(rows), time=time, arm="arm", control="long")
        assert list(found["arms"]) == ["long", "short"]
        short = found["contrasts"]["short"]
        assert (short["verdict"], short["time_ratio"]["value"]) == (
            "sooner",
            pytest.approx(86 / 390),
        )


@pytest.mark.parametrize("identity", ["run_id", "seed"])
def test_repeated_rows_add_no_evidence(identity, tmp_path):
    runs = pd.DataFrame({"arm": [*"aaaabbbb"], "time": [5, 6, 7, 8, 1, 2, 3, 4], "event": 1})
    thrice = pd.concat([runs.assign(**{identity: range(8)})] * 3)
    thrice.to_csv(tmp_path / "runs.csv", index=False)
    for table in (thrice, tmp_path / "runs.csv"):
        found = groksweep.analyze(table, arm="arm")
        assert (found["n"], found["contrasts"]["b"]["verdict"]) == (8, "not enough evidence")
    assert "3 copies" in groksweep.analyze(thrice.drop(columns=identity), arm="arm")["warnings"][0]
    others = thrice.assign(lr=range(24))
    assert groksweep.analyze(others, arm="arm")["n"] == (24 if identity == "seed" else 8)


@pytest.mark.slow
def test_a_study_of_the_earlier_rule_keeps_its_runs_and_goes_on_if_it_is_open():
    study = replace(RACE, arms=[Arm("usual"), Arm("quick", speed=2.0), Arm("coarse", every=15)])
    folder = swept(Path("results"), study, seeds=12).folder
    stored, file = folder.read(), folder.path / "study.json"
    asked = request_for(study, seeds=20, until_decided=True).record.as_json()
    file.write_text(json.dumps(asked | {"format_version": 4}))
    results = groksweep.load("race")
    assert set(results.runs["run_id"]) > {run.run_id for run in stored.runs}
    assert list(results.verdicts()["arm"]) == ["quick"]
    assert counted(folder).standing.next_look == 15
    sizes = results_of(study, seeds=20).runs["arm"].value_counts()
    assert dict(sizes) == {"usual": 20, "coarse": 20, "quick": 12}


def test_a_number_gets_verdicts_and_a_report_that_speaks_of_nothing_else(cli):
    results = results_of(VALLEY)
    verdicts = results.verdicts().set_index("arm")
    assert dict(verdicts["verdict"]) == {"half": "lower", "close": "same"}
    assert verdicts.loc["half", "effect"] == pytest.approx(0.5, rel=0.01)
    printed = cli("report", "valley", "--full").out + cli("status", "valley").out
    assert "half has a lower final loss than usual" in printed
    document = json.loads((results.path / "report.json").read_text())
    assert not re.search("grok(?!sweep)|κ|censor", printed + str(document["sections"][:-1]))


def test_each_question_reads_its_own_number(cli):
    results = results_of(VALLEY)
    final, lowest, highest, at = (
        results.values(question)["value"]
        for question in (Final("loss"), Lowest("loss"), Highest("loss"), At("loss", 5))
    )
    for values, factor in ((final, 2.2), (highest, 2.2), (at, 1.5)):
        assert list(values) == pytest.approx(list(factor * lowest))
    gain = results.verdicts(Highest("gain")).iloc[0]
    assert (gain["verdict"], gain["effect"]) == (
        "higher",
        pytest.approx(lowest[:8].median() / 2, 0.01),
    )
    assert "half has a lower loss at step 5" in cli("report", "valley", "--compare=At(loss,5)").out
    with pytest.raises(InputError, match=r"never logged.*loss"):
        results.verdicts(Final("los"))
    with pytest.raises(InputError, match="stopped at step 22"):
        results.verdicts(At("loss", 23))


def test_runs_are_compared_at_the_same_age_and_a_broken_one_is_the_worst():
    arms = [Arm("usual"), Arm("coarse", every=7), Arm("broken", level=0.1, breaks_at=15)]
    results = results_of(replace(VALLEY, arms=arms))
    for question in (Final("loss"), Lowest("loss")):
        assert list(results.verdicts(question)["verdict"]) == ["same", "higher"]
        assert set(results.values(question)["step"].dropna()) == {21}
    assert results.verdicts(At("loss", 14))["verdict"].iloc[1] == "lower"


def test_runs_that_stopped_at_their_event_cut_the_others_short_unless_the_study_asks():
    study = replace(RACE, arms=[Arm("usual"), Arm("quick", speed=2.0)])
    results = results_of(study)
    assert set(results.values(Final("score"))["step"]) == {results.runs["time"].min()}
    results = results_of(replace(study, compare=Final("score")))
    assert set(results.values(Final("score"))["step"]) == {90}
    assert list(results.verdicts()["effect"]) == pytest.approx([2])


def test_a_question_can_be_added_to_a_study_and_taken_out_again():
    before = results_of(tiny_study()).runs[["run_id", "weights_sha256", "kappa"]]
    for study in (tiny_study(compare=Final("val_loss")), tiny_study()):
        assert not swept(Path("results"), study).trained
        pd.testing.assert_frame_equal(groksweep.load("tiny").runs[before.columns], before)


def test_a_number_is_decided_look_by_look():
    results = results_of(VALLEY, seeds=30, until_decided=True)
    assert (len(results.runs), list(results.verdicts()["verdict"])) == (30, ["lower", "same"])


def test_plan_says_how_many_seeds_a_number_needs(cli):
    results_of(VALLEY)
    with mock.patch("groksweep.sweeps.commands.run.find_study", return_value=VALLEY):
        assert "half: 7, from 8 paired seeds" in cli("plan", "valley").out


@pytest.mark.parametrize("question", [Final("val_loss"), Highest("val_accuracy")])
def test_a_search_keeps_the_best_median_in_the_right_direction(question):
    rules = {"trials": 4, "prune_at": None, "horizon": Epochs(3)}
    folder = searches.search(Path("results"), replace(searches.STUDY, compare=question), **rules)
    found = groksweep.load(folder.name)
    medians = found.values(question).groupby("arm")["value"].median()
    assert {one.name: one.objective for one in found.search.candidates} == dict(medians)
    best = medians.idxmin() if question.better == "lower" else medians.idxmax()
    assert found.search.winner("baseline").name == best
    assert "grok" not in " ".join(found.source.report().findings)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"compare": At("loss", 50)}, {}, "beyond the horizon"),
        ({"compare": Final("los")}, {}, "never logs los"),
        (
            {"compare": None},
            {"until_decided": True, "seeds": 20, "set": {"grok_accuracy": None}},
            "needs a question",
        ),
    ],
)
def test_what_cannot_be_answered_is_refused_before_training(changes, options, message):
    with pytest.raises(InputError, match=message):
        swept(Path("results"), replace(VALLEY, **changes), **options)


@pytest.mark.parametrize(
    "question",
    [Final("val_loss"), Lowest("a/b", better="higher"), At("val_accuracy", 7, margin=0.002)],
)
def test_a_question_is_read_back_from_its_text(question):
    assert as_question(str(question)) == question


@pytest.mark.parametrize("text", ["val_loss", "At(val_loss)", "Final(x, 3)", "Final(x, better=up)"])
def test_what_is_no_question_is_refused(text):
    with pytest.raises(InputError):
        as_question(text)
