"""Snapshots and follow-ups' results on disk, in the tables and in MLflow, without Ray."""

import csv
import pickle
from dataclasses import replace

import pytest

from groksweep.cluster.follow_ups.snapshots import snapshot_maker
from groksweep.cluster.follow_ups.stored import record_of, standing_follow_ups, stored_snapshot
from groksweep.cluster.follow_ups.tasks import Subject, build_reference, measure_snapshots
from groksweep.cluster.planning.extension import extended
from groksweep.cluster.tracking.own_database import local_store
from groksweep.cluster.tracking.tracker import open_mirror
from groksweep.cluster.views.follow_up_tables import due_follow_ups, problems, write_tables
from groksweep.sweeps.design.horizon import Epochs
from groksweep.sweeps.design.study import Arm
from groksweep.sweeps.papers.coherence.gcs.follow_up import GCS
from groksweep.trainables.errors import InputError
from groksweep.trainables.loop.snapshots import DamagedSnapshotError, weights_sha256
from tests.tiny import TINY, contents, mlflow_contents, open_store, tiny_study, train, work

SETTINGS = replace(TINY, snapshot_every=5)
SIZES = GCS(samples=20, neighbours=5, dims=3)
STUDY = tiny_study(Arm("a"), base=SETTINGS, seeds=[0], follow_ups=(SIZES,))


def due(folder):
    record = folder.read()
    return due_follow_ups(folder, record, folder.states(record))


def follow_up(results, limit=None, **options):
    """Do the tasks' work in this process, one snapshot to a task. Return the steps done."""
    with open_store(results, STUDY, **options) as (store, folder, _):
        (one,) = due(folder)
        parts = pickle.dumps((SIZES, snapshot_maker(SETTINGS)))
        subject = Subject(parts, 0, one.state.commit.summary, None, None)
        reference, description = build_reference(subject, store.weights(one.state, one.steps[-1:]))
        store.start_follow_up(one, description)
        steps = one.missing_steps()[:limit]
        for step in steps:
            weights = store.weights(one.state, [step])
            store.keep_measured(one, measure_snapshots(subject, reference, weights))
    return steps


def table(folder):
    write_tables(folder, folder.read())
    file = folder.path / f"{SIZES.name}.csv"
    return list(csv.DictReader(file.read_text().splitlines())) if file.exists() else None


def tracked(folder):
    record = folder.read()
    mirror = open_mirror(folder, record, None)
    for state in folder.states(record):
        mirror.sync(state, is_running=False)
    return mlflow_contents(local_store(folder.results), "tiny")["a seed 0"]


def snapshots(folder):
    return {file.name: file.read_bytes() for file in folder.path.glob("runs/*/snapshots/*")}


def test_snapshots_are_the_weights_at_their_step_however_the_run_was_cut(tmp_path):
    train(tmp_path / "cut", STUDY, horizon=Epochs(2))
    cut, whole = (train(tmp_path / name, STUDY, horizon=Epochs(6)) for name in ("cut", "whole"))
    assert sorted(snapshots(cut)) == [f"{step:09d}.safetensors" for step in (0, 5, 10, 15)]
    assert snapshots(cut) == snapshots(whole)

    plain = train(tmp_path / "plain", replace(STUDY, base=TINY, follow_ups=()), horizon=Epochs(5))
    record = whole.read()
    at_15 = stored_snapshot(whole, SETTINGS, whole.states(record)[0], 15)
    assert weights_sha256(at_15.weights) == contents(plain)["a seed 0"][1]


def test_only_missing_or_damaged_results_are_computed_again(tmp_path):
    folder = train(tmp_path, STUDY)
    assert follow_up(tmp_path, limit=2) == [0, 5]
    assert table(folder) is None
    assert follow_up(tmp_path) == [10, 12]
    rows = table(folder)
    assert ",".join(rows[0]) == "run_id,arm,seed,step,layer,flow,gcs,participation_ratio"
    assert [int(row["step"]) for row in rows[::3]] == [0, 5, 10, 12]

    (file,) = folder.path.glob("runs/*/follow_ups/*/*/000000005-*")
    file.write_text(file.read_text().replace('"gcs": ', '"gcs": 1', 1))
    assert follow_up(tmp_path) == [5]
    assert table(folder) == rows


def test_an_extension_replaces_the_old_scores_everywhere(tmp_path):
    folder = train(tmp_path / "grown", STUDY)
    follow_up(tmp_path / "grown")
    before, metric = table(folder), f"{SIZES.name}/layer_1/mlp"
    assert tracked(folder)["points"][metric] == [
        (int(row["step"]), row["gcs"]) for row in before if row["flow"] == "mlp"
    ]

    with open_store(tmp_path / "grown", STUDY, horizon=Epochs(7)) as (store, _, record):
        assert table(folder) is None
        assert metric not in tracked(folder)["points"]
        work(store, record.runs[0])
    assert follow_up(tmp_path / "grown") == [0, 5, 10, 15, 20, 21]
    at_once = train(tmp_path / "at once", STUDY, horizon=Epochs(7))
    follow_up(tmp_path / "at once")
    assert table(folder) == table(at_once)
    assert table(folder)[0] != before[0]
    assert tracked(folder) == tracked(at_once)
    assert len(list(folder.path.glob("runs/*/follow_ups/*/*"))) == 1


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-1] + b"\x01"])
def test_a_damaged_snapshot_is_named_and_never_scored(tmp_path, damage):
    (file,) = train(tmp_path, STUDY).path.glob("runs/*/snapshots/000000005.*")
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(DamagedSnapshotError, match=r"weights of step 5 .* Restore their file"):
        follow_up(tmp_path)


def test_sizes_that_were_only_tried_are_owed_to_no_run(tmp_path):
    folder = train(tmp_path, STUDY)
    tried = {one.name: record_of(one, is_standing=False) for one in (SIZES, replace(SIZES, dims=2))}
    folder.write(extended(folder, replace(folder.read(), follow_ups=tried)))
    assert len(due(folder)) == 2
    assert standing_follow_ups(folder.read()) == {SIZES.name: SIZES}
    assert problems(due(folder)) == [f"{SIZES.name} of a seed 0 has not been computed yet."]


def test_a_run_that_diverged_has_no_final_model_to_follow_up(tmp_path):
    assert due(train(tmp_path, STUDY, changes={"lr": 1e30})) == []


def test_snapshots_cannot_be_added_to_runs_that_kept_none(tmp_path):
    train(tmp_path, tiny_study())
    with pytest.raises(InputError, match=r"snapshot_every: stored None, now 5"):
        train(tmp_path, tiny_study(), changes={"snapshot_every": "5"})
