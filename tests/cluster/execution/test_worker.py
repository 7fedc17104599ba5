"""The real worker and the real store, with a plain call between them."""

import re
from contextlib import suppress

import pytest

from groksweep import Epochs, Regularizer
from groksweep.cluster.execution.worker import Worker, WorkerConfig
from groksweep.sweeps.design.study import Arm
from groksweep.trainables.loop.training import Run
from groksweep.trainables.own_code.own_state import OwnState
from groksweep.trainables.own_code.watchdog import PATIENCE
from groksweep.trainables.packs.fused import Fused
from groksweep.trainables.packs.packs import Packs
from groksweep.trainables.record.progress import Outcome
from tests.tiny import EASY, TINY, Restless, history, open_store, tiny_study, train
from tests.trainables.own_code.test_own_readings import Stopping

STUDY = tiny_study(
    Arm("weak", method="l2", strength=0.001),
    Arm("early", method="l2", strength=0.1, grok_accuracy=EASY["grok_accuracy"]),
    Arm("diverging", method="l2", lr=1e200),
    base=TINY.changed({"precision": "float64"}),
)


class Direct:
    def __init__(self, store):
        self.store = store
        self.unwanted = store.heartbeat

    def ask(self, method, *arguments):
        return getattr(self.store, method)(*arguments)


def worker_on(store, record, **terms):
    terms = WorkerConfig(**{"device": "cpu", "commit_seconds": 0, "pack_width": 3} | terms)
    return Worker(Direct(store), [run.run_id for run in record.runs], terms)


def finish(worker):
    while not worker.is_done:
        worker.work()


def histories(folder):
    return {state.run.name: history(folder, state) for state in folder.states(folder.read())}


def assert_as_if_alone(folder, tmp_path, study=STUDY):
    ours, alone = histories(folder), histories(train(tmp_path / "alone", study))
    for name, rows in alone.items():
        assert ours[name] == [pytest.approx(row, rel=1e-7, nan_ok=True) for row in rows]


def test_waiting_runs_fill_a_pack_and_an_interrupted_one_resumes_at_another_width(tmp_path):
    with open_store(tmp_path / "packed", STUDY) as (store, folder, record):
        worker, at_once = worker_on(store, record), []
        for _ in range(3):
            worker.work()
            at_once.append(len(store.news(False).running))
        store.news(stop=True)
        finish(worker)
        assert max(at_once) == 3
        assert Outcome.PENDING in {state.outcome for state in folder.states(record)}
    with open_store(tmp_path / "packed", STUDY) as (store, folder, record):
        finish(worker_on(store, record, pack_width=2))
        assert not store.news(False).notices
    assert_as_if_alone(folder, tmp_path)


def test_the_runs_of_a_pack_that_keeps_failing_finish_singly(tmp_path, monkeypatch):
    monkeypatch.setattr(Fused, "step", lambda *_: 1 / 0)
    with open_store(tmp_path / "packed", STUDY) as (store, folder, record):
        finish(worker_on(store, record, commit_seconds=100))
    assert_as_if_alone(folder, tmp_path)


def test_a_run_that_takes_its_process_down_does_not_crash_its_neighbours(tmp_path, monkeypatch):
    def fatal(real, runs_of):
        def work(self, *arguments):
            if any(run.settings.lr > 1 and run.seed == 0 for run in runs_of(self, *arguments)):
                raise SystemExit
            return real(self, *arguments)

        return work

    monkeypatch.setattr(Packs, "advance", fatal(Packs.advance, lambda _, stops, *__: stops))
    monkeypatch.setattr(Run, "advance", fatal(Run.advance, lambda run, *_: [run]))
    with open_store(tmp_path, STUDY) as (store, folder, record):
        for _ in range(10):
            with suppress(SystemExit):
                finish(worker_on(store, record, pack_width=6, commit_seconds=100))
    crashed = [s.run.name for s in folder.states(record) if not s.outcome.finished]
    assert crashed == ["diverging seed 0"]


def test_a_regularizer_that_cannot_be_fused_gives_the_history_of_runs_alone(tmp_path):
    study = tiny_study(Arm("own", regularizer=Restless()), base=STUDY.base)
    with open_store(tmp_path / "packed", study) as (store, folder, record):
        finish(worker_on(store, record))
    assert_as_if_alone(folder, tmp_path, study)


class Counting(Regularizer):
    calls = 0

    def transform_gradient(self, gradient, context):
        Counting.calls += 1
        return gradient * (Counting.calls % 97)


def test_a_run_whose_older_checkpoint_lacks_state_starts_again_and_ends_as_an_unbroken_one(
    tmp_path, monkeypatch
):
    study = tiny_study(Arm("own", regularizer=Counting()), seeds=[0])
    with monkeypatch.context() as older:
        older.setattr(OwnState, "save", lambda self: ({}, None))
        train(tmp_path / "old", study, horizon=Epochs(2))
    with open_store(tmp_path / "old", study) as (store, folder, record):
        finish(worker_on(store, record, pack_width=1))
        assert "starts again" in store.news(False).notices[0]
    assert histories(folder) == histories(train(tmp_path / "whole", study))


def test_a_stuck_run_crashes_at_once_with_its_line_and_the_others_go_on(tmp_path, monkeypatch):
    monkeypatch.setenv(PATIENCE, "0.1")
    study = tiny_study(Arm("stuck", regularizer=Stopping(how="sleep")), Arm("fine"), seeds=[0])
    with open_store(tmp_path, study) as (store, folder, record):
        finish(worker_on(store, record))
        slow, crashed = store.news(False).notices
    assert [state.outcome for state in folder.states(record)] == ["crashed", "censored"]
    for notice in (slow, crashed):
        assert re.match(r"stuck seed 0 .* test_own_readings.py, line \d+", notice)
