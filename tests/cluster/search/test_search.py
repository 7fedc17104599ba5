import os
import random
from dataclasses import dataclass, replace
from statistics import fmean, geometric_mean

import optuna
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import groksweep
from groksweep import Below, load
from groksweep.cluster.search.arms import confirmation
from groksweep.cluster.search.database import DATABASE, Database
from groksweep.cluster.search.sampling import draws
from groksweep.cluster.tracking.client import sqlite_uri
from groksweep.cluster.tracking.tracker import Tracker
from groksweep.cluster.views.tables import runs_table
from groksweep.sweeps.design.horizon import Epochs
from groksweep.sweeps.design.search import Range
from groksweep.sweeps.design.study import Arm
from groksweep.trainables.errors import InputError
from groksweep.trainables.loop.training import Run
from groksweep.trainables.record.progress import Stop
from groksweep.trainables.record.search import Candidate, Dimension
from groksweep.trainables.regularizers.hooks import Regularizer
from tests.searches import SEARCH, STUDY, search, searching
from tests.tiny import contents, mlflow_contents, train


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    return search(tmp_path_factory.mktemp("searched"))


def candidates(folder):
    return folder.read().search.candidates


def to_the_end(candidate, rules, base=STUDY.base):
    """Its runs, trained apart from any search."""
    runs = [Run(base.changed(candidate.values), seed) for seed in rules.seeds]
    for run in runs:
        run.advance(Stop(rules.horizon, min_epochs=rules.kappa_epoch))
    return runs


def test_it_starts_from_the_arm_and_finds_a_rate_that_groks_sooner(searched):
    rules = searched.read().search
    start, winner = rules.candidates[0], rules.winner("baseline")
    assert [candidate.number for candidate in rules.candidates] == list(range(7))
    assert start.values == {"lr": 2e-4, "weight_decay": 1}
    assert winner.objective < start.objective / 2
    assert not set(rules.seeds) & set(STUDY.seeds)


def test_results_are_those_of_whole_runs_and_no_pruned_candidate_would_have_won(searched):
    rules = searched.read().search
    assert {candidate.state for candidate in rules.candidates} == {"complete", "pruned"}
    for candidate in rules.candidates:
        runs = to_the_end(candidate, rules)
        rmst = fmean(run.progress.grok_epoch or rules.horizon for run in runs)
        epochs = sum(run.progress.epoch for run in runs)
        if candidate.state == "complete":
            assert (candidate.objective, candidate.epochs) == (rmst, epochs)
        else:
            assert candidate.objective is None
            assert candidate.pause in SEARCH.prune_at
            assert rmst > rules.winner("baseline").objective
            assert candidate.epochs < epochs <= candidate.epochs + candidate.spared_epochs


def test_a_pruned_run_is_neither_censored_nor_a_result_anywhere(searched):
    record = searched.read()
    rows = runs_table(record, searched.states(record))
    Tracker(searched, record, None, pytest.fail).close(in_a_hurry=False)
    tracked = mlflow_contents(sqlite_uri(searched.results / "mlflow.db"), searched.name)
    assert any(row["outcome"] == "pruned" for row in rows)
    for row in rows:
        candidate, run = (
            record.search.by_name[row["arm"]],
            tracked[f"{row['arm']} seed {row['seed']}"],
        )
        assert run["tags"]["candidate"] == candidate.state
        assert run["latest"].get("search_objective") == (
            candidate.objective and repr(candidate.objective)
        )
        if candidate.state == "pruned":
            assert (row["outcome"], run["tags"]["outcome"], run["status"]) == (
                "pruned",
                "pruned",
                "KILLED",
            )
            assert (row["time"], row["event"], row["kappa"]) == (None, None, None)
            assert row["epochs_trained"] <= candidate.pause
            assert not {"time", "event", "final_kappa"} & run["latest"].keys()


def test_the_quick_runs_of_a_pruned_candidate_do_not_speak_for_it(tmp_path):
    """The start's seeds grok at epochs 11 and 6, and the other candidate's at 20 and 9."""
    study = replace(STUDY, arms=[Arm("baseline", lr=0.03, weight_decay=0)])
    rules = {"space": {"lr": [0.03, 0.02]}, "prune_at": [14], "at_once": 1}
    for turns in (4, None):  # MLflow also sees it before it is judged
        folder = search(tmp_path, study, turns=turns, **rules)
        Tracker(folder, folder.read(), None, pytest.fail).close(in_a_hurry=False)
    runs = groksweep.load(folder.name, dir=tmp_path).runs.query("arm == 'baseline#1'")
    assert (list(runs["outcome"]), runs["grok_epoch"].count()) == (["pruned"] * 2, 1)
    assert runs[["time", "event"]].isna().all(axis=None)
    tracked = mlflow_contents(sqlite_uri(tmp_path / "mlflow.db"), folder.name)
    timed = {name.split()[0] for name, run in tracked.items() if "time" in run["latest"]}
    assert timed == {"baseline#0"}


def test_a_run_that_waits_to_be_judged_is_pending(tmp_path):
    study = replace(STUDY, base=replace(STUDY.base, grok_accuracy=0.01))
    folder = search(tmp_path, study, at_once=1, prune_at=[1], objective="kappa", turns=3)
    waiting = [s for s in folder.states(folder.read()) if s.progress.epoch == s.run.stop.pause]
    assert {(state.outcome, state.time) for state in waiting} == {("pending", None)}


@settings(max_examples=4)
@given(st.integers(1, 20), st.integers(0, 99))
def test_neither_a_kill_nor_who_finishes_first_changes_it(searched, tmp_path_factory, turns, seed):
    results, order = tmp_path_factory.mktemp("killed"), random.Random(seed)
    for cut in (turns, None):
        folder = search(results, choose=lambda waiting: order.randrange(len(waiting)), turns=cut)
    assert folder.read() == searched.read()
    assert contents(folder) == contents(searched)


def test_it_is_extended_by_trials_and_arms_as_if_asked_for_at_once(searched, tmp_path):
    search(tmp_path, trials=3)
    assert candidates(search(tmp_path)) == candidates(searched)
    rules = search(tmp_path, arms=["l2"], trials=2).read().search
    assert rules.of("baseline") == candidates(searched)
    assert [list(one.values) for one in rules.of("l2")] == [["lr", "weight_decay", "strength"]] * 2
    assert rules.of("l2")[1].values["lr"] == rules.of("baseline")[1].values["lr"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"study": replace(STUDY, arms=[Arm("baseline", lr=0.1), STUDY.arms[1]])},
            "lr: stored 0.0002, now 0.1",
        ),
        ({"seeds": 3}, "seeds: stored"),
        ({"objective": "kappa"}, "objective: stored time, now kappa"),
        ({"space": {"lr": Range(1e-4, 1, log=True)}}, "the space of 'baseline', in lr"),
        ({"study": replace(STUDY, base=replace(STUDY.base, batch_size=8))}, "batch_size: stored"),
    ],
)
def test_other_rules_under_its_name_are_refused(searched, change, message):
    before = searched.read()
    with pytest.raises(InputError, match=message):
        search(searched.results, **change)
    assert searched.read() == before


def test_run_cannot_add_to_it(searched):
    with pytest.raises(InputError, match="only `groksweep tune` adds to"):
        train(searched.results, STUDY, name=searched.name)


def test_kappa_counts_only_where_every_run_grokked(tmp_path):
    rules = search(tmp_path, objective="kappa", trials=10).read().search
    eligible = {}
    for candidate in (one for one in rules.candidates if one.state == "complete"):
        runs = to_the_end(candidate, rules)
        if all(run.progress.grok_epoch for run in runs):
            eligible[candidate.name] = geometric_mean(run.trail.rows[8]["kappa"] for run in runs)
    scored = {one.name: one.objective for one in rules.candidates if one.objective is not None}
    assert scored == pytest.approx(eligible)
    assert rules.candidates[0].state == "complete"
    assert "baseline#0" not in scored
    assert rules.winner("baseline").name == min(eligible, key=eligible.get)
    assert "pruned" in {candidate.state for candidate in rules.candidates}


@dataclass(frozen=True, kw_only=True)
class BlowsUp(Regularizer):
    strength: float = 0

    def project(self, weight, context):
        return weight * (float("nan") if context.step > 11 * context.steps_per_epoch else 1)


def test_kappa_does_not_count_where_a_run_groks_and_then_diverges(tmp_path):
    arm = Arm("baseline", regularizer=BlowsUp(), grok_accuracy=0.01, lr=0.03)
    study = replace(STUDY, arms=[arm], min_epochs=20)
    (start,) = candidates(search(tmp_path, study, objective="kappa", trials=1))
    assert (start.grokked, start.objective) == (2, None)


def test_a_schedule_runs_toward_the_horizon_through_every_pause(tmp_path):
    study = replace(STUDY, base=replace(STUDY.base, schedule="cosine", grok_accuracy=0.01))
    folder = search(tmp_path, study, objective="kappa", trials=2, at_once=1, prune_at=[2])
    rules = folder.read().search
    whole = to_the_end(rules.candidates[1], rules, study.base)[0].checkpoint()[0]
    assert rules.horizon == 30
    assert rules.candidates[0].objective is not None  # so the second did pause
    assert contents(folder)["baseline#1 seed 1000000"][1] == whole.summary.weights_sha256


@dataclass(frozen=True, kw_only=True)
class Brittle(Regularizer):
    strength: float = 0

    def project(self, weight, context):
        if self.strength == 2 and os.environ.get("FAULT"):
            raise ValueError("too strong")
        return weight


def test_a_crashed_candidate_cannot_win_and_is_tried_again(tmp_path, monkeypatch):
    study = replace(STUDY, arms=[Arm("baseline", regularizer=Brittle(), lr=0.03)])
    options = {"space": {"strength": [0, 1, 2]}}
    monkeypatch.setenv("FAULT", "1")
    found = {c.values["strength"]: c for c in candidates(search(tmp_path, study, **options))}
    assert sorted(found) == [0, 1, 2]  # and the space is spent
    assert (found[2].state, found[2].objective) == ("crashed", None)
    monkeypatch.delenv("FAULT")
    assert "crashed" not in {one.state for one in candidates(search(tmp_path, study, **options))}


@dataclass(frozen=True, kw_only=True)
class Even(Brittle):
    size: int = 2
    share: float | None = None

    def __post_init__(self):
        super().__post_init__()
        if self.size % 2:
            raise ValueError("odd")


def test_values_that_the_users_own_code_refuses_are_passed_over(tmp_path):
    study = replace(STUDY, arms=[Arm("baseline", regularizer=Even())])
    space = {"size": Range(2, 40), "share": Range(0, 1)}
    drawn = candidates(search(tmp_path, study, space=space, horizon=Epochs(1)))[1:]
    assert [(one.values["size"] % 2, 0 < one.values["share"] < 1) for one in drawn] == [
        (0, True)
    ] * 6
    with pytest.raises(InputError, match=r"impossible: test_search\.py, line \d+: ValueError: odd"):
        searching(study, space={"size": [2, 3]})


FACTOR = 1


@dataclass(frozen=True, kw_only=True)
class Scaled(Brittle):
    def project(self, weight, context):
        return weight * FACTOR


def test_without_its_record_it_is_found_again_unless_the_code_has_changed(tmp_path, monkeypatch):
    study = replace(STUDY, arms=[Arm("baseline", regularizer=Scaled())])
    folder = search(tmp_path, study, trials=3)
    before = folder.read()
    (folder.path / "study.json").unlink()
    with monkeypatch.context() as edit:
        edit.setitem(globals(), "FACTOR", 0)
        with pytest.raises(InputError, match="the regularizer's code"):
            search(tmp_path, study, trials=3)
    assert search(tmp_path, study, trials=3).read() == before


def test_a_candidate_that_diverges_at_once_has_trained_nothing(tmp_path):
    (start,) = candidates(
        search(
            tmp_path,
            space={"init_std": [1e30, 1]},
            study=replace(STUDY, base=STUDY.base.changed({"init_std": 1e30})),
            trials=1,
        )
    )
    assert (start.objective, start.epochs) == (24, 0)


def test_optunas_database_is_caught_up_mended_and_never_has_a_running_trial(searched, tmp_path):
    rules = searched.read().search

    def stored(search):
        database = Database(tmp_path)
        database.sync(search)
        database.close()
        study = optuna.load_study(study_name="baseline", storage=sqlite_uri(tmp_path / DATABASE))
        return [(t.number, t.state.name.lower(), t.value, t.params["lr"]) for t in study.trials]

    expected = [(c.number, c.state, c.objective, c.values["lr"]) for c in rules.candidates]
    first, second, *others = rules.candidates
    assert (
        stored(replace(rules, candidates=[first, replace(second, state="open"), *others]))
        == expected[:1]
    )
    crashed = replace(second, state="crashed", objective=None)
    assert stored(replace(rules, candidates=[first, crashed]))[1][:3] == (1, "fail", None)
    assert stored(rules) == expected
    (tmp_path / DATABASE).write_text("damaged")
    assert stored(rules) == expected


def test_tpe_draws_near_what_was_best():
    space = {"x": Dimension(low=0, high=1)}
    known = [
        Candidate("a", n, {"x": n / 20}, "complete", objective=abs(n / 20 - 0.8), grokked=1)
        for n in range(20)
    ]
    assert fmean(abs(next(draws(space, known, n))["x"] - 0.8) for n in range(20, 40)) < 0.1


@pytest.mark.parametrize(
    "ending", [{"state": "pruned"}, {"state": "complete", "objective": 24, "grokked": 0}]
)
def test_where_nothing_has_grokked_it_draws_near_what_came_closest(ending):
    space = {"x": Dimension(low=0, high=1)}
    known = [
        Candidate("a", n, {"x": n / 20}, closeness=0.9 - abs(n / 20 - 0.8), **ending)
        for n in range(20)
    ]
    assert fmean(abs(next(draws(space, known, n))["x"] - 0.8) for n in range(20, 40)) < 0.1


@given(st.floats(1e-6, 10), st.floats(1.0001, 1e4), st.booleans(), st.integers(0, 99))
def test_a_draw_is_short_and_within_its_range(low, factor, log, number):
    value = next(draws({"x": Dimension(None, low, low * factor, log)}, [], number))["x"]
    assert low <= value <= low * factor
    assert value in (low, low * factor, float(f"{value:.7g}"))


def test_the_confirmation_has_the_winners_on_the_studys_seeds(searched, tmp_path):
    rules = searched.read().search
    winner = rules.winner("baseline")
    asked, starts = searching()
    alone, arms = confirmation(replace(asked, search=None), starts, rules)
    assert (alone.control, list(alone.arms)) == ("baseline#0", ["baseline#0", winner.name])
    assert arms[winner.name] == STUDY.base.changed(winner.values)
    assert [(run.seed, run.stop) for run in alone.runs] == [(s, Stop(30, 8)) for s in (0, 1, 0, 1)]

    asked, starts = searching(arms=None)
    l2 = replace(winner, arm="l2", number=0)
    rules = replace(asked.search, candidates=[*rules.candidates, l2])
    both, _ = confirmation(asked, starts, rules)
    assert (both.control, list(both.arms)) == (winner.name, [winner.name, "l2#0", "baseline#0"])

    added, _ = confirmation(*searching(arms=["l2"]), rules, earlier=alone.arms)
    assert (added.control, list(added.arms)) == (winner.name, ["l2#0"])
    outdone = next(one.name for one in rules.of("baseline")[1:] if one != winner)
    assert outdone in confirmation(asked, starts, rules, earlier=[outdone])[0].arms


def test_an_arm_that_was_begun_and_then_left_out_is_not_the_control(tmp_path):
    search(tmp_path, arms=None, turns=2)
    rules = search(tmp_path, arms=["l2"], trials=3).read().search
    record, _ = confirmation(*searching(arms=["l2"]), rules)
    assert (record.control, list(record.arms)) == ("l2#0", ["l2#0", rules.winner("l2").name])


def test_it_aims_at_a_held_event_on_the_loss_and_prunes_no_winner(tmp_path):
    event = Below("val_loss", 1.0, held=3)
    study = replace(STUDY, events={"fit": event})
    pruned, whole = (
        search(tmp_path / str(n), study, prune_at=at) for n, at in enumerate([(3, 6, 12), ()])
    )
    rules = pruned.read().search
    assert "pruned" in {one.state for one in rules.candidates}
    winner, times = (
        whole.read().search.winner("baseline"),
        load(whole.name, dir=whole.results).times(event),
    )
    assert winner.objective == times.groupby("arm")["time"].mean().min() < rules.horizon
    assert rules.winner("baseline").objective <= min(
        one.objective for one in whole.read().search.candidates[:5]
    )
    with pytest.raises(InputError, match="the event that was aimed at"):
        search(
            whole.results, replace(study, events={"fit": Below("val_loss", 2)}), ["l2"], prune_at=()
        )
