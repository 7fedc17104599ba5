import os
import resource
import signal
from dataclasses import replace

import pytest

from groksweep.cluster.execution.store import MAX_ATTEMPTS
from groksweep.cluster.storage.lock import SupersededError, hold_study, holder
from groksweep.trainables.errors import InputError
from groksweep.trainables.loop.training import Run
from groksweep.trainables.record.progress import Progress, Stop
from tests.tiny import TINY, contents, open_store, tiny_study, train, work


@pytest.fixture
def opened(tmp_path):
    with open_store(tmp_path, tiny_study(), arms=["baseline"], seeds=1) as (store, folder, record):
        yield store, folder, record, record.runs[0]


def first_epoch():
    run = Run(TINY, seed=0)
    run.advance(Stop(1))
    return run.checkpoint()


def begin(store, run):
    return store.begin(run.run_id)


def test_a_superseded_attempt_cannot_commit(opened):
    store, folder, record, run = opened
    old, new = begin(store, run), begin(store, run)
    assert store.heartbeat([(run.run_id, old.attempt, Progress())]) == [old.attempt]
    assert not store.commit(run.run_id, old.attempt, *first_epoch(), False)
    assert folder.state(record, run).commit is None
    assert store.commit(run.run_id, new.attempt, *first_epoch(), False)
    assert folder.state(record, run).progress.epoch == 1


def test_a_run_that_keeps_failing_is_crashed_until_the_next_sweep(tmp_path):
    with open_store(tmp_path, tiny_study(), seeds=1) as (store, folder, record):
        run = record.runs[0]
        for _ in range(MAX_ATTEMPTS):
            assert folder.state(record, run).outcome == "pending"
            store.fail(run.run_id, begin(store, run).attempt, "Traceback\nValueError: boom")
        assert begin(store, run) is None
    assert folder.state(record, run).outcome == "crashed"
    assert "ValueError: boom" in folder.run_folder(run).crash_file.read_text()

    train(tmp_path, tiny_study(), seeds=1)
    assert folder.state(record, run).outcome == "censored"
    assert not folder.run_folder(run).crash_file.exists()


def test_dying_workers_count_as_failures_unless_they_make_progress(opened):
    store, folder, record, run = opened
    attempts = [begin(store, run) for _ in range(MAX_ATTEMPTS)]
    assert store.commit(run.run_id, attempts[-1].attempt, *first_epoch(), False)
    later = [begin(store, run) for _ in range(MAX_ATTEMPTS)]
    assert [attempt is not None for attempt in later] == [True, True, False]
    assert folder.state(record, run).outcome == "crashed"
    assert "worker process died after epoch 1" in folder.run_folder(run).crash_file.read_text()


def test_when_asked_to_stop_it_takes_commits_but_begins_nothing(opened):
    store, _, _, run = opened
    attempt = begin(store, run).attempt
    assert store.heartbeat([(run.run_id, attempt, Progress(epoch=1))]) == []
    assert store.news(stop=True).running == {run.run_id: Progress(epoch=1)}
    assert store.heartbeat([(run.run_id, attempt, Progress(epoch=1))]) == [attempt]
    assert store.commit(run.run_id, attempt, *first_epoch(), True)
    assert begin(store, run) is None
    assert store.news(stop=True).running == {}


def test_falling_back_from_a_damaged_checkpoint_is_announced(opened, tmp_path):
    store, folder, _, run = opened
    work(store, run, epochs=3)
    (folder.run_folder(run).path / "checkpoints/000000003.safetensors").write_bytes(b"junk")
    work(store, run)
    (notice,) = store.news(stop=False).notices
    assert "falls back to epoch 2" in notice
    assert "000000003.safetensors" in notice
    whole = train(tmp_path / "other", tiny_study(), arms=["baseline"], seeds=1)
    assert contents(folder) == contents(whole)


def test_new_numerics_go_on_from_the_checkpoint_with_a_notice(tmp_path):
    with open_store(tmp_path, tiny_study()) as (store, _, record):
        unfinished, finished = record.runs[:2]
        work(store, unfinished, epochs=2)
        work(store, finished)
    with open_store(tmp_path, tiny_study(), numerics=99) as (store, folder, record):
        assert begin(store, unfinished).checkpoint.summary.progress.epoch == 2
        assert "numerics version 1 with 99" in store.news(False).notices[0]
        assert begin(store, finished) is None
        assert folder.state(record, finished).outcome == "censored"


def test_a_change_of_machine_is_announced(opened):
    store, _, _, run = opened
    checkpoint, trail = first_epoch()
    elsewhere = replace(checkpoint.summary, conditions={"torch": "1.0", "processor": "abacus"})
    store.commit(
        run.run_id, begin(store, run).attempt, replace(checkpoint, summary=elsewhere), trail, True
    )
    work(store, run)
    (notice,) = store.news(stop=False).notices
    assert "moved from (1.0, abacus)" in notice


def test_a_write_that_the_disk_refuses_ends_the_sweep_and_loses_nothing(opened):
    store, folder, _, run = opened
    work(store, run, epochs=1)
    before, assignment = contents(folder), begin(store, run)
    training = Run(TINY, 0, resume=assignment.checkpoint)
    training.advance(Stop(2))
    step, limits = training.checkpoint(), resource.getrlimit(resource.RLIMIT_FSIZE)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8000, limits[1]))
    try:
        stored = store.commit(run.run_id, assignment.attempt, *step, False)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not stored
    assert "000000002.safetensors: File too large" in store.news(stop=False).fatal
    assert begin(store, run) is None
    assert contents(folder) == before
    assert not list(folder.path.rglob("*.partial"))


def test_a_second_driver_is_told_who_holds_the_study(tmp_path):
    with hold_study(tmp_path), pytest.raises(InputError, match=f"process {os.getpid()} of"):
        hold_study(tmp_path).__enter__()
    assert holder(tmp_path) is None


def test_an_orphaned_store_cannot_write_beside_the_next_driver(tmp_path):
    with open_store(tmp_path, tiny_study()) as (orphan, folder, record):
        run = record.runs[0]
        attempt = begin(orphan, run).attempt
    with hold_study(folder.path), pytest.raises(SupersededError):
        orphan.commit(run.run_id, attempt, *first_epoch(), False)
    assert folder.state(record, run).commit is None
