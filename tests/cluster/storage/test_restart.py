"""A run that starts again loses nothing of what it had stored."""

import os
import re
import shutil
from dataclasses import replace

import pytest

from groksweep.cluster.driver import Sweep
from groksweep.cluster.execution.claim import claimed
from groksweep.cluster.execution.store import MAX_ATTEMPTS, Store
from groksweep.cluster.machines.slots import START_SECONDS, Machines, Slots
from groksweep.cluster.storage.restart import origin_of
from groksweep.cluster.storage.study_folder import FolderReading, StudyFolder
from groksweep.sweeps.commands import costs
from groksweep.sweeps.commands import plan as planning
from groksweep.sweeps.design.horizon import Epochs
from groksweep.sweeps.design.request import Options, make_request
from groksweep.sweeps.design.study import Arm
from groksweep.sweeps.terminal.study_progress import Display
from groksweep.trainables.loop.training import Run
from groksweep.trainables.probe import Cost
from groksweep.trainables.probe.parts import PartsProbe
from groksweep.trainables.record.progress import Stop
from tests.searches import search
from tests.tiny import TINY, contents, open_store, tiny_study, train, work

BASE = replace(TINY, snapshot_every=4)
STUDY = tiny_study(Arm("baseline"), base=BASE, seeds=[0])
LONGER = {"horizon": Epochs(6)}


def without_weights(results):
    folder = train(results, STUDY)
    for file in folder.path.glob("runs/*/checkpoints/*.safetensors"):
        file.unlink()
    (run,) = folder.path.glob("runs/*")
    (run / "follow_ups/own/source").mkdir(parents=True)
    (run / "follow_ups/own/source/reference.json").write_text("scores")
    return folder


def stored(path):
    files = (file for file in path.rglob("*") if file.is_file() and file.name != "settings.json")
    timed = re.compile(rb'"(seconds|sha256)": .*')  # a commit's training time, and its checksum
    return {file.relative_to(path).as_posix(): timed.sub(b"", file.read_bytes()) for file in files}


def read(folder):
    """All that a reader gets of the one run."""
    (state,) = folder.states(folder.read())
    run_folder, commit = folder.run_folder(state.run), state.commit
    steps = range(0, state.progress.step, 4)
    history = b"".join(run_folder.history(commit).blocks())
    return commit, history, [run_folder.weights(commit, s) for s in steps]


def train_otherwise(store, run, lr, epochs):
    """Be a worker on a machine that rounds differently."""
    attempt, training = store.begin(run.run_id).attempt, Run(replace(BASE, lr=lr), run.seed)
    training.advance(Stop(epochs))
    assert store.commit(run.run_id, attempt, *training.checkpoint(), True)


@pytest.fixture
def unsaved(monkeypatch):
    """Mark the checkpoints from an age on."""
    commit = Store.commit

    def from_age(age):
        def marking(store, run_id, token, checkpoint, *rest):
            if checkpoint.summary.progress.age >= age:
                summary = replace(checkpoint.summary, unsaved="study.py's CALLS")
                checkpoint = replace(checkpoint, summary=summary)
            return commit(store, run_id, token, checkpoint, *rest)

        monkeypatch.setattr(Store, "commit", marking)

    return from_age


def test_the_old_record_is_read_until_the_new_one_has_passed_it(tmp_path):
    folder = without_weights(tmp_path / "a")
    (path,) = folder.path.glob("runs/*")
    before, files = read(folder), stored(path)
    for epochs in (1, 3):
        with open_store(folder.results, STUDY, **LONGER) as (store, _, record):
            work(store, record.runs[0], epochs=epochs)
            assert store.news(False).changed[record.runs[0].run_id].progress.epoch == 4
        assert read(folder) == before
        assert files.items() <= stored(path).items()
        assert (
            origin_of(folder.run_folder(record.runs[0]), record.any_arm.events, 9).progress.epoch
            == epochs
        )
    train(folder.results, STUDY, **LONGER)
    (whole,) = train(tmp_path / "b", STUDY, **LONGER).path.glob("runs/*")
    assert stored(path) == stored(whole) | {"follow_ups/own/source/reference.json": b"scores"}


@pytest.mark.parametrize(
    ("lr", "outcome", "epoch"), [(0.002, "censored", 6), (1e30, "diverged", 1)]
)
def test_a_record_that_the_new_one_does_not_repeat_is_kept_whole(tmp_path, lr, outcome, epoch):
    folder = without_weights(tmp_path)
    (path,) = folder.path.glob("runs/*")
    before = stored(path)
    with open_store(tmp_path, STUDY, **LONGER) as (store, _, record):
        train_otherwise(store, record.runs[0], lr, epochs=6)
        assert store.begin(record.runs[0].run_id) is None
    (state,) = folder.states(record)
    assert (state.outcome, state.progress.epoch) == (outcome, epoch)
    (kept,) = path.glob("earlier/*")
    assert stored(kept) == before
    assert len(stored(path / "snapshots")) == state.progress.step // 4 + 1


@pytest.mark.parametrize("lr", [BASE.lr, 0.002])
def test_a_kill_at_any_write_loses_neither_record(tmp_path, monkeypatch, lr):
    folder, copies = without_weights(tmp_path / "live"), []
    (path,) = folder.path.glob("runs/*")
    old, old_files = read(folder), stored(path)

    def copy_as_a_kill_would_leave_it(descriptor):
        copies.append(tmp_path / f"killed{len(copies)}")
        shutil.copytree(folder.results, copies[-1])

    with open_store(folder.results, STUDY, **LONGER) as (store, _, record):
        monkeypatch.setattr(os, "fsync", copy_as_a_kill_would_leave_it)
        train_otherwise(store, record.runs[0], lr, epochs=6)
        monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    new, new_files, seen = read(folder), stored(path), []
    for copy in copies:
        killed = StudyFolder(copy, folder.name)
        seen.append([old, new].index(read(killed)))
        with claimed(killed):
            files = stored(killed.run_folder(record.runs[0]).path)
        assert (new_files if seen[-1] else old_files).items() <= files.items()
        assert read(killed) == [old, new][seen[-1]]
    assert seen == sorted(seen)
    assert min(seen.count(0), seen.count(1)) > 5


def test_falling_back_keeps_the_later_commit_and_the_earlier_snapshots(tmp_path):
    folder = train(tmp_path / "a", STUDY)
    (damaged,) = folder.path.glob("runs/*/checkpoints/000000004.safetensors")
    damaged.write_bytes(b"junk")
    before = read(folder)
    with open_store(folder.results, STUDY, **LONGER) as (store, _, record):
        assert store.begin(record.runs[0].run_id).checkpoint.summary.progress.epoch == 3
        assert read(folder) == before
        work(store, record.runs[0])
    assert read(folder) == read(train(tmp_path / "b", STUDY, **LONGER))


@pytest.mark.parametrize("lost", ["history.jsonl", "checkpoints/*.json"])
def test_what_is_left_of_a_record_that_cannot_be_read_is_kept(tmp_path, lost):
    (path,) = train(tmp_path, STUDY).path.glob("runs/*")
    for file in path.glob(lost):
        file.unlink()
    before = stored(path)
    train(tmp_path, STUDY)
    assert stored(*path.glob("earlier/*")) == before


@pytest.mark.parametrize(("marked_from", "resumed_at"), [(1, None), (4, 3)])
def test_no_worker_goes_on_from_unsaved_state(tmp_path, unsaved, marked_from, resumed_at):
    whole = train(tmp_path / "b", STUDY, seeds=2, **LONGER)
    unsaved(marked_from)
    train(tmp_path / "a", STUDY, seeds=2)
    with open_store(tmp_path / "a", STUDY, seeds=2, **LONGER) as (store, folder, record):
        for run in record.runs:
            checkpoint = store.begin(run.run_id).checkpoint
            assert (checkpoint and checkpoint.summary.progress.epoch) == resumed_at
            work(store, run)
        assert sum("CALLS" in notice for notice in store.news(False).notices) == 1
    assert contents(folder) == contents(whole)


def test_a_search_of_runs_with_unsaved_state_ends_the_same(tmp_path, unsaved):
    rules = {"trials": 4, "seeds": 1, "at_once": 1, "objective": "kappa"}
    whole = search(tmp_path / "b", **rules)
    unsaved(1)
    again = search(tmp_path / "a", **rules)
    assert len(list(whole.path.glob("runs/*/checkpoints/*.json"))) > 4, "no run paused and went on"
    assert (again.read(), contents(again)) == (whole.read(), contents(whole))


def test_a_run_that_starts_again_and_fails_at_the_same_epoch_crashes(tmp_path, unsaved):
    unsaved(1)
    with open_store(tmp_path, STUDY) as (store, folder, record):
        (run,) = record.runs
        for _ in range(MAX_ATTEMPTS):
            attempt, training = store.begin(run.run_id).attempt, Run(BASE, run.seed)
            training.advance(Stop(2))
            assert store.commit(run.run_id, attempt, *training.checkpoint(), False)
            store.fail(run.run_id, attempt, "ValueError: boom")
        assert store.begin(run.run_id) is None
    assert folder.state(record, run).outcome == "crashed"


def test_only_runs_with_a_usable_checkpoint_are_said_to_resume(tmp_path, capsys):
    without_weights(tmp_path)
    train(tmp_path, STUDY, seeds=3)
    with open_store(tmp_path, STUDY, seeds=4, **LONGER) as (_, folder, record):
        states = folder.states(record)
        Display().started(states, Slots("cpu"), 1, folder.origins(states))
    assert "resuming 2 from a checkpoint; starting 1 again" in capsys.readouterr().err


def test_plan_names_a_restart_and_counts_its_time(tmp_path, monkeypatch, capsys):
    folder, request = without_weights(tmp_path), make_request(STUDY, Options(epochs=6))
    monkeypatch.setattr(PartsProbe, "cost", lambda probe, trial: Cost(1000, 0, 0))
    monkeypatch.setattr(costs, "duration", lambda seconds: f"{seconds - START_SECONDS:.0f} s")
    machines = Machines(device="cpu")
    reading = FolderReading(folder.results, folder.name)
    planning.show_plan(Sweep(reading, request.record, request.settings, {}, machines, None))
    printed = capsys.readouterr().out
    assert "baseline seed 0 starts again" in printed
    assert "6000 s if none" in printed


def test_what_a_killed_writer_left_anywhere_goes_but_a_runs_own_files_stay(tmp_path):
    folder = StudyFolder(tmp_path, "tiny")
    dead = 2**22 + 1  # beyond the largest id of a process
    ours = ["sources/ab", "fork_points/ab-0/000000040", "runs/ab/checkpoints"]
    files = {
        place: folder.path / place / f".x.{dead}.partial" for place in [*ours, "runs/ab/files"]
    }
    files["being written"] = folder.path / f".report.html.{os.getpid()}.partial"
    for file in files.values():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    with claimed(folder):
        assert [one for one in files if files[one].exists()] == ["runs/ab/files", "being written"]
