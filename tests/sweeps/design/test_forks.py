"""Forks: their bits, the training that they save, and what the report makes of them."""

import itertools
import json
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
import pytest
import torch
from torch import nn

import groksweep
from groksweep import (
    SGD,
    Adam,
    Arm,
    Below,
    Epochs,
    Fork,
    Grokfast,
    InputError,
    Model,
    Muon,
    Optimizer,
    Regularizer,
    Steps,
    Study,
    grid,
)  # fmt: skip
from groksweep.analysis.survival.contrasts import compare_column, compare_times
from groksweep.trainables.loop.training import Run
from groksweep.trainables.record.progress import Outcome, Stop
from tests.cluster.execution.test_worker import histories
from tests.sweeping import swept
from tests.tiny import TINY, Restless, contents, tiny_study

AT = Fork("parent", epoch=3)
STEP = 3 * TINY.steps_per_epoch
CALLS = {"count": 0}


def forked(*arms, **changes):
    return tiny_study(*arms, **{"horizon": Epochs(6), "seeds": [0]} | changes)


def bits(folder, arm):
    outcome, weights, _, history = contents(folder)[f"{arm} seed 0"]
    return outcome, weights, history


class Counting(Regularizer):
    def project(self, weight, context):
        CALLS["count"] += 1
        return weight * (1 - 1e-4 * (CALLS["count"] % 7))


class Normed(Model):
    def build(self, task):
        layers = nn.Embedding(task.vocabulary, 4), nn.Flatten(), nn.BatchNorm1d(8), nn.Dropout(0.1)
        return nn.Sequential(*layers, nn.Linear(8, task.vocabulary))


class Decaying(torch.optim.AdamW):
    def __init__(self, parameters, settings):
        super().__init__(parameters, settings.lr, weight_decay=settings.weight_decay)
        self.scheduler = torch.optim.lr_scheduler.ExponentialLR(self, 0.5)

    def step(self):
        super().step()
        self.scheduler.step()


class Scheduled(Optimizer):
    def build(self, model, settings):
        return Decaying(model.parameters(), settings)


@pytest.mark.filterwarnings("ignore:Seems like", "ignore:Detected call")
@pytest.mark.parametrize(
    "parts",
    [
        {},
        {"regularizer": Grokfast(), "optimizer": Muon()},
        {"method": "dropout", "schedule": "cosine", "snapshot_every": 4},
        {"regularizer": Restless()},
        {"regularizer": Counting(), "model": Normed(), "optimizer": Scheduled()},
    ],
    ids=["plain", "built-in state", "scheduled", "own state", "hidden state"],
)
def test_a_fork_that_changes_nothing_equals_its_parent(tmp_path, parts):
    again = Arm("again", fork=Fork("same", epoch=5))
    done = swept(tmp_path, forked(Arm("parent", **parts), Arm("same", fork=AT), again))
    assert bits(done.folder, "parent") == bits(done.folder, "same") == bits(done.folder, "again")
    assert done.trained == 6 + 3 + 1
    runs = map(done.folder.run_folder, done.folder.read().runs)
    assert len({tuple(file.read_bytes() for file in run.snapshot_files()) for run in runs}) == 1


@dataclass(frozen=True, kw_only=True)
class Shrinking(Regularizer):
    since: int = 0
    until: int = 10**9

    def project(self, weight, context):
        return weight * 0.99 if self.since <= context.step < self.until else weight


class Switching(Optimizer):
    """Changes by itself what a fork would."""

    def build(self, model, settings):
        optimizer = torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=1)

        def switch(*_):
            if optimizer.state and next(iter(optimizer.state.values()))["step"] == STEP:
                optimizer.param_groups[0].update(weight_decay=0.0, lr=0.01)

        optimizer.register_step_pre_hook(switch)
        return optimizer


class Plain(Optimizer):
    def build(self, model, settings):
        return torch.optim.AdamW(
            model.parameters(), settings.lr, weight_decay=settings.weight_decay
        )


@pytest.mark.parametrize(
    ("parent", "change", "alone"),
    [
        ({}, {"regularizer": Shrinking()}, {"regularizer": Shrinking(since=STEP)}),
        (
            {"regularizer": Shrinking(), "optimizer": Muon()},
            {"method": "baseline"},
            {"regularizer": Shrinking(until=STEP), "optimizer": Muon()},
        ),
        (
            {"model": Normed(), "optimizer": Plain()},
            {"regularizer": Shrinking()},
            {"model": Normed(), "optimizer": Plain(), "regularizer": Shrinking(since=STEP)},
        ),
        ({"optimizer": Plain()}, {"weight_decay": 0, "lr": 0.01}, {"optimizer": Switching()}),
    ],
    ids=["added", "dropped", "added beside own state", "own optimizer's settings"],
)
def test_a_fork_equals_a_run_that_makes_the_change_itself(tmp_path, parent, change, alone):
    arms = Arm("parent", **parent), Arm("fork", fork=AT, **change), Arm("alone", **alone)
    folder = swept(tmp_path, forked(*arms)).folder
    assert bits(folder, "fork") == bits(folder, "alone") != bits(folder, "parent")


def test_the_built_in_adamw_takes_the_new_decay_and_keeps_its_moments(tmp_path):
    folder = swept(tmp_path, forked(Arm("parent"), Arm("fork", fork=AT, weight_decay=0))).folder
    run = Run(TINY, 0)
    run.advance(Stop(3))
    run.learner.optimizer.weight_decay = 0
    run.advance(Stop(6))
    assert bits(folder, "fork")[1] == run.checkpoint()[0].summary.weights_sha256


def test_another_optimizer_starts_anew(tmp_path):
    arms = Arm("parent", optimizer=SGD(momentum=0.9)), Arm("fork", fork=AT, optimizer=Adam())
    study = forked(*arms, base=TINY.changed({"snapshot_every": 1, "weight_decay": 0}))
    swept(tmp_path, study)
    before, after = (
        groksweep.load(study, dir=tmp_path).snapshot("fork", 0, STEP + n) for n in (0, 1)
    )
    moves = (after.weights["unembed"] - before.weights["unembed"]).abs()
    assert moves.median().item() == pytest.approx(TINY.lr, rel=1e-3)  # Adam's first step


def test_forks_train_in_packs_as_they_do_alone(tmp_path):
    arms = Arm("parent"), Arm("fork", fork=AT, regularizer=Grokfast(), optimizer=Adam())
    study = forked(*arms, seeds=range(3), base=TINY.changed({"precision": "float64"}))
    packed = swept(tmp_path / "packed", study, pack_width=3).folder
    assert all("pack_width" in s.commit.summary.conditions for s in packed.states(packed.read()))
    for name, rows in histories(swept(tmp_path / "alone", study).folder).items():
        assert histories(packed)[name] == [pytest.approx(row, rel=1e-7) for row in rows]


def test_forks_are_added_to_a_finished_study_and_its_beginning_is_trained_once_more(tmp_path):
    forks = grid(fork=[Fork("parent", epoch=2), Fork("parent", epoch=4)], lr=[0.01, 0.02])
    study = forked(Arm("parent"), *forks, horizon=Epochs(8))
    swept(tmp_path / "later", study, arms=["parent"])
    later, at_once = swept(tmp_path / "later", study), swept(tmp_path / "at once", study)
    assert (later.trained, at_once.trained) == (4 + 2 * 6 + 2 * 4, 8 + 2 * 6 + 2 * 4)
    assert contents(later.folder) == contents(at_once.folder)
    shutil.rmtree(later.folder.path / "fork_points")
    extended = swept(tmp_path / "later", study, epochs=9)
    assert extended.trained == 5
    assert contents(extended.folder) == contents(swept(tmp_path / "anew", study, epochs=9).folder)


def descent(run, lr=0.1, decay=0.5, width=3, switch_at=None, keeps_a_mean=False):
    model, x, mean = nn.Linear(3, width), torch.randn(8, 3), 0
    optimizer = torch.optim.AdamW(model.parameters(), lr=lr, weight_decay=decay)
    warmup = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, (step + 1) / 8))
    for step in run.steps(model=model, optimizer=optimizer):
        if step == switch_at:
            optimizer.param_groups[0].update(
                weight_decay=0.0, lr=2 * optimizer.param_groups[0]["lr"]
            )
            warmup.base_lrs = [2 * lr]
        optimizer.zero_grad()
        (loss := model(x + torch.randn(3)).square().mean()).backward()
        optimizer.step()
        warmup.step()
        mean = mean + 1 if keeps_a_mean else mean
        run.log(val_loss=loss)


def looped(*arms):
    events = {"fit": Below("val_loss", 1e-9)}
    return Study(name="loop", train=descent, arms=arms, seeds=[0], horizon=Steps(10), events=events)


def test_an_own_loop_forks(tmp_path):
    at = Fork("parent", step=3)
    arms = Arm("same", fork=at), Arm("fork", fork=at, lr=0.2, decay=0), Arm("alone", switch_at=4)
    done = swept(tmp_path, looped(Arm("parent"), *arms))
    assert bits(done.folder, "same") == bits(done.folder, "parent") != bits(done.folder, "fork")
    assert bits(done.folder, "fork") == bits(done.folder, "alone")
    assert done.trained == 10 + 7 + 7 + 10


def warming(run, warms=True, kind=torch.optim.AdamW, lr=0.01):
    optimizer = kind(nn.Linear(1, 1).parameters(), lr=lr)
    schedulers = [torch.optim.lr_scheduler.LinearLR(optimizer, 0.1, total_iters=3)] if warms else []
    for _ in run.steps():
        run.log(val_loss=1, lr=optimizer.param_groups[0]["lr"])
        optimizer.step()
        for scheduler in schedulers:
            scheduler.step()


@pytest.mark.parametrize(
    ("change", "rates"),
    [
        ({"lr": 0.02}, [0.02, 0.02]),
        ({"warms": False}, [0.01, 0.01]),
        ({"kind": torch.optim.SGD}, [0.001, 0.01]),
    ],
)
def test_a_forks_rate_follows_its_scheduler(tmp_path, change, rates):
    arms = Arm("parent"), Arm("fork", fork=Fork("parent", step=5), **change)
    rows = histories(swept(tmp_path, replace(looped(Arm("a")), train=warming, arms=arms)).folder)
    assert [rows["fork seed 0"][step]["lr"] for step in (6, 10)] == pytest.approx(rates)


COUNTER = itertools.count()


class Unsaved(Regularizer):
    def project(self, weight, context):
        return weight * (1 - 1e-6 * next(COUNTER))


@pytest.mark.parametrize(
    ("study", "message"),
    [
        (lambda: forked(Arm("fork", fork=AT)), "Unknown arm 'parent'"),
        (lambda: forked(Arm("parent", fork=AT)), "forks from itself"),
        (lambda: forked(Arm("parent"), Arm("fork", fork="parent")), r"Write fork=Fork\("),
        (lambda: Fork("parent"), "needs one age"),
        (lambda: forked(Arm("parent"), Arm("fork", fork=AT), horizon=Epochs(3)), "Raise --epochs"),
        (lambda: forked(Arm("parent"), Arm("fork", fork=Fork("parent", step=7))), "Use step=6"),
        (lambda: forked(Arm("parent"), Arm("fork", fork=AT, width=16)), "other shapes"),
        (lambda: forked(Arm("parent"), Arm("fork", fork=AT, batch_size=4)), "length of an epoch"),
        (lambda: forked(Arm("parent"), Arm("fork", fork=AT, init_scale=2)), "only at the start"),
        (lambda: forked(Arm("parent"), Arm("fork", fork=AT, snapshot_every=2)), "whole history"),
        (
            lambda: forked(Arm("parent"), Arm("a", fork=AT), Arm("b", fork=Fork("a", epoch=2))),
            "Fork from its parent",
        ),
        (lambda: forked(Arm("parent", regularizer=Unsaved()), Arm("fork", fork=AT)), "`COUNTER`"),
        (lambda: looped(Arm("parent", keeps_a_mean=True), Arm("fork", fork=AT)), "`mean`"),
        (lambda: looped(Arm("parent"), Arm("fork", fork=AT, width=4)), "cannot fork"),
    ],
)
def test_an_impossible_fork_is_refused(tmp_path, study, message):
    with pytest.raises(InputError, match=message):
        swept(tmp_path / "results", study())
    assert not (tmp_path / "results").exists()


def test_state_that_shows_only_later_crashes_the_fork_and_spares_its_parent(tmp_path):
    def late(run):
        mean = 0
        for step in run.steps():
            mean += step > 25
            run.log(val_loss=1 + mean)

    study = looped(Arm("parent"), Arm("fork", fork=Fork("parent", step=30)))
    done = swept(tmp_path, replace(study, train=late), steps=40)
    outcomes = [state.outcome for state in done.folder.states(done.folder.read())]
    assert outcomes == [Outcome.CENSORED, Outcome.CRASHED]
    assert any("cannot fork" in notice for notice in done.notices)


def test_a_parent_that_diverges_at_its_start_has_forks_that_do(tmp_path):
    folder = swept(tmp_path, forked(Arm("parent", init_scale=1e30), Arm("fork", fork=AT))).folder
    states = folder.states(folder.read())
    assert [(one.outcome, one.progress.age) for one in states] == [(Outcome.DIVERGED, 0)] * 2


def countdown(run, pace=1):
    left = torch.tensor(3.0 + 4 * run.seed)
    for _ in run.steps(left=left):
        left -= pace
        run.log(val_loss=left)


def test_seeds_whose_event_came_before_the_fork_say_nothing_about_it(cli):
    arms = Arm("parent"), Arm("slow", fork=Fork("parent", step=10), pace=0.25)
    sizes = {"seeds": range(9), "horizon": Steps(200), "min_epochs": 0}
    study = replace(looped(Arm("parent")), train=countdown, arms=arms, **sizes)
    folder = swept(Path("results"), study).folder
    runs = groksweep.load(study).runs.query("arm == 'slow'")
    assert list(runs["time"]) == [3, 7, *(10 + 4 * (3 + 4 * seed - 10) for seed in range(2, 9))]
    assert list(runs["before_fork"]) == [1, 1] + [0] * 7
    assert "from step 10, on the 7 of 9 seeds that had not" in cli("report", "loop").out
    contrast = json.loads((folder.path / "report.json").read_text())["numbers"]["time_contrasts"]
    assert (contrast["arms"]["slow"]["pairs"], contrast["arms"]["slow"]["verdict"]) == (7, "later")
    assert contrast["arms"]["slow"]["time_ratio"]["value"] == pytest.approx(4)


def test_a_fork_is_compared_with_its_parent_in_one_family_with_the_other_arms():
    times = {"control": range(10, 18), "parent": range(30, 38), "fork": range(40, 48)}
    rows = [(arm, seed, time) for arm, own in times.items() for seed, time in enumerate(own)]
    runs = pd.DataFrame(rows, columns=["arm", "seed", "time"])
    runs = runs.assign(event=1, diverged_at=float("nan"), fork_age=20)
    arms = compare_times(runs, control="control", tau=50, forks={"fork": ("parent", 20)}).arms
    assert [(one.against, one.rmst_difference.value) for one in arms.values()] == [
        ("control", 20),
        ("parent", 10),
    ]
    assert arms["fork"].permutation.holm_p == pytest.approx(2 * 2 / 2**8)
    columns = compare_column(runs, column="time", control="control", parents={"fork": "parent"})
    assert [one.difference.value for one in columns.arms.values()] == [20, 10]


def test_debug_trains_a_fork_through_its_parent(cli):
    Path("mine.py").write_text(
        "from groksweep import *\nfrom tests.tiny import tiny_study\n"
        "STUDY = tiny_study(Arm('parent'), Arm('fork', fork=Fork('parent', epoch=2), lr=0.1))"
    )
    folder = swept(Path("results"), "mine.py").folder
    assert bits(folder, "fork")[1] in cli("debug", "mine.py", "--arm=fork").out
