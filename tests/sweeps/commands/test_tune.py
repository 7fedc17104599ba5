"""`groksweep tune`: what it refuses, and the real command on Ray, killed and resumed."""

import csv
import json
import signal
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import optuna
import pytest

import groksweep
from groksweep.cluster.search.arms import confirmation
from groksweep.cluster.search.database import Database
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.cluster.tracking.client import sqlite_uri
from groksweep.sweeps.design.catalog import find_study
from groksweep.sweeps.design.grid import grid
from groksweep.sweeps.design.horizon import Epochs
from groksweep.trainables.errors import InputError
from tests.processes import Command, run
from tests.searches import STUDY, search, searching
from tests.tiny import contents, mlflow_contents, tiny_study, train

STUDY_FILE = """from groksweep import *
STUDY = Study(name="own", arms=[Arm("plain"), Arm("svb", method="svb")], search={})
"""


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ("None", "declares no search space"),
        ("Search()", "line 2: The search space is empty"),
        ("Search(space={'lr': []})", "no value for lr"),
        ("Search(space={'lr': [0.1, '0.1']})", "'plain' is empty"),
        ("Search(space={'lr': Range(1, 0.1)})", "must be below its high end"),
        ("Search(space={'lr': Range(0, 1, log=True)})", "a log scale needs a low end above 0"),
        ("Search(space={'lr': Range(0, float('inf'))})", "must be a finite number"),
        ("Search(space={'lr': (0.001, 0.1)})", "Write Range(low, high), or a [list]"),
        ("Search(space=['lr'])", "is no search space"),
        ("Search(space={'lr': Range(-1, 1)})", "impossible: lr is -1.0, but must be above 0"),
        ("Search(space={'activation': ['relu', 'tanh']})", "Unknown activation 'tanh'"),
        ("Search(space={'activation': Range(0, 1)})", "activation is no number"),
        ("Search(space={'depth': Range(1.2, 1.8)})", "holds none"),
        ("Search(space={'heads': [3, 5], 'width': [64, 128]})", "cannot be shared among heads=3"),
        ("Search(space={'heads': [8], 'width': [12, 20]})", "none of its combinations"),
        ("Search(space={'weight_decy': [0, 1]})", "Did you mean 'weight_decay'?"),
        ("Search(by_arm={'svd': {'lr': [1, 2]}})", "Did you mean 'svb'?"),
        ("Search(by_arm={'plain': {'upper': [1, 2]}})", "Unknown setting 'upper'"),
        ("Search(space={'train_fraction': [0.5, 0.9]})", "it would change the problem"),
        ("Search(space={'grok_accuracy': [0.5, 0.9]})", "it would change the problem"),
        ("Search(space={'batch_size': [8, 16]})", "or how it is measured"),
        ("Search(space={'lr': [1, 2]}, objective='loss')", "Unknown objective 'loss'"),
        ("Search(space={'lr': [1, 2]}, trials=1000, seeds=6)", "the limit is 10,000"),
        ("Search(space={'lr': [1, 2]}), seeds=[1_000_001]", "cannot confirm the winners"),
        ("Search(space={'lr': [1, 2]}, objective='kappa'), min_epochs=0", "min_epochs=100"),
        ("Search(space={'lr': [1, 2]}), base=Settings(grok_accuracy=None)", "runs that can grok"),
    ],
)
def test_a_search_that_cannot_be_made_exits_2_and_writes_nothing(cli, tmp_path, search, message):
    (tmp_path / "study.py").write_text(STUDY_FILE.format(search))
    assert message in cli("tune", "study.py", status=2).err
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize(
    ("taken", "message"), [("x", "no search has led"), ("x-search", "is no search")]
)
def test_it_leaves_an_ordinary_study_of_its_name_alone(cli, tmp_path, taken, message):
    folder = train(tmp_path / "results", tiny_study(), name=taken, seeds=1)
    before = folder.read()
    assert message in cli("tune", "comparison", "--name", "x", status=2).err
    assert folder.read() == before


def test_a_choice_may_need_another_setting_to_change_with_it():
    space = {"heads": [2, 3], "width": [8, 9], "betas": [(0.9, 0.99), "0.9,0.99", (0.8, 0.9)]}
    (found,) = searching(space=space)[0].search.spaces.values()
    assert [one.choices for one in found.values()] == [[2, 3], [8, 9], [[0.9, 0.99], [0.8, 0.9]]]


def test_an_arm_with_nothing_to_search_stays_as_the_control(cli, tmp_path):
    options = {"space": {"strength": [0, 0.01]}}
    with pytest.raises(InputError, match="'baseline' is empty"):
        searching(**options)
    folder = search(tmp_path / "results", arms=None, **options)
    rules = folder.read().search
    assert [len(rules.of(arm)) for arm in ("baseline", "l2")] == [1, 3]
    assert confirmation(*searching(arms=None, **options), rules)[0].control == "baseline#0"
    assert "baseline has no setting in the search space" in cli("report", folder.name, "--full").out
    with closing(Database(tmp_path)) as database:
        database.sync(rules)
    assert len(optuna.get_all_study_names(sqlite_uri(tmp_path / "optuna.db"))) == 2


def test_a_space_that_would_make_two_arms_one_is_refused():
    study = replace(STUDY, arms=grid(weight_decay=[0, 1]))
    with pytest.raises(InputError, match="differ only in weight_decay"):
        searching(study, arms=None, space={"lr": [1, 2], "weight_decay": [0, 1]})
    assert len(searching(study, arms=None, space={"lr": [1, 2]})[0].search.spaces) == 2


def test_settings_that_all_arms_have_are_drawn_first():
    rules = searching(arms=None, space={"strength": [0, 1], "lr": [1, 2]})[0].search
    assert [list(space) for space in rules.spaces.values()] == [["lr"], ["lr", "strength"]]


@pytest.mark.parametrize(
    ("changes", "rules", "expected"),
    [
        ({"min_epochs": 14}, {"objective": "kappa"}, (24, 10)),
        ({}, {"space": {"schedule": ["constant", "cosine"]}}, (500, 0)),
        ({"base": replace(STUDY.base, evaluate_every=50)}, {"horizon": Epochs(120)}, (150, 0)),
    ],
)
def test_it_judges_at_epochs_that_are_measured_and_that_the_study_has(changes, rules, expected):
    found = searching(replace(STUDY, horizon=Epochs(500), **changes), **rules)[0].search
    assert (found.horizon, found.kappa_epoch) == expected


def test_winners_of_other_rules_are_not_added_to_a_confirmation(cli, tmp_path):
    (tmp_path / "study.py").write_text("from tests.searches import STUDY")
    folder = train(tmp_path / "results", STUDY, name="first-tuned", seeds=1, horizon=Epochs(1))
    folder.write(replace(folder.read(), tuned_by=searching(seeds=5)[0].search))
    assert "seeds: stored" in cli("tune", "study.py", status=2).err
    assert not (tmp_path / "results/first-search").exists()


def test_the_comparison_ships_a_space_for_each_method():
    spaces = searching(find_study("comparison"), arms=None)[0].search.spaces
    own = {arm: list(space.keys() - {"lr", "weight_decay"}) for arm, space in spaces.items()}
    assert list(own.values()) == [[], [], ["upper"], ["strength"], ["strength"]]


def test_the_report_on_a_search_estimates_nothing_from_its_runs(cli, tmp_path):
    folder = search(tmp_path / "results", turns=9)
    assert "groksweep tune" in cli("status", folder.name).out
    assert "Provisional" in cli("report", folder.name, "--full").out
    rules = search(tmp_path / "results").read().search
    assert "finished, 14 of 14 runs done" in cli("status", folder.name).out
    printed = cli("report", folder.name, "--full").out
    report = json.loads((folder.path / "report.json").read_text())
    assert list(report["numbers"]) == ["search"]
    spared = sum(candidate.spared_epochs for candidate in rules.candidates)
    assert f"saved up to {spared} more" in printed
    with (folder.path / "tables/candidates.csv").open() as file:
        listed = [(row["state"], row["objective"], row["lr"]) for row in csv.DictReader(file)]
    assert listed == [
        (c.state, str(c.objective or ""), str(c.values["lr"])) for c in rules.candidates
    ]


def test_a_candidates_model_loads_with_the_task_of_its_study(tmp_path):
    folder = search(tmp_path, trials=2)
    snapshot = groksweep.load(STUDY, dir=tmp_path, name=folder.name).snapshot("baseline#1", 10**6)
    assert snapshot.task == STUDY.base.task


@pytest.mark.slow
def test_it_is_killed_resumed_and_confirmed_on_ray(tmp_path):
    (tmp_path / "study.py").write_text("from tests.searches import STUDY")
    arguments = (
        "tune",
        "study.py",
        "--arms",
        "baseline",
        "--device=cpu",
        "--epochs=20",
        "--trials",
    )
    user = {"cwd": tmp_path, "PYTHONPATH": str(Path(__file__).parents[3])}
    folder, tuned = (StudyFolder(tmp_path / "results", f"first-{x}") for x in ("search", "tuned"))
    with Command(*arguments, 500, **user) as first:
        first.wait_until(lambda: "baseline#1 (" in first.stderr)
        first.process.send_signal(signal.SIGKILL)
        first.wait(-signal.SIGKILL)
    trials = max(7, len(folder.read().search.candidates) + 1)
    second = run(*arguments, trials, **user)

    undisturbed = search(tmp_path / "undisturbed", trials=trials, horizon=Epochs(20))
    rules = undisturbed.read().search
    assert folder.read().search == tuned.read().tuned_by == rules
    assert contents(folder) == contents(undisturbed)
    stored = optuna.load_study(study_name="baseline", storage=sqlite_uri(folder.path / "optuna.db"))
    assert [t.state.name.lower() for t in stored.trials] == [c.state for c in rules.candidates]
    assert stored.best_trial.number == (winner := rules.winner("baseline")).number
    tracked = mlflow_contents(sqlite_uri(tmp_path / "results/mlflow.db"), folder.name)
    assert len(tracked) == 2 * trials
    assert {run["status"] for run in tracked.values()} == {"FINISHED", "KILLED"}
    assert {run["tags"]["candidate"] for run in tracked.values()} == {"complete", "pruned"}

    assert [(run.arm, run.seed) for run in tuned.read().runs] == [
        (arm, seed) for arm in ("baseline#0", winner.name) for seed in (0, 1)
    ]
    assert f"The best of {trials} candidates is {winner.name}" in second.stdout
    assert "figures/search_progress.png" in (tuned.path / "report.html").read_text()
    assert "The search is reduced to 1 of 2 arms, 20 of 24 epochs per run." in second.stdout
    assert run(*arguments, trials, **user).stdout == second.stdout

    run(*arguments, trials, "--epochs=30", **user)
    assert folder.read().search == rules
    assert {state.progress.epoch for state in tuned.states(tuned.read())[:2]} == {30}
