"""A study that adds seeds until it is decided, on a loop whose times are drawn from its seed."""

import json
import random
import runpy
import signal
from dataclasses import replace

import pandas as pd
import pytest

import groksweep
from groksweep import Arm, Fork, InputError
from groksweep.cluster.execution.messages import Order
from groksweep.cluster.execution.scheduler import Scheduler, StudyPolicy
from groksweep.cluster.tracking.own_database import local_store
from groksweep.cluster.views.deciding import counted
from groksweep.sweeps.commands.plan import show_plan
from groksweep.sweeps.commands.run import make_sweep
from groksweep.sweeps.design.options import Options
from groksweep.sweeps.reporting.writing import current_report
from tests.processes import Command, run
from tests.sweeping import swept, without_views
from tests.tiny import mlflow_contents, open_store, request_for, work

FILE = """import random
from groksweep import Above, Arm, Steps, Study

def train(run, pace=1.0, noise=0.02):
    due = 20 * random.Random(run.seed).uniform(0.8, 1.2)
    luck = random.Random(f"{run.seed} {noise}").lognormvariate(0, noise)
    for step in run.steps():
        run.log(done=(step + 1) * pace * luck / due)

STUDY = Study(
    name="race", train=train, events={"done": Above("done", 1)}, horizon=Steps(100), kappa=False,
    arms=[Arm("usual"), Arm("quick", pace=2.0), Arm("close", pace=1.2, noise=0.25)], min_epochs=0,
)
"""
DECIDED = {"until_decided": True, "seeds": 30}


@pytest.fixture
def study(tmp_path):
    (tmp_path / "race.py").write_text(FILE)
    return runpy.run_path(str(tmp_path / "race.py"))["STUDY"]


@pytest.fixture
def report(monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *arguments, **options: None)
    return lambda folder: current_report(folder, rebuild=True)[0]


def scheduled(results, study, workers, seed):
    """Be Tune, with runs that end in any order. Return the folder, and the most idle workers."""
    rng, idle, looks = random.Random(seed), 0, []
    with open_store(results, study, **DECIDED) as (store, folder, record):
        runs = sorted(record.runs, key=lambda run: run.seed)
        orders = [Order(run, record.arms[run.arm], None) for run in runs]

        def on_look(standing, needless):
            store.drop(needless)
            looks.append(standing)

        policy = StudyPolicy(folder, record, orders, {}, on_look)
        scheduler, training = Scheduler(policy, lambda due: [[one] for one in due]), []
        while not scheduler.is_finished:
            while len(training) < workers and (pack := scheduler.next_pack()):
                training.append(pack)
            if len(looks) == 1:
                idle = max(idle, workers - len(training))
            work(store, (ended := training.pop(rng.randrange(len(training))))[0].run)
            scheduler.take_back(ended)
        assert scheduler.failure is None
    return folder, idle


def test_neither_workers_nor_their_order_change_the_runs_that_count(tmp_path, study):
    (alone, _), (together, idle) = (scheduled(tmp_path / str(n), study, n, n) for n in (1, 4))
    runs = [groksweep.load("race", dir=one.results).runs for one in (alone, together)]
    pd.testing.assert_frame_equal(*runs)
    sizes = runs[0]["arm"].value_counts()
    assert sizes["quick"] == 10 < sizes["close"] == sizes["usual"] < 30
    assert idle == 0
    trained = [sum(bool(s.commit) for s in one.states(one.read())) for one in (alone, together)]
    assert len(runs[0]) == trained[0] < trained[1]


def test_the_report_has_the_rules_verdicts_and_the_folder_keeps_the_rule(tmp_path, study, report):
    folder, _ = scheduled(tmp_path, study, 1, 0)
    document, decisions = report(folder), counted(folder).standing.decisions
    assert not document["provisional"]
    for arm, contrast in document["numbers"]["time_contrasts"]["arms"].items():
        assert (contrast["verdict"], contrast["pairs"]) == ("sooner", decisions[arm].seeds)
        assert contrast["time_ratio"]["high"] == decisions[arm].effect.high
    assert any("where 30 seeds for every arm are 90" in line for line in document["findings"])
    assert not any("Seeds were added after" in line for line in document["cautions"])
    assert not swept(tmp_path, study).needed_ray
    assert len(pd.read_csv(folder.path / "runs.csv")) == len(counted(folder).runs)


def test_seeds_added_after_a_finished_look_are_named_only_if_there_are_any(tmp_path, study, report):
    assert report(swept(tmp_path, study, seeds=12).folder)["cautions"] == []
    folder = swept(tmp_path, study, **DECIDED).folder
    assert counted(folder).standing.looks[0] == 12
    assert len(counted(folder).seeds) == 12
    assert not any("Seeds were added after" in line for line in report(folder)["cautions"])
    swept(tmp_path / "more", study, seeds=6)
    folder = swept(tmp_path / "more", study, seeds=8).folder
    assert "after the study had finished with 6." in report(folder)["cautions"][0]


def test_a_look_that_lacks_a_run_gives_no_verdict(tmp_path, study, report):
    folder = swept(tmp_path, study, **DECIDED).folder
    with pytest.raises(InputError, match="ask for close too"):
        swept(tmp_path, study, arms=["usual", "quick"])
    with without_views():
        groksweep.rm("race", arms=["close"], from_seed=9, dir=tmp_path)
    document = report(folder)
    assert "time_contrasts" not in document["numbers"]
    assert any("The look at 10 seeds waits" in line for line in document["cautions"])
    with without_views():
        groksweep.rm("race", arms=["close", "quick"], dir=tmp_path)
    assert not folder.read().until_decided


def test_a_fork_is_decided_against_its_parent_which_goes_on_with_it(tmp_path, study):
    fork = Arm("late", fork=Fork("quick", step=9), noise=0.3)
    folder = swept(tmp_path, replace(study, arms=[*study.arms[:2], fork]), **DECIDED).folder
    standing = counted(folder).standing
    assert standing.against == {"quick": "usual", "late": "quick"}
    assert standing.seeds_of("quick") == standing.seeds_of("late") > standing.seeds_of("usual")


def test_plan_and_the_report_say_how_many_seeds_a_ratio_needs(tmp_path, study, report, capsys):
    study = replace(study, arms=[*study.arms[:2], Arm("close", noise=0.4)])

    def advice(**ratio):
        show_plan(make_sweep(study, Options(dir=tmp_path, seeds=8)), **ratio)
        return capsys.readouterr().out

    assert "Once 3 runs of usual have had their event" in advice()
    document = report(swept(tmp_path, study, seeds=8).folder)
    blocks = (block for section in document["sections"] for block in section["blocks"])
    table = next(one for one in blocks if one.get("title") == "What these seeds could have seen")
    seeds = table["rows"][1][-1]
    assert f"close: {seeds}, from 8 paired seeds" in advice()
    assert f"close: {seeds}," not in advice(ratio=0.9)
    assert any("In close, these seeds would have shown" in line for line in document["findings"])


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "5 are too few"), ({"seeds": 30, "arms": ["quick", "close"]}, "Ask for that")],
)
def test_what_cannot_be_decided_is_refused(study, options, message):
    with pytest.raises(InputError, match=message):
        request_for(study, until_decided=True, **options)


@pytest.mark.slow
def test_a_killed_sweep_ends_with_the_same_runs_in_its_table_and_in_mlflow(tmp_path, study):
    arguments = "run", "race.py", "--until-decided", "--seeds=30", "--workers=2"
    with Command(*arguments, cwd=tmp_path) as first:
        first.wait_until(lambda: "quick against usual, after 10 seeds: sooner" in first.stderr)
        first.process.send_signal(signal.SIGKILL)
    run(*arguments, cwd=tmp_path)
    expected = groksweep.load(
        "race", dir=scheduled(tmp_path / "alone", study, 1, 0)[0].results
    ).runs
    found = pd.read_csv(tmp_path / "results/race/runs.csv")
    assert found[["arm", "seed", "time"]].equals(expected[["arm", "seed", "time"]])
    assert len(mlflow_contents(local_store(tmp_path / "results"), "race")) == len(found)
    assert not json.loads((tmp_path / "results/race/report.json").read_text())["provisional"]


ALTERNATING = """import torch
from groksweep import Arm, Final, FollowUp, Steps, Study

def train(run, size=1):
    model = torch.nn.Linear(size, 1)
    for _ in run.steps(model=model):
        run.log(loss=1.0)

class Parity(FollowUp):
    def measure(self, snapshot, reference):
        return {"value": 1 + (snapshot.seed + snapshot.model.in_features) % 2}

STUDY = Study(
    name="parity", train=train, arms=[Arm("one"), Arm("two", size=2)], horizon=Steps(2),
    follow_ups=(Parity(),), compare=Final("parity/value"), seeds=range(20), until_decided=True,
)
"""


@pytest.mark.slow
@pytest.mark.long
def test_looks_at_a_follow_ups_values_go_on_to_the_last_seed(tmp_path):
    (tmp_path / "parity.py").write_text(ALTERNATING)
    run("run", "parity.py", "--workers=2", cwd=tmp_path)
    results = groksweep.load("parity", dir=tmp_path / "results")
    assert (len(results.runs), results.provisional) == (40, False)
    assert list(results.verdicts()["verdict"]) == ["not enough evidence"]
