import csv
import hashlib
from dataclasses import replace

import safetensors.numpy

from groksweep.cluster.storage.study_folder import run_state
from groksweep.cluster.views.follow_up_tables import write_tables
from groksweep.cluster.views.tables import runs_table
from groksweep.sweeps.design.horizon import Epochs
from groksweep.sweeps.design.study import Arm
from tests.tiny import EASY, history, open_store, tiny_study, train, work


def test_runs_csv_has_the_right_row_for_every_outcome(tmp_path):
    arms = [
        Arm("grokked", **EASY, batch_size=20),
        Arm("censored", method="l2", strength=0.5),
        Arm("diverged", lr=1e30),
        Arm("completed", grok_accuracy=None),
        Arm("pending"),
        Arm("=crashed"),
    ]
    with open_store(tmp_path, tiny_study(*arms), seeds=1, horizon=Epochs(12)) as (
        store,
        folder,
        record,
    ):
        *finishing, pending, crashed = record.runs
        for run in finishing:
            work(store, run)
        work(store, pending, epochs=2)
        while store.begin(crashed.run_id):
            pass
    states = folder.states(record)
    write_tables(folder, record)
    rows = list(csv.DictReader((folder.path / "runs.csv").read_text().splitlines()))

    columns = (
        "arm",
        "outcome",
        "time",
        "event",
        "time_steps",
        "epochs_trained",
        "grok_epoch",
        "diverged_at",
    )
    assert [[row[column] for column in columns] for row in rows] == [
        ["grokked", "grokked", "1", "1", "3", "3", "1", ""],
        ["censored", "censored", "12", "0", "36", "12", "", ""],
        ["diverged", "diverged", "12", "0", "36", "1", "", "1"],
        ["completed", "completed", "12", "0", "36", "12", "", ""],
        ["pending", "pending", "", "", "", "2", "", ""],
        ["'=crashed", "crashed", "", "", "", "0", "", ""],
    ]
    censored = rows[1]
    assert (censored["method"], censored["strength"], censored["p"]) == ("l2", "0.5", "7")
    assert "width" not in censored
    assert float(censored["kappa_landmark"]) == history(folder, states[1])[10]["kappa"]
    assert rows[2]["kappa"] == rows[4]["kappa"] == rows[4]["weights_sha256"] == ""

    checkpoint = folder.path / "runs" / censored["run_id"] / "checkpoints/000000012.safetensors"
    tensors = safetensors.numpy.load_file(checkpoint)
    weights = b"".join(tensors[n].tobytes() for n in sorted(tensors) if n.startswith("weights/"))
    assert censored["weights_sha256"] == hashlib.sha256(weights).hexdigest()


def test_lost_grok_is_empty_unless_the_run_was_evaluated_after_it_grokked(tmp_path):
    study = tiny_study(Arm("easy", **EASY), seeds=[5], min_epochs=1)
    folder = train(tmp_path, study)
    record = folder.read()
    (state,) = folder.states(record)

    def lost_grok(**changes):
        summary = replace(state.commit.summary, progress=replace(state.progress, **changes))
        changed = run_state(
            record, state.run, replace(state.commit, summary=summary), crashed=False
        )
        return runs_table(record, [changed])[0]["lost_grok"]

    assert (state.progress.grok_epoch, state.progress.epoch) == (1, 1)
    assert lost_grok() is None
    assert lost_grok(epoch=2) == 0
    assert lost_grok(epoch=2, sightings=(replace(state.progress.sightings[0], was_lost=True),)) == 1
    assert lost_grok(epoch=2, val_accuracy=0.0) == 1  # it ended between two rows of history
